"""The optional columns of `predict` that hold a list: prediction sets, `--top` and `--reasons`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats
from streamclf.decisions.nearest import largest_first
from streamclf.errors import UsageError
from streamclf.expressions.expression import counting_faults
from streamclf.features import values
from streamclf.features.encoder import FeatureColumns, steps_by_column
from streamclf.features.layout import Layout
from streamclf.fitted.model import FittedModel
from streamclf.models.additive import Explainer
from streamclf.options import check_count
from streamclf.scoring.scorer import ScoredBatch, Scorer, check_top
from streamclf.sources.contract import Batch

_REASON = pa.struct({"column": pa.string(), "value": pa.string(), "contribution": pa.float64()})
_MOST_ITEMS = 8  # a reason shows at most this many items of a list or vector


@dataclass(frozen=True)
class ListColumns:
    """Builds the requested list columns. `fields` and `columns` return them in the same order."""

    top: int | None
    reasons: Reasons | None
    fixed_length: bool  # whether to pad prediction sets with nulls to one length, as Zarr needs

    @staticmethod
    def of(
        model: FittedModel, scorer: Scorer, top: int | None, reasons: int | None, fixed_length: bool
    ) -> ListColumns:
        check_top(top, model.classes)
        explained = None if reasons is None else Reasons.of(model, scorer, reasons)
        return ListColumns(top, explained, fixed_length)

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
        return pa.list_(kind, length if self.fixed_length else -1)

    def columns(self, scorer: Scorer, scored: ScoredBatch[Batch], decided: Array) -> list[pa.Array]:
        columns = [self._sets(scorer, scored.scores)] if scorer.policy.sets else []
        if self.top:
            best, values = scorer.top(scored.scores, self.top)
            for flat in (scorer.classes.decode(best.ravel()), pa.array(values.ravel())):
                columns.append(pa.FixedSizeListArray.from_arrays(flat, self.top))
        return columns + (self.reasons.columns(scored, decided) if self.reasons else [])

    def _sets(self, scorer: Scorer, scores: Floats) -> pa.Array:
        """Return each row's prediction set as a list of labels, with its best class first."""
        rows, classes = np.nonzero(scorer.members(scores))
        classes = classes[np.lexsort([-scores[rows, classes], rows])]
        starts = rows.searchsorted(np.arange(len(scores) + 1)).astype(np.int32)
        if not self.fixed_length:
            return pa.ListArray.from_arrays(starts, scorer.classes.decode(classes))
        padded = np.full(scores.shape, -1)
        padded[rows, np.arange(len(rows)) - starts[rows]] = classes
        flat = scorer.classes.decode(padded.ravel())
        return pa.FixedSizeListArray.from_arrays(flat, scores.shape[1])


