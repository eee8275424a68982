"""A sketch saves work on wide points, and never costs an exact search a neighbour."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_info, threadpool_limits

import streamclf
from streamclf import DataError, KNNClassifier
from streamclf.models.knn.search import kernels, sketch
from streamclf.models.knn.search.cells import CellIndex
from streamclf.models.knn.search.exact_search import DistinctPoints, ExactSearch
from streamclf.models.knn.search.sketch import Sketch
from streamclf.models.knn.store.partition import Partition

ROWS, WIDTH = 4000, 131


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(sketch, "SAMPLE_POINTS", 1500)


def embeddings(rows, seed, noise=0.05):
    rng, axes = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(10, WIDTH))
    return rng.normal(size=(rows, 10)) @ axes + noise * rng.normal(size=(rows, WIDTH))


def fitted(points, **params):
    return KNNClassifier(standardize=False, **params).fit(points, np.arange(len(points)) % 3)


def parts(model):
    return [part.load() for each in model._model.predictor.partitions.sets for part in each.parts]


def recall(model, points, queries, metric="euclidean"):
    distances, rows = model.kneighbors(queries)
    true = cdist(queries, points, metric)
    np.testing.assert_allclose(distances, np.take_along_axis(true, rows, 1), rtol=1e-9, atol=1e-13)
    return (distances <= np.sort(true)[:, 4:5] * (1 + 1e-9) + 1e-13).mean()


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e9), (1e-6, 0), (1e9, 0)])
def test_the_bound_holds_for_every_pair(noise, scale, offset):
    points = embeddings(2000, 1, noise) * scale + offset
    queries = np.vstack([points[:50], points[50:100] * (1 + 1e-7), 100 * points[100:150]])
    found = Sketch.learn(points, np.arange(2000))
    places = found.of(queries)
    bounds = found.sizes_of(places)[:, None] + found.sizes - 2 * places @ found.points.T
    gaps = cdist(queries, points, "sqeuclidean")
    assert (bounds <= gaps).all()
    assert np.median(bounds[:100, 100:] / gaps[:100, 100:]) > 0.98


def test_points_that_a_sketch_cannot_tell_apart_get_none():
    chosen, outlying = np.arange(2000), embeddings(2000, 1)
    outlying[-1] *= 1e100
    for points in (embeddings(2000, 1, noise=10), embeddings(2000, 1) * 1e-30, outlying):
        assert Sketch.learn(points, chosen) is None


@pytest.mark.parametrize("far", [1, 1e4, 1e25, 1e100])
def test_an_exact_search_stays_exact_and_measures_few_pairs(far, monkeypatch):
    points, queries, sift, measured = embeddings(20_000, 1), embeddings(50, 2), kernels.sift, []
    queries += (far - 1) * np.random.default_rng(0).normal(size=queries.shape)
    counting, found = np.arange(len(points) + 1), Sketch.learn(points, np.arange(len(points)))
    monkeypatch.setattr(kernels, "sift", lambda *a: measured.append(n := sift(*a)) or n)
    scan = ExactSearch(queries, DistinctPoints(points, counting, counting, found), 5, "euclidean")
    scan.sweep(0, len(points))
    true = np.sort(cdist(queries, points, "sqeuclidean"))[:, :5]
    np.testing.assert_allclose(scan.gaps, true, rtol=1e-13)
    assert far > 1e4 or sum(measured) < scan.compared / (100 if far == 1 else 4)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("index", ["exact", "cells", "nndescent"])
def test_each_index_keeps_its_recall_on_a_sketch(index, metric, tmp_path):
    points = embeddings(ROWS, 1).astype(np.float32)
    fitted(points, index=index, metric=metric, partition_rows=ROWS // 2).save(tmp_path / "model")
    model = streamclf.load(tmp_path / "model")
    assert [part["sketch_points"].shape for part in parts(model)] == [(ROWS // 2, 32)] * 2
    found = recall(model, points, embeddings(500, 2), metric)
    assert found >= (1 if index == "exact" else 0.97)
    assert found == pytest.approx(model.recall_, abs=0.012)


def test_manhattan_gets_no_sketch():
    assert "sketch_points" not in parts(fitted(embeddings(2000, 1), metric="manhattan"))[0]


@pytest.mark.parametrize("index", ["cells", "nndescent"])
def test_the_recall_holds_where_the_sketch_hides_what_decides(index, monkeypatch):
    """Within each clump only the noise, which the sketch leaves out, says which rows are near."""
    monkeypatch.setattr(sketch, "_NEAR_POINT_COST", 0)
    rows = embeddings(12, 1, 0)[np.arange(ROWS + 300) % 12] + 0.05 * embeddings(ROWS + 300, 2, 20)
    model = fitted(rows[:ROWS], index=index)
    assert ("sketch_points" in parts(model)[0]) == (index == "cells")
    assert recall(model, rows[:ROWS], rows[ROWS:]) >= 0.97


def test_neither_workers_nor_batches_change_an_answer():
    points, queries = embeddings(ROWS, 1), embeddings(300, 2)
    one, two = (fitted(points, index="cells", recall=0.8, workers=count) for count in (1, 2))
    in_pieces = [two.kneighbors(piece)[1] for piece in np.split(queries, [1, 8, 100])]
    np.testing.assert_array_equal(np.vstack(in_pieces), one.kneighbors(queries)[1])
    assert one.recall_ == two.recall_ < 0.9


def test_an_index_is_the_same_to_the_bit_with_any_number_of_blas_threads():
    points, chosen, built = embeddings(9000, 1), np.arange(9000), []
    for threads in (1, 2, 3):
        with threadpool_limits(threads, "blas"):
            sketches = Sketch.learn(points, chosen).points
            built.append((sketches, CellIndex.build(sketches, chosen, 0, 1)))
            blas = [each for each in threadpool_info() if each["user_api"] == "blas"]
            assert {each["num_threads"] for each in blas} == {threads}
    np.testing.assert_equal(built[1:], built[:-1])


def test_an_update_adds_rows_beside_a_sketch():
    points = embeddings(ROWS, 1)
    model = fitted(points[:-300], index="cells").partial_fit(points[-300:], np.arange(300) % 3)
    assert ["sketch_points" in part for part in parts(model)] == [True, False]
    assert recall(model, points, embeddings(500, 2)) >= 0.97


@pytest.mark.parametrize("name", ["sketch_origin", "sketch_axes", "sketch_points"])
def test_a_damaged_sketch_is_refused(name):
    arrays = parts(fitted(embeddings(2000, 1)))[0]
    whole = arrays.pop(name)
    for fault in ({}, {name: whole[:-1]}, {name: whole[..., :-1]}, {name: whole * np.nan}):
        with pytest.raises(DataError, match="sketch_"):
            Partition(arrays | fault, WIDTH, 3)
