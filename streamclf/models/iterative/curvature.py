"""The choice of the best stand-in for the Hessian's inverse that fits in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from streamclf.arrays import Floats
from streamclf.blocks.block import ColumnSubset
from streamclf.blocks.raw import ratio
from streamclf.models.iterative.blocks import (
    DiagonalPlan,
    HessianPlan,
    RowSampling,
    invert_diagonal,
    invert_each,
    invert_joint,
)
from streamclf.models.iterative.confusion import ConfusionPlan, invert_confusion
from streamclf.models.iterative.moments import FeatureMoments
from streamclf.models.iterative.objective import CurvaturePlan, Penalty, Solve, Sums
from streamclf.models.losses import Loss, Pairs, SquareLoss

Invert = Callable[[Sums, Penalty, float], Solve]  # from a plan's sums, a penalty and a damping

_MOST_JOINT_PARAMETERS = 3000
_MOST_JOINT_CLASSES = 26
_MOST_BLOCK_BYTES = 320_000_000
_MOST_CONFUSED_CLASSES = 5000
_MOST_COMMON_FEATURES = 512
_COMMON_SQUARE = 0.005  # the mean square of a level that one row in 200 has
TASK_COPIES = 4  # of a task's sums: those being summed, two that merge, and their sum
DIAGONAL_COPIES = 2 * (TASK_COPIES + 2)  # of a point, at most
_ROWS_A_FEATURE = 20  # that a thinned block keeps at least
_BLOCK_PASSES = 2  # what the blocks may cost beyond that, in passes
_COSTLY_PASSES = 8  # a fit starts without a preconditioner that costs more
LEAST_HISTORY, _SHORT_HISTORY, _MOST_HISTORY = 3, 6, 20


@dataclass(frozen=True)
class Preconditioner:
    plan: CurvaturePlan
    invert: Invert
    cost: float  # of measuring and inverting it again, in passes; infinite if it never changes
    task_bytes: float
    joint: bool = False  # whether it is the whole Hessian, with the terms between classes
    cautious: bool = False  # whether it needs damping from the first step on
    history: int = LEAST_HISTORY  # steps that L-BFGS remembers
    successor: "Preconditioner | None" = None  # a costlier one, for a fit that proves slow


@dataclass(frozen=True)
class Planner:
    """Chooses a preconditioner by estimated times. It reads no clock, so fits are repeatable."""

    spread: FeatureMoments
    loss: Loss
    shares: Floats  # (K,) Σ wκ / W
    rows: int
    threads: int

    def choose(self, room: float) -> Preconditioner:
        """`room` is a task's free bytes, beside the least history."""
        choices = [each for each in self._choices() if each.task_bytes <= room]
        cheap = next((each for each in choices if each.cost <= _COSTLY_PASSES), None)
        first = self._completed(cheap or self._diagonal(room), room)
        if not choices or cheap is choices[0]:
            return first
        best = self._completed(choices[0], room)
        return replace(first, successor=best, task_bytes=max(first.task_bytes, best.task_bytes))

    def _completed(self, best: Preconditioner, room: float) -> Preconditioner:
        """Give it as long a history as pays, and fit it to the loss."""
        size = (1 + len(self.spread.mean)) * self.loss.outputs
        step_bytes, free = 16 * size / self.threads, max(room - best.task_bytes, 0)
        worthwhile = np.clip(self._pass_time / (8 * size), _SHORT_HISTORY, _MOST_HISTORY)
        history = int(min(worthwhile, LEAST_HISTORY + free / 3 / step_bytes))
        task_bytes = best.task_bytes + (history - LEAST_HISTORY) * step_bytes
        best = replace(best, history=history, task_bytes=task_bytes)
        if isinstance(self.loss, SquareLoss):
            return replace(best, cost=np.inf)
        is_singular = not isinstance(best.plan, DiagonalPlan)
        return replace(best, invert=partial(_invert_balanced, best.invert, is_singular))

    def _choices(self) -> Iterator[Preconditioner]:
        if isinstance(self.loss, SquareLoss):
            return  # it is solved by passes only where its one block does not fit
        outputs, width = self.loss.outputs, len(self.spread.mean)
        if 1 < outputs <= _MOST_JOINT_CLASSES and outputs * (1 + width) <= _MOST_JOINT_PARAMETERS:
            yield from self._blocks(list(combinations(range(outputs), 2)), joint=True)
        if outputs > _MOST_JOINT_CLASSES:
            yield from self._confusion()
        yield from self._blocks(self._own_pairs, joint=outputs == 1)
        yield from self._confusion()

    @property
    def _own_pairs(self) -> Pairs:
        return [
            (k, k) for k in range(1 if isinstance(self.loss, SquareLoss) else self.loss.outputs)
        ]

    def _blocks(self, pairs: Pairs, joint: bool) -> Iterator[Preconditioner]:
        plan, cost = self._hessian(pairs, self.spread.mean_squares)
        systems = 1 if joint else len(pairs)
        unknowns = plan.size * self.loss.outputs // systems
        held = plan.nbytes + 8 * (systems + 2) * unknowns**2
        invert = invert_joint if joint and self.loss.outputs > 1 else invert_each
        cost += systems * self._factoring(unknowns)
        if plan.nbytes <= _MOST_BLOCK_BYTES:
            yield Preconditioner(
                *(plan, partial(invert, self.spread.squared_extents)),
                cost=cost,
                task_bytes=TASK_COPIES * plan.nbytes + held / self.threads,
                joint=joint,
            )

    def _confusion(self) -> Iterator[Preconditioner]:
        """Offer this only if most features are numeric, since it assumes Gaussian classes."""
        spread, classes = self.spread, self.loss.outputs
        numeric = spread.moments is not None and 2 * len(spread.centre) >= len(spread.mean)
        if numeric and 1 < classes <= _MOST_CONFUSED_CLASSES:
            plan = ConfusionPlan(classes)
            held = 8 * plan.nbytes + 80 * classes * len(spread.mean)
            yield Preconditioner(
                *(plan, partial(invert_confusion, spread, self.shares > 0)),
                cost=0.1 + 12 * self._factoring(classes),
                task_bytes=TASK_COPIES * plan.nbytes + held / self.threads,
                cautious=True,
            )

    def _diagonal(self, room: float) -> Preconditioner:
        """Return the smallest preconditioner, which is used even if it does not fit in `room`."""
        pairs, squares = self._own_pairs, self.spread.mean_squares
        # The blocks' entries take a small share of the memory, and of a pass's time to apply.
        entries = max(min(room / 400, self._pass_time / 40), 0)
        count = min(int(np.sqrt(entries / len(pairs))), _MOST_COMMON_FEATURES, len(squares))
        if len(pairs) > 1:  # with a block for each class, rare features cost more than they save
            p = len(self.spread.centre)
            count = min(count, p + int(np.count_nonzero(squares[p:] > _COMMON_SQUARE)))
        commonest = np.argpartition(-squares, max(count - 1, 0))[:count]
        commonest = commonest[np.argsort(-squares[commonest])]
        while self._hessian(pairs, squares[commonest])[1] > _COSTLY_PASSES / 2:
            commonest = commonest[: len(commonest) * 3 // 4]
        kept = np.zeros(len(squares), bool)
        kept[commonest] = True
        blocks, cost = self._hessian(pairs, squares[kept])
        plan = DiagonalPlan(common := ColumnSubset(kept), blocks)
        return Preconditioner(
            *(plan, partial(invert_diagonal, common, self.spread.squared_extents)),
            cost=2 + cost + len(pairs) * self._factoring(blocks.size),
            task_bytes=plan.nbytes * (TASK_COPIES + 2 / self.threads),
        )

    def _hessian(self, pairs: Pairs, squares: Floats) -> tuple[HessianPlan, float]:
        """Blocks over features with these mean squares, and their cost in passes."""
        plan = HessianPlan(pairs, len(squares))
        p, c = min(len(self.spread.centre), plan.width), min(self.spread.entries, plan.width)
        time = len(pairs) * self.rows * (1 + 0.03 * p * p + 3 * p + c * p / 2 + c * c)
        cost = time / self._pass_time
        share = max(_ROWS_A_FEATURE * plan.size / self.rows, _BLOCK_PASSES / cost)
        if share < 0.5 and plan.width:
            rarity, totals = ratio(np.ones(1), squares), self._first_totals(pairs)
            plan = replace(plan, thinning=RowSampling(share * self.rows, rarity, totals, self.rows))
        return plan, min(share, 1) * cost

    def _first_totals(self, pairs: Pairs) -> Floats:
        """The curvature that the rows have under the class shares alone."""
        logs = np.log(self.shares[None, self.shares > 0])
        curvatures = self.loss.curvature(np.diff(logs) if self.loss.outputs == 1 else logs, pairs)
        return np.abs(np.concatenate(list(curvatures))) * self.shares.sum()

    def _factoring(self, unknowns: int) -> float:
        return (unknowns**3 / 60 + 10 * unknowns**2) / self._pass_time

    @property
    def _pass_time(self) -> float:
        """The estimated time of one pass, in nanoseconds."""
        p, c, m = len(self.spread.centre), self.spread.entries, self.loss.outputs
        return 5e6 + self.rows * (20 + 2 * p + 0.15 * p * m + 10 * m + c * (6 + 2 * m))


def _invert_balanced(
    invert: Invert, is_singular: bool, sums: Sums, penalty: Penalty, damping: float
) -> Solve:
    """A gradient is balanced but for rounding, which only a singular Hessian would magnify."""
    solve = invert(sums, penalty, damping)
    return lambda gradient: balanced(solve(balanced(gradient.copy()) if is_singular else gradient))


def balanced(point: Floats) -> Floats:
    """Remove, in place, the part that all classes share, which a softmax ignores."""
    if (outputs := point.shape[1]) > 1:
        point -= point @ np.ones((outputs, 1)) / outputs
    return point
