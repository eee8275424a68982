"""The column steps of φ together: which columns they read, and the raw block that they make."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import DataError
from streamclf.features.hashing import HashingStep, default_bits
from streamclf.features.levels import Categorical
from streamclf.features.numbers import Numeric
from streamclf.features.options import ColumnOptions
from streamclf.features.raw_builder import Locate, RawBuilder
from streamclf.features.step import ColumnStep, LeftOut, SparseStep, distinct
from streamclf.summaries.raw import RawBlock
from streamclf.summaries.sparse import Sparse


@dataclass(frozen=True)
class Layout:
    steps: tuple[ColumnStep, ...]  # in the order of x: numbers, levels, and then slots

    @cached_property
    def numeric(self) -> list[Numeric]:
        return [step for step in self.steps if isinstance(step, Numeric)]

    @cached_property
    def categorical(self) -> list[Categorical]:
        return [step for step in self.steps if isinstance(step, Categorical)]

    @cached_property
    def sparse(self) -> list[SparseStep]:
        return [step for step in self.steps if isinstance(step, SparseStep)]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for step in self.steps for name in step.columns))

    @cached_property
    def number_names(self) -> list[str]:
        return distinct(feature.name for step in self.numeric for feature in step.features([]))

    @cached_property
    def numbers(self) -> int:
        return sum(step.length or 1 for step in self.numeric)

    @cached_property
    def level_starts(self) -> Array:
        """Category c has the levels from `level_starts[c]` up to the next."""
        return np.cumsum([0] + [step.width for step in self.categorical])

    @property
    def levels(self) -> int:
        return int(self.level_starts[-1])

    @property
    def hashed_slots(self) -> int:
        """They come first, and the hashed columns share them."""
        return max((step.width for step in self.sparse if isinstance(step, HashingStep)), default=0)

    @cached_property
    def first_slots(self) -> list[int]:
        """For each of the `sparse` steps."""
        firsts, free = [], self.hashed_slots
        for step in self.sparse:
            firsts.append(0 if isinstance(step, HashingStep) else free)
            free = max(free, firsts[-1] + step.width)
        return firsts

    @cached_property
    def slots(self) -> int:
        spans = zip(self.first_slots, self.sparse, strict=True)
        return max((first + step.width for first, step in spans), default=0)

    def without_slots(self) -> Layout:
        """For a pass that need not split text into words."""
        return Layout(tuple(step for step in self.steps if not isinstance(step, SparseStep)))

    def row_values(self, classes: int, random_features: int | None = None) -> int:
        """How many numbers a pass holds for each row, which sizes its batches."""
        sparse = sum(step.row_values for step in self.sparse)
        return self.numbers + len(self.categorical) + sparse + classes + (random_features or 0)

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> list[str]:
        return [warning for step in self.steps for warning in step.check(type_of, where)]

    def learned(
        self, summaries: Mapping[int, Any], options: ColumnOptions
    ) -> tuple[Layout, dict[str, str]]:
        """Given a survey's summary by step number. Also says why any column is left out."""
        steps = [step.learned(summaries.get(n), options) for n, step in enumerate(self.steps)]
        kept = tuple(step for step in steps if not isinstance(step, LeftOut))
        return Layout(kept), dict(step for step in steps if isinstance(step, LeftOut))

    def hashing_for(self, classes: int, options: ColumnOptions) -> Layout:
        """With as many hashed slots as the options ask for, or as suit that many classes."""
        bits = options.hash_bits or default_bits(classes)
        steps = (replace(s, bits=bits) if isinstance(s, HashingStep) else s for s in self.steps)
        return Layout(tuple(steps))

    def extract(self, table: pa.RecordBatch, locate: Locate) -> tuple[RawBlock, dict[str, int]]:
        """The batch's raw features, and by category the rows whose value has no level."""
        builder = RawBuilder(table, locate, len(self.categorical))
        for step in self.steps:
            step.add_to(builder)
        raw = builder.finish()
        for number in np.flatnonzero(np.isinf(raw.low) | np.isinf(raw.high))[:1]:
            row = int(np.isinf(raw.numbers[number]).argmax())
            raise DataError(
                f"Column {self.number_names[number]!r} holds an infinity at {locate(row)}, "
                "where a finite number or a null is expected. Replace it, or leave such rows out "
                "with --where, or fit without the column (--exclude)."
            )
        if self.sparse:
            blocks = [step.entries(table, locate) for step in self.sparse]
            raw = replace(raw, sparse=Sparse.beside(blocks, self.first_slots, self.slots))
        return raw, builder.unseen
