"""Telling a write that did not finish from chunks that Zarr left out as all fill value.

Both look the same in the store, so the values in the stored chunks decide.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import DataError
from streamclf.features.values import is_missing
from streamclf.sources.zarr.array import ZarrArray
from streamclf.sources.zarr.chunks import ChunkReader
from streamclf.sources.zarr.objects import Listed
from streamclf.stores.locations import Location

COMPLETE = "streamclf_complete"  # the attribute by which a user vouches for absent chunks
_SAMPLE_BYTES, _SAMPLE_CHUNKS, _MOST_CHUNK_BYTES = 4 << 20, 16, 256 << 20
_LEAST_RUNS = 20  # of equal rows; with fewer, the array may be sorted
_LEAST_GAP_ROWS = 32
_GAP_FACTOR = 4  # times the longest stored run; chance gives that once in 10,000 with 20 runs


@dataclass
class Absences:
    """The warnings about a group's absent chunks, and by array the problems that they cause."""

    warnings: tuple[str, ...] = ()
    doubts: dict[str, str] = field(default_factory=dict)  # warnings for a job that uses the array
    problems: dict[str, str] = field(default_factory=dict)
    label_problems: dict[str, str] = field(default_factory=dict)


def find_absences(
    group: Location, arrays: Sequence[ZarrArray], listed: Listed, in_cube: bool
) -> Absences:
    """Count each array's absent chunks, and judge whether its write was left unfinished.

    A cube is not judged, since a scene has wide areas with no data or no label.
    """
    found, lacking = Absences(), []
    for array in arrays:
        stored, across = array.stored_chunks(group, listed)
        total = len(stored) * across
        if not (absent := total - int(stored.sum())):
            continue
        counted = f"{absent:,} of {total:,}"
        if in_cube:
            found.doubts[array.name] = _absent(group, f"{counted} in {array.name!r}")
            continue
        lacking.append(f"{counted} in {array.name!r}")
        try:
            in_any_use, as_label = _evidence(ChunkReader(group, array, listed), stored)
        except DataError:  # a damaged chunk is reported if its array is used
            continue
        if in_any_use or as_label:
            (found.problems if in_any_use else found.label_problems)[array.name] = (
                f"Array {array.name!r} of {group} looks half written: {counted} chunks are absent, "
                f"and would be read as {_fill(array).item()!r}, unlike the stored ones. Write it "
                "again. If those rows do hold that value, say so: "
                f"zarr.open_array({str(group / array.name)!r}).attrs[{COMPLETE!r}] = True."
            )
    if lacking:
        more = f" and some in {len(lacking) - 5:,} more arrays" if len(lacking) > 5 else ""
        found.warnings = (_absent(group, ", ".join(lacking[:5]) + more),)
    return found


def _absent(group: Location, counts: str) -> str:
    return f"Chunks are absent from {group}, and read as the fill value: {counts}."


def _evidence(reader: ChunkReader, stored: Array) -> tuple[bool, bool]:
    """Whether the write looks unfinished: in any use of the array, and if it is the label.

    The sign is a gap of absent chunks that is far longer than any stored run of equal rows. A gap
    at the start is no sign, nor is one that continues a long stored run of the fill value.
    """
    array = reader.array
    present, height = np.flatnonzero(stored), array.chunk_rows
    chunk_bytes = math.prod(array.metadata.chunks) * array.decoding.value_bytes
    if not len(present) or chunk_bytes > _MOST_CHUNK_BYTES or _fill_is_null(array):
        return False, False
    gaps = np.diff(np.r_[present * height, array.rows]) - height  # after each stored chunk
    widest = int(gaps.argmax())
    if (gap := int(gaps[widest])) < _LEAST_GAP_ROWS:
        return False, False
    half = min(_SAMPLE_CHUNKS, max(1, _SAMPLE_BYTES // chunk_bytes)) // 2 or 1
    columns = tuple(map(slice, array.metadata.chunks[1:]))
    chunks = [
        reader.read(at * height, min((at + 1) * height, array.rows), columns)
        for at in present[max(widest + 1 - 2 * half, 0) : widest + 1 + half].tolist()
    ]
    rows = np.concatenate(chunks)
    rows = rows.reshape(len(rows), -1)
    if widest == len(present) - 1:  # the writer may have stopped inside the last stored chunk
        rows = rows[: len(rows) - int((rows == _fill(array)).all(axis=1)[::-1].argmin())]
    is_fill = (rows == _fill(array)).all(axis=1)
    changes = np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1))
    runs = np.diff(changes, prepend=-1, append=len(rows) - 1)
    is_single = math.prod(array.decoding.trailing) == 1
    if len(runs) < _LEAST_RUNS or gap < _GAP_FACTOR * int(runs.max()):
        return False, False
    # Each stored chunk has a row that is not fill, so only the further ones tell how rare they are.
    if is_fill.mean() > 0.5 and ((~is_fill).sum() - len(chunks)) * gap < _LEAST_RUNS * len(rows):
        return False, False
    if is_single and len(runs) < len(rows) / 2 and _is_sorted(rows[changes, 0]):
        return False, False
    # An amount or a count may well be 0 for a long stretch.
    is_amount = is_single and rows.dtype.kind in "biuf" and rows.min() >= 0
    return not is_amount, is_single


def _is_sorted(values: Array) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def _fill(array: ZarrArray) -> Array:
    dtype, fill = array.metadata.dtype.to_native_dtype(), array.metadata.fill_value
    return np.zeros(1, dtype) if fill is None else np.full(1, fill, dtype)


def _fill_is_null(array: ZarrArray) -> bool:
    """Whether the fill value decodes to null. Absent rows are then counted as nulls."""
    try:
        return is_missing(array.decoding.flat(_fill(array))) is not None
    except ValueError:  # such as a time out of range, which is reported if it is read
        return False
