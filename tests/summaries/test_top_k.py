from functools import reduce

import numpy as np
import pytest

from streamclf.summaries.top_k import NO_ROW, TopK


def best_of(distances, rows, k):
    lists = TopK.empty(len(distances), k)
    order = rows[np.argsort(distances[:, rows], axis=1, kind="stable")[:, :k]]
    filled = np.s_[:, : order.shape[1]]
    lists.distances[filled] = np.take_along_axis(distances, order, axis=1)
    lists.rows[filled], lists.classes[filled], lists.weights[filled] = order, order % 3, order / 2
    return lists


@pytest.mark.parametrize("seed", range(5))
def test_merging_in_any_order_gives_the_best_of_all_with_ties_to_the_earlier_row(seed):
    rng = np.random.default_rng(seed)
    distances = rng.integers(0, 6, (20, 40)).astype(float)
    runs = np.split(np.arange(40), np.sort(rng.integers(0, 40, 6)))
    pieces = [best_of(distances, runs[i], 7) for i in rng.permutation(len(runs))]
    before = [column.copy() for column in pieces[0].columns]
    merged = reduce(TopK.merge, pieces)
    np.testing.assert_equal(merged.columns, best_of(distances, np.arange(40), 7).columns)
    np.testing.assert_equal(list(pieces[0].columns), before)


def test_empty_places_stay_last():
    distances = np.array([[3.0, 1.0]])
    merged = best_of(distances, np.array([0]), 3).merge(best_of(distances, np.array([1]), 3))
    assert merged.rows.tolist() == [[1, 0, NO_ROW]]


def test_lists_of_other_shapes_are_refused():
    with pytest.raises(ValueError, match="Cannot merge"):
        TopK.empty(2, 3).merge(TopK.empty(2, 4))
