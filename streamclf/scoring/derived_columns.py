"""Recomputes a fit's `--derive` columns, so `predict --keep` and `evaluate --by` can use them."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass

import pyarrow as pa

from streamclf.expressions.expression import counting_faults
from streamclf.features.layout import Layout
from streamclf.features.steps.derived import Derived
from streamclf.features.steps.numbers import Numeric
from streamclf.features.values import decoded
from streamclf.fitted.model import FittedModel
from streamclf.rows.derived import with_derived
from streamclf.sources.contract import Catalog, Column


@dataclass(frozen=True)
class DerivedColumns:
    """Some of a model's derived columns, and the steps that add them to a batch."""

    types: dict[str, pa.DataType]  # the type of each derived column that was asked for
    layout: Layout  # the steps that compute them
    in_features: frozenset[str]  # the derived columns that the model's features also need

    @staticmethod
    def names(model: FittedModel) -> list[str]:
        return [step.name for step in Derived.of(model.settings.derive, ())]

    @staticmethod
    def of(model: FittedModel, catalog: Catalog, names: Iterable[str]) -> DerivedColumns:
        """Select the derived columns among `names`, except any that the data itself has."""
        fitted = {step.name: step for step in model.encoder.layout.derived}
        every = Layout(tuple(fitted.get(s.name, s) for s in Derived.of(model.settings.derive, ())))
        made = {step.name for step in every.derived} - set(catalog.columns)
        wanted = [name for name in names if name in made]
        # `Layout.only` keeps the derived columns that the steps passed to it need. `Numeric` is
        # only a placeholder that names a wanted column, which may be of any type.
        layout = every.only(map(Numeric, wanted))
        columns = with_derived(catalog, layout.derived).columns if wanted else {}
        return DerivedColumns(
            {name: columns[name].type for name in wanted}, layout, frozenset(fitted)
        )

    def added_to_catalog(self, catalog: Catalog) -> Catalog:
        """Return a catalog that also lists the derived columns, only to look up names and types."""
        own = {name: Column(name, kind) for name, kind in self.types.items()}
        return Catalog(catalog.columns | own, catalog.files, catalog.warnings) if own else catalog

    def to_read(self, names: Iterable[str]) -> list[str]:
        """Return the data's columns that must be read to provide the columns in `names`."""
        own = (name for name in names if name not in self.types)
        return list(dict.fromkeys([*own, *self.layout.columns]))

    def added_to(self, table: pa.RecordBatch) -> pa.RecordBatch:
        wider = table
        for step in self.layout.derived:
            # A "fault" is a value on which an expression fails. Scoring already counts the faults
            # of columns that features use, so discard those here, or they would be counted twice.
            with counting_faults() if step.name in self.in_features else nullcontext():
                wider = step.added_to(wider)
        for name, kind in self.types.items():
            table = table.append_column(name, decoded(wider.column(name)).cast(kind))
        return table
