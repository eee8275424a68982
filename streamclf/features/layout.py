"""The steps of the feature map φ that read columns, and turn a batch into unscaled features."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.blocks.raw import RawBlock
from streamclf.blocks.sparse import Sparse
from streamclf.errors import DataError
from streamclf.features.options import ColumnOptions
from streamclf.features.steps.derived import Derived
from streamclf.features.steps.hashing import HashingStep, default_bits
from streamclf.features.steps.levels import Categorical
from streamclf.features.steps.numbers import Numeric
from streamclf.features.steps.step import (
    ColumnStep,
    LeftOut,
    Locate,
    RawBuilder,
    SparseStep,
    distinct,
)
from streamclf.features.values import Spellings


@dataclass(frozen=True)
class Layout:
    """Turns a batch into a `RawBlock`: unscaled numbers, category codes and sparse entries."""

    steps: tuple[ColumnStep, ...]  # in this order: derived (--derive), numeric, categorical, sparse

    @cached_property
    def derived(self) -> list[Derived]:
        return [step for step in self.steps if isinstance(step, Derived)]

    @cached_property
    def numeric(self) -> list[Numeric]:
        return [step for step in self.steps if isinstance(step, Numeric)]

    @cached_property
    def categorical(self) -> list[Categorical]:
        return [step for step in self.steps if isinstance(step, Categorical)]

    @property
    def column_spellings(self) -> dict[str, Spellings]:
        """The known hive spellings of each column whose values are compared or hashed as text."""
        found: dict[str, Spellings] = {}
        for name, spellings in (
            each for step in self.steps for each in step.column_spellings.items()
        ):
            found[name] = found.get(name) or spellings
        return {name: found[name] for name in found if name in self.columns}

    def with_spellings(self, spellings_of: Callable[[str], Spellings]) -> Layout:
        """A copy whose steps also use the hive spellings that `spellings_of(column)` gives."""
        spellings = {name: spellings_of(name) for name in self.column_spellings}
        return Layout(tuple(step.with_spellings(spellings) for step in self.steps))

    @cached_property
    def sparse(self) -> list[SparseStep]:
        return [step for step in self.steps if isinstance(step, SparseStep)]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that the steps read from the data, which excludes derived ones."""
        read = dict.fromkeys(name for step in self.steps for name in step.columns)
        made = {step.name for step in self.derived}
        return tuple(name for name in read if name not in made)

    def only(self, steps: Iterable[ColumnStep]) -> Layout:
        """A layout of these steps and the derived columns that they need."""
        kept = [step for step in steps if not isinstance(step, Derived)]
        for derived in reversed(self.derived):
            if any(derived.name in step.columns for step in kept):
                kept.insert(0, derived)
        return Layout(tuple(kept))

    def derive(self, table: pa.RecordBatch) -> pa.RecordBatch:
        """The batch with the derived columns added."""
        for step in self.derived:
            table = step.added_to(table)
        return table

    @cached_property
    def number_names(self) -> list[str]:
        return distinct(feature.name for step in self.numeric for feature in step.features([]))

    @cached_property
    def numbers(self) -> int:
        return sum(step.length or 1 for step in self.numeric)

    @cached_property
    def level_starts(self) -> Array:
        """The index of each category's first level, followed by the total number of levels."""
        return np.cumsum([0] + [step.width for step in self.categorical])

    @property
    def levels(self) -> int:
        return int(self.level_starts[-1])

    def places_in(self, wider: Layout) -> Array:
        """The index of each level in a layout that has the same categories and more levels."""
        numbers: list[int] = []
        steps = zip(self.categorical, wider.categorical, wider.level_starts, strict=False)
        for own, other, first in steps:
            places = {level: first + index for index, level in enumerate(other.levels)}
            numbers += [places[level] for level in own.levels]
            numbers += [first + len(other.levels)] * own.pooled
        return np.array(numbers, np.int64)

    @property
    def hashed_slots(self) -> int:
        """The number of slots that the hashed columns share. These slots come first."""
        return max((step.width for step in self.sparse if isinstance(step, HashingStep)), default=0)

    @cached_property
    def first_slots(self) -> list[int]:
        """The first slot of each of the `sparse` steps."""
        firsts, free = [], self.hashed_slots
        for step in self.sparse:
            firsts.append(0 if isinstance(step, HashingStep) else free)
            free = max(free, firsts[-1] + step.width)
        return firsts

    @cached_property
    def slots(self) -> int:
        spans = zip(self.first_slots, self.sparse, strict=True)
        return max((first + step.width for first, step in spans), default=0)

    def slot_names(self) -> list[str]:
        own = (step for step in self.sparse if not isinstance(step, HashingStep))
        blocks = [("(hashed)", self.hashed_slots), *((step.column, step.width) for step in own)]
        return [f"{name}[{slot}]" for name, width in blocks for slot in range(width)]

    def without_slots(self) -> Layout:
        """The layout without hashed and sparse columns, for a pass that does not need them."""
        return self.only(step for step in self.steps if not isinstance(step, SparseStep))

    def row_values(self, classes: int, random_features: int | None = None) -> int:
        """An estimate of the memory that one row takes, counted in numbers, for sizing batches."""
        sparse = sum(step.row_values for step in self.sparse)
        made = len(self.derived) + classes + (random_features or 0)
        return self.numbers + len(self.categorical) + sparse + made

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> list[str]:
        """Raise if a column's type no longer suits its step, and return any warnings."""
        types, warnings = {name: type_of(name) for name in self.columns}, list[str]()
        for step in self.steps:
            warnings += step.check(types.__getitem__, where)
            if isinstance(step, Derived):
                types[step.name] = step.type(types.__getitem__)
        return warnings

    def learned(
        self, summaries: Mapping[int, Any], options: ColumnOptions
    ) -> tuple[Layout, dict[str, str]]:
        """The layout after the survey, and the reason for each column that it leaves out.

        `summaries` maps a step's position to what the survey counted for it, such as a tally.
        """
        steps = [step.learned(summaries.get(n), options) for n, step in enumerate(self.steps)]
        kept = tuple(step for step in steps if not isinstance(step, LeftOut))
        return self.only(kept), dict(step for step in steps if isinstance(step, LeftOut))

    def hashing_for(self, classes: int, options: ColumnOptions) -> Layout:
        """A copy that hashes with --hash-bits, or else with the default for this many classes."""
        bits = options.hash_bits or default_bits(classes)
        steps = (replace(s, bits=bits) if isinstance(s, HashingStep) else s for s in self.steps)
        return Layout(tuple(steps))

    def extract(self, table: pa.RecordBatch, locate: Locate) -> tuple[RawBlock, dict[str, int]]:
        """The batch's `RawBlock`, and for each category the count of rows that match no level."""
        table = self.derive(table)
        builder = RawBuilder(table, locate, len(self.categorical))
        for step in self.steps:
            step.add_to(builder)
        raw = builder.finish(partial(self.infinity, locate))
        if self.sparse:
            blocks = [step.entries(table, locate) for step in self.sparse]
            raw = replace(raw, sparse=Sparse.beside(blocks, self.first_slots, self.slots))
        return raw, builder.unseen

    def infinity(self, locate: Locate, number: int, row: int) -> DataError:
        """The error for an infinite value of numeric feature `number` in row `row`."""
        return DataError(
            f"Column {self.number_names[number]!r} holds an infinity at {locate(row)}, "
            "where a finite number or a null is expected. Replace it, or leave such rows out "
            "with --where, or fit without the column (--exclude)."
        )
