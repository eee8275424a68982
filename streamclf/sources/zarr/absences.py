"""Telling a write that did not finish from chunks that Zarr left out as all fill value.

Both look the same in the store, so the values in the stored chunks decide.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import DataError
from streamclf.features.values import is_missing
from streamclf.sources.zarr.array import ZarrArray
from streamclf.sources.zarr.chunks import ChunkReader
from streamclf.stores.locations import Location
from streamclf.stores.stamps import Status

COMPLETE = "streamclf_complete"  # the attribute by which a user vouches for absent chunks
_SAMPLE_BYTES, _SAMPLE_CHUNKS, _MOST_CHUNK_BYTES = 4 << 20, 16, 256 << 20
_LEAST_RUNS = 20  # of equal rows; with fewer, the array may be sorted
_LEAST_TAIL_ROWS = 32
_TAIL_FACTOR = 4  # times the longest stored run; chance gives that once in 10,000 with 20 runs


@dataclass
class Absences:
    """The warnings about a group's absent chunks, and by array the problems that they cause."""

    warnings: tuple[str, ...] = ()
    problems: dict[str, str] = field(default_factory=dict)
    label_problems: dict[str, str] = field(default_factory=dict)


def find_absences(
    group: Location, arrays: Sequence[ZarrArray], listed: Mapping[str, Status]
) -> Absences:
    """Count each array's absent chunks, and judge whether its write was left unfinished."""
    found, lacking = Absences(), []
    for array in arrays:
        stored, across = array.stored_chunks(group, listed)
        total = len(stored) * across
        if not (absent := total - int(stored.sum())):
            continue
        counted = f"{absent:,} of {total:,}"
        lacking.append(f"{counted} in {array.name!r}")
        try:
            is_cut_short, lacks_fill = _evidence(group, array, stored)
        except DataError:  # a damaged chunk is reported if its array is used
            continue
        if is_cut_short or lacks_fill:
            (found.problems if is_cut_short else found.label_problems)[array.name] = (
                f"Array {array.name!r} of {group} looks half written: {counted} chunks are absent, "
                f"and would be read as {_fill(array).item()!r}, unlike the stored ones. Write it "
                "again. If those rows do hold that value, say so: "
                f"zarr.open_array({str(group / array.name)!r}).attrs[{COMPLETE!r}] = True."
            )
    if lacking:
        more = f" and some in {len(lacking) - 5:,} more arrays" if len(lacking) > 5 else ""
        found.warnings = (
            f"Chunks are absent from {group}, and read as the fill value: "
            f"{', '.join(lacking[:5])}{more}.",
        )
    return found


def _evidence(group: Location, array: ZarrArray, stored: Array) -> tuple[bool, bool]:
    """Sample the last stored chunks for two signs of an unfinished write.

    The first is that the absent rows at the end far outnumber any stored run of equal rows. The
    second is that no stored row is all fill value.
    """
    present = np.flatnonzero(stored)
    could_be_label = math.prod(array.decoding.trailing) == 1
    if len(present) in (0, len(stored)) or (stored[-1] and not could_be_label):
        return False, False
    chunk_bytes = math.prod(array.metadata.chunks) * array.decoding.value_bytes
    if chunk_bytes > _MOST_CHUNK_BYTES or _fill_is_null(array):
        return False, False
    count = min(_SAMPLE_CHUNKS, max(1, _SAMPLE_BYTES // chunk_bytes))
    reader, height = ChunkReader(group, array), array.chunk_rows
    columns = tuple(map(slice, array.metadata.chunks[1:]))
    ranges = [(at * height, min((at + 1) * height, array.rows)) for at in present[-count:].tolist()]
    rows = np.concatenate([reader.read(start, stop, columns) for start, stop in ranges])
    rows = rows.reshape(len(rows), -1)
    is_fill = (rows == _fill(array)).all(axis=1)
    # A writer may have stopped inside the last stored chunk.
    written = len(rows) - int(is_fill[::-1].argmin())
    changes = np.flatnonzero((rows[1:written] != rows[: written - 1]).any(axis=1))
    runs = np.diff(changes, prepend=-1, append=written - 1)
    if len(runs) < _LEAST_RUNS:
        return False, False
    tail = array.rows - ranges[-1][1]
    is_cut_short = tail >= max(_LEAST_TAIL_ROWS, _TAIL_FACTOR * int(runs.max()))
    return is_cut_short, not is_fill[:written].any()


def _fill(array: ZarrArray) -> Array:
    dtype, fill = array.metadata.dtype.to_native_dtype(), array.metadata.fill_value
    return np.zeros(1, dtype) if fill is None else np.full(1, fill, dtype)


def _fill_is_null(array: ZarrArray) -> bool:
    """Whether the fill value decodes to null. Absent rows are then counted as nulls."""
    try:
        return is_missing(array.decoding.flat(_fill(array))) is not None
    except ValueError:  # such as a time out of range, which is reported if it is read
        return False
