"""Blocks of the Hessian: for a pair of outputs, Σ weight·|curvature|·[1, x][1, x]ᵀ over the rows.

They only steer the steps. The gradient is always exact, so a thinned block changes how many passes
a fit takes and never where it ends.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.features.block import Block, FeatureBlock
from streamclf.features.gram import Gram
from streamclf.models.losses import Pairs


@dataclass(frozen=True)
class RowSampling:
    """Keeps about `share` of the rows, favouring those of high curvature or rare features."""

    share: float
    rarity: Floats  # (d,) 1 over each feature's mean square

    def leverage(self, x: Block) -> Floats:
        return 1 + x.squared().dot(self.rarity[:, None])[:, 0]

    def choose(self, diagonal: Floats, leverage: Floats, draws: Floats) -> tuple[Array, Floats]:
        """The rows kept, and their entries of the diagonal, raised to leave the sum unbiased."""
        # Without a floor, a rare feature would vanish once its rows are fitted well.
        chances = (diagonal + diagonal.mean() / 8) * leverage
        bar = chances.mean() / self.share
        rows = np.flatnonzero(chances > draws * bar)
        return rows, diagonal[rows] * np.maximum(bar / chances[rows], 1)


@dataclass(frozen=True)
class HessianPlan:
    pairs: Pairs
    width: int = 0  # with no features, a block is the single number for the intercept
    thinning: RowSampling | None = None

    @property
    def size(self) -> int:
        return 1 + self.width

    @property
    def nbytes(self) -> int:
        return 8 * len(self.pairs) * self.size**2


class HessianSums:
    """Adds batches into the blocks of a plan."""

    def __init__(self, plan: HessianPlan) -> None:
        self.plan = plan
        self._grams = [Gram(plan.size) for _ in plan.pairs]

    def add(
        self, x: FeatureBlock, curvatures: Iterator[Floats], weights: Floats, keys: Array
    ) -> None:
        diagonals = (np.abs(curvature) * weights for curvature in curvatures)
        thinning = self.plan.thinning
        if self.plan.size == 1:
            x = FeatureBlock.of(np.empty((len(x), 0)))
        rows = x.with_constant(by_row=thinning is not None)
        if thinning is None:
            for gram, diagonal in zip(self._grams, diagonals, strict=True):
                gram.add(rows, diagonal)
            return
        leverage, draws = thinning.leverage(x), np.random.default_rng(keys[:1]).random(len(x))
        for gram, diagonal in zip(self._grams, diagonals, strict=True):
            kept, raised = thinning.choose(diagonal, leverage, draws)
            gram.add(rows.take(kept), raised)

    def finish(self) -> Floats:
        blocks = np.empty((len(self._grams), self.plan.size, self.plan.size))
        for block in blocks:
            block[:] = self._grams.pop(0).matrix()
        return blocks
