"""The products of a feature block that pair its parts with each other."""

import numpy as np

from streamclf.arrays import Floats
from streamclf.blocks import level_kernels as kernels
from streamclf.blocks.block import FeatureBlock


class Gram:
    """XᵀDX, added up block by block, for a diagonal D ≥ 0."""

    def __init__(self, width: int) -> None:
        self._width = width
        # Numbers by numbers; levels by numbers and by levels; slots by numbers and by the rest.
        self._sums: list[Floats] = []

    def add(self, x: FeatureBlock, diagonal: Floats) -> None:
        p, levels, slots = x.numbers.width, x.levels, x.slots
        shapes = (p, p), (levels, p), (levels, levels), (slots, p), (slots, levels + slots)
        self._sums = self._sums or [np.zeros(shape) for shape in shapes]
        dense, cross, pairs, slot_cross, slot_pairs = self._sums
        rooted = x.dense * np.sqrt(diagonal)[:, None]
        dense += rooted.T @ rooted
        weighted = np.multiply(x.dense, diagonal[:, None], order="C") if levels or slots else rooted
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
        dense, cross, upper, *of_slots = self._sums
        pairs, last = upper + upper.T, np.hstack(of_slots)
        np.fill_diagonal(pairs, upper.diagonal())
        first = np.block([[dense, cross.T], [cross, pairs]])
        return np.block([[first, last[:, : len(first)].T], [last]]) if len(last) else first


def quadratic_form(x: FeatureBlock, matrix: Floats, centre: Floats) -> Floats:
    """(x - centre)ᵀ·matrix·(x - centre) of each row, for a symmetric matrix."""
    split = x.numbers.width
    dense = x.dense - centre[:split]
    product = np.matmul(dense, matrix[:split, :split], out=np.empty_like(dense))
    form = np.einsum("ij,ij->i", product, dense)
    if x.levels:
        pull = matrix[:, split:] @ centre[split:]
        gathered = x.categories.dot(np.column_stack([matrix[split:, :split], -pull[split:]]))
        form += 2 * np.einsum("ij,ij->i", gathered[:, :split] - pull[:split], dense)
        form += 2 * gathered[:, split] + centre[split:] @ pull[split:]
        kernels.add_pair_entries(x.codes, matrix, split, form)
    return form
