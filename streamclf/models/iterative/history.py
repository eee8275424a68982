"""The last few steps and what each did to the gradient, from which L-BFGS learns curvature."""

from collections.abc import Callable

import numpy as np

from streamclf.arrays import Floats

Solve = Callable[[Floats], Floats]


class History:
    """Kept as two matrices, so that a long history of large steps costs five matrix products."""

    def __init__(self, capacity: int, size: int) -> None:
        self._steps, self._changes = np.empty((capacity, size)), np.empty((capacity, size))
        self._products = np.zeros((capacity, capacity))  # of a step with each later change
        self._order: list[int] = []  # rows in use, the oldest first

    def __len__(self) -> int:
        return len(self._order)

    def clear(self) -> None:
        self._order = []

    def add(self, step: Floats, change: Floats) -> None:
        if not np.vdot(step, change) > 0:  # only rounding bends a convex function that way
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

    def solve(self, solve: Solve, gradient: Floats) -> Floats:
        """`solve`, corrected by the two loops of L-BFGS (Nocedal, 1980)."""
        if not (count := len(self)):
            return solve(gradient)
        steps, changes = self._steps[:count], self._changes[:count]
        products, along = self._products[:count, :count], steps @ gradient.ravel()
        backward, forward = np.zeros(count), np.zeros(count)
        for i in reversed(self._order):
            backward[i] = (along[i] - products[i] @ backward) / products[i, i]
        vector = solve(gradient - (backward @ changes).reshape(gradient.shape))
        along = changes @ vector.ravel()
        for i in self._order:
            forward[i] = backward[i] - (along[i] + forward @ products[:, i]) / products[i, i]
        return vector + (forward @ steps).reshape(gradient.shape)
