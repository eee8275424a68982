"""Runs an exported graph in ONNX Runtime beside the engine, on the same rows."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx

from streamclf.arrays import Array, Json
from streamclf.errors import DataError
from streamclf.export.classifier import Exported
from streamclf.fitted.model import FittedModel
from streamclf.results import JobLog
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import RunOptions
from streamclf.scoring.scorer import Scorer, start_scoring
from streamclf.sources.contract import Shard

TOLERANCE = 1e-6
_ROWS_AT_ONCE = 256
_SESSION_COPIES, _SESSION_BYTES = 12, 60 << 20  # what ONNX Runtime holds: times the file, and more


@dataclass(frozen=True)
class _Agreement:
    rows: int = 0
    differing: int = 0
    gap: float = 0.0
    first: str | None = None  # where the first row that is off comes from

    def merge(self, other: _Agreement) -> _Agreement:
        counts = self.rows + other.rows, self.differing + other.differing
        return _Agreement(*counts, max(self.gap, other.gap), self.first or other.first)


@dataclass(frozen=True)
class _Runner:
    """The graph, as it is sent to the workers. Each process makes its own session."""

    exported: Exported

    @cached_property
    def _session(self) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        data = self.exported.proto.SerializeToString()
        return onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])

    def run(self, feed: dict[str, Array], rows: int) -> list[Array]:
        starts = range(0, rows, _ROWS_AT_ONCE)
        slices = ({n: v[at : at + _ROWS_AT_ONCE] for n, v in feed.items()} for at in starts)
        parts = [self._session.run(None, each) for each in slices]
        return [np.concatenate(output) for output in zip(*parts, strict=True)]


def check(
    model: FittedModel, exported: Exported, data: Selection, execution: RunOptions, log: JobLog
) -> Json:
    """The result's keys, or a `DataError` if the graph and the engine disagree."""
    with start_scoring(model, data, execution) as runtime:
        size = _SESSION_COPIES * exported.proto.ByteSize() + _SESSION_BYTES
        runtime.budget = runtime.budget.holding(size, "Running the graph", "Leave out --check.")
        scan = Scan.open(data, runtime, model.as_fitted)
        scorer = Scorer.bind(model, scan, log)
        if not scorer.has_probabilities:
            proto = onnx.ModelProto.FromString(exported.proto.SerializeToString())
            proto.graph.output.insert(1, onnx.ValueInfoProto(name=exported.scores))
            exported = replace(exported, proto=proto)
        more = sum(each.length or (8 if each.kind == "text" else 1) for each in exported.inputs)
        shards = scorer.shards(scan, more_values=more + 2 * len(model.classes))
        work, rows = partial(_compare, scorer, _Runner(exported)), [s.rows for s in shards]
        found = runtime.reduce(work, shards, "Checking", rows) if shards else _Agreement()
    if not found.rows:
        raise DataError("--check found no rows, so nothing was written. Check DATA and --where.")
    if found.first:
        raise DataError(
            f"The graph and the model differ, first at {found.first}: {found.differing:,} of "
            f"{found.rows:,} decisions, with a largest gap of {found.gap:.2g}. Nothing was "
            "written. Look there for an empty text, which the graph takes for a null, a category "
            "spelled otherwise than in training, or a whole number past 2^53."
        )
    return {"checked_rows": found.rows, "largest_gap": found.gap}


def _compare(scorer: Scorer, runner: _Runner, shard: Shard) -> _Agreement:
    total, layout, exported = _Agreement(), scorer.encoder.layout, runner.exported
    spellings = layout.column_spellings
    for scored in scorer.score(filter(len, batches_of([shard])), lambda batch: batch):
        batch, scores = scored.rows, scored.scores
        pairs = zip(exported.inputs, layout.columns, strict=True)
        feed = {each.name: each.read(batch, name, spellings.get(name, ())) for each, name in pairs}
        predictions, figures, *sets = runner.run(feed, len(batch))
        differs = predictions != exported.labels[scorer.decide(scores)]
        if sets:
            differs |= (sets[0] != scorer.members(scores)).any(axis=1)
        expected = scorer.probabilities(scores) if scorer.has_probabilities else scores
        gaps = np.nan_to_num(np.abs(figures - expected) / np.abs(expected).clip(1), nan=np.inf)
        off = np.flatnonzero(differs | (gaps.max(axis=1) > TOLERANCE))
        first = batch.locate(int(off[0])) if len(off) else None
        total = total.merge(_Agreement(len(batch), int(differs.sum()), float(gaps.max()), first))
    return total
