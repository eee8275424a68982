"""Writes and reads a partition's survey, moments and drift baseline, for `--keep-summaries`.

A model may have many partitions, so each gets just two packed arrays: its survey, and the rest.
"""

from __future__ import annotations

import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.features.labels.classes import Classes
from streamclf.features.layout import Layout
from streamclf.features.values import TEXT
from streamclf.fitted.drift_baseline import SlotUsage, UnweightedProfile
from streamclf.fitted.formats.v3 import read_summary, write_summary
from streamclf.fitted.model import FittedModel
from streamclf.learning.survey import Survey
from streamclf.models.parts import MemoryPart, Part
from streamclf.stored_keys import StoredKeys
from streamclf.summaries.columns import ColumnMoments
from streamclf.summaries.moments import GroupedMoments
from streamclf.summaries.quantiles import CELLS, Deciles, Quantiles
from streamclf.summaries.table_sample import SampledRows
from streamclf.summaries.tally import Tally

Arrays = Mapping[str, Array]
_QUANTILES = StoredKeys("means weights squares")
_BASELINE: dict[str, tuple[type, StoredKeys]] = {
    "quantiles": (Quantiles, _QUANTILES),
    "unweighted_quantiles": (Quantiles, _QUANTILES),
    "unweighted": (UnweightedProfile, StoredKeys("totals observed mean squares level_rows cells")),
    "slot_usage": (SlotUsage, StoredKeys("seen cells squares")),
}
_BY_SLOT = ("slot_sums", "slot_usage.seen")  # arrays that are mostly zeros, so stored sparsely


@dataclass(frozen=True)
class Baseline:
    """The distribution of some training rows' features, against which drift is measured."""

    quantiles: Quantiles
    unweighted_quantiles: Quantiles | None = None  # None unless the fit has row weights
    unweighted: UnweightedProfile | None = None  # None likewise, and has no decile counts yet
    slot_usage: SlotUsage | None = None

    @staticmethod
    def of(layout: Layout, sample: SampledRows | None, rows: int, weighted: bool) -> Baseline:
        """Estimate the baseline of a partition of `rows` rows from a sample of them."""
        if sample is None:
            return Baseline(Quantiles.of(np.full((1, layout.numbers), np.nan), np.ones(1)))
        raw, count = layout.extract(sample.table, str)[0], len(sample.weights)
        numbers, w = raw.numbers.matrix(), np.array([sample.weights, np.ones(count)]) * rows / count
        usage = (
            None if raw.sparse is None else SlotUsage.of(raw.sparse, len(layout.sparse), w, None)
        )
        if not weighted:
            return Baseline(Quantiles.of(numbers, w[0]), slot_usage=usage)
        unscored = np.column_stack([numbers, np.full(count, np.nan)])
        edges = np.zeros((layout.numbers + 1, CELLS - 1))
        profile = UnweightedProfile.of(unscored, raw.codes, layout.levels, edges, rows)
        profile = replace(profile, cells=np.zeros((0, CELLS)))
        return Baseline(Quantiles.of(numbers, w[0]), Quantiles.of(numbers, w[1]), profile, usage)

    def renumbered(self, level_map: Array, levels: int) -> Baseline:
        if self.unweighted is None:
            return self
        level_rows = np.bincount(level_map, self.unweighted.level_rows, levels).astype(float)
        return replace(self, unweighted=replace(self.unweighted, level_rows=level_rows))

    def merge(self, other: Baseline) -> Baseline:
        both = replace(self, quantiles=self.quantiles.merge(other.quantiles))
        if (mine := self.slot_usage) and (theirs := other.slot_usage):
            sums = mine.cells + theirs.cells, mine.squares + theirs.squares
            both = replace(both, slot_usage=SlotUsage(mine.seen | theirs.seen, *sums))
        if self.unweighted and other.unweighted:
            assert self.unweighted_quantiles
            assert other.unweighted_quantiles
            levels = np.arange(len(other.unweighted.level_rows))
            both = replace(
                both,
                unweighted=self.unweighted.plus(other.unweighted, levels, np.zeros(0, bool)),
                unweighted_quantiles=self.unweighted_quantiles.merge(other.unweighted_quantiles),
            )
        return both

    def given_to(self, model: FittedModel) -> FittedModel:
        """The model with these baselines for its features. Its baseline for scores is unchanged."""
        assert model.deciles
        numbers, sampled = self.quantiles.deciles(), vars(model.deciles)
        joined = {key: np.concatenate([a, sampled[key][-1:]]) for key, a in vars(numbers).items()}
        unweighted = None
        if self.unweighted and self.unweighted_quantiles:
            scores = model.unweighted.cells[-1] if model.unweighted else np.zeros(CELLS)
            cells = np.vstack([self.unweighted_quantiles.between(numbers.edges), scores])
            unweighted = replace(self.unweighted, cells=cells)
        deciles = Deciles(**joined)
        return replace(model, deciles=deciles, unweighted=unweighted, slot_usage=self.slot_usage)


