"""The products of a feature block that pair its parts with each other."""

import numpy as np

from streamclf.arrays import Floats
from streamclf.features.block import FeatureBlock


class Gram:
    """XᵀDX, added up block by block, for a diagonal D ≥ 0."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._sums: list[Floats] = []  # of numbers with numbers, levels with numbers, and levels

    def add(self, x: FeatureBlock, diagonal: Floats) -> None:
        p, levels = x.numbers.width, x.levels
        self._sums = self._sums or [np.zeros(s) for s in ((p, p), (levels, p), (levels, levels))]
        dense, cross, pairs = self._sums
        rooted = x.dense * np.sqrt(diagonal)[:, None]
        dense += rooted.T @ rooted
        if levels:
            from streamclf.summaries import kernels

            diagonal = np.ascontiguousarray(diagonal)
            kernels.add_tile_sums(x.codes, np.ascontiguousarray(x.dense.T), diagonal, cross)
            kernels.add_pairs(x.codes, diagonal, pairs)

    def matrix(self) -> Floats:
        if not self._sums:
            return np.zeros((self._width, self._width))
        dense, cross, upper = self._sums
        pairs = upper + upper.T
        np.fill_diagonal(pairs, upper.diagonal())
        return np.block([[dense, cross.T], [cross, pairs]])


def quadratic_form(x: FeatureBlock, matrix: Floats, centre: Floats) -> Floats:
    """(x - centre)ᵀ·matrix·(x - centre) of each row, for a symmetric matrix."""
    split = x.numbers.width
    dense = x.dense - centre[:split]
    product = np.matmul(dense, matrix[:split, :split], out=np.empty_like(dense))
    form = np.einsum("ij,ij->i", product, dense)
    if x.levels:
        from streamclf.summaries import kernels

        pull = matrix[:, split:] @ centre[split:]
        gathered = x.categories.dot(np.column_stack([matrix[split:, :split], -pull[split:]]))
        form += 2 * np.einsum("ij,ij->i", gathered[:, :split] - pull[:split], dense)
        form += 2 * gathered[:, split] + centre[split:] @ pull[split:]
        kernels.add_pair_entries(x.codes, matrix, split, form)
    return form
