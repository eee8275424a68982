"""Minimising by L-BFGS steps around a Hessian that is measured anew whenever that pays.

Where a Hessian costs little beside a pass, every step has a new one, and this is Newton's method.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from streamclf.arrays import Floats
from streamclf.errors import DataError
from streamclf.models.logistic.blocks import HessianPlan
from streamclf.models.logistic.curvature import Preconditioner, Solve
from streamclf.models.logistic.objective import LossDerivatives, Penalty

MOST_STEPS = 2000
HISTORY = 20  # steps that L-BFGS remembers
_MOST_BACKTRACKS = 40
_MOST_IDLE_PASSES = 200  # in a row, that lower the objective by no more than its rounding
_SUFFICIENT = 1e-4  # of the fall that the slope promises
_ROUNDING = 1e-14
_NOISE = 1e-8  # of the objective, where the terms of the log odds all but cancel
_SETTLED_ODDS, _SETTLED_SHARE = 0.1, 1e-3
_FAST = 1e-2  # a step that cuts the decrement to this share needs no better Hessian
# Curvature far out in a feature can grow a thousandfold within one step. Once a step has overshot,
# the Hessian is stiffened by this share of the decrement, times each feature's extent squared.
_CAUTION = 1e-2


class Descent:
    """One minimisation, which can go on under another penalty without repeating a pass."""

    def __init__(
        self,
        measure: Callable[[Floats, HessianPlan | None], LossDerivatives],
        curvature: Preconditioner,
        penalty: Penalty,
        guess: Floats,
        fallback: tuple[Floats, float],
    ) -> None:
        """Starts at the guess, or nearer the fallback point if that one's loss is lower."""
        self._measure, self._curvature, self._penalty = measure, curvature, penalty
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=HISTORY)
        self._solve: Solve | None = None
        self._steps = self._renewed_at = 0
        self._slow = self._overshot = self._too_stiff = False
        self._idle_passes = 0
        self._caution = self._damping = 0.0
        safe, bound = fallback[0], fallback[1] + penalty.value(fallback[0])
        for share in (1, 1 / 4, 1 / 32, 0):
            self.point = safe + share * (guess - safe)
            self.here = measure(self.point, curvature.plan)
            if self.value <= bound * (1 + 1e-9):
                break
        self._blocks = self.here.blocks

    @property
    def value(self) -> float:
        return self.here.value + self._penalty.value(self.point)

    def set_penalty(self, penalty: Penalty) -> None:
        self._penalty, self._solve = penalty, None

    def run(self, tolerance: float, extents: Floats | None = None) -> Floats:
        """Descend until the Newton decrement is within the tolerance; then the next point.

        One value far out in a feature can lend it a curvature that hides all other rows' slope,
        and that fades a few steps on. Given the features' extents, such a row must settle too.
        """
        before, lowest, self._idle_passes = np.inf, self.value, 0
        for _ in range(MOST_STEPS):
            gradient = self.here.gradient + self._penalty.gradient(self.point)
            step = -self._apply_inverse(gradient)
            decrement = -float(np.vdot(gradient, step))
            close = abs(decrement) <= tolerance
            done = close and (extents is None or _settled(self.point, step, extents))
            self._slow, before = decrement > _FAST * before, decrement
            hopeful = 0 < decrement < np.inf and self._idle_passes < _MOST_IDLE_PASSES
            if done or not (hopeful and self._advance(step, decrement)):
                if not close:
                    break
                if extents is None or not self._release():
                    return self.point + step if done else self.point
            if self.value < lowest * (1 - 10 * _ROUNDING):
                lowest, self._idle_passes = self.value, 0
        raise DataError(
            f"The logistic fit did not converge at --l2 {self._penalty.l2:.3g}: its loss of "
            f"{self.value:.6g} could still fall by {abs(decrement) / 2:.1g} or more. The classes "
            "may be all but separable, some columns all but equal, or the columns or weights of "
            "very different sizes. Give a larger --l2, or --l2 auto, and leave out "
            "--no-standardize."
        )

    def _release(self) -> bool:
        """Drop whatever stiffens the Hessian, if anything does: it can feign convergence."""
        stale = self._curvature.joint and self._too_stiff and bool(self._history)
        if stale:
            self._history.clear()
        if not self._damping:
            return stale
        self._caution, self._damping, self._solve = 0, 0, None
        return True

    def _advance(self, step: Floats, decrement: float) -> bool:
        """Move as far along the step as lowers the objective enough, if any length does."""
        self._steps += 1
        cost, value = self._curvature.cost, self.value
        length = min(1, 2 * value / decrement)  # no loss falls below 0
        if length < 1:
            self._overshot, self._caution = True, _CAUTION
        due = self._steps - self._renewed_at >= min(cost, 2 + self._renewed_at)
        renew = cost < 0.5 or (self._slow and due)
        for _ in range(_MOST_BACKTRACKS):
            point = self.point + length * step
            there = self._measure(point, self._curvature.plan if renew else None)
            rise = there.value + self._penalty.value(point) - value
            slope = float(np.vdot(there.gradient + self._penalty.gradient(point), step))
            self._idle_passes += 1
            fell = rise <= _ROUNDING * value - _SUFFICIENT * length * decrement
            # Where noise hides the fall, the slope still shows it (Hager and Zhang, 2005).
            if fell or (rise <= _NOISE * value and slope <= decrement / 2):
                # The Hessian promised a flat end, so it cannot resolve this direction.
                self._too_stiff |= length == 1 and not self._damping and slope < -0.8 * decrement
                self._accept(point, there)
                self._damp(length * decrement)
                return True
            parabola = length * decrement / (2 * (rise + length * decrement))
            length *= min(parabola, 0.5) if parabola > 0.05 else 0.05
            renew = renew or cost < 3
            self._overshot, self._caution = True, _CAUTION
        return False

    def _accept(self, point: Floats, there: LossDerivatives) -> None:
        self._history.append((point - self.point, there.gradient - self.here.gradient))
        self.point, self.here = point, there
        if there.blocks is not None:
            self._blocks, self._solve, self._renewed_at = there.blocks, None, self._steps
            self._caution /= 1 if self._overshot else 4
            self._overshot = False
            if self._curvature.joint and not self._too_stiff:
                self._history.clear()

    def _damp(self, decrement: float) -> None:
        wanted = self._caution * decrement
        if self._solve is None or not self._damping / 4 <= wanted <= self._damping * 8:
            self._damping, self._solve = wanted, None

    def _apply_inverse(self, gradient: Floats) -> Floats:
        """The two loops of L-BFGS (Nocedal, 1980)."""
        pairs = [(s, y + self._penalty.gradient(s)) for s, y in self._history]
        bent = [(s, y, bend) for s, y in pairs if (bend := np.vdot(s, y)) > 0]
        vector, amounts = gradient.copy(), []
        for s, y, bend in reversed(bent):
            amounts.append(np.vdot(s, vector) / bend)
            vector -= amounts[-1] * y
        vector = self._precondition(vector)
        if bent and not self._curvature.joint:
            _, y, bend = bent[-1]
            vector *= bend / np.vdot(y, self._precondition(y))
        for s, y, bend in bent:
            vector += (amounts.pop() - np.vdot(y, vector) / bend) * s
        return vector

    def _precondition(self, gradient: Floats) -> Floats:
        if self._solve is None:
            assert self._blocks is not None
            self._solve = self._curvature.invert(self._blocks, self._penalty, self._damping)
        return balanced(self._solve(balanced(gradient)))


def _settled(point: Floats, step: Floats, extents: Floats) -> bool:
    """Whether each feature's step is slight: in any row's log odds, or beside its coefficients."""
    for j in np.flatnonzero(np.abs(step[1:]).max(axis=1) * extents > _SETTLED_ODDS):
        far = _gaps(step[1 + j]) * extents[j] > _SETTLED_ODDS
        if (far & (_gaps(step[1 + j]) > _SETTLED_SHARE * _gaps(point[1 + j]))).any():
            return False
    return True


def _gaps(outputs: Floats) -> Floats:
    """The size of each class's output against each other's."""
    return np.abs(outputs if len(outputs) == 1 else outputs[:, None] - outputs)


def balanced(point: Floats) -> Floats:
    """Without the part that all classes share, which a softmax ignores."""
    return point - point.mean(axis=1, keepdims=True) if point.shape[1] > 1 else point
