"""The float32 shortlist must never cost a true neighbour."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from streamclf.models.knn.search.exact_search import DistinctPoints, ExactSearch

SCIPY = {"euclidean": "sqeuclidean", "manhattan": "cityblock"}


def far_apart_clumps(rng, shape):
    return rng.normal(size=shape) * 1e-3 + 1e7 * rng.integers(-1, 2, (shape[0], 1))


def with_outliers(rng, shape):
    return rng.normal(size=shape) * np.where(rng.random((shape[0], 1)) < 0.02, 1e60, 1)


def nearly_equidistant(rng, shape):
    return np.eye(shape[1])[rng.integers(0, shape[1], shape[0])] + rng.normal(size=shape) * 1e-9


DATA = {
    "plain": lambda rng, shape: rng.normal(size=shape),
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e9,
    "past float32": lambda rng, shape: rng.normal(size=shape) * 1e100,
    "squares past float32": lambda rng, shape: rng.normal(size=shape) * 3e18,
    "products underflow": lambda rng, shape: rng.normal(size=shape) * 1e-22,
    "ties": lambda rng, shape: rng.integers(0, 3, shape).astype(float),
    "clumps": far_apart_clumps,
    "outliers": with_outliers,
    "nearly equidistant": nearly_equidistant,
}


def nearest(points, queries, k, metric="euclidean", **more):
    scan = ExactSearch(queries, DistinctPoints.one_row_each(points), k, metric, **more)
    scan.sweep(0, len(points))
    return scan


@pytest.mark.parametrize("metric", SCIPY)
@pytest.mark.parametrize("width", [1, 13, 150])
@pytest.mark.parametrize("data", DATA)
def test_finds_what_direct_float64_distances_find(data, width, metric):
    both = DATA[data](np.random.default_rng(width), (1500, width))
    points, queries = both[:1350], both[1350:]
    gaps = cdist(queries, points, SCIPY[metric])
    scan = nearest(points, queries, 6, metric)
    np.testing.assert_allclose(scan.gaps, np.sort(gaps)[:, :6], rtol=1e-13)
    np.testing.assert_allclose(np.take_along_axis(gaps, scan.rows, 1), scan.gaps, rtol=1e-13)
    if data == "ties":
        np.testing.assert_array_equal(scan.rows, np.argsort(gaps, kind="stable")[:, :6])


@pytest.mark.parametrize("metric", SCIPY)
def test_a_gap_is_the_same_to_the_bit_from_float32_and_float64_points(metric):
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(50, 203)).astype(np.float32), rng.normal(size=(40, 203))
    narrow, wide = (nearest(each, queries, 50, metric) for each in (points, points.astype(float)))
    np.testing.assert_array_equal(narrow.gaps, wide.gaps)


def test_a_query_passes_over_rows_with_its_barred_tag():
    points = np.arange(6.0)[:, None]
    scan = nearest(points, points[:2], 2, barred=np.array([0, 1]), tags=np.arange(6) % 2)
    assert scan.rows.tolist() == [[1, 3], [0, 2]]
