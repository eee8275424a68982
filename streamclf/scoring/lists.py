"""The columns of a prediction that hold a list for each row: sets, top classes and reasons."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats
from streamclf.fitted.model import FittedModel
from streamclf.scoring.reasons import Reasons
from streamclf.scoring.scorer import ScoredBatch, Scorer, check_top
from streamclf.sources.contract import Batch


@dataclass(frozen=True)
class ListColumns:
    top: int | None
    reasons: Reasons | None
    fixed: bool  # Zarr needs lists of one length, so there a set is padded with nulls

    @staticmethod
    def of(
        model: FittedModel, scorer: Scorer, top: int | None, reasons: int | None, fixed: bool
    ) -> ListColumns:
        check_top(top, model.classes)
        explained = None if reasons is None else Reasons.of(model, scorer, reasons)
        return ListColumns(top, explained, fixed)

    def fields(self, scorer: Scorer) -> list[tuple[str, pa.DataType]]:
        kind, fields = scorer.classes.values.type, []
        if scorer.policy.sets:
            fields.append(("prediction_set", self._type(kind, len(scorer.classes))))
        if self.top:
            name = "top_proba" if scorer.has_probabilities else "top_scores"
            fields.append(("top_classes", self._type(kind, self.top)))
            fields.append((name, self._type(pa.float64(), self.top)))
        return [*fields, *(self.reasons.fields if self.reasons else ())]

    def _type(self, kind: pa.DataType, length: int) -> pa.DataType:
        return pa.list_(kind, length if self.fixed else -1)

    def columns(self, scorer: Scorer, scored: ScoredBatch[Batch], decided: Array) -> list[pa.Array]:
        columns = [self._sets(scorer, scored.scores)] if scorer.policy.sets else []
        if self.top:
            best, values = scorer.top(scored.scores, self.top)
            for flat in (scorer.classes.decode(best.ravel()), pa.array(values.ravel())):
                columns.append(pa.FixedSizeListArray.from_arrays(flat, self.top))
        return columns + (self.reasons.columns(scored, decided) if self.reasons else [])

    def _sets(self, scorer: Scorer, scores: Floats) -> pa.Array:
        """Each with its best class first."""
        rows, classes = np.nonzero(scorer.members(scores))
        classes = classes[np.lexsort([-scores[rows, classes], rows])]
        starts = rows.searchsorted(np.arange(len(scores) + 1)).astype(np.int32)
        if not self.fixed:
            return pa.ListArray.from_arrays(starts, scorer.classes.decode(classes))
        padded = np.full(scores.shape, -1)
        padded[rows, np.arange(len(rows)) - starts[rows]] = classes
        flat = scorer.classes.decode(padded.ravel())
        return pa.FixedSizeListArray.from_arrays(flat, scores.shape[1])
