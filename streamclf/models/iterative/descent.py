"""Minimising by L-BFGS steps around a Hessian that is measured anew whenever that pays.

Where a Hessian costs little beside a pass, every step has a new one, and this is Newton's method.
Where the loss is quadratic, a step ends at the least point of its line, and this is the method of
preconditioned conjugate gradients.
"""

from contextlib import suppress
from typing import Protocol

import numpy as np

from streamclf.arrays import Floats
from streamclf.models.iterative.curvature import Preconditioner
from streamclf.models.iterative.objective import CurvaturePlan, LossDerivatives, Penalty, Solve

MOST_STEPS = 2000  # unless the passes are limited instead
_MOST_ROUGH_STEPS = 500  # before a successor takes over, whatever it costs
_MOST_BACKTRACKS = 40
_MOST_IDLE_PASSES = 200  # in a row, that lower the objective by no more than its rounding
_SUFFICIENT = 1e-4  # of the fall that the slope promises
_ROUNDING = 1e-14
_NOISE = 1e-8  # of the objective, where the terms of the log odds all but cancel
_SETTLED_ODDS, _SETTLED_SHARE = 0.1, 1e-3
_FAST = 1e-2  # a step that cuts the decrement to this share needs no better Hessian
_STALE = 1e-3  # a fall of the objective by this share has changed the Hessian
_PARABOLIC = 0.03  # how far a step's fall may be from a parabola's, as a share of its promise
_RESCALE_STEPS = 3
# Curvature far out in a feature can grow a thousandfold within one step. Once a step has overshot,
# the Hessian is stiffened by this share of the decrement, times each feature's extent squared.
_CAUTION = 1e-2


class OutOfPassesError(Exception):
    """Raised in place of a pass that is over the limit."""


class Measurer(Protocol):
    @property
    def limited(self) -> bool:
        """Whether `measure` will run out of passes."""

    def measure(self, point: Floats, plan: CurvaturePlan | None) -> LossDerivatives: ...

    def reached(self, point: Floats, value: float) -> None:
        """Told of each new best point."""


