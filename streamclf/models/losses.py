"""Losses on a batch's outputs z of shape (n, m), given each row's class number y."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamclf.arrays import Array, Floats

Pairs = Sequence[tuple[int, int]]

_MANY_OUTPUTS = 64


class Loss(Protocol):
    """Each method gives one answer a row, unweighted, in the precision of z."""

    @property
    def outputs(self) -> int:
        """m, the width of z."""

    def value(self, z: Floats, y: Array) -> Floats:
        """(n,) losses."""

    def gradient(self, z: Floats, y: Array) -> Floats:
        """(n, m) derivatives by z, as a new array."""

    def value_and_gradient(self, z: Floats, y: Array) -> tuple[Floats, Floats]:
        """Both, for little more than the cost of one."""

    def curvature(self, z: Floats, pairs: Pairs) -> Iterator[Floats]:
        """(n,) second derivatives, for each pair of outputs in turn."""


@dataclass(frozen=True)
class SquareLoss:
    """‖z - ψ(y)‖², for the (K, m) representatives ψ."""

    psi: Floats

    @property
    def outputs(self) -> int:
        return self.psi.shape[1]

    def value(self, z: Floats, y: Array) -> Floats:
        return self.value_and_gradient(z, y)[0]

    def gradient(self, z: Floats, y: Array) -> Floats:
        return self.value_and_gradient(z, y)[1]

    def value_and_gradient(self, z: Floats, y: Array) -> tuple[Floats, Floats]:
        error = z - self.psi[y].astype(z.dtype, copy=False)
        return np.einsum("ij,ij->i", error, error), 2 * error

    def curvature(self, z: Floats, pairs: Pairs) -> Iterator[Floats]:
        return (np.full(len(z), 2 * (a == b), z.dtype) for a, b in pairs)


@dataclass(frozen=True)
class LogisticLoss:
    """-log softmax(z)[y]. Two classes have one output, the log odds of class 1."""

    classes: int

    @property
    def outputs(self) -> int:
        return 1 if self.classes == 2 else self.classes

    def log_odds(self, z: Floats) -> Floats:
        """(n, K) scores whose softmax is the probability of each class."""
        return np.column_stack([np.zeros_like(z), z]) if self.classes == 2 else z

    def value(self, z: Floats, y: Array) -> Floats:
        return self.value_and_gradient(z, y)[0]

    def gradient(self, z: Floats, y: Array) -> Floats:
        return self.value_and_gradient(z, y)[1]

    def value_and_gradient(self, z: Floats, y: Array) -> tuple[Floats, Floats]:
        if self.classes == 2:
            sign = (1 - 2 * y).astype(z.dtype)
            against = z[:, 0] * sign  # the log odds of the wrong class
            small = np.exp(-np.abs(against))
            wrong = np.maximum(against > 0, small) / (1 + small)  # as `np.where`, but faster
            return np.maximum(against, 0) + np.log1p(small), (wrong * sign)[:, None]
        own, shifted = (y, np.arange(len(z))), _below_best(z)
        behind = -shifted[own]
        odds = np.exp(shifted, out=shifted)
        # The other classes are summed apart, so that a row fitted all but exactly keeps its digits.
        right, odds[own] = odds[own], 0
        wrong = odds.sum(axis=0)
        odds[own] = -wrong
        odds /= right + wrong
        return behind + np.log1p(wrong + (right - 1)), odds.T

    def curvature(self, z: Floats, pairs: Pairs) -> Iterator[Floats]:
        if self.classes == 2:
            small = np.exp(-np.abs(z[:, 0]))
            return (small / (1 + small) ** 2 for _ in pairs)
        shares = np.exp(_below_best(z))
        shares /= shares.sum(axis=0)
        return (shares[a] * ((a == b) - shares[b]) for a, b in pairs)


def _below_best(z: Floats) -> Floats:
    """zᵀ less each row's greatest. NumPy reduces along a short last axis slowly."""
    shifted = np.array(z.T, order="C" if z.shape[1] < _MANY_OUTPUTS else "F")
    shifted -= shifted.max(axis=0)
    return shifted
