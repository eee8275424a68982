"""Features that have moved since training: their means, spread, nulls, levels and slots."""

import math
from collections.abc import Collection, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.raw import ratio
from streamclf.errors import listing
from streamclf.features.steps.bins import Binned
from streamclf.fitted.model import FittedModel
from streamclf.scoring.watch import LEVEL_CELLS, Watch
from streamclf.sources.files.hive import keys_in
from streamclf.summaries.column_sums import ColumnSums
from streamclf.summaries.slot_usage import EMPTY, ROWS, UNSEEN

# A warning needs a change of this size, on top of all that chance could explain.
_MEAN_SHIFT = 0.25  # training deviations
_NULL_SHIFT = 0.05
_SHARE_SHIFT = 0.15
_UNSEEN_SHARE = 0.01
_UNSEEN_SLOTS = 0.15  # of the entries that would be expected in known slots
_ROUNDING = 1e-12  # of a mean that is summed about 0
_STANDARD_ERRORS, _STRAY_ROWS = 5, 3
_MOST_WARNINGS = 5
_KEYS = ("mean_shift", "null_shift", "unseen_share", "share_shift")

ColumnDrift = tuple[str, Json, list[str]]  # a column, its figures, and what is wrong with it


class Drift:
    """New rows set beside a model's training rows.

    Weights may make the training rows stand for the population, or only say which matter more. So
    a weighted fit's rows are taken both with and without their weights, and the nearer is reported.
    """

    def __init__(
        self,
        model: FittedModel,
        sums: ColumnSums,
        watch: Watch | None = None,
        sliced_by: Collection[str] = (),
    ) -> None:
        # Partition keys change every day, and a slice has one value, so their shares say nothing.
        passing = keys_in(file.path for file in model.files[-1:]) | set(sliced_by)
        for step in model.encoder.layout.derived:
            passing |= {step.name} if passing.intersection(step.columns) else set()
        compare = partial(_Comparison, model, sums, watch or Watch.of(model), passing)
        ways = [
            compare(unweighted=False),
            *([compare(unweighted=True)] if model.unweighted else []),
        ]
        self._nearest = min(ways, key=lambda way: way.distance)

    def figures(self) -> Json:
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
            f"Column {name!r} has drifted from training: {'; '.join(faults)}."
            for name, faults in drifted[:_MOST_WARNINGS]
        ]
        if rest := [name for name, _ in drifted[_MOST_WARNINGS:]]:
            messages.append(f"More columns have drifted from training: {listing(rest)}.")
        return messages


