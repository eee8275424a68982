"""Converts a fitted model to and from stored format 3: a JSON description, and parts of arrays.

The stored keys are listed here, except those of predictors and encoder steps, which list their own.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamclf.arrays import Array, Json
from streamclf.decisions.calibration import Calibration
from streamclf.decisions.conformal import ConformalSets
from streamclf.decisions.least_cost import LeastCost
from streamclf.decisions.minimax import MinimaxOffsets
from streamclf.decisions.policy import FittedClasses, Policy
from streamclf.decisions.thresholds import (
    AlertLimit,
    PrecisionFloor,
    ProbabilityThreshold,
    RecallFloor,
    Threshold,
)
from streamclf.features.encoder import STEPS, Encoder
from streamclf.features.labels.classes import Classes
from streamclf.fitted.drift_baseline import SlotUsage, UnweightedProfile
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedFile
from streamclf.fitted.settings import FitSettings
from streamclf.models.parts import MemoryPart, Part
from streamclf.models.table import predictor_class
from streamclf.rows.sketches import RowSketch, hashes_per_file
from streamclf.stored_keys import StoredKeys
from streamclf.summaries.columns import ColumnMoments, ColumnProfile
from streamclf.summaries.moments import GroupedMoments, Moments
from streamclf.summaries.quantiles import Deciles

_MODEL = StoredKeys("columns text_columns literal_columns where closed_levels result").or_else(
    cube=None
)
_SETTINGS = StoredKeys(
    "label model options features exclude categorical max_levels time_parts standardize weight "
    "class_weight positive folds group seed random_features bandwidth "
    "derive bins cross hash text hash_bits keep_summaries holdout choices"
)
_FILE = StoredKeys("path fingerprint where first_row end_row")
_FILE_EXTRAS = ("table", "version", "partition", "rows", "stamp")  # omitted when None
_SKETCH = ("hashes", "counts", "labels")
_PROFILE = StoredKeys(
    "class_totals observed mean squares low high nullable class_offsets level_weights"
)
# The optional baselines for drift. Each key names a model attribute and its stored part.
_BASELINES: dict[str, tuple[type, StoredKeys]] = {
    "deciles": (Deciles, StoredKeys("edges weights squares")),
    "slot_usage": (SlotUsage, StoredKeys("seen cells squares")),
    "unweighted": (UnweightedProfile, StoredKeys("totals observed mean squares level_rows cells")),
}
_COLUMN_MOMENTS = StoredKeys(
    "class_totals observed origin offset squares low high nullable level_weights slot_sums"
)
_MOMENTS = StoredKeys("origin nullable classes dense cross pairs")
# How a `Policy` (calibration and decision rule) is stored. For each of its attributes, this maps
# the stored "kind" to the attribute's class, its JSON keys and its arrays' keys.
_POLICY: dict[str, dict[str, tuple[type, str, str]]] = {
    "fitted": {"fit": (FittedClasses, "classes has_probabilities", "kappa class_totals")},
    "calibration": {
        "softmax": (Calibration, "reach clips", "coefficients centre spread class_totals")
    },
    "rule": {
        "least-cost": (LeastCost, "", "costs priors error_weights"),
        "offsets": (MinimaxOffsets, "", "offsets class_errors"),
        "threshold": (
            Threshold,
            "threshold positive max_false_alarm confidence negatives rank",
            "",
        ),
        "min-precision": (PrecisionFloor, "threshold positive min_precision confidence rows", ""),
        "min-recall": (RecallFloor, "threshold positive min_recall confidence positives", ""),
        "max-alerts": (AlertLimit, "threshold positive max_alerts confidence rows", ""),
        "probability": (ProbabilityThreshold, "probability positive", ""),
    },
    "sets": {"conformal": (ConformalSets, "coverage per_class rows", "floors")},
}
# Only an update needs the stored moments, so larger ones than this are loaded on demand.
EAGER_SUMMARY_BYTES = 64 << 20


def write(model: FittedModel) -> tuple[Json, dict[str, Part]]:
    predictor, predictor_parts = model.predictor.state()
    policy, policy_arrays = _write_policy(model.policy)
    steps, encoder_arrays = _write_encoder(model.encoder)
    description = _MODEL.write(model) | {
        "settings": _SETTINGS.write(model.settings),
        "classes": model.classes.texts,
        "positive": model.classes.positive,
        "steps": steps,
        "predictor": predictor,
        "policy": policy,
        "files": [
            _FILE.write(file) | {k: v for k in _FILE_EXTRAS if (v := getattr(file, k)) is not None}
            for file in model.files
        ],
    }
    by_class = {"values": model.classes.to_array(), "rows": model.class_rows, "kappa": model.kappa}
    return description, {
        "classes": MemoryPart(by_class),
        "encoder": MemoryPart(encoder_arrays),
        "profile": MemoryPart(_PROFILE.write(model.profile) | {"sparse_means": model.sparse_means}),
        **{
            name: MemoryPart(keys.write(value))
            for name, (_, keys) in _BASELINES.items()
            if (value := getattr(model, name))
        },
        **_write_sketches(model),
        **({"policy": MemoryPart(policy_arrays)} if policy_arrays else {}),
        **{f"summary.{kind}": part for kind, part in model.summaries.items()},
        **{f"partition.{name}": part for name, part in model.partitions.items()},
        **{f"predictor.{name}": part for name, part in predictor_parts.items()},
    }


def read(description: Json, parts: Mapping[str, Part]) -> FittedModel:
    settings = FitSettings.from_json(_SETTINGS.read(description["settings"]))
    predictor, by_class = predictor_class(settings.model), parts["classes"].load()
    policy_arrays = parts["policy"].load() if "policy" in parts else {}
    profile = parts["profile"].load()
    sketches = _read_sketches(parts["row_sketches"].load()) if "row_sketches" in parts else {}
    return FittedModel(
        settings=settings,
        classes=Classes.from_array(by_class["values"], description["positive"]),
        encoder=_read_encoder(description["steps"], parts["encoder"].load()),
        predictor=predictor.restore(description["predictor"], _under("predictor.", parts)),
        policy=_read_policy(description["policy"], policy_arrays),
        kappa=by_class["kappa"],
        class_rows=by_class["rows"],
        profile=ColumnProfile(**_PROFILE.read(profile)),
        sparse_means=profile.get("sparse_means", np.zeros((0, 0))),
        **{
            name: own_type(**keys.read(parts[name].load()))
            for name, (own_type, keys) in _BASELINES.items()
            if name in parts
        },
        summaries={
            kind: MemoryPart(part.load()) if part.nbytes <= EAGER_SUMMARY_BYTES else part
            for kind, part in _under("summary.", parts).items()
        },
        partitions=_under("partition.", parts),
        memory_rows=sketches.get(-1),
        files=[
            FittedFile(
                **_FILE.read(file),
                **{key: file.get(key) for key in _FILE_EXTRAS},
                sketch=sketches.get(number),
            )
            for number, file in enumerate(description["files"])
        ],
        **_MODEL.read(description),
    )


def write_summary(summary: GroupedMoments | ColumnMoments) -> Part:
    if isinstance(summary, ColumnMoments):
        return MemoryPart(_COLUMN_MOMENTS.write(summary))
    arrays = {"low": summary.low, "high": summary.high, "cells": np.array(list(summary.cells))}
    for index, moments in enumerate(summary.cells.values()):
        arrays |= _MOMENTS.write(moments, f"{{}}_{index}")
    return MemoryPart(arrays)


def read_summary(part: Part) -> GroupedMoments | ColumnMoments:
    if "cells" not in (arrays := part.load()):
        no_slots = {"slot_sums": np.zeros((0, len(arrays["class_totals"])))}
        return ColumnMoments(**_COLUMN_MOMENTS.read({**no_slots, **arrays}))
    cells = {
        (fold, group): Moments(**_MOMENTS.read(arrays, f"{{}}_{index}"))
        for index, (fold, group) in enumerate(arrays["cells"].tolist())
    }
    return GroupedMoments(cells, arrays["low"], arrays["high"])


def _write_sketches(model: FittedModel) -> dict[str, Part]:
    size = hashes_per_file(len(model.files))
    own = {n: file.sketch.trimmed(size) for n, file in enumerate(model.files) if file.sketch}
    own |= {-1: model.memory_rows} if model.memory_rows else {}
    if not own:
        return {}
    arrays = {
        "files": np.array(list(own)),
        "ends": np.cumsum([len(each.hashes) for each in own.values()]),
        "sums": np.array([each.sums for each in own.values()]),
        **{key: np.concatenate([vars(each)[key] for each in own.values()]) for key in _SKETCH},
    }
    return {"row_sketches": MemoryPart(arrays)}


def _read_sketches(arrays: Mapping[str, Array]) -> dict[int, RowSketch]:
    split = (np.split(arrays[key], arrays["ends"][:-1]) for key in _SKETCH)
    return dict(zip(arrays["files"].tolist(), map(RowSketch, *split, arrays["sums"]), strict=True))


def _write_encoder(encoder: Encoder) -> tuple[list[Json], dict[str, Array]]:
    arrays: dict[str, Array] = {}
    for number, step in enumerate(encoder.steps):
        arrays |= step.stored_arrays.write(step, f"{number}.{{}}")
    return [{"kind": step.kind, **step.stored_values.write(step)} for step in encoder.steps], arrays


def _read_encoder(steps: list[Json], arrays: Mapping[str, Array]) -> Encoder:
    stored = [(values, _under(f"{number}.", arrays)) for number, values in enumerate(steps)]
    return Encoder(tuple(STEPS[values["kind"]].restore(values, own) for values, own in stored))


def _write_policy(policy: Policy) -> tuple[Json, dict[str, Array]]:
    if policy.fitted is None:
        return {}, {}
    state: Json = {"abstain_below": policy.abstain_below, "record": policy.record}
    arrays: dict[str, Any] = {}
    for piece, kinds in _POLICY.items():
        for kind, (own_type, value_keys, array_keys) in kinds.items():
            if isinstance(value := getattr(policy, piece), own_type):
                state[piece] = {"kind": kind, **StoredKeys(value_keys).write(value)}
                arrays |= StoredKeys(array_keys).write(value, piece + "_{}")
    return state, {key: array for key, array in arrays.items() if array is not None}


def _read_policy(state: Json, arrays: Mapping[str, Array]) -> Policy:
    if not state:
        return Policy()
    pieces, optional = {}, dict.fromkeys(("rule_costs", "rule_priors", "rule_error_weights"))
    for piece in _POLICY.keys() & state.keys():
        own_type, value_keys, array_keys = _POLICY[piece][state[piece]["kind"]]
        own_arrays = StoredKeys(array_keys).read({**optional, **arrays}, piece + "_{}")
        values = {"clips": True} | state[piece]  # a calibration of format 1 or 2 lacks this key
        pieces[piece] = own_type(**StoredKeys(value_keys).read(values), **own_arrays)
    return Policy(**pieces, abstain_below=state["abstain_below"], record=state["record"])


def _under(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): v for name, v in named.items() if name.startswith(prefix)}
