"""The step for a column of wide, sparse vectors. It may scale them, but never centres them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from streamclf.arrays import Floats
from streamclf.blocks.sparse import Sparse
from streamclf.errors import DataError
from streamclf.features import values
from streamclf.features.options import ColumnOptions
from streamclf.features.steps.numbers import checked_lengths, spark_entries
from streamclf.features.steps.scaling import sparse_gain
from streamclf.features.steps.step import Locate, SparseStep, Surveyor, require_type
from streamclf.stored_keys import StoredKeys
from streamclf.summaries.columns import SlotMoments

SCALED, PLAIN, COUNTS = "scaled", "plain", "counts"


@dataclass(frozen=True)
class SparseVector(SparseStep):
    """Makes each position of a vector a sparse feature. Centring would make the features dense."""

    length: int
    treatment: str  # SCALED, PLAIN (unscaled), or COUNTS (unscaled, and negatives are an error)
    usual_entries: int  # the typical number of stored entries in a row
    # The (length,) factors by which the positions are scaled; empty if they are not scaled.
    gain: Floats = field(default_factory=lambda: np.zeros(0), compare=False)

    kind = "sparse"
    stored_values = StoredKeys("column length treatment usual_entries")
    stored_arrays = StoredKeys("gain")
    use = "sparse vector"

    @property
    def width(self) -> int:
        return self.length

    @property
    def row_values(self) -> int:
        return 2 * self.usual_entries + 4

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterable[str]:
        expected = f"sparse vectors of {self.length} numbers"
        require_type(self.column, type_of(self.column), values.is_vector, expected, where)
        return []

    def entries(self, table: pa.RecordBatch, locate: Locate) -> Sparse:
        """Read the vectors as a sparse matrix, times any `gain`. A null gives an empty row."""
        array = table.column(self.column)
        if array.null_count == len(array):
            return Sparse.of(np.zeros(len(array)), np.zeros(0, np.int32), np.zeros(0), self.length)
        lengths = checked_lengths(array, self.column, self.length, locate)
        if values.is_spark_vector(array.type):
            rows, slots, numbers = spark_entries(array, self.column, locate)
        else:
            flat = values.numbers_of(array.flatten())
            rows, slots = np.divmod(stored := np.flatnonzero(flat), self.length)
            rows, numbers = np.flatnonzero(lengths.fill_null(0).to_numpy())[rows], flat[stored]
        least = 0 if self.treatment == COUNTS else -np.inf
        if len(wrong := np.flatnonzero(~np.isfinite(numbers) | (numbers < least))):
            reason = "Naive Bayes takes it as counts" if least == 0 else "It has no nulls"
            needed = "finite and not negative" if least == 0 else "finite"
            raise DataError(
                f"The sparse column {self.column!r} holds {numbers[wrong[0]]:g} at "
                f"{locate(int(rows[wrong[0]]))}. {reason}, so each entry must be {needed}. "
                "Replace it."
            )
        numbers = numbers * self.gain[slots] if len(self.gain) else numbers
        counts = np.bincount(rows, minlength=len(array))
        return Sparse.of(counts, slots.astype(np.int32), numbers, self.length)

    def surveyor(self, room: int) -> Surveyor | None:
        return (
            _MomentsSurveyor(replace(self, gain=np.zeros(0))) if self.treatment == SCALED else None
        )

    def learned(self, summary: SlotMoments | None, options: ColumnOptions) -> SparseVector:
        if summary is None:
            return self
        deviations = summary.deviations
        if not np.isfinite(deviations).all():
            raise DataError(
                f"The values of {self.column!r} are too large to square in float64. Rescale them."
            )
        return replace(self, gain=sparse_gain(summary.mean, deviations))


class _MomentsSurveyor:
    """Accumulates each vector position's mean and deviation in the survey pass, for scaling."""

    def __init__(self, step: SparseVector) -> None:
        self._step, self._moments = step, SlotMoments.empty(step.length)

    def add(self, table: pa.RecordBatch, weights: Floats | None, locate: Locate) -> None:
        entries = self._step.entries(table, locate)
        self._moments = self._moments.merge(SlotMoments.of(entries, weights))

    def finish(self) -> SlotMoments:
        return self._moments