class _Comparison:
    """Each column's drift from the training rows, with their weights or without."""

    def __init__(
        self,
        model: FittedModel,
        sums: ColumnSums,
        watch: Watch,
        passing: set[str],
        unweighted: bool,
    ) -> None:
        self._layout, self._sums, self._watch = model.encoder.layout, sums, watch
        self._passing, self._rows = passing, float(sums.rows[0])
        self._number_cells, self._level_cells, self._slot_cells = watch.cells_in(sums)
        self._profile, self._deciles = model.profile, model.deciles
        self._training_rows = float(model.class_rows.sum())
        if unweighted and model.unweighted and model.deciles:
            self._profile = model.unweighted.as_profile(model.profile)
            self._deciles = model.unweighted.as_deciles(model.deciles)
            self._training_rows = model.unweighted.sampled_rows
        self.findings = [*self._numbers(), *self._categories()]
        if usage := model.slot_usage:
            self.findings += self._sparse(
                usage.cells[int(unweighted)], usage.squares[int(unweighted)]
            )
        self.drifted = [(name, faults) for name, _, faults in self.findings if faults]

    @property
    def distance(self) -> tuple[int, float]:
        shifts = (figures.get(key) or 0 for _, figures, _ in self.findings for key in _KEYS)
        return len(self.drifted), sum(shifts)

    @cached_property
    def decile_shifts(self) -> tuple[Floats, Array]:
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
            has_mean = (nulls[entries] < 1 - 1e-12) & bool(self._rows)
            mean_figures: dict[str, Any] = {
                "mean": means[j] if has_mean[j - entries[0]] else None,
                "training_mean": old.mean[j] if old.observed[j] else None,
                "mean_shift": shifts[entries].max() if has_mean.any() else None,
            }
            if item.column not in self._passing:
                apart, clear = (each[entries] for each in self.decile_shifts)
                self._shares(apart, clear, "its values are spread differently", figures, faults)
            yield item.column, {"share_shift": None} | mean_figures | figures, faults

    def _categories(self) -> Iterator[ColumnDrift]:
        old_shares = self._profile.level_weights.sum(axis=1) / self._profile.total
        watched, starts = self._watch.codes, self._layout.level_starts
        least = _UNSEEN_SHARE if self._deciles else 0
        for column, item in enumerate(self._layout.categorical):
            strange, nulls = self._sums.codes[:, column] / (self._rows or 1)
            pooled, old_nulls = (old_shares[c] if c >= 0 else 0.0 for c in watched[:, column])
            figures, faults = self._nulls(nulls, old_nulls)
            # Levels met only once in training tell how often a new one is to be expected (Good).
            levels = old_shares[starts[column] : starts[column] + len(item.levels)]
            usual = pooled + levels[levels < 1.5 / self._training_rows].sum()
            if strange > usual + least + (self._chance(usual) + usual / 4 if usual else 0):
                before = f", against {pooled:.2%} in training" if pooled else ""
                kind = "is new or was rare" if pooled else "was never seen"
                faults.append(f"{_percent(strange)} of rows hold a value that {kind}{before}")
            passing = any(part.time_part or part.column in self._passing for part in item.parts)
            if not (passing or isinstance(item, Binned)):  # a number's deciles are tested
                own = slice(*starts[column : column + 2])
                old = np.bincount(self._watch.level_cells[own], old_shares[own], LEVEL_CELLS)
                shifts = _share_shifts(self._level_cells[[column]], old[None], self._training_rows)
                self._shares(*shifts, "its mix of values has changed", figures, faults)
            unseen = {"unseen_share": max(strange - pooled, 0.0), "share_shift": None}
            yield item.name, unseen | figures, faults

    def _sparse(self, old_cells: Floats, old_squares: float) -> Iterator[ColumnDrift]:
        for step, new, old in zip(self._layout.sparse, self._slot_cells, old_cells, strict=True):
            old = old * (old[-1, ROWS] / old_squares)  # as effective rows
            totals, empties, unseens = np.array([new[-1], old[-1]]).T[[ROWS, EMPTY, UNSEEN]]
            (empty, old_empty), filled = ratio(empties, totals), totals - empties
            figures, faults = self._nulls(empty, old_empty, totals, "null or empty")
            unseen, usual = ratio(unseens, filled)
            if unseen > usual + _UNSEEN_SLOTS * (1 - usual) + self._chance(usual, filled):
                faults.append(
                    f"{unseen:.0%} of its entries are new or were rare, against {usual:.0%} in "
                    "training"
                )
            if step.column not in self._passing:
                shifts = _share_shifts(new[:-1], old[:-1], filled[1])
                self._shares(*shifts, "its mix of values has changed", figures, faults)
            unseen_share = {"unseen_share": max(unseen - usual, 0.0), "share_shift": None}
            yield step.column, unseen_share | figures, faults

    @staticmethod
    def _shares(shifts: Floats, clear: Array, what: str, figures: Json, faults: list[str]) -> None:
        """Add the figure, and the fault unless a plainer one tells of the same."""
        if not np.isnan(shifts).all():
            figures["share_shift"] = np.nanmax(shifts)
        if clear.any() and not faults:
            faults.append(f"{what} ({shifts[clear].max():.0%} of rows would have to move)")

    def _nulls(
        self, share: float, old_share: float, sizes: Floats | None = None, what: str = "null"
    ) -> tuple[Json, list[str]]:
        shift = abs(share - old_share) if self._rows else 0.0
        figures = {"null_share": share, "training_null_share": old_share, "null_shift": shift}
        if shift <= _NULL_SHIFT + self._chance(old_share, sizes):
            return figures, []
        return figures, [f"{share:.1%} of rows are {what}, against {old_share:.1%} in training"]

    def _chance(self, share: float, sizes: Floats | None = None) -> float:
        """How far a share can stray. `sizes` are the new and old rows, where it is of samples."""
        rows, old_rows = np.maximum(
            [self._rows, self._training_rows] if sizes is None else sizes, 1
        )
        variance = max(share * (1 - share), 0) * (1 / rows + 1 / old_rows)
        return float(_STANDARD_ERRORS * math.sqrt(variance) + _STRAY_ROWS / rows)


def _share_shifts(rows: Floats, old: Array, old_rows: Any) -> tuple[Floats, Array]:
    """For each line of cells, the total variation distance, and whether it calls for a warning."""
    count, old_total = rows.sum(axis=1), old.sum(axis=1)
    shares, old_shares = ratio(rows, count[:, None]), ratio(old, old_total[:, None])
    shifts = np.where((count > 0) & (old_total > 0), np.abs(shares - old_shares).sum(1) / 2, np.nan)
    scarcity = 1 / np.maximum(count, 1) + 1 / np.maximum(old_rows, 1)
    # By chance it has about the first term for its mean, and a deviation of at most a half.
    chance = 0.4 * np.sqrt(old_shares * (1 - old_shares).clip(0)).sum(axis=1) + 2
    return shifts, shifts > _SHARE_SHIFT + chance * np.sqrt(scarcity)


def _percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else "under 0.01%"
