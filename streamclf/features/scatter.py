"""Converts the unscaled columns' moments to centred moments of the features x, for the solvers."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Floats
from streamclf.features.steps.scaling import Scaling
from streamclf.summaries.moments import GroupedMoments, Moments

# An indicator with a mean above this is taken to be 1 in every row; the gap is rounding error.
_ALL_ROWS = 1 - 1e-13


@dataclass(frozen=True)
class CentredMoments:
    """Moments of d features and K classes. A row counts as v = its weight w × its class weight."""

    row_weight: float  # Σ w
    class_weights: Floats  # (K,) Σ v in each class
    mean: Floats  # (d,)
    matrix: Floats  # (d, d) Σ v (x - mean)(x - mean)ᵀ
    class_offsets: Floats  # (K, d) Σ v (x - mean) in each class

    @property
    def weight(self) -> float:
        return float(self.class_weights.sum())


@dataclass(frozen=True)
class Scatter:
    """The unscaled columns' moments by fold and group of classes, and the scaling that gives x."""

    moments: GroupedMoments
    classes: int
    scaling: Scaling

    @property
    def folds(self) -> list[int]:
        """The folds that have rows."""
        return sorted({fold for fold, _ in self.moments.cells})

    def pooled(
        self, kappa: Floats | None = None, folds: Collection[int] | None = None
    ) -> CentredMoments:
        """The moments of all classes together, in the given folds or in all.

        `kappa` holds the class weights. Classes whose moments were summed as one group must have
        equal weights.
        """
        cells = self.moments.cells.items()
        chosen = [cell for (fold, _), cell in cells if folds is None or fold in folds]
        return self._centre(chosen, np.ones(self.classes) if kappa is None else kappa)

    def of_class(self, number: int) -> CentredMoments:
        """One class's moments, without class weights. The class must have been summed alone."""
        cells = self.moments.cells.values()
        chosen = [cell for cell in cells if cell.classes.tolist() == [number]]
        return self._centre(chosen, np.ones(self.classes))

    def _centre(self, cells: list[Moments], kappa: Floats) -> CentredMoments:
        p, split = len(self.scaling.fill), self.scaling.width
        width = split + len(cells[0].pairs)
        matrix, by_class = np.zeros((width, width)), np.zeros((self.classes, width))
        class_weights, row_weight = np.zeros(self.classes), 0.0
        for cell in cells:
            dense, cross = self._filled(cell)
            factor, totals = kappa[cell.classes[0]], dense.diagonal()[split:]
            row_weight += float(totals.sum())
            class_weights[cell.classes] += factor * totals
            dense *= factor
            matrix[:split, :split] += dense[:split, :split]
            matrix[split:, :split] += factor * cross[:, :split]
            matrix[split:, split:] += factor * cell.pairs
            by_class[cell.classes] += np.hstack([dense[split:, :split], factor * cross.T[split:]])
        matrix[:split, split:] = matrix[split:, :split].T
        matrix[split:, split:] += np.triu(matrix[split:, split:], 1).T

        total, sums = class_weights.sum(), by_class.sum(axis=0)
        mean = sums / total if total else sums
        matrix -= np.outer(sums, mean)
        marks = np.arange(p, width)
        matrix[marks, marks] = mean[p:] * (total - sums[p:])  # exact for integer weights
        by_class -= np.outer(class_weights, mean)

        varies = self.moments.low < self.moments.high
        gain = np.concatenate([self.scaling.gain * varies, mean[p:] < _ALL_ROWS])
        matrix *= gain
        matrix *= gain[:, None]
        mean[:p] = mean[:p] * self.scaling.gain + self.scaling.rest
        return CentredMoments(row_weight, class_weights, mean, matrix, by_class * gain)

    def _filled(self, cell: Moments) -> tuple[Floats, Floats]:
        """A group's `dense` and `cross` sums, with nulls filled and indicators of 1 at nulls."""
        moved = cell.moved(self.scaling.fill, self.scaling.nullable, cell.classes)
        marks = slice(len(self.scaling.fill), moved.class_start)
        for rows in (moved.dense, moved.dense.T, moved.cross):
            rows[:, marks] = rows[:, marks.stop :].sum(axis=1, keepdims=True) - rows[:, marks]
        return moved.dense, moved.cross
