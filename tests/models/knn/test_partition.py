from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from streamclf.arrays import scramble
from streamclf.blocks.block import FeatureBlock
from streamclf.errors import DataError, StreamclfWarning
from streamclf.models.examples import Examples
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.search import nndescent
from streamclf.models.knn.space import Space
from streamclf.models.knn.store.partition import Partition, PartitionBuilder, Queries
from streamclf.models.knn.store.records import SeededDraw

POINTS, QUERIES = np.split(np.random.default_rng(0).normal(size=(3000, 6)), [1500])
EFFORT = SearchEffort(probes=12, epsilon=0.2, leaves=1)
APPROXIMATE = ["cells", "nndescent"]


def build(index, points):
    count = len(points)
    run = Examples(
        FeatureBlock.of(points), np.arange(count) % 2, None, scramble(np.arange(count), 0)
    )
    plain = Space("euclidean", np.zeros(6), np.ones(6), np.zeros(6))
    return PartitionBuilder(plain, index, SeededDraw(0.02, 0), threads=1).of_run(0, [run], 0, count)


@cache
def built(index):
    return build(index, POINTS)


def search(partition, queries=QUERIES, effort=EFFORT):
    return partition.search(
        Queries(queries), 10, "euclidean", effort, None, np.arange(2, dtype="i4")
    )[0]


def recall(arrays, queries=QUERIES):
    partition = Partition(arrays, 6, 2)
    found, truth = search(partition, queries), search(partition, queries, None)
    return (found.distances <= truth.distances[:, -1:]).mean()


@pytest.mark.parametrize("index", APPROXIMATE)
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e8), (1e-30, 0), (1e30, 0)])
def test_recall_survives_what_float32_cannot_hold(index, scale, offset):
    assert recall(build(index, POINTS * scale + offset), QUERIES * scale + offset) > 0.98


@pytest.mark.parametrize("index", APPROXIMATE)
def test_copies_are_stored_once_and_keep_the_recall(index):
    arrays = build(index, np.tile(POINTS[:500], (10, 1)))
    assert len(arrays["points"]) == 500
    assert recall(arrays) > 0.98


@pytest.mark.parametrize("index", APPROXIMATE)
def test_no_copy_of_a_withheld_row_is_indexed(index):
    points = np.tile(POINTS[:500], (3, 1))
    arrays = build(index, points)
    indexed = arrays["points"][: arrays["header"][2]]
    withheld = points[SeededDraw(0.02, 0).among(np.arange(len(points)))]
    assert set(indexed[:, 0]) == set(points[:, 0]) - set(withheld[:, 0])


def test_points_are_narrowed_only_without_loss():
    narrow = POINTS.astype(np.float32).astype(float)
    assert build("exact", narrow)["points"].dtype == np.float32
    narrow[-1, -1] = 0.1
    assert build("exact", narrow)["points"].dtype == np.float64


@pytest.mark.parametrize("index", APPROXIMATE)
def test_withheld_rows_lie_outside_the_index_and_are_still_found(index):
    arrays = built(index)
    outside = arrays["members"][arrays["starts"][arrays["header"][2]] :]
    assert (
        sorted(outside)
        == np.flatnonzero(SeededDraw(0.02, 0).among(np.arange(len(POINTS)))).tolist()
        != []
    )
    found = search(Partition(arrays, 6, 2), POINTS[outside])
    np.testing.assert_array_equal(found.rows[:, 0], outside)


@pytest.mark.parametrize("index", APPROXIMATE)
def test_threads_that_share_a_partition_get_their_own_answers(index):
    partition, blocks = Partition(built(index), 6, 2), np.split(QUERIES, 30)
    alone = [search(partition, block).rows for block in blocks]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(lambda b: search(partition, b).rows, blocks)), alone)


def test_read_only_arrays_make_pynndescent_compile_nothing_more():
    from pynndescent.search import search_dense_sqeuclidean

    arrays = {name: array.copy() for name, array in built("nndescent").items()}
    for array in arrays.values():
        array.flags.writeable = False
    assert recall(arrays) > 0.98
    assert len(search_dense_sqeuclidean.signatures) == 1
    assert nndescent.is_compiled()


def test_a_graph_from_another_version_is_rebuilt_from_its_rows():
    arrays = dict(built("nndescent"), graph_version=np.frombuffer(b"0.1", np.uint8))
    del arrays["tree_planes"]
    with pytest.warns(StreamclfWarning, match="pynndescent '0.1'"):
        assert recall(arrays) > 0.98


@pytest.mark.parametrize("fault", ["lost", "scrambled"])
def test_a_graph_whose_restored_state_does_not_work_is_rebuilt(fault, monkeypatch):
    def restore(*given):
        index = usual(*given)
        index._vertex_order = None if fault == "lost" else index._vertex_order[::-1].copy()
        return index

    usual = nndescent._restore
    monkeypatch.setattr(nndescent, "_restore", restore)
    with pytest.warns(StreamclfWarning, match="is rebuilt"):
        assert recall(built("nndescent")) > 0.98


def test_places_that_a_graph_leaves_unfilled_name_no_row():
    arrays = dict(built("nndescent"))
    arrays["graph_edges"], arrays["graph_starts"] = np.empty(0, "i4"), arrays["graph_starts"] * 0
    found = Partition(arrays, 6, 2).search(
        Queries(QUERIES[:20]), 200, "euclidean", EFFORT, None, np.arange(2, dtype="i4")
    )[0]
    for rows, gaps in zip(found.rows, found.distances, strict=True):
        real = rows[np.isfinite(gaps)]
        assert 0 < len(set(real)) == len(real) < 200


@pytest.mark.parametrize("index", ["exact", *APPROXIMATE])
def test_every_array_is_checked_before_a_kernel_sees_it(index):
    arrays = built(index)
    for name, array in arrays.items():
        wild = array.astype(float if array.dtype.kind == "f" else np.int64)
        wild.flat[0] = np.nan if array.dtype.kind == "f" else 2**40
        faults = [{}, {name: wild}, {name: array[None]}]
        if name != "graph_version":
            faults.append({name: array[:-1]})
        for fault in faults:
            with pytest.raises(DataError):
                Partition({key: arrays[key] for key in arrays if key != name} | fault, 6, 2)


def test_a_tree_with_a_loop_is_refused():
    arrays = dict(built("nndescent"))
    children = arrays["tree_children"] = arrays["tree_children"].copy()
    children[1] = 1
    with pytest.raises(DataError, match="no tree"):
        Partition(arrays, 6, 2)
