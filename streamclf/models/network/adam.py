"""Adam (Kingma and Ba, 2015), with its usual constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array

_FIRST, _SECOND, _EPSILON = 0.9, 0.999, 1e-8
_FLUSH_STEPS = 64
_NEGLIGIBLE = 1e-25


@dataclass
class Adam:
    """The parameters of a network, with the optimiser's state for each of them."""

    parameters: Array
    # Decaying sums of the gradients and of their squares, not yet scaled to means.
    first: Array
    second: Array
    steps: int = 0

    @staticmethod
    def at(parameters: Array) -> Adam:
        return Adam(parameters, np.zeros_like(parameters), np.zeros_like(parameters))

    def copy(self) -> Adam:
        return Adam(self.parameters.copy(), self.first.copy(), self.second.copy(), self.steps)

    def step(self, gradient: Array, rate: float) -> None:
        """Move the parameters in place. The gradient is overwritten."""
        self.steps += 1
        self.first *= _FIRST
        self.first += gradient
        self.second *= _SECOND
        self.second += np.square(gradient, out=gradient)
        to_mean = (1 - _FIRST) / (1 - _FIRST**self.steps)
        to_root = math.sqrt((1 - _SECOND) / (1 - _SECOND**self.steps))
        move = np.sqrt(self.second, out=gradient)
        move += _EPSILON / to_root
        np.divide(self.first, move, out=move)
        move *= rate * to_mean / to_root
        self.parameters -= move
        if not self.steps % _FLUSH_STEPS:
            # An idle unit's numbers decay to subnormal floats, on which arithmetic is very slow.
            for values in (self.parameters, self.first, self.second):
                values *= np.abs(values) > _NEGLIGIBLE

    @staticmethod
    def average(states: Sequence[Adam], shares: Sequence[float]) -> Adam:
        """The weighted mean of the states that several workers reached."""

        def mean(name: str) -> Array:
            terms = (share * getattr(s, name) for s, share in zip(states, shares, strict=True))
            return sum(terms, np.zeros_like(states[0].parameters))

        return Adam(mean("parameters"), mean("first"), mean("second"), max(s.steps for s in states))