class Descent:
    """One run of the minimiser. It holds the best point so far, and can be run further."""

    def __init__(
        self,
        passes: Measurer,
        curvature: Preconditioner,
        penalty: Penalty,
        guess: Floats,
        fallback: tuple[Floats, float],
    ) -> None:
        """Starts at the guess, or nearer the fallback point if that one's loss is lower."""
        self._passes, self._curvature, self._penalty = passes, curvature, penalty
        self._history = History(curvature.history, guess.size)
        self._solve: Solve | None = None
        self._scale = 1.0
        self._steps = self._renewed_at = self._scaled_at = self._idle_passes = 0
        self._stiffened_at = -1
        self._slow = self._overshot = self._too_stiff = self._parabolic = self._inferred = False
        self.converged, self.decrement = False, np.inf
        safe, bound = fallback[0], fallback[1] + penalty.value(fallback[0])
        with suppress(OutOfPassesError):
            for share in (1, 1 / 4, 1 / 32, 0):
                point = safe + share * (guess - safe)
                self._move_to(point, passes.measure(point, curvature.plan))
                if self.value <= bound * (1 + 1e-9):
                    break
        passes.reached(self.point, self.value)
        self._sums, self._renewed_value = self.here.curvature, self.value
        self._caution = _CAUTION * curvature.cautious
        self._damping = self._caution * self.value / 4

    @property
    def is_newton(self) -> bool:
        return self._curvature.joint

    def set_penalty(self, penalty: Penalty) -> None:
        self._penalty, self._solve = penalty, None
        self._history.clear()
        self._move_to(self.point, self.here)

    def run(self, tolerance: float, extents: Floats | None = None) -> Floats:
        """Descend until the Newton decrement is within the tolerance; then the next point.

        One value far out in a feature can lend it a curvature that hides all other rows' slope,
        and that fades a few steps on. Given the features' extents, such a row must settle too.
        If that is not reached, `converged` is false, and the point is the best so far.
        """
        self.converged = False
        with suppress(OutOfPassesError):
            return self._descend(tolerance, extents)
        return self.point

    def _descend(self, tolerance: float, extents: Floats | None) -> Floats:
        self.decrement, self._idle_passes, fast_steps = np.inf, 0, 0
        lowest, last_step = self.value, np.inf if self._passes.limited else self._steps + MOST_STEPS
        while self._steps < last_step:
            successor = self._curvature.successor
            if successor and self._steps >= min(successor.cost, _MOST_ROUGH_STEPS):
                self._switch_to(successor)
            step = self._downhill()
            before, self.decrement = self.decrement, -float(np.vdot(self._gradient, step))
            close = abs(self.decrement) <= tolerance
            self._slow = self.decrement > _FAST * before
            fast_steps = 0 if self._slow or before == np.inf else fast_steps + 1
            # The tolerance applies to the next point. After fast Newton steps, that is predictable.
            predicted = (
                self.is_newton and fast_steps > 1 and 0 < _FAST * self.decrement <= tolerance
            )
            done = (close or predicted) and (extents is None or _settled(self.point, step, extents))
            can_improve = 0 < self.decrement < np.inf and self._idle_passes < _MOST_IDLE_PASSES
            if done or not (can_improve and self._advance(step)):
                if self._inferred:
                    self._confirm()
                elif not (close or done):
                    if not self._curvature.successor:
                        break
                    self._switch_to(self._curvature.successor)
                elif extents is None or not self._drop_damping():
                    self.converged = True
                    return self.point + step if done else self.point
            if self.value < lowest * (1 - 10 * _ROUNDING):
                lowest, self._idle_passes = self.value, 0
        return self.point

    def _move_to(self, point: Floats, here: LossDerivatives) -> None:
        self.point, self.here = point, here
        self.value = here.value + self._penalty.value(point)
        self._gradient = self._penalty.gradient(point)
        self._gradient += here.gradient

    def _switch_to(self, curvature: Preconditioner) -> None:
        """Go on with a costlier preconditioner, once the steps have cost as much as it does."""
        self._move_to(self.point, self._passes.measure(self.point, curvature.plan))
        self._curvature, self._sums, self._solve = curvature, self.here.curvature, None
        self._history = History(curvature.history, self.point.size)
        self._renewed_at, self._renewed_value, self._scale = self._steps, self.value, 1.0
        self._inferred = self._too_stiff = False
        self._idle_passes, self.decrement = 0, np.inf

    def _confirm(self) -> None:
        """Measure the gradient here, so that a descent never ends on an interpolated one."""
        self._move_to(self.point, self._passes.measure(self.point, None))
        self._inferred = False

    def _drop_damping(self) -> bool:
        """Drop any damping or stale history, which can fake convergence. Say if there was any."""
        stale = self._curvature.joint and self._too_stiff and bool(self._history)
        if stale:
            self._history.clear()
        if not self._damping:
            return stale
        self._caution, self._damping, self._solve = 0, 0, None
        return True

    def _advance(self, step: Floats) -> bool:
        """Move as far along the step as lowers the objective enough, if any length does."""
        self._steps += 1
        value, decrement = self.value, self.decrement
        length = min(1, 2 * value / decrement)  # no loss falls below 0
        if length < 1:
            self._add_caution()
        renew = self._is_renewal_due()
        for _ in range(_MOST_BACKTRACKS):
            point, promise = (
                self.point + (step if length == 1 else length * step),
                length * decrement,
            )
            plan = self._curvature.plan.after(self._sums) if renew else None
            there = self._passes.measure(point, plan)
            rise = there.value + self._penalty.value(point) - value
            slope = float(np.vdot(there.gradient, step)) + self._penalty.slope(point, step)
            self._idle_passes += 1
            off_parabola = abs(rise - length * (slope - decrement) / 2)
            self._parabolic = off_parabola <= _PARABOLIC * promise + _ROUNDING * value
            best = decrement / max(decrement + slope, decrement / 100)  # as a share of the length
            if self._may_infer(best):
                lower = value + rise + length * slope * (best - 1) / 2
                self._accept(*self._inferred_at(best, point, there, lower), promise, inferred=True)
                return True
            fell = rise <= _ROUNDING * value - _SUFFICIENT * promise
            # Where noise hides the fall, the slope still shows it (Hager and Zhang, 2005).
            if fell or (rise <= _NOISE * value and slope <= decrement / 2):
                # The Hessian promised a flat end, so it cannot resolve this direction.
                self._too_stiff |= length == 1 and not self._damping and slope < -0.8 * decrement
                self._accept(point, there, promise, inferred=False)
                return True
            if self._inferred:
                self._confirm()
                return True
            parabola = promise / (2 * (rise + promise))
            length *= min(parabola, 0.5) if parabola > 0.05 else 0.05
            renew = renew or self._curvature.cost < 3
            self._add_caution()
        return False

    def _add_caution(self) -> None:
        self._overshot, self._caution = True, _CAUTION * (self._curvature.cost < np.inf)

    def _is_renewal_due(self) -> bool:
        cost, joint = self._curvature.cost, self._curvature.joint
        # Steps stay conjugate only under one preconditioner, so a rough one is kept if it can be.
        changed = not self._parabolic or self.value < self._renewed_value * (1 - _STALE)
        due = self._steps - self._renewed_at >= min(cost, 2 + self._renewed_at)
        return (joint or changed) and cost < np.inf and (cost < 0.5 or (self._slow and due))

    def _may_infer(self, best: float) -> bool:
        """Whether to interpolate to the line's minimum. Past twice the step, errors would grow."""
        return self._parabolic and not self._curvature.joint and 0.1 < abs(best - 1) < 1

    def _inferred_at(
        self, share: float, point: Floats, there: LossDerivatives, value: float
    ) -> tuple[Floats, LossDerivatives]:
        """That share of the way to a measured point, along which the gradient is linear."""
        point = self.point + share * (point - self.point)
        gradient = self.here.gradient + share * (there.gradient - self.here.gradient)
        loss = value - self._penalty.value(point)
        return point, LossDerivatives(loss, there.held_out, gradient, there.curvature)

    def _accept(
        self, point: Floats, there: LossDerivatives, promise: float, *, inferred: bool
    ) -> None:
        step, gradient, self._inferred = point - self.point, self._gradient, inferred
        self._move_to(point, there)
        self._history.add(step, self._gradient - gradient)
        self._passes.reached(point, self.value)
        if there.curvature:
            self._sums, self._solve = there.curvature, None
            self._renewed_at, self._renewed_value = self._steps, self.value
            self._caution /= 1 if self._overshot or self._curvature.cautious else 4
            self._overshot = False
            if self._curvature.joint and not self._too_stiff:
                self._history.clear()
        wanted = self._caution * promise
        if self._solve is None or not self._damping / 4 <= wanted <= self._damping * 8:
            self._damping, self._solve = wanted, None

    def _downhill(self) -> Floats:
        """Return the next step, damped if a class with no curvature has made it mere rounding."""
        step = self._direction()
        rounding = _ROUNDING * np.abs(self._gradient[0] * step[0]).sum()  # of the intercepts
        may_stiffen = self._curvature.cost < np.inf and self._stiffened_at < self._steps
        if may_stiffen and not self._damping and -np.vdot(self._gradient, step) < rounding:
            self._add_caution()
            self._damping, self._solve = self._caution * self.value / 4, None
            self._stiffened_at = self._steps
            return self._direction()
        return step

    def _direction(self) -> Floats:
        if self._solve is None:
            self._solve = self._curvature.invert(self._sums, self._penalty, self._damping)
        solve = self._solve
        due = self._steps < _RESCALE_STEPS or self._steps >= self._scaled_at + _RESCALE_STEPS
        if self._history and not self._curvature.joint and (due or not self._parabolic):
            self._scale, self._scaled_at = self._history.scale(solve, self.point.shape), self._steps
        return self._history.step(solve, self._scale, self._gradient)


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