@dataclass(frozen=True)
class Reasons:
    """Explains each prediction by the `count` input columns that add most to the row's margin.

    The margin is the gap between two classes' scores: positive minus negative in a binary model,
    and otherwise the predicted class minus the best other class. A reason holds a column's name,
    value and contribution. All the columns' contributions plus `reasons_base` equal the margin.
    """

    count: int
    explain: Explainer
    layout: Layout
    positive: int | None  # the positive class's number, if there are two classes

    fields = (("reasons", pa.list_(_REASON)), ("reasons_base", pa.float64()))

    @staticmethod
    def of(model: FittedModel, scorer: Scorer, count: int) -> Reasons:
        check_count("--reasons", count)
        if scorer.encoder.random_features:
            raise UsageError(
                "--reasons cannot tell the columns apart under --random-features, each of which "
                "mixes them all. Fit without those."
            )
        columns = FeatureColumns.of(scorer.encoder, model.profile, model.sparse_means)
        if (explain := scorer.predictor.explainer(columns)) is None:
            remedy = "Fit a linear model, naive Bayes or trees."
            if model.settings.model == "knn":
                remedy = "Use --neighbors to see the rows that voted."
            raise UsageError(
                f"--reasons does not apply to a {model.settings.model} model, whose scores do not "
                f"split among the columns. {remedy}"
            )
        count = min(count, len(columns.names))
        return Reasons(count, explain, scorer.encoder.layout, model.classes.positive)

    def columns(self, scored: ScoredBatch[Batch], decided: Array) -> list[pa.Array]:
        """Return the columns `reasons` and `reasons_base`, given each row's decided class."""
        rows = len(decided)
        parts, base = self.explain(scored.x, *self._compared_classes(scored, decided))
        chosen = largest_first(parts.T, self.count)
        amounts, chosen = parts[chosen, np.arange(rows)[:, None]].ravel(), chosen.ravel()
        names = pa.array(list(steps_by_column(self.layout)), pa.string())
        entries = [names.take(chosen), self._values(scored.rows.table, chosen), amounts]
        reasons = pa.StructArray.from_arrays(entries, fields=list(_REASON))
        starts = np.arange(rows + 1, dtype=np.int32) * self.count
        return [pa.ListArray.from_arrays(starts, reasons), pa.array(np.zeros(rows) + base)]

    def _compared_classes(
        self, scored: ScoredBatch[Batch], decided: Array
    ) -> tuple[Array | int, ...]:
        """Return the numbers of the two classes whose score gap is explained, as ints or arrays."""
        if self.positive is not None:
            return self.positive, 1 - self.positive
        best, second = largest_first(scored.scores, 2).T
        is_best = (decided == best) | (decided < 0)
        return np.where(is_best, best, decided), np.where(is_best, second, best)

    def _values(self, table: pa.RecordBatch, chosen: Array) -> pa.Array:
        """Return each reason's value as text. `chosen` has each reason's column, row by row."""
        # Scoring already counted the values on which --derive fails. Discard this second count.
        with counting_faults():
            table = self.layout.derive(table)
        steps, counts = list(steps_by_column(self.layout).values()), np.bincount(chosen)
        order = chosen.astype(np.min_scalar_type(len(steps))).argsort(kind="stable")
        pieces = [pa.array([], values.TEXT)]
        for step, entries in zip(steps, np.split(order, counts.cumsum()[:-1]), strict=False):
            rows = pa.array(entries // self.count)
            texts = [_texts(table.column(name), rows) for name in step.columns]
            pieces.append(_joined(texts) if len(texts) > 1 else texts[0])
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return pa.concat_arrays(pieces).take(places).cast(pa.string())


def _texts(column: pa.Array, rows: pa.Array) -> pa.Array:
    """Return the column's values at `rows` as text. A list shows its first items in brackets."""
    if pa.types.is_string_view(column.type):  # Arrow cannot `take` from a string view
        column = column.cast(values.TEXT)
    column = values.decoded(column.take(rows))
    if values.is_spark_vector(column.type):
        column = pc.struct_field(column, "values")
    if not pa.types.is_nested(column.type):
        return _plain_texts(column)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    first = column
    if lengths.max(initial=0) > _MOST_ITEMS:
        first = pc.list_slice(column, 0, _MOST_ITEMS, return_fixed_size_list=False)
    items = _plain_texts(values.decoded(first.flatten())).fill_null("(null)")
    starts = np.append(0, lengths.clip(max=_MOST_ITEMS).cumsum())
    lists = pa.LargeListArray.from_arrays(starts, items, mask=column.is_null())
    ends = pa.array(["]", ", …]"], values.TEXT).take((lengths > _MOST_ITEMS).view(np.int8))
    inner = pc.binary_join(lists, _text(", "))
    return pc.binary_join_element_wise(_text("["), inner, ends, _text(""))


def _plain_texts(column: pa.Array) -> pa.Array:
    """Convert values to text. Floats and timestamps use Arrow's cast, for speed."""
    if column.type in (pa.float32(), pa.float64()):
        return pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True).cast(values.TEXT)
    if pa.types.is_timestamp(column.type):
        with suppress(pa.ArrowInvalid):  # raised if a time has a fraction of a second
            texts = column.cast(pa.timestamp("s")).cast(values.TEXT)  # zoned times become UTC
            zone = _text("Z" if column.type.tz else "")
            return pc.binary_join_element_wise(texts, zone, _text(""))
    return values.texts_of(column)


def _joined(texts: list[pa.Array]) -> pa.Array:
    """Join the values of a feature that reads several columns, such as one from --cross."""
    return pc.binary_join_element_wise(*(t.fill_null("(null)") for t in texts), _text(":"))


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, values.TEXT)
