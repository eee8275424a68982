"""Scores that are a sum over the features, so that a margin splits exactly among the columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.summaries.scores import ArraySums

if TYPE_CHECKING:
    from streamclf.blocks.block import FeatureBlock
    from streamclf.features.encoder import FeatureColumns
    from streamclf.models.examples import Examples

# Given x and two classes, each a number or one for each row: what every column adds to the first
# one's score less the second's, (columns, n), and the base that completes it, a number or (n,).
Explainer = Callable[["FeatureBlock", Any, Any], tuple[Floats, Floats]]


@dataclass(frozen=True)
class AdditiveForm:
    """Scores of θᵀx + Σⱼ squared[j]·xⱼ² + b, but for a term that all the classes share."""

    theta: Floats  # (d, K)
    intercept: Floats
    squared: Floats | None = None  # (numbers, K); these numbers are then taken less their means
    counted_slots: int = 0  # as in `Sparse.counted`

    def explainer(self, columns: FeatureColumns) -> Explainer:
        listed, centre = len(columns.means), columns.means[: len(columns.variances)]
        terms = self.theta[:listed] * columns.means[:, None]
        if self.squared is not None:
            terms[: len(centre)] = self.squared * columns.variances[:, None]
        usual = np.zeros((len(columns.names), len(self.intercept)))
        np.add.at(usual, np.concatenate([columns.of_dense, columns.of_levels]), terms)
        if len(columns.of_sparse):
            np.add.at(usual, columns.of_sparse, columns.sparse_means)
        return partial(self._explain, columns, usual)

    def _explain(
        self, columns: FeatureColumns, usual: Floats, x: FeatureBlock, first: Any, second: Any
    ) -> tuple[Floats, Floats]:
        def gap(weights: Floats) -> Floats:
            return (weights[:, first] - weights[:, second]).reshape(len(weights), -1)

        rows, width = len(x), x.numbers.width
        parts, p = np.zeros((len(usual), rows)), 0 if self.squared is None else len(self.squared)
        dense = x.less(columns.means[:p]).dense.T
        edges = np.flatnonzero(np.diff(columns.of_dense, prepend=-1, append=-1))
        for start, stop in pairwise(np.union1d(edges, [p]).tolist()):
            values, weights = dense[start:stop], gap(self.theta[start:stop])
            if self.squared is not None and start < p:
                weights = weights + gap(self.squared[start:stop]) * values
            parts[columns.of_dense[start]] += (weights * values).sum(axis=0)
        for column, codes in zip(columns.of_categories, x.codes, strict=True):
            levels = self.theta[width : width + x.levels]
            parts[column] += _gaps_at(levels, codes, first, second) * (codes >= 0)
        if (sparse := x.sparse) is not None:
            sparse = sparse.counted(self.counted_slots) if self.counted_slots else sparse
            counts, slots = sparse.counts, self.theta[width + x.levels :]
            one, other = (k.repeat(counts) if np.ndim(k) else k for k in (first, second))
            terms = _gaps_at(slots, sparse.slots, one, other)
            terms *= sparse.values
            origins = len(columns.of_sparse)
            cells = np.arange(0, rows * origins, origins).repeat(counts)
            cells += sparse.origins
            sums = np.bincount(cells, terms, rows * origins).reshape(rows, origins)
            for column, own in zip(columns.of_sparse, sums.T, strict=True):
                parts[column] += own
        parts -= gap(usual)
        at_mean = self.intercept + usual.sum(axis=0)
        return parts, at_mean[first] - at_mean[second]

    def sparse_sums(self, origins: int, batches: Iterator[Examples]) -> ArraySums:
        """(origins, K): Σw times what the entries of each origin add to the scores."""
        sums = np.zeros((origins, len(self.intercept)))
        for batch in batches:
            assert batch.x.sparse is not None
            sparse, own = batch.x.sparse.counted(self.counted_slots), self.theta[-batch.x.slots :]
            w = np.ones(len(batch)) if batch.w is None else batch.w
            for origin in range(origins):
                alone = replace(sparse, values=sparse.values * (sparse.origins == origin))
                sums[origin] += w @ alone.dot(own)
        return ArraySums((sums,))


def _gaps_at(weights: Floats, places: Array, first: Any, second: Any) -> Floats:
    """For each place, its weight for the first class less that for the second."""
    if np.ndim(first) or len(weights) > 4 * len(places):
        return weights[places, first] - weights[places, second]
    return (weights[:, first] - weights[:, second]).take(places)
