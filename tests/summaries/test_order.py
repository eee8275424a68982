from functools import reduce

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamclf.summaries.order import BitPrefix, OrderStatistic

CLOSE = st.integers(0, 70_000).map(lambda steps: 1 + steps * 2.0**-52)
VALUES = st.one_of(st.floats(allow_nan=False), st.sampled_from([-0.0, 0.0, 0.2, -1.0]), CLOSE)


@settings(max_examples=80)
@given(st.lists(VALUES, min_size=1, max_size=40), st.integers(1, 4), st.data())
def test_any_order_statistic_is_exact_within_four_passes(values, pieces, data):
    values, place = np.array(values), data.draw(st.integers(1, len(values)))
    within, above = BitPrefix(kept=2), 0
    for _ in range(4):
        parts = map(within.summarise, np.array_split(values, pieces))
        largest = reduce(lambda one, other: one.merge(other), parts)
        assert len(largest.keys) <= 2
        found = largest.find(place - above)
        above += found.above
        if isinstance(found, OrderStatistic):
            break
        within = found.within
    assert found.value == np.sort(values)[-place]
    assert above == (values > found.value).sum()