def write_moments(moments: GroupedMoments | ColumnMoments, baseline: Baseline) -> Arrays:
    arrays = dict(write_summary(moments).load())
    for name, (_, keys) in _BASELINE.items():
        if value := getattr(baseline, name):
            arrays |= keys.write(value, name + ".{}")
    for key in filter(arrays.__contains__, _BY_SLOT):
        dense, places = arrays[key], np.flatnonzero(arrays[key])
        arrays[key], arrays[f"{key}_shape"] = dense.take(places), np.array(dense.shape)
        arrays[f"{key}_places"] = places.astype(np.min_scalar_type(dense.size))
    return _packed(arrays)


def read_moments(part: Part) -> tuple[Any, Baseline]:
    """Read what `write_moments` wrote: grouped or column moments, and the baseline."""
    arrays = _unpacked(part)
    for key in filter(arrays.__contains__, _BY_SLOT):
        dense = np.zeros(arrays[f"{key}_shape"], arrays[key].dtype)
        dense.put(arrays[f"{key}_places"], arrays[key])
        arrays[key] = dense
    pieces = {
        name: own_type(**keys.read(arrays, name + ".{}"))
        for name, (own_type, keys) in _BASELINE.items()
        if f"{name}.squares" in arrays
    }
    return read_summary(MemoryPart(arrays)), Baseline(**pieces)


def write_survey(survey: Survey, files: Sequence[int]) -> Arrays:
    """Pack a partition's survey. File numbers vary by job, so places in `files` are stored."""
    tallies = {"labels": survey.labels, **{str(n): each for n, each in survey.of_steps.items()}}
    facts = {
        "rows": survey.rows,
        "dropped": survey.dropped,
        "used": [number in survey.files for number in files],
        "values": {str(n): each.values.to_pylist() for n, each in survey.of_steps.items()},
    }
    arrays = {
        "facts": np.frombuffer(json.dumps(facts).encode(), np.uint8),
        "classes": Classes(survey.labels.values, survey.labels.values.type).to_array(),
    }
    for name, tally in tallies.items():
        arrays |= {f"rows_{name}": tally.rows, f"weights_{name}": tally.weights}
    return _packed(arrays)


def read_survey(part: Part, files: Sequence[int], empty: Survey) -> Survey:
    """Read what `write_survey` wrote. The value counts get the size limits of `empty`."""
    arrays = _unpacked(part)
    facts = json.loads(arrays["facts"].tobytes())

    def tally(name: object, values: pa.Array, like: Tally) -> Tally:
        counts = arrays[f"rows_{name}"], arrays[f"weights_{name}"]
        return Tally(values, *counts, like.limit, room=like.room)

    return Survey(
        facts["rows"],
        Counter(facts["dropped"]),
        frozenset(number for number, used in zip(files, facts["used"], strict=True) if used),
        tally("labels", Classes.from_array(arrays["classes"], None).values, empty.labels),
        {
            n: tally(n, pa.array(facts["values"][str(n)], TEXT), like)
            for n, like in empty.of_steps.items()
        },
    )


def _packed(arrays: Arrays) -> Arrays:
    np.savez(sink := io.BytesIO(), allow_pickle=False, **arrays)
    return {"npz": np.frombuffer(sink.getbuffer(), np.uint8)}


def _unpacked(part: Part) -> dict[str, Array]:
    with np.load(io.BytesIO(part.load()["npz"].data), allow_pickle=False) as archive:
        return dict(archive)
