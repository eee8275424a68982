"""Boosted trees as plain arrays."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.boosting.kernels import TILE, add_paths, add_trees
from streamclf.stored_keys import StoredKeys

FOREST_KEYS = StoredKeys(
    "base split_counts feature leaf threshold null_right word_counts gain words values rows"
)


@dataclass(frozen=True)
class Forest:
    """A round has a tree for each output. Every row starts a tree in leaf 0, and the tree's split
    number i moves some of the rows of leaf `leaf[i]` to the new leaf i + 1.
    """

    base: Floats  # (outputs,) the scores before any tree
    split_counts: Array  # (trees,) a tree has one leaf more
    # For each split:
    feature: Array
    leaf: Array
    threshold: Floats  # a number above this moves
    null_right: Array  # whether a null number moves
    word_counts: Array  # 0 for a number
    gain: Floats
    # For each split of a category, bit 1 + level says that the level stays. Bit 0 is never set.
    words: Array
    # For each leaf:
    values: Floats
    rows: Array  # of those that the tree was grown on

    @staticmethod
    def constant(base: Floats) -> Forest:
        kinds = ("i8", "i8", "i8", "f8", "?", "i8", "f8", "u8", "f8", "i8")
        return Forest(base, *(np.empty(0, kind) for kind in kinds))

    def then(self, *others: Forest) -> Forest:
        names = [field.name for field in fields(self)][1:]
        joined = (np.concatenate([getattr(each, n) for each in (self, *others)]) for n in names)
        return Forest(self.base, *joined)

    @property
    def rounds(self) -> int:
        return len(self.split_counts) // len(self.base)

    @cached_property
    def splits(self) -> tuple[Array, ...]:
        """The arrays that describe the splits, in the order in which the kernels take them."""
        starts = (np.append(0, counts.cumsum()) for counts in (self.split_counts, self.word_counts))
        return *starts, self.feature, self.leaf, self.threshold, self.null_right, self.words

    def scores(self, features: Floats, earlier: Floats | None = None, rounds: int = 0) -> Floats:
        """(outputs, n), of (features, n) values, going on from the scores of `earlier` rounds.

        Trees are added in order, so the result is the same to the bit wherever it goes on from.
        """
        scores = self.base[:, None].repeat(features.shape[1], 1) if earlier is None else earlier
        if rounds < self.rounds:
            scores, first = np.array(scores, order="C"), rounds * len(self.base)
            add_trees(features, self.values, first, scores, *_scratch(features), *self.splits)
        return scores

    def contributions(self, features: Floats, columns: Array, count: int, signs: Floats) -> Floats:
        """(count + 1, n): the shares in Σ signs · scores of each of the features' `columns`, by
        decision path, and then what is left to the base.
        """
        parts = np.zeros((count + 1, features.shape[1]))
        parts[-1] = self.base @ signs
        if self.rounds:
            nodes = 2, 2 * int(self.split_counts.max() + 1)
            scratch = np.empty(nodes, np.int64), np.empty(nodes), *_scratch(features)
            arrays = self.values, self.rows, columns, signs
            add_paths(features, *arrays, parts, *scratch, *self.splits)
        return parts


def _scratch(features: Floats) -> tuple[Floats, Array]:
    """Room for the features of a tile of rows, and for the leaf of each row."""
    return np.empty((len(features), TILE)), np.empty(TILE, np.int64)