class History:
    """The last few steps and the change that each made to the gradient, for L-BFGS.

    They are kept as two matrices, so that applying a long history costs five matrix products.
    """

    def __init__(self, capacity: int, size: int) -> None:
        self._steps, self._changes = np.empty((capacity, size)), np.empty((capacity, size))
        self._products = np.zeros((capacity, capacity))  # of a step with each later change
        self._order: list[int] = []  # rows in use, the oldest first

    def __len__(self) -> int:
        return len(self._order)

    def clear(self) -> None:
        self._order = []

    def add(self, step: Floats, change: Floats) -> None:
        if not np.vdot(step, change) > 0:  # for a convex loss, only rounding can cause this
            return
        row = self._order.pop(0) if len(self) == len(self._steps) else len(self)
        self._order.append(row)
        self._steps[row], self._changes[row] = step.ravel(), change.ravel()
        self._products[: len(self), row] = self._steps[: len(self)] @ self._changes[row]

    def scale(self, solve: Solve, shape: tuple[int, ...]) -> float:
        """The factor that makes `solve` agree with the curvature of the last step."""
        last = self._order[-1]
        change = self._changes[last].reshape(shape)
        return float(self._products[last, last] / np.vdot(change, solve(change)))

    def step(self, solve: Solve, scale: float, gradient: Floats) -> Floats:
        """`-scale·solve(gradient)`, corrected by the two loops of L-BFGS (Nocedal, 1980)."""
        if not (count := len(self)):
            return solve(gradient) * -scale
        steps, changes = self._steps[:count], self._changes[:count]
        products, along = self._products[:count, :count], steps @ gradient.ravel()
        backward, forward = np.zeros(count), np.zeros(count)
        for i in reversed(self._order):
            backward[i] = (along[i] - products[i] @ backward) / products[i, i]
        # A wide model's time goes on memory traffic, so the large arrays are changed in place.
        side = (backward @ changes).reshape(gradient.shape)
        side -= gradient
        vector = solve(side)
        vector *= scale
        along = changes @ vector.ravel()
        for i in self._order:
            forward[i] = -backward[i] - (along[i] + forward @ products[:, i]) / products[i, i]
        vector += (forward @ steps).reshape(gradient.shape)
        return vector
