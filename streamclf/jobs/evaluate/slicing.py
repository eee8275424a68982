"""`--by`: which slice each row is in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from streamclf.arrays import Json
from streamclf.errors import DataError, LimitError, UsageError
from streamclf.expressions.expression import Expression
from streamclf.features import values
from streamclf.features.layout import Layout
from streamclf.fitted.model import FittedModel
from streamclf.rows.scan import Scan
from streamclf.rows.target import as_spelt, column_or_expression
from streamclf.scoring.derived_columns import DerivedColumns
from streamclf.summaries.outcomes import MAX_CONFUSION_CLASSES

MAX_SLICES = 1000
_MOST_CELLS = 4_000_000  # in all the slices' confusion matrices
_FIGURE_BYTES = 2500  # in a slice, of one class or column: as objects, made plain, and as JSON

# Which rows a sum is of: all, or else those whose value has that text (or is null).
SliceKey = tuple[()] | tuple[str | None]
ALL: SliceKey = ()


@dataclass(frozen=True)
class Slicing:
    """Computes each row's value of `--by`, and limits the number of distinct values."""

    by: str | Expression  # a column's name, or an expression
    derived: DerivedColumns
    most: int  # the limit on slices
    by_memory: bool = False  # whether more memory would allow more
    numeric: bool = False
    spellings: values.Spellings = ()  # of a hive key that keeps them

    @staticmethod
    def of(scan: Scan, text: str, classes: int, model: FittedModel | None = None) -> Slicing:
        """Bind `--by` to the data. It may name the model's derived columns too."""
        if not isinstance(text, str):
            raise UsageError(f"--by is one column's name or an expression, not {text!r}.")
        made = DerivedColumns.names(model) if model else []
        by = column_or_expression(text, [*scan.catalog.columns, *made])
        derived = DerivedColumns({}, Layout(()), frozenset())
        if model:
            derived = DerivedColumns.of(model, scan.catalog, _named(by))
        types = {
            n: derived.added_to_catalog(scan.catalog).column(n, "--by").type for n in _named(by)
        }
        kind = types[by] if isinstance(by, str) else by.check(types)
        if not (values.is_discrete(kind) or pa.types.is_null(kind)):
            raise DataError(f"--by needs plain values, but {text!r} holds {kind}. Choose another.")
        layout, budget = model.encoder.layout if model else Layout(()), scan.runtime.budget
        cells = slice_cells(classes)
        size = _FIGURE_BYTES * (classes + len(layout.steps))
        size += 384 * layout.numbers + 24 * cells
        most = min(MAX_SLICES, _MOST_CELLS // cells)
        fitting = budget.task_bytes * budget.threads // size
        column = scan.catalog.columns.get(by) if isinstance(by, str) else None
        spellings = column.spellings if column and column.keeps_spelling else ()
        numeric = values.is_number(kind)
        return Slicing(by, derived, min(most, fitting), fitting < most, numeric, spellings)

    @property
    def columns(self) -> tuple[str, ...]:
        """The data's columns that must be read to compute the slices."""
        return tuple(self.derived.to_read(_named(self.by)))

    def values_of(self, table: pa.RecordBatch) -> pa.Array:
        table = self.derived.added_to(table)
        if isinstance(self.by, str):
            return as_spelt(table.column(self.by), self.spellings)
        return self.by.evaluate(table)

    def check(self, count: int) -> None:
        if count > self.most:
            more = " Or raise --memory-limit." if self.by_memory else ""
            raise LimitError(
                f"--by {str(self.by)!r} has over {self.most:,} values, the limit on slices "
                "for this model. Slice more coarsely, as by date(ts) or floor(amount / 100), or "
                f"take fewer values with --where.{more}"
            )

    def in_order(self, figures: Mapping[SliceKey, Json]) -> Json:
        """Return the slices' figures by name, sorted by value, with the null slice last."""
        by_text = {text: each for key, each in figures.items() for text in key}
        null_name = "(null)"
        while null_name in by_text:
            null_name = f"({null_name})"
        texts = sorted(text for text in by_text if text is not None)
        if self.numeric:
            texts.sort(key=lambda text: values.number_of(text) or 0)
        nulls = {null_name: by_text[None]} if None in by_text else {}
        return {text: by_text[text] for text in texts} | nulls


def slice_cells(classes: int) -> int:
    """The size of one slice's sums, in numbers."""
    return classes * (classes if classes <= MAX_CONFUSION_CLASSES else 100)


def _named(by: str | Expression) -> tuple[str, ...]:
    return (by,) if isinstance(by, str) else by.columns
