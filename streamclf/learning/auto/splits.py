"""Chooses the sampled rows that `--model auto` holds out: by --holdout, by date, or in folds."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import DataError
from streamclf.features.row_keys import date_keys
from streamclf.learning.auto.sample import CLASS, FILE, GROUP, SELECTED, Sample
from streamclf.learning.drafting.keys import partition_of, partition_values
from streamclf.models.examples import folds_of
from streamclf.rows.options import DEFAULT_FOLDS, RowOptions
from streamclf.sources.contract import InputFile

ALWAYS_FITTED, UNUSED = -1, -2  # in place of a fold: never held out; neither fitted nor held out
_ENOUGH_HELD_OUT = 16_000  # no more folds are used once this many rows have been held out
_LATEST_SHARE = 0.2
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


@dataclass(frozen=True)
class Splits:
    folds: Array  # each sampled row's fold, or `ALWAYS_FITTED` or `UNUSED`
    used: Sequence[int]  # the folds that are held out in turn
    how: str  # describes the held-out rows, for the fit's result


def split(
    sample: Sample, settings: RowOptions, files: Sequence[InputFile], file_rows: Counter[int]
) -> Splits:
    """Choose the held-out rows. `file_rows` counts the usable rows of each file."""
    y = sample.numbers(CLASS)
    groups = sample.numbers(GROUP) if settings.group else None
    ending = f", with each {settings.group} on one side" if settings.group else ""
    ending += f", in a sample of {len(y):,} rows" if (sample.rates < 1).any() else ""
    if settings.holdout is not None:
        held = sample.numbers(SELECTED)
        folds = _apart(held, groups)
        if not held.any() or len(np.unique(y[folds == ALWAYS_FITTED])) < 2:
            lack = "leaves fewer than two classes to fit on" if held.any() else "selects no row"
            raise DataError(f"--holdout {settings.holdout!r} {lack}{ending}. Give another.")
        return Splits(folds, [0], f"the rows where {settings.holdout}{ending}")
    if not settings.folds and (latest := _latest_files(files, file_rows)):
        held = np.isin(sample.numbers(FILE), latest[0])
        folds = _apart(held, groups)
        if groups is not None and np.sum(folds == UNUSED) > np.sum(folds == ALWAYS_FITTED):
            folds = _apart(held & (folds_of(groups, 3) == 0), groups)
            folds[held & (folds != 0)] = UNUSED
        if min(len(np.unique(y[folds == side])) for side in (0, ALWAYS_FITTED)) > 1:
            return Splits(folds, [0], f"the latest rows, from {latest[1]} on{ending}")
    count = settings.folds or DEFAULT_FOLDS
    folds = _by_class(y, count) if groups is None else folds_of(groups, count)
    used = [f for f in range(count) if (folds == f).any() and len(np.unique(y[folds != f])) > 1]
    if not used:
        remedy = "a --group with more values" if settings.group else "more rows"
        raise DataError(
            "No rows can be held out so that two classes are left to fit on, and so no model can "
            f"be judged. Give {remedy}, or choose one yourself, as with --model lda."
        )
    if not settings.folds:
        used = used[: 1 + int(np.bincount(folds + 1)[1:].cumsum().searchsorted(_ENOUGH_HELD_OUT))]
    which = f"{len(used)} of {count} folds" if len(used) < count else f"{count} folds"
    return Splits(folds, used, which + ending)


def _apart(held: Array, groups: Array | None) -> Array:
    """Put the `held` rows in fold 0, and mark the other rows of their groups as `UNUSED`."""
    shared = np.zeros(len(held), bool) if groups is None else np.isin(groups, groups[held])
    return np.select([held, shared], [0, UNUSED], ALWAYS_FITTED)


def _by_class(y: Array, count: int) -> Array:
    """Return each row's fold, stratified by class. The only row of a class is never held out."""
    folds = np.empty(len(y), np.int32)
    folds[np.argsort(y, kind="stable")] = np.arange(len(y)) % count
    return np.where(np.bincount(y)[y] > 1, folds, ALWAYS_FITTED)


def _latest_files(files: Sequence[InputFile], rows: Counter[int]) -> tuple[list[int], str] | None:
    """Return the files with about the latest fifth of the rows, and their earliest partition.

    Return None unless the data is partitioned by date, and has more than one date.
    """
    texts = partition_values(files)
    if not (keys := [name for name in texts if name in date_keys(texts)]):
        return None
    partitions = {number: partition_of(files[number]) for number in rows if number >= 0}
    times = {n: [_order(own.get(key) or "") for key in keys] for n, own in partitions.items()}
    ordered = sorted(times, key=lambda number: times[number], reverse=True)
    shares = np.cumsum([rows[number] for number in ordered]) / rows.total()
    ends = [n for n in range(len(ordered) - 1) if times[ordered[n]] != times[ordered[n + 1]]]
    if not ends:
        return None
    last = min(ends, key=lambda n: abs(np.log(shares[n] / _LATEST_SHARE)))
    first = partitions[ordered[last]]
    return ordered[: last + 1], "/".join(f"{key}={first.get(key)}" for key in keys)


def _order(text: str) -> list[int]:
    """A sort key for a partition's date text. A date that ends in its year is read day first."""
    for number, month in enumerate(_MONTHS, 1):
        text = re.sub(f"(?i){month}[a-z]*", f"-{number}-", text)
    parts = re.findall(r"\d+", text)
    if 1 < len(parts) <= 3 and len(parts[-1]) == 4:
        parts.reverse()
    return [int(part) for part in parts]
