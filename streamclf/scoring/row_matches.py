"""Tests whether a scan holds more of a model's training rows than chance would explain.

A model stores a sketch of each training file: the lowest hashes of the rows' features, with how
many rows have each. A scanned row matches if its hash is in a sketch.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import DataError
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.sketches import MODEL_HASHES, ROWS, RowSketch, label_hashes, row_hashes
from streamclf.rows.target import Target
from streamclf.sources.contract import Batch, Shard

_FALSE_ALARM = 1e-6  # the accepted chance of mistaking new rows for training rows
_MOST_REPEATS = 4  # caps a row's count, so one common row cannot inflate the chance of a repeat


@dataclass(frozen=True)
class Overlap:
    """What the scanned rows have in common with the rows of one sketch, by their features."""

    is_found: bool  # whether more rows match than chance explains
    is_mostly: bool  # `is_found`, and at least half of the sketched rows match
    may_be_whole: bool  # whether each sketched row occurs at least as often as it did in training
    rows: float  # an estimate of how many of the training rows match
    relabelled: float  # the share of the matches that lack their training label


@dataclass(frozen=True)
class Matches:
    """A task's summary of the scanned rows that match the model's sketches."""

    counts: Array  # for each of the model's hashes, how many scanned rows have it
    labelled: Array  # for each pair of a hash and a label, how many scanned rows have it
    sketch: RowSketch  # the lowest hashes of the scanned rows
    rows: int

    def merge(self, other: Matches) -> Matches:
        sketch = RowSketch.union([self.sketch, other.sketch]).trimmed(MODEL_HASHES)
        counts, labelled = self.counts + other.counts, self.labelled + other.labelled
        return Matches(counts, labelled, sketch, self.rows + other.rows)


class Comparison:
    """Reads a scan once, and counts matches with every sketch. A `target` compares labels too."""

    def __init__(
        self,
        sketches: Sequence[RowSketch],
        scan: Scan,
        columns: Sequence[str],
        row_values: int,
        target: Target | None,
    ) -> None:
        self._whole, self._has_labels = RowSketch.union(sketches), target is not None
        self._pairs = np.unique(np.concatenate([each.hashes + each.labels for each in sketches]))
        work = partial(_count_matches, columns, target, self._whole.hashes, self._pairs)
        shards = scan.shards([*columns, *(target.columns if target else ())], row_values)
        self._seen = scan.reduce(work, shards, "Comparing rows", 32 * len(self._pairs))

    def may_hold(self, sketches: Sequence[RowSketch]) -> bool:
        """Whether the scanned rows may hold all the rows of these sketches at once."""
        own = RowSketch.union(sketches)
        return bool((self._seen.counts[self._places(own)] >= own.counts).all())

    def overlaps(self, sketches: Sequence[RowSketch]) -> Iterator[Overlap]:
        whole, seen, own = self._whole, self._seen, RowSketch.union(sketches)
        chance = _repeat_chance(whole, int(whole.sums[ROWS]), seen)
        hits, is_unique, every = seen.counts > 0, whole.counts == 1, self._places(own)
        # Only rows that occurred once in training are tested, as common rows recur by chance. If
        # the sketches together have too many matches, any sketch with one match counts as found.
        in_all = _is_significant(chance, hits[every[is_unique[every]]], 1)
        counts_agree = _counts_agree(own, seen.counts[every])
        for sketch in sketches:
            at = self._places(sketch)
            unique = hits[at[is_unique[at]]]
            implied = counts_agree or (in_all and bool(unique.any()))
            is_found = implied or _is_significant(chance, unique, len(sketches))
            # A row that training held n times needs n matches to count in full.
            share = np.minimum(seen.counts[at] / whole.counts[at], 1)
            labelled = seen.labelled[self._pairs.searchsorted(sketch.hashes + sketch.labels)] > 0
            yield Overlap(
                is_found,
                is_mostly=is_found and (counts_agree or bool(unique.mean() >= 0.5)),
                may_be_whole=bool((seen.counts[at] >= sketch.counts).all()),
                rows=int(sketch.sums[ROWS]) * np.average(share, weights=sketch.counts),
                relabelled=self._has_labels * (1 - labelled.sum() / max(hits[at].sum(), 1)),
            )

    def _places(self, sketch: RowSketch) -> Array:
        return self._whole.hashes.searchsorted(sketch.hashes)


def _count_matches(
    columns: Sequence[str],
    target: Target | None,
    wanted: Array,
    pairs: Array,
    shards: Sequence[Shard],
) -> Matches:
    def of(hashes: Array, labels: Array) -> Matches:
        counts = _counts_of(wanted, hashes), _counts_of(pairs, hashes + labels)
        return Matches(*counts, RowSketch.of(hashes, labels, MODEL_HASHES), len(hashes))

    found = of(wanted[:0], np.zeros(0, np.uint32))
    for batch in filter(len, batches_of(shards)):
        labels = _label_hashes(target, batch)
        found = found.merge(of(row_hashes(batch.table, columns), labels))
    return found


def _counts_of(wanted: Array, hashes: Array) -> Array:
    """How often each of the sorted hashes in `wanted` occurs in `hashes`."""
    low = np.sort(hashes[hashes <= wanted[-1]])
    places = wanted.searchsorted(low)
    return np.bincount(places[wanted[places] == low], minlength=len(wanted))


def _repeat_chance(old: RowSketch, old_rows: int, new: Matches) -> float:
    """Return an upper bound on the chance that independent rows repeat a unique training row.

    Rows repeat between two samples about as often as they repeat within one (Good-Turing).
    """

    def repeated(sketch: RowSketch) -> float:
        repeats = np.minimum(sketch.counts[sketch.counts > 1], _MOST_REPEATS).sum()
        return float(repeats + 1) / max(int((sketch.counts == 1).sum()), 1)

    return -math.expm1(-2 * min(repeated(old) * new.rows / old_rows, repeated(new.sketch)))


def _is_significant(chance: float, hits: Array, tests: int) -> bool:
    """Whether there are too many hits for chance, by Chernoff's bound on the binomial tail."""
    if not hits.any() or (share := float(hits.mean())) <= chance:
        return False
    divergence = share * math.log(share / chance)
    divergence += (1 - share) * math.log((1 - share) / (1 - chance)) if share < 1 else 0
    return len(hits) * divergence > math.log(tests / _FALSE_ALARM)


def _counts_agree(old: RowSketch, counts: Array) -> bool:
    """Whether each sketched row occurs as often in the scan as in training, beyond coincidence."""
    # Two Poisson counts of mean c are equal with a chance of about 1 / sqrt(4πc).
    surprise = np.log(4 * np.pi * old.counts).sum() / 2
    return np.array_equal(old.counts, counts) and surprise > -math.log(_FALSE_ALARM)


def _label_hashes(target: Target | None, batch: Batch) -> Array:
    """Hash each row's label. Return zeros if the fit's label column is absent or unreadable."""
    with suppress(DataError):
        if target:
            return label_hashes(target.labels_in(batch.table))
    return np.zeros(len(batch), "u4")
