"""A batch of feature vectors, held without its one-hot columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats

# Up to this many columns, BLAS is about twice as fast on the transpose of a product.
_THIN = 32


@dataclass(frozen=True)
class FeatureBlock:
    """The matrix X = [dense | one-hot levels], with n rows.

    `codes[c, i]` is the level that categorical column c sets to 1 in row i, counted over all
    columns' levels, or -1 for none. A later column's levels have higher numbers.
    """

    dense: Floats  # (n, p), in either memory order
    codes: Array  # (columns, n) int32, C order
    levels: int

    def __len__(self) -> int:
        return self.dense.shape[0]

    @property
    def width(self) -> int:
        return self.dense.shape[1] + self.levels

    @property
    def nbytes(self) -> int:
        return self.dense.nbytes + self.codes.nbytes

    def dot(self, theta: Floats) -> Floats:
        """Xθ, for θ of shape (width, m)."""
        split = self.dense.shape[1]
        if theta.shape[1] <= _THIN:
            product = np.ascontiguousarray((theta[:split].T @ self.dense.T).T)
        else:
            product = self.dense @ theta[:split]
        return self.with_levels(product, theta[split:])

    def with_levels(self, product: Floats, by_level: Floats) -> Floats:
        """The dense part's product plus that of the one-hot part, perhaps in place."""
        if self.levels:
            from streamclf.summaries import kernels

            product = np.ascontiguousarray(product)
            kernels.add_gathered(self.codes, np.array(by_level, order="C"), product)
        return product

    def transpose_dot(self, residuals: Floats) -> Floats:
        """Xᵀr, for r of shape (n, m)."""
        split = self.dense.shape[1]
        product = np.zeros((self.width, residuals.shape[1]))
        product[:split] = (residuals.T @ self.dense).T
        if self.levels:
            from streamclf.summaries import kernels

            kernels.add_level_sums(self.codes, np.ascontiguousarray(residuals), product[split:])
        return product

    def quadratic_form(self, matrix: Floats, centre: Floats) -> Floats:
        """(x - centre)ᵀ·matrix·(x - centre) of each row, for a symmetric matrix."""
        split = self.dense.shape[1]
        dense = self.dense - centre[:split]
        product = np.matmul(dense, matrix[:split, :split], out=np.empty_like(dense))
        form = np.einsum("ij,ij->i", product, dense)
        if self.levels:
            from streamclf.summaries import kernels

            pull = matrix[:, split:] @ centre[split:]
            table = np.column_stack([matrix[split:, :split], -pull[split:]])
            gathered = np.zeros((len(self), split + 1))
            kernels.add_gathered(self.codes, table, gathered)
            form += 2 * np.einsum("ij,ij->i", gathered[:, :split] - pull[:split], dense)
            form += 2 * gathered[:, split] + centre[split:] @ pull[split:]
            kernels.add_pair_entries(self.codes, matrix, split, form)
        return form

    def to_dense(self, dtype: type = np.float64) -> Array:
        """X itself, as a new array in C order: for distances, and for small blocks."""
        split = self.dense.shape[1]
        full: Array = np.zeros((len(self), self.width), dtype)
        full[:, :split] = self.dense
        for column in self.codes:
            rows = np.flatnonzero(column >= 0)
            full[rows, split + column[rows]] = 1
        return full

    def take(self, rows: Array | slice) -> FeatureBlock:
        codes = np.ascontiguousarray(self.codes[:, rows])
        return FeatureBlock(self.dense[rows], codes, self.levels)

    @staticmethod
    def join(blocks: Sequence[FeatureBlock]) -> FeatureBlock:
        if len(blocks) == 1:
            return blocks[0]
        return FeatureBlock(
            np.concatenate([block.dense for block in blocks]),
            np.concatenate([block.codes for block in blocks], axis=1),
            blocks[0].levels,
        )

    @staticmethod
    def of(dense: Array) -> FeatureBlock:
        """A block with no categories."""
        return FeatureBlock(np.asarray(dense, np.float64), np.empty((0, len(dense)), np.int32), 0)


class Gram:
    """XᵀDX, added up block by block, for a diagonal D ≥ 0."""

    def __init__(self, dense_width: int, levels: int) -> None:
        self._dense = np.zeros((dense_width, dense_width))
        self._cross = np.zeros((levels, dense_width))
        self._pairs = np.zeros((levels, levels))

    def add(self, x: FeatureBlock, diagonal: Floats) -> None:
        rooted = x.dense * np.sqrt(diagonal)[:, None]
        self._dense += rooted.T @ rooted
        if x.levels:
            from streamclf.summaries import kernels

            diagonal = np.ascontiguousarray(diagonal)
            kernels.add_tile_sums(x.codes, np.ascontiguousarray(x.dense.T), diagonal, self._cross)
            kernels.add_pairs(x.codes, diagonal, self._pairs)

    def matrix(self) -> Floats:
        pairs = self._pairs + self._pairs.T
        np.fill_diagonal(pairs, self._pairs.diagonal())
        return np.block([[self._dense, self._cross.T], [self._cross, pairs]])
