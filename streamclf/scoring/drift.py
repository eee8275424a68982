"""Reports the columns whose distribution has changed since a model was trained.

It compares the sums that a `DriftMonitor` gathered from new rows with those stored in the model:
each column's mean, deciles, share of nulls, mix of levels and share of unseen values.
"""

import math
from collections.abc import Collection, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.raw import ratio
from streamclf.errors import listing
from streamclf.features.steps.bins import Binned
from streamclf.fitted.drift_baseline import EMPTY, ROWS, UNSEEN
from streamclf.fitted.model import FittedModel
from streamclf.scoring.drift_monitor import LEVEL_CELLS, DriftMonitor
from streamclf.sources.files.hive import keys_in
from streamclf.summaries.columns import ColumnSums

# A column is reported only if its change exceeds sampling error by one of these amounts.
_MEAN_SHIFT = 0.25  # the change in the mean, in standard deviations of the training rows
_NULL_SHIFT = 0.05  # the change in the share of rows that are null
_SHARE_SHIFT = 0.15  # the total variation distance between the new and the training histogram
_UNSEEN_SHARE = 0.01  # the rise in the share of rows with a category value that training lacked
# For a hashed or sparse column, the fall in the share of entries that use a slot seen in training,
# as a fraction of the share expected without drift.
_UNSEEN_SLOTS = 0.15

_ROUNDING = 1e-12  # a mean may change by this fraction through rounding alone
# Sampling error is taken to be 5 standard errors, plus the change that 3 outlying rows could cause.
_STANDARD_ERRORS, _STRAY_ROWS = 5, 3
_MOST_WARNINGS = 5
_NEW_MIX, _NEW_SPREAD = "its mix of values has changed", "its values are spread differently"
_KEYS = ("mean_shift", "null_shift", "unseen_share", "share_shift")

ColumnDrift = tuple[str, Json, list[str]]  # (column name, statistics, phrases for its warning)


class Drift:
    """The drift of some new rows from a model's training rows, as figures and as warnings.

    Row weights may make the training rows represent the population, or may only say which rows
    matter more. So after a weighted fit, the new rows are compared with both the weighted and the
    unweighted training rows, and the smaller drift is reported.
    """

    def __init__(
        self,
        model: FittedModel,
        sums: ColumnSums,
        monitor: DriftMonitor | None = None,
        sliced_by: Collection[str] = (),
    ) -> None:
        # Hive partition keys, the columns of --by, and columns derived from either are expected to
        # differ from training, so their histograms are not compared.
        varying = keys_in(file.path for file in model.files[-1:]) | set(sliced_by)
        for step in model.encoder.layout.derived:
            if varying.intersection(step.columns):
                varying.add(step.name)
        compare = partial(_Comparison, model, sums, monitor or DriftMonitor.of(model), varying)
        ways = [compare(unweighted=False)]
        if model.unweighted:
            ways.append(compare(unweighted=True))
        self._nearest = min(ways, key=lambda way: way.distance)

    def figures(self) -> Json:
        """Return the `drift` key of a result: the largest shifts, and each column's figures."""
        found = self._nearest
        columns = {name: figures for name, figures, _ in found.findings}
        worst = {
            key: max((c.get(key) or 0.0 for c in columns.values()), default=0) for key in _KEYS
        }
        of_scores = found.decile_shifts[0][-1]
        return worst | {
            "score_shift": None if np.isnan(of_scores) else of_scores,
            "drifted_columns": len(found.drifted),
            "columns": columns,
        }

    def warnings(self) -> list[str]:
        drifted = self._nearest.drifted
        messages = [
            f"Column {name!r} has drifted from training: {'; '.join(changes)}."
            for name, changes in drifted[:_MOST_WARNINGS]
        ]
        if rest := [name for name, _ in drifted[_MOST_WARNINGS:]]:
            messages.append(f"More columns have drifted from training: {listing(rest)}.")
        return messages


