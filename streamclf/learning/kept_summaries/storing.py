"""Writes and reads a partition's summaries. Each is packed as one array, as there may be many."""

import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.features.labels.classes import Classes
from streamclf.features.values import TEXT
from streamclf.fitted.drift_baseline import SlotUsage, UnweightedProfile
from streamclf.fitted.formats.v3 import read_summary, write_summary
from streamclf.learning.kept_summaries.baselines import Baseline
from streamclf.learning.survey import Survey
from streamclf.models.parts import MemoryPart, Part
from streamclf.stored_keys import StoredKeys
from streamclf.summaries.columns import ColumnMoments
from streamclf.summaries.moments import GroupedMoments
from streamclf.summaries.quantiles import Quantiles
from streamclf.summaries.tally import Tally

Arrays = Mapping[str, Array]
_QUANTILES = StoredKeys("means weights squares")
_BASELINE: dict[str, tuple[type, StoredKeys]] = {
    "quantiles": (Quantiles, _QUANTILES),
    "unweighted_quantiles": (Quantiles, _QUANTILES),
    "unweighted": (UnweightedProfile, StoredKeys("totals observed mean squares level_rows cells")),
    "slot_usage": (SlotUsage, StoredKeys("seen cells squares")),
}
_BY_SLOT = ("slot_sums", "slot_usage.seen")  # A partition uses few slots, so zeros are left out.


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
    """Pack a partition's survey. `files` are its file numbers, which are valid for one job only."""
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
    """Read what `write_survey` wrote. The tallies get the size limits of the `empty` survey."""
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
