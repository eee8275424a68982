"""The column steps of φ together: which columns they read, and the raw block that they make."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import DataError
from streamclf.features.levels import Categorical
from streamclf.features.numbers import Numeric
from streamclf.features.options import ColumnOptions
from streamclf.features.raw_builder import Locate, RawBuilder
from streamclf.features.step import ColumnStep, LeftOut, distinct
from streamclf.summaries.raw import RawBlock


@dataclass(frozen=True)
class Layout:
    steps: tuple[ColumnStep, ...]  # those that add numbers come before those that add levels

    @cached_property
    def numeric(self) -> list[Numeric]:
        return [step for step in self.steps if isinstance(step, Numeric)]

    @cached_property
    def categorical(self) -> list[Categorical]:
        return [step for step in self.steps if isinstance(step, Categorical)]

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

    def row_values(self, classes: int, random_features: int | None = None) -> int:
        """How many numbers a pass holds for each row, which sizes its batches."""
        return self.numbers + len(self.categorical) + classes + (random_features or 0)

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> list[str]:
        return [warning for step in self.steps for warning in step.check(type_of, where)]

    def learned(
        self, summaries: Mapping[int, Any], options: ColumnOptions
    ) -> tuple[Layout, dict[str, str]]:
        """Given a survey's summary by step number. Also says why any column is left out."""
        steps = [step.learned(summaries.get(n), options) for n, step in enumerate(self.steps)]
        kept = tuple(step for step in steps if not isinstance(step, LeftOut))
        return Layout(kept), dict(step for step in steps if isinstance(step, LeftOut))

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
        return raw, builder.unseen