class _Comparison:
    """Compares each column of the new rows with the weighted, or the unweighted, training rows."""

    def __init__(
        self,
        model: FittedModel,
        sums: ColumnSums,
        monitor: DriftMonitor,
        varying: set[str],
        unweighted: bool,
    ) -> None:
        self._layout, self._sums, self._monitor = model.encoder.layout, sums, monitor
        self._varying, self._rows = varying, float(sums.rows[0])
        self._number_cells, self._level_cells, self._slot_cells = monitor.cells_in(sums)
        self._profile, self._deciles = model.profile, model.deciles
        self._training_rows = float(model.class_rows.sum())
        if unweighted and model.unweighted and model.deciles:
            self._profile = model.unweighted.as_profile(model.profile)
            self._deciles = model.unweighted.as_deciles(model.deciles)
            self._training_rows = model.unweighted.sampled_rows
        self.findings = [*self._numbers(), *self._categories()]
        if usage := model.slot_usage:
            way = int(unweighted)
            self.findings += self._sparse(usage.cells[way], usage.squares[way])
        self.drifted = [(name, changes) for name, _, changes in self.findings if changes]

    @property
    def distance(self) -> tuple[int, float]:
        """A sort key: the number of drifted columns, and then the sum of all the shifts."""
        shifts = (figures.get(key) or 0 for _, figures, _ in self.findings for key in _KEYS)
        return len(self.drifted), sum(shifts)

    @cached_property
    def decile_shifts(self) -> tuple[Floats, Array]:
        """Return each decile histogram's distance from training, and whether to report each one.

        Both arrays have an entry for each numeric feature, and a last one for the model's scores.
        """
        if self._deciles is None:
            return _share_shifts(self._number_cells, 0 * self._number_cells, 0)
        return _share_shifts(self._number_cells, self._deciles.weights, self._deciles.rows)

    def _numbers(self) -> Iterator[ColumnDrift]:
        old, (value_sums, null_weights) = self._profile, self._sums.numbers
        nulls = null_weights / (self._rows or 1)
        old_nulls = (1 - old.observed / old.total).clip(0, 1)
        means = ratio(value_sums, self._rows - null_weights)
        deviations = np.where(old.constant, 0, np.sqrt(ratio(old.squares.clip(0), old.observed)))
        rows = self._rows * (1 - nulls)
        known = (rows > 1e-6) & (deviations > 0)
        shifts = np.where(known, ratio(np.abs(means - old.mean), deviations), 0)
        old_rows = self._training_rows * (1 - old_nulls)
        inverse_rows = 1 / np.where(known, rows, 1) + 1 / old_rows.clip(1)
        span = np.where(known, np.fmax(self._sums.reach, [-old.low, old.high]), 0).sum(axis=0)
        # `chance` is the shift in a mean that sampling, a few outliers and rounding could explain.
        chance = _STANDARD_ERRORS * np.sqrt(inverse_rows)
        chance += _STRAY_ROWS * ratio(span, deviations) * inverse_rows
        chance += _ROUNDING * ratio(np.abs(old.mean), deviations)
        moved, start = shifts > _MEAN_SHIFT + chance, 0
        for item in self._layout.numeric:
            # For a vector column, report the entry whose mean has moved most.
            entries = np.arange(start, start := start + (item.length or 1))
            j = entries[np.lexsort((shifts[entries], moved[entries]))[-1]]
            null_entry = entries[np.abs(nulls - old_nulls)[entries].argmax()]
            figures, changes = self._null_shift(nulls[null_entry], old_nulls[null_entry])
            if moved[j]:
                whose = "its mean" if item.length is None else f"the mean of entry {j - entries[0]}"
                changes.append(
                    f"{whose} is {means[j]:.6g}, and was {old.mean[j]:.6g} "
                    f"({shifts[j]:.2g} deviations away)"
                )
            has_mean = (nulls[entries] < 1 - 1e-12) & bool(self._rows)
            mean_figures: dict[str, Any] = {
                "mean": means[j] if has_mean[j - entries[0]] else None,
                "training_mean": old.mean[j] if old.observed[j] else None,
                "mean_shift": shifts[entries].max() if has_mean.any() else None,
            }
            if item.column not in self._varying:
                apart, significant = (each[entries] for each in self.decile_shifts)
                self._add_shift(apart, significant, _NEW_SPREAD, figures, changes)
            yield item.column, {"share_shift": None} | mean_figures | figures, changes

    def _categories(self) -> Iterator[ColumnDrift]:
        old_shares = self._profile.level_weights.sum(axis=1) / self._profile.total
        special_codes, starts = self._monitor.codes, self._layout.level_starts
        least = _UNSEEN_SHARE if self._deciles else 0
        numbers = {step.column for step in self._layout.numeric}
        for column, item in enumerate(self._layout.categorical):
            unseen_share, nulls = self._sums.codes[:, column] / (self._rows or 1)
            pooled, old_nulls = (old_shares[c] if c >= 0 else 0.0 for c in special_codes[:, column])
            figures, changes = self._null_shift(nulls, old_nulls)
            if isinstance(item, Binned) and item.column in numbers:
                # A binned column that is also a numeric feature gets its warnings from `_numbers`.
                yield item.name, {"unseen_share": 0.0, "share_shift": None} | figures, []
                continue
            # Even without drift, some new rows hold unseen values. Estimate their share as that of
            # the training rows whose value was pooled as rare or occurred only once (Good-Turing).
            levels = old_shares[starts[column] : starts[column] + len(item.levels)]
            usual = pooled + levels[levels < 1.5 / self._training_rows].sum()
            allowance = self._sampling_error(usual) + usual / 4 if usual else 0
            if unseen_share > usual + least + allowance:
                before = f", against {pooled:.2%} in training" if pooled else ""
                kind = "is new or was rare" if pooled else "was never seen"
                changes.append(f"{_percent(unseen_share)} of rows hold a value that {kind}{before}")
            varies = any(part.time_part or part.column in self._varying for part in item.parts)
            if not varies:
                own = slice(*starts[column : column + 2])
                old = np.bincount(self._monitor.level_cells[own], old_shares[own], LEVEL_CELLS)
                # If levels outnumber the histogram's bins, levels of similar training frequency
                # share a bin. `noise` is the distance that sampling error in the frequencies adds.
                noise = 0.4 * np.sqrt(levels / self._training_rows).sum()
                noise *= len(levels) > LEVEL_CELLS
                new = self._level_cells[[column]]
                shifts = _share_shifts(new, old[None], self._training_rows, noise)
                self._add_shift(*shifts, _NEW_MIX, figures, changes)
            unseen = {"unseen_share": max(unseen_share - pooled, 0.0), "share_shift": None}
            yield item.name, unseen | figures, changes

    def _sparse(self, old_cells: Floats, old_squares: float) -> Iterator[ColumnDrift]:
        for step, new, old in zip(self._layout.sparse, self._slot_cells, old_cells, strict=True):
            # Sampling error needs row counts, but the training histograms sum the row weights w.
            # Rescale them so that their total becomes the effective sample size, (Σw)² / Σw².
            old = old * (old[-1, ROWS] / old_squares)
            totals, empties, unseens = np.array([new[-1], old[-1]]).T[[ROWS, EMPTY, UNSEEN]]
            (empty, old_empty), filled = ratio(empties, totals), totals - empties
            figures, changes = self._null_shift(empty, old_empty, totals, "null or empty")
            unseen, usual = ratio(unseens, filled)
            if unseen > usual + _UNSEEN_SLOTS * (1 - usual) + self._sampling_error(usual, filled):
                changes.append(
                    f"{unseen:.0%} of its entries are new or were rare, against {usual:.0%} in "
                    "training"
                )
            if step.column not in self._varying:
                shifts = _share_shifts(new[:-1], old[:-1], filled[1])
                self._add_shift(*shifts, _NEW_MIX, figures, changes)
            unseen_share = {"unseen_share": max(unseen - usual, 0.0), "share_shift": None}
            yield step.column, unseen_share | figures, changes

    @staticmethod
    def _add_shift(
        shifts: Floats, significant: Array, what: str, figures: Json, changes: list[str]
    ) -> None:
        """Record the largest of a column's histogram distances, `shifts`, in its `figures`.

        If `changes` is empty and a distance is significant, add a warning that starts with `what`.
        """
        if not np.isnan(shifts).all():
            figures["share_shift"] = np.nanmax(shifts)
        if significant.any() and not changes:
            changes.append(f"{what} ({shifts[significant].max():.0%} of rows would have to move)")

    def _null_shift(
        self, share: float, old_share: float, sizes: Floats | None = None, what: str = "null"
    ) -> tuple[Json, list[str]]:
        """Compare a column's new and old shares of nulls. Return (statistics, warning phrases)."""
        shift = abs(share - old_share) if self._rows else 0.0
        figures = {"null_share": share, "training_null_share": old_share, "null_shift": shift}
        if shift <= _NULL_SHIFT + self._sampling_error(old_share, sizes):
            return figures, []
        return figures, [f"{share:.1%} of rows are {what}, against {old_share:.1%} in training"]

    def _sampling_error(self, share: float, sizes: Floats | None = None) -> float:
        """Return how far a share may differ between the new and the training rows by chance.

        `sizes` gives the new and the training sample size. By default all the rows are counted.
        """
        rows, old_rows = np.maximum(
            [self._rows, self._training_rows] if sizes is None else sizes, 1
        )
        variance = max(share * (1 - share), 0) * (1 / rows + 1 / old_rows)
        return float(_STANDARD_ERRORS * math.sqrt(variance) + _STRAY_ROWS / rows)


def _share_shifts(
    rows: Floats, old: Array, old_rows: Any, noise: float = 0
) -> tuple[Floats, Array]:
    """Compare the new histograms in `rows` with those in `old`. Both are (histograms, bins).

    Return the total variation distance of each pair, and whether it is large enough to report.
    `old_rows` is the training sample size. `noise` is extra distance allowed without drift.
    """
    count, old_total = rows.sum(axis=1), old.sum(axis=1)
    shares, old_shares = ratio(rows, count[:, None]), ratio(old, old_total[:, None])
    shifts = np.where((count > 0) & (old_total > 0), np.abs(shares - old_shares).sum(1) / 2, np.nan)
    inverse_rows = 1 / np.maximum(count, 1) + 1 / np.maximum(old_rows, 1)
    # Let u = √(1/new rows + 1/old rows), and p be a bin's share. Sampling alone gives a mean
    # distance of about 0.4·u·Σ√(p(1 − p)). Allow that plus 2u, at least 4 standard deviations.
    chance = 0.4 * np.sqrt(old_shares * (1 - old_shares).clip(0)).sum(axis=1) + 2
    return shifts, shifts > _SHARE_SHIFT + noise + chance * np.sqrt(inverse_rows)


def _percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else "under 0.01%"
