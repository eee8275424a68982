"""The kernels and the NumPy path for few values, each against NumPy on the plain matrix."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamclf.blocks import numbers
from streamclf.blocks.numbers import Centring
from streamclf.blocks.raw import RawBlock
from streamclf.errors import DataError
from streamclf.features.layout import Layout
from streamclf.features.steps.numbers import Numeric
from streamclf.summaries import moments as moments_builder
from streamclf.summaries.moments import Grouping

ROWS = 1003
TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


@pytest.fixture(params=["kernels", "numpy"], autouse=True)
def way(request, monkeypatch):
    monkeypatch.setattr(numbers, "MANY_VALUES", 1 if request.param == "kernels" else 10**9)


def drawn(rng, dtype, *shape):
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
    return rng.normal(size=shape).astype(dtype) if dtype != "?" else rng.random(shape) < 0.5


def read(columns):
    steps = [Numeric(name, getattr(c.type, "list_size", None)) for name, c in columns.items()]
    return Layout(tuple(steps)).extract(pa.record_batch(columns), "row {}".format)[0].numbers


@pytest.fixture(scope="module")
def every_type():
    """Columns that begin in the middle of their buffers, and their values as a matrix."""
    rng, columns, plain = np.random.default_rng(0), {}, []
    for dtype, length in zip(TYPES, [3, 19, 8, 17, 1, 9, 16, 24, 10, 15, 18, 11], strict=True):
        values, gaps = drawn(rng, dtype, ROWS + 5), rng.random(ROWS + 5) < 0.2
        vectors = drawn(rng, dtype, ROWS + 5, length)
        columns[dtype], columns[f"{dtype} gaps"] = pa.array(values), pa.array(values, mask=gaps)
        columns[f"{dtype} vector"] = pa.FixedSizeListArray.from_arrays(vectors.ravel(), length)
        plain += [values, np.where(gaps, np.nan, values.astype(float)), vectors]
    values = rng.integers(-99, 99, ROWS + 5)
    columns["decimal"] = pa.array([Decimal(int(value)) / 4 for value in values])
    columns["coded"] = pa.array(values).dictionary_encode()
    columns["nan"] = pa.array(np.where(gaps, np.nan, values))
    columns["none"] = pa.nulls(ROWS + 5)
    flat = pa.array(np.repeat(values, 9), mask=np.repeat(values < 0, 9))
    columns["null vectors"] = pa.FixedSizeListArray.from_arrays(flat, 9, mask=pa.array(gaps))
    plain += [values / 4, values, np.where(gaps, np.nan, values), np.full(ROWS + 5, np.nan)]
    plain += [np.where(gaps | (values < 0), np.nan, values)] * 9
    matrix = np.column_stack([part.astype(float) for part in plain])
    return {name: column[5:] for name, column in columns.items()}, matrix[5:]


def test_every_type_is_read_and_measured(every_type):
    columns, matrix = every_type
    found = read(columns)
    assert_array_equal(found.matrix(), matrix)
    assert_array_equal(found.of_rows(np.arange(2, ROWS, 7)), matrix[2::7])
    assert_array_equal(found.low, np.fmin.reduce(matrix))
    assert_array_equal(found.high, np.fmax.reduce(matrix))
    assert_array_equal(found.nulls, np.isnan(matrix).sum(axis=0))
    assert_allclose(read(columns).totals, np.nansum(matrix, axis=0), rtol=1e-11)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("rows", [1, 8, 261])
def test_centring_marks_and_products(order, rows):
    rng = np.random.default_rng(1)
    matrix = np.array(rng.normal(size=(rows, 15)), order=order)
    matrix[rng.random(matrix.shape) < 0.1] = np.nan
    (origin, blank, gain), marked = rng.normal(size=(3, 15)), np.array([0, 9, 14])
    centring, found = Centring(origin, blank, marked), numbers.Numbers([matrix], rows)
    x = np.hstack([np.where(np.isnan(matrix), blank, matrix - origin), np.isnan(matrix[:, marked])])
    assert_array_equal(found.read(centring, gain), x * np.append(gain, np.ones(3)))
    theta = rng.normal(size=(18, 3))
    assert_allclose(found.dot(centring, theta), x @ theta, atol=1e-13)


def moments_of(batches, groups, folds=1, levels=0):
    builder = moments_builder.MomentsBuilder(
        Grouping(batches[0][0].numbers.width, levels, np.array(groups), folds)
    )
    for batch in batches:
        builder.add(*batch)
    return builder.finish()


@pytest.mark.parametrize("sign", [1, -1])
def test_every_reading_refuses_an_infinity(sign):
    late = np.where(np.arange(ROWS) == 700, sign * np.inf, 1)
    columns = {"a": pa.array(np.ones(ROWS)), "b": pa.array(late)}
    centring, no_codes = Centring(np.zeros(2), np.zeros(2)), np.empty((0, ROWS), np.int32)
    for reading in (
        lambda found: found.check(),
        lambda found: found.matrix(),
        lambda found: found.dot(centring, np.zeros((2, 1))),
        lambda found: moments_of(
            [(RawBlock(found, no_codes), np.zeros(ROWS, int), None, None)], [0]
        ),
    ):
        with pytest.raises(DataError, match="'b' holds an infinity at row 700"):
            reading(read(columns))


def test_an_infinity_under_a_null_is_no_value():
    hidden = pa.array(np.array([1, np.inf, 3]), mask=np.array([False, True, False]))
    assert read({"a": hidden}).high == [3]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("groups", "folds"), [([0, 0, 0], 1), ([0, 1, 2], 1), ([1, 0, 1], 3)])
def test_moments_are_those_of_each_cells_rows(groups, folds, weighted):
    rng, rows = np.random.default_rng(2), 3000
    y, fold = rng.integers(0, 3, rows), rng.integers(0, folds, rows)
    w = rng.lognormal(size=rows) if weighted else np.ones(rows)
    x = rng.normal(size=(rows, 15)) + 1e9 * (np.arange(15) % 2)
    x[:, 2] += np.arange(rows) / 30  # so that the origin must follow
    x[:, 4] = 0.1
    x[:1500, 1] = x[2300::7, 3] = x[::5, 14] = x[:, 6] = np.nan
    codes = np.array([rng.integers(-1, 3, rows), rng.integers(3, 7, rows)], np.int32)
    batches = [
        (RawBlock.of(x[r], codes[:, r]), y[r], w[r] if weighted else None, fold[r])
        for r in (slice(0, 1), slice(1, 1400), slice(1400, None))
    ]
    found = moments_of(batches, groups, folds, levels=7)
    assert_array_equal([found.low, found.high], [np.fmin.reduce(x), np.fmax.reduce(x)])
    assert len(found.cells) == folds * len(set(groups))
    levels = (codes[:, :, None] == np.arange(7)).sum(axis=0)
    for (number, group), cell in found.cells.items():
        own = (fold == number) & (np.array(groups)[y] == group)
        marks = [~np.isnan(x[:, [1, 3, 6, 14]]), y[:, None] == cell.classes]
        u = np.hstack([np.nan_to_num(x - cell.origin), *marks])[own]
        weighted_levels = levels[own].T * w[own]
        assert_allclose(cell.dense, u.T * w[own] @ u, rtol=1e-11, atol=1e-8)
        assert_allclose(cell.cross, weighted_levels @ u, rtol=1e-11, atol=1e-8)
        assert_allclose(cell.pairs, np.triu(weighted_levels @ levels[own]), rtol=1e-12)
        assert (np.abs(np.average(u, 0, w[own])[:15]) <= 1.5 * u.std(axis=0)[:15]).all()
