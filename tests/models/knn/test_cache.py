import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamclf.models.knn.store import cache


@pytest.fixture
def owner():
    cache.clear()
    return cache.CacheOwner()


def test_the_least_recently_used_goes_before_the_next_is_loaded(owner):
    def held():
        return [number for number in range(3) if cache.holds((owner.name, number))]

    for number in (0, 1, 0):
        cache.fetch((owner.name, number), 10, 25, object)
    assert cache.fetch((owner.name, 2), 10, 25, held) == [0, 2]


def test_threads_share_one_load(owner):
    def load():
        time.sleep(0.05)
        return object()

    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda _: cache.fetch((owner.name, 0), 1, 9, load), range(4)))
    assert len(set(map(id, values))) == 1


def test_a_failed_load_is_tried_again(owner):
    with pytest.raises(ZeroDivisionError):
        cache.fetch((owner.name, 0), 1, 9, lambda: 1 / 0)
    assert cache.fetch((owner.name, 0), 1, 9, lambda: "loaded") == "loaded"


def test_entries_end_with_their_owner():
    owner = cache.CacheOwner()
    key = (owner.name, 0)
    cache.fetch(key, 1, 9, object)
    assert cache.holds(key)
    del owner
    gc.collect()
    assert not cache.holds(key)
