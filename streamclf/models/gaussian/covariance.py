"""Covariance matrices: their rank, their shrinkage and their inverse."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Floats
from streamclf.blocks.raw import ratio
from streamclf.errors import DataError

# Of the sums that a covariance was taken from, this share may be nothing but their rounding.
ROUNDING = 1e-12
# What `auto` takes where a missing direction would otherwise decide the class by itself.
FIRM_SHRINKAGE = 0.1


@dataclass(frozen=True)
class Covariance:
    matrix: Floats  # (d, d)
    magnitude: Floats  # (d,) mean squares before the class means were taken off

    @staticmethod
    def of(matrix: Floats, magnitude: Floats) -> Covariance:
        """Takes over the matrix, and clears the features whose variance is only rounding."""
        flat = matrix.diagonal() <= ROUNDING * magnitude
        matrix[flat] = 0
        matrix[:, flat] = 0
        return Covariance(matrix, magnitude)

    @staticmethod
    def identity(width: int) -> Covariance:
        return Covariance(np.eye(width), np.ones(width))

    @property
    def is_zero(self) -> bool:
        return not self.matrix.diagonal().any()

    @property
    def has_full_rank(self) -> bool:
        scaled = self._scaled()[0]
        scaled[np.diag_indices_from(scaled)] -= ROUNDING
        try:
            np.linalg.cholesky(scaled)
        except np.linalg.LinAlgError:
            return False
        return True

    def shrunk(self, amount: float) -> Covariance:
        """(1 - s)Σ + s·(tr Σ / d)·I."""
        if not amount:
            return self
        matrix, ridge = (1 - amount) * self.matrix, amount * self.matrix.diagonal().mean()
        matrix[np.diag_indices_from(matrix)] += ridge
        return Covariance(matrix, matrix.diagonal().copy())

    def amount_for_units(self, amount: float) -> float:
        """A shrinkage meant for standardised columns, cut so that large units do not inflate it."""
        variances = self.matrix.diagonal()
        return float(f"{amount * np.minimum(variances, 1).sum() / variances.sum():.1g}")

    def solve(self, sides: Floats) -> Floats:
        """Σ⁻¹·sides."""
        scaled, scale = self._scaled()
        return np.linalg.solve(scaled, sides * scale[:, None]) * scale[:, None]

    def solve_in_span(self, sides: Floats) -> Floats | None:
        """The shortest θ with Σθ = sides; None if the sides leave the span of Σ."""
        scaled, scale = self._scaled()
        values, vectors = np.linalg.eigh(scaled)
        rotated, null = vectors.T @ (sides * scale[:, None]), values <= ROUNDING
        if np.abs(rotated[null]).max(initial=0) > np.sqrt(ROUNDING):
            return None
        theta = vectors[:, ~null] @ (rotated[~null] / values[~null, None]) * scale[:, None]
        directions = vectors[:, null] * scale[:, None]
        return theta - directions @ np.linalg.lstsq(directions, theta)[0]

    def inverse(self) -> tuple[Floats, float]:
        """Σ⁻¹ and log det Σ."""
        scaled, scale = self._scaled()
        log_determinant = 2 * np.log(np.linalg.cholesky(scaled).diagonal() / scale).sum()
        inverse = np.linalg.inv(scaled)
        inverse *= scale
        inverse *= scale[:, None]
        return (inverse + inverse.T) / 2, float(log_determinant)

    def _scaled(self) -> tuple[Floats, Floats]:
        scale = ratio(np.ones(1), np.sqrt(self.magnitude)) + (self.magnitude == 0)
        scaled = self.matrix * scale
        scaled *= scale[:, None]
        return scaled, scale


def singular(whose: str, amount: float, asked: float | str) -> DataError:
    if isinstance(asked, str):
        return DataError(
            f"The covariance {whose} is singular, and the columns' units differ too much for one "
            "shrinkage to suit them all. Leave out --no-standardize, or give --shrinkage a number."
        )
    return DataError(
        f"The covariance {whose} is singular at --shrinkage {amount:g}: some features are constant "
        "there or depend on each other, as the levels of a string column do. Leave --shrinkage "
        f"out, or give a larger one such as {FIRM_SHRINKAGE}."
    )
