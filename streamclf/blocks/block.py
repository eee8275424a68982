"""A batch of feature vectors: a matrix X of n rows, held as dense, one-hot and sparse blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self

import numpy as np

from streamclf.arrays import Array, Floats, read_only
from streamclf.blocks import level_kernels as kernels
from streamclf.blocks.sparse import Sparse

# BLAS computes A·B about twice as fast in the form (BᵀAᵀ)ᵀ, if B has at most this many columns.
_THIN = 32


class Block(Protocol):
    """Some columns of X, with the matrix products that solvers need."""

    def __len__(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def dot(self, theta: Floats, plus: Floats | None = None) -> Floats:
        """X·theta + `plus`, where `theta` is (width, outputs). `plus` may be overwritten."""

    def add_transpose_dot(self, residuals: Floats, out: Floats) -> None:
        """Add Xᵀ·residuals to `out`. `residuals` is (n, outputs), and `out` must be in C order."""

    def squared(self) -> Block:
        """The block with each entry squared, from which the diagonal of XᵀDX is computed."""

    def extents(self) -> Floats:
        """An upper bound on the absolute values in each column."""

    def take(self, rows: Array | slice) -> Block: ...


class Dense:
    """A block of numbers that is held as an ordinary array."""

    def __init__(self, values: Array) -> None:
        self._values = values

    @property
    def values(self) -> Floats:
        """The (rows, width) array, in C or Fortran order."""
        return self._values

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def dot(self, theta: Floats, plus: Floats | None = None) -> Floats:
        thin = theta.shape[1] <= _THIN
        product = np.ascontiguousarray((theta.T @ self.values.T).T) if thin else self.values @ theta
        return product if plus is None else np.add(product, plus, out=product)

    def add_transpose_dot(self, residuals: Floats, out: Floats) -> None:
        thin = residuals.shape[1] <= _THIN
        out += (residuals.T @ self.values).T if thin else self.values.T @ residuals

    def squared(self) -> Dense:
        return Dense(np.square(self.values))

    def extents(self) -> Floats:
        return np.abs(self.values).max(axis=0, initial=0)

    def take(self, rows: Array | slice) -> Dense:
        return Dense(self.values[rows])


@dataclass(frozen=True)
class OneHot:
    """One-hot columns held as codes: `codes[c, i]` is row i's level in category c, or -1 for none.

    The levels of all the categories are numbered in one sequence, category after category.
    """

    codes: Array  # (categories, n) int32, C order
    width: int

    def __len__(self) -> int:
        return self.codes.shape[1]

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes

    def dot(self, theta: Floats, plus: Floats | None = None) -> Floats:
        out = np.zeros((len(self), theta.shape[1])) if plus is None else np.ascontiguousarray(plus)
        kernels.add_gathered(self.codes, read_only(theta), out)
        return out

    def add_transpose_dot(self, residuals: Floats, out: Floats) -> None:
        kernels.add_level_sums(self.codes, np.ascontiguousarray(residuals), out)

    def squared(self) -> Self:
        return self

    def extents(self) -> Floats:
        return np.ones(self.width)

    def take(self, rows: Array | slice) -> OneHot:
        return OneHot(np.ascontiguousarray(self.codes[:, rows]), self.width)


@dataclass(frozen=True)
class FeatureBlock:
    """The whole of X: numeric columns, then one-hot columns, then hashed or sparse columns."""

    numbers: Dense
    categories: OneHot
    sparse: Sparse | None = None

    @staticmethod
    def of(dense: Array, codes: Array | None = None, levels: int = 0) -> FeatureBlock:
        if codes is None:
            dense, codes = np.asarray(dense, np.float64), np.empty((0, len(dense)), np.int32)
        return FeatureBlock(Dense(dense), OneHot(codes, levels))

    @staticmethod
    def join(blocks: Sequence[FeatureBlock]) -> FeatureBlock:
        if len(blocks) == 1:
            return blocks[0]
        dense = np.concatenate([block.dense for block in blocks])
        codes = OneHot(np.hstack([block.codes for block in blocks]), blocks[0].levels)
        sparse = [block.sparse for block in blocks if block.sparse is not None]
        return FeatureBlock(Dense(dense), codes, Sparse.join(sparse) if sparse else None)

    @property
    def dense(self) -> Floats:
        return self.numbers.values

    @property
    def codes(self) -> Array:
        return self.categories.codes

    @property
    def levels(self) -> int:
        return self.categories.width

    @property
    def slots(self) -> int:
        return 0 if self.sparse is None else self.sparse.width

    @property
    def _parts(self) -> list[Block]:
        others: list[Block | None] = [self.categories if self.levels else None, self.sparse]
        return [self.numbers, *(part for part in others if part is not None)]

    def __len__(self) -> int:
        return len(self.categories)

    @property
    def width(self) -> int:
        return sum(part.width for part in self._parts)

    @property
    def nbytes(self) -> int:
        parts = (self.numbers, self.categories, self.sparse)
        return sum(part.nbytes for part in parts if part is not None)

    def dot(self, theta: Floats, plus: Floats | None = None) -> Floats:
        for part in self._parts:
            plus, theta = part.dot(theta[: part.width], plus), theta[part.width :]
        assert plus is not None
        return plus

    def add_transpose_dot(self, residuals: Floats, out: Floats) -> None:
        for part in self._parts:
            part.add_transpose_dot(residuals, out[: part.width])
            out = out[part.width :]

    def squared(self) -> FeatureBlock:
        sparse = None if self.sparse is None else self.sparse.squared()
        return FeatureBlock(self.numbers.squared(), self.categories.squared(), sparse)

    def extents(self) -> Floats:
        return np.concatenate([part.extents() for part in self._parts])

    def take(self, rows: Array | slice) -> FeatureBlock:
        sparse = None if self.sparse is None else self.sparse.take(rows)
        return FeatureBlock(self.numbers.take(rows), self.categories.take(rows), sparse)

    def with_dense(self, dense: Array) -> FeatureBlock:
        return replace(self, numbers=Dense(dense))

    def less(self, centre: Floats) -> FeatureBlock:
        """A copy with `centre` subtracted from the leading columns, which must be numbers."""
        if not centre.any():
            return self
        return self.with_dense(self.dense - np.pad(centre, (0, self.numbers.width - len(centre))))

    def with_constant(self) -> FeatureBlock:
        """A copy with a column of ones in front."""
        order: Literal["C", "F"] = "C" if self.dense.flags.c_contiguous else "F"
        dense = np.empty((len(self), 1 + self.numbers.width), order=order)
        dense[:, 0], dense[:, 1:] = 1, self.dense
        return self.with_dense(dense)

    def to_dense(self, dtype: type = np.float64) -> Array:
        """X as a new (n, width) array in C order, with its one-hot and sparse columns expanded."""
        split = self.numbers.width
        full: Array = np.zeros((len(self), self.width), dtype)
        full[:, :split] = self.dense
        for column in self.codes:
            rows = np.flatnonzero(column >= 0)
            full[rows, split + column[rows]] = 1
        if self.sparse is not None:
            full[:, split + self.levels :] = self.sparse.to_scipy().toarray()
        return full

    def to_scipy(self) -> Any:
        """X itself, as a CSR matrix."""
        from scipy.sparse import csr_matrix, hstack

        present = self.codes.T >= 0
        ones = np.ones(present.sum())
        levels = Sparse.of(present.sum(axis=1), self.codes.T[present], ones, self.levels)
        others = (part.to_scipy() for part in (levels, self.sparse) if part is not None)
        return hstack([csr_matrix(self.dense), *others], "csr")


class Gram:
    """Sums XᵀDX over batches, where D is a diagonal matrix of non-negative row weights."""

    def __init__(self, width: int) -> None:
        self._width = width
        # Five blocks of XᵀDX, for X = [numbers | levels | slots]. Symmetry gives the others.
        self._sums: list[Floats] = []

    def add(self, x: FeatureBlock, diagonal: Floats) -> None:
        p, levels, slots = x.numbers.width, x.levels, x.slots
        shapes = (p, p), (levels, p), (levels, levels), (slots, p), (slots, levels + slots)
        self._sums = self._sums or [np.zeros(shape) for shape in shapes]
        dense, cross, pairs, slot_cross, slot_pairs = self._sums
        roots = np.sqrt(diagonal)[:, None]
        weighted = np.multiply(x.dense, roots, order="C" if levels or slots else "K")
        dense += weighted.T @ weighted
        if levels or slots:
            weighted *= roots
        if levels:
            x.categories.add_transpose_dot(weighted, cross)
            diagonal = np.ascontiguousarray(diagonal)
            kernels.add_pairs(x.codes, diagonal, pairs)
        if x.sparse is not None:
            x.sparse.add_transpose_dot(weighted, slot_cross)
            x.sparse.add_pairs(x.codes, diagonal, slot_pairs)

    def matrix(self) -> Floats:
        if not self._sums:
            return np.zeros((self._width, self._width))
        dense, cross, upper, slot_cross, slot_pairs = self._sums
        p, end = len(dense), len(dense) + len(upper)
        whole = np.empty((end + len(slot_cross),) * 2)
        whole[:p, :p], whole[p:end, :p], whole[:p, p:end] = dense, cross, cross.T
        np.fill_diagonal(np.add(upper, upper.T, out=whole[p:end, p:end]), upper.diagonal())
        whole[end:, :p], whole[end:, p:] = slot_cross, slot_pairs
        whole[:end, end:] = whole[end:, :end].T
        return whole


def quadratic_form(x: FeatureBlock, matrix: Floats, centre: Floats) -> Floats:
    """For each row v of `x`, (v - centre)ᵀ·matrix·(v - centre). `matrix` must be symmetric."""
    split = x.numbers.width
    dense = x.dense - centre[:split]
    product = np.matmul(dense, matrix[:split, :split], out=np.empty_like(dense))
    form = np.einsum("ij,ij->i", product, dense)
    if x.levels:
        offset = matrix[:, split:] @ centre[split:]
        gathered = x.categories.dot(np.column_stack([matrix[split:, :split], -offset[split:]]))
        form += 2 * np.einsum("ij,ij->i", gathered[:, :split] - offset[:split], dense)
        form += 2 * gathered[:, split] + centre[split:] @ offset[split:]
        kernels.add_pair_entries(x.codes, matrix, split, form)
    return form


@dataclass(frozen=True)
class ColumnSubset:
    """Selects the `kept` columns of feature blocks, and renumbers them from 0."""

    kept: Array  # a boolean mask over the columns of X
    _places: Array = field(init=False)  # each column's new index, or -1 if it is dropped

    def __post_init__(self) -> None:
        places = np.where(self.kept, np.cumsum(self.kept, dtype=np.int32) - 1, np.int32(-1))
        object.__setattr__(self, "_places", places)

    def of(self, x: FeatureBlock) -> FeatureBlock:
        split, end = x.numbers.width, x.numbers.width + x.levels
        numbers, levels, slots = (
            int(np.count_nonzero(k)) for k in np.split(self.kept, [split, end])
        )
        dense = x.numbers if numbers == split else Dense(x.dense[:, self.kept[:split]])
        codes = x.codes
        if levels < x.levels:
            table = np.append(np.maximum(self._places[split:end] - numbers, -1), -1)
            codes = table.astype(np.int32).take(codes)
            codes = codes[codes.max(axis=1, initial=-1) >= 0]
        sparse = None
        if x.sparse is not None and slots:
            sparse = x.sparse.renumbered(self._places[end:], numbers + levels, slots)
        return FeatureBlock(dense, OneHot(codes, levels), sparse)
