"""However rows are cut, their summaries merge into that of the whole, and stay unchanged."""

import pickle  # only to see that nothing has changed
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streamclf.summaries.columns import ColumnMoments
from streamclf.summaries.groups import GroupedBuilder, Grouping
from streamclf.summaries.raw import RawBlock
from streamclf.summaries.tally import Tally

ROWS, CLASSES, LEVELS = 90, 3, 4
random = np.random.default_rng(0)
NUMBERS = random.normal(size=(3, ROWS)) + np.array([[0], [1e9], [5]])
NUMBERS[1, :40] = NUMBERS[1, 70::3] = NUMBERS[2, -5:] = np.nan
CODES = random.integers(0, LEVELS, (1, ROWS)).astype(np.int32)
Y, W = np.sort(random.integers(0, CLASSES, ROWS)).astype(np.int32), random.uniform(0.1, 2, ROWS)


def raw(rows):
    return RawBlock.of(NUMBERS[:, rows].copy(), CODES[:, rows].copy())


def columns(rows):
    return ColumnMoments.of(raw(rows), Y[rows], W[rows], LEVELS, CLASSES)


def grouped(rows):
    builder = GroupedBuilder(Grouping(3, LEVELS, np.array([0, 1, 0]), 2))
    builder.add(raw(rows), Y[rows], W[rows], (np.arange(ROWS) % 2)[rows])
    return builder.finish()


cuts = st.sets(st.integers(1, ROWS - 1), max_size=6).map(lambda inner: [0, *sorted(inner), ROWS])


@pytest.mark.parametrize("summarise", [columns, grouped])
@settings(max_examples=25)
@given(edges=cuts)
def test_moments(summarise, edges):
    parts = [summarise(slice(*pair)) for pair in pairwise(edges)]
    before = pickle.dumps(parts)
    present = ~np.isnan(NUMBERS)
    shifted = np.nan_to_num(NUMBERS - np.array([[0], [1e9], [5]]))
    mean = shifted @ W / (present @ W)
    for ordered in (parts, parts[::-1]):
        profile = reduce(lambda first, second: first.merge(second), ordered).profile()
        assert_allclose(profile.mean - [0, 1e9, 5], mean, atol=2e-7)
        assert_allclose(profile.squares, (present * (shifted - mean[:, None]) ** 2) @ W, rtol=1e-11)
        assert_allclose(profile.observed, present @ W)
        assert_allclose(profile.class_totals, np.bincount(Y, W))
        assert_allclose(profile.level_weights.sum(axis=1), np.bincount(CODES[0], W))
        assert profile.nullable.tolist() == [1, 2]
    assert pickle.dumps(parts) == before


@settings(max_examples=25)
@given(edges=cuts)
def test_tally(edges):
    values = pa.array(["a", None, "c", "d"])
    parts = [Tally.of(values, CODES[0, a:b], W[a:b], 4) for a, b in pairwise(edges)]
    merged = reduce(Tally.merge, parts)
    counts = dict(zip(merged.values.to_pylist(), merged.rows, strict=True))
    assert counts == dict(zip(values.to_pylist(), np.bincount(CODES[0]), strict=True))
    assert merged.merge(Tally.of(pa.array(["e"]), np.array([0]), None, 4)).overflowed
