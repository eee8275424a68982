from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamclf.blocks.block import ColumnSubset, FeatureBlock, Gram, quadratic_form
from streamclf.blocks.sparse import Sparse


def transpose_dot(x, residuals):
    out = np.ones((x.width, residuals.shape[1]))
    x.add_transpose_dot(residuals, out)
    return out - 1


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("numbers", "columns"), [(4, 0), (0, 2), (3, 3)])
def test_products_equal_those_of_the_full_matrix(order, numbers, columns):
    random = np.random.default_rng(0)
    codes = random.integers(0, 4, (columns, 50)) + 4 * np.arange(columns)[:, None]
    codes[random.random(codes.shape) < 0.2] = -1
    dense = np.array(random.normal(size=(50, numbers)), order=order)
    x = FeatureBlock.of(dense, codes.astype(np.int32), 4 * columns)
    full = np.hstack([dense, (codes[:, :, None] == np.arange(x.levels)).sum(axis=0)])
    assert_allclose(x.to_dense(), full)

    for outputs in (1, 3, 40):
        theta, residuals = (random.normal(size=(rows, outputs)) for rows in (x.width, 50))
        assert_allclose(x.dot(theta), full @ theta)
        assert_allclose(transpose_dot(x, residuals), full.T @ residuals)

    gram, diagonal = Gram(x.width), random.random(50)
    for rows in (slice(20), slice(20, 20), slice(20, None)):
        gram.add(x.take(rows), diagonal[rows])
    matrix, centre = full.T * diagonal @ full, random.normal(size=x.width)
    assert_allclose(gram.matrix(), matrix)
    assert_allclose(transpose_dot(x.squared(), diagonal[:, None])[:, 0], matrix.diagonal())
    assert (x.extents() >= np.abs(full).max(axis=0)).all()
    gaps = full - centre
    assert_allclose(quadratic_form(x, matrix, centre), (gaps @ matrix * gaps).sum(axis=1))


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_products_with_sparse_rows(kind):
    random = np.random.default_rng(0)
    full, parts = np.zeros((30, 9)), []
    full[:, :2] = random.normal(size=(30, 2))
    for first in (0, 0, 4):  # slots repeat within a row, and the first two blocks share theirs
        counts = random.integers(0, 4, 30)
        slots = random.integers(0, 3, counts.sum(), np.int32)
        parts.append(Sparse.of(counts, slots, random.normal(size=len(slots)).astype(kind), 3))
        np.add.at(full, (np.arange(30).repeat(counts), 2 + first + slots), parts[-1].values)
    x = replace(FeatureBlock.of(full[:, :2]), sparse=Sparse.beside(parts, [0, 0, 4], 7))

    for outputs in (1, 3):
        theta, residuals = (random.normal(size=(rows, outputs)) for rows in (9, 30))
        assert_allclose(x.dot(theta), full @ theta)
        assert_allclose(transpose_dot(x, residuals), full.T @ residuals)
        assert_allclose(transpose_dot(x.squared(), residuals), (full**2).T @ residuals)
    assert_allclose(x.extents(), np.abs(full).max(axis=0))
    cuts = [slice(4, 9), slice(9, 9), slice(None, None, 7), np.array([5, 2]), full[:, 0] > 0]
    joined = FeatureBlock.join([x.take(rows) for rows in cuts])
    assert_allclose(joined.to_dense(), np.vstack([full[rows] for rows in cuts]))


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_gram_matrix_of_some_columns_of_every_kind(share):
    random = np.random.default_rng(1)
    codes = (random.integers(0, 3, (2, 40)) + np.array([[0], [3]])).astype(np.int32)
    counts = random.integers(0, 30, 40)
    slots = random.integers(0, 8, counts.sum(), np.int32)
    sparse = Sparse.of(counts, slots, random.normal(size=len(slots)), 8)
    x = replace(FeatureBlock.of(random.normal(size=(40, 3)), codes, 6), sparse=sparse)
    kept, diagonal = random.random(x.width) < share, random.random(40)
    some, full = ColumnSubset(kept).of(x), x.to_dense()[:, kept]
    gram = Gram(some.width)
    gram.add(some, diagonal)
    assert_allclose(gram.matrix(), full.T * diagonal @ full, atol=1e-12)
    assert_allclose(some.squared().to_dense(), full**2)
