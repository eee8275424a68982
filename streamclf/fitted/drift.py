"""Features that have moved since training: their means, their nulls and their levels."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamclf.arrays import Array, Json
from streamclf.errors import listing
from streamclf.features.layout import Layout
from streamclf.fitted.model import FittedModel
from streamclf.summaries.column_sums import NO_CODE, ColumnSums
from streamclf.summaries.raw import ratio

# A warning needs a change of this size, on top of all that chance could explain.
_MEAN_SHIFT = 0.25  # training deviations
_NULL_SHIFT = 0.05
_ROUNDING = 1e-12  # of a mean that is summed about 0
_STANDARD_ERRORS, _STRAY_ROWS = 5, 3
_MOST_WARNINGS = 5
_KEYS = ("mean_shift", "null_shift", "unseen_share")

ColumnDrift = tuple[str, Json, list[str]]  # a column, its figures, and what is wrong with it


def watched_codes(layout: Layout) -> Array:
    """For each category, the code of a value with no level of its own, and that of a null."""
    codes = np.full((2, len(layout.categorical)), NO_CODE)
    for column, item in enumerate(layout.categorical):
        start = layout.level_starts[column]
        codes[0, column] = start + len(item.levels) if item.pooled else -1
        if None in item.levels:
            codes[1, column] = start + item.levels.index(None)
    return codes


def no_sums(layout: Layout) -> ColumnSums:
    return ColumnSums.empty(layout.numbers, len(layout.categorical))


class Drift:
    """New rows set beside a model's training rows."""

    def __init__(self, model: FittedModel, sums: ColumnSums) -> None:
        self._layout, self._profile, self._sums = model.encoder.layout, model.profile, sums
        self._total = float(sums.totals[0])
        # As many rows of equal weight would tell as much as these.
        self._rows = self._total**2 / sums.totals[1] if self._total else 0.0
        self._training_rows = int(model.class_rows.sum())
        self._findings = [*self._numbers(), *self._categories()]

    def figures(self) -> Json:
        columns = {name: figures for name, figures, _ in self._findings}
        worst = {
            key: max((c.get(key) or 0.0 for c in columns.values()), default=0) for key in _KEYS
        }
        drifted = sum(bool(faults) for _, _, faults in self._findings)
        return worst | {"drifted_columns": drifted, "columns": columns}

    def warnings(self) -> list[str]:
        drifted = [(name, faults) for name, _, faults in self._findings if faults]
        messages = [
            f"Column {name!r} has drifted from training: {'; '.join(faults)}."
            for name, faults in drifted[:_MOST_WARNINGS]
        ]
        if rest := [name for name, _ in drifted[_MOST_WARNINGS:]]:
            messages.append(f"More columns have drifted from training: {listing(rest)}.")
        return messages

    def _numbers(self) -> Iterator[ColumnDrift]:
        old, (value_sums, null_weights) = self._profile, self._sums.numbers
        nulls = null_weights / (self._total or 1)
        old_nulls = (1 - old.observed / old.total).clip(0, 1)
        means = ratio(value_sums, self._total - null_weights)
        deviations = np.where(old.constant, 0, np.sqrt(ratio(old.squares.clip(0), old.observed)))
        rows = self._rows * (1 - nulls)
        known = (rows > 1e-6) & (deviations > 0)
        shifts = np.where(known, ratio(np.abs(means - old.mean), deviations), 0)
        old_rows = self._training_rows * (1 - old_nulls)
        scarcity = 1 / np.where(known, rows, 1) + 1 / old_rows.clip(1)
        span = np.where(known, np.fmax(self._sums.reach, [-old.low, old.high]), 0).sum(axis=0)
        # The second term allows for long tails, where a few rows can move a mean a long way.
        chance = _STANDARD_ERRORS * np.sqrt(scarcity)
        chance += _STRAY_ROWS * ratio(span, deviations) * scarcity
        chance += _ROUNDING * ratio(np.abs(old.mean), deviations)
        moved, start = shifts > _MEAN_SHIFT + chance, 0
        for item in self._layout.numeric:
            # A vector is reported by the entry that has moved most.
            entries = np.arange(start, start := start + (item.length or 1))
            j = entries[np.lexsort((shifts[entries], moved[entries]))[-1]]
            gappy = entries[np.abs(nulls - old_nulls)[entries].argmax()]
            figures, faults = self._nulls(nulls[gappy], old_nulls[gappy])
            if moved[j]:
                whose = "its mean" if item.length is None else f"the mean of entry {j - entries[0]}"
                faults.append(
                    f"{whose} is {means[j]:.6g}, and was {old.mean[j]:.6g} "
                    f"({shifts[j]:.2g} deviations away)"
                )
            has_mean = (nulls[entries] < 1 - 1e-12) & bool(self._total)
            mean_figures: dict[str, Any] = {
                "mean": means[j] if has_mean[j - entries[0]] else None,
                "training_mean": old.mean[j] if old.observed[j] else None,
                "mean_shift": shifts[entries].max() if has_mean.any() else None,
            }
            yield item.column, mean_figures | figures, faults

    def _categories(self) -> Iterator[ColumnDrift]:
        old_shares = self._profile.level_weights.sum(axis=1) / self._profile.total
        watched, starts = watched_codes(self._layout), self._layout.level_starts
        for column, item in enumerate(self._layout.categorical):
            strange, nulls = self._sums.codes[:, column] / (self._total or 1)
            pooled, old_nulls = (old_shares[c] if c >= 0 else 0.0 for c in watched[:, column])
            figures, faults = self._nulls(nulls, old_nulls)
            # Levels met only once in training tell how often a new one is to be expected (Good).
            levels = old_shares[starts[column] : starts[column] + len(item.levels)]
            usual = pooled + levels[levels < 1.5 / self._training_rows].sum()
            if strange > usual + (self._chance(usual) + usual / 4 if usual else 0):
                before = f", against {pooled:.2%} in training" if pooled else ""
                kind = "is new or was rare" if pooled else "was never seen"
                faults.append(f"{_percent(strange)} of rows hold a value that {kind}{before}")
            yield item.name, {"unseen_share": max(strange - pooled, 0.0)} | figures, faults

    def _nulls(self, share: float, old_share: float) -> tuple[Json, list[str]]:
        shift = abs(share - old_share) if self._total else 0.0
        figures = {"null_share": share, "training_null_share": old_share, "null_shift": shift}
        if shift <= _NULL_SHIFT + self._chance(old_share):
            return figures, []
        return figures, [f"{share:.1%} of rows are null, against {old_share:.1%} in training"]

    def _chance(self, share: float) -> float:
        """How far a share can stray in a sample of this size."""
        rows = max(self._rows, 1)
        variance = max(share * (1 - share), 0) * (1 / rows + 1 / self._training_rows)
        return _STANDARD_ERRORS * math.sqrt(variance) + _STRAY_ROWS / rows


def _percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else "under 0.01%"
