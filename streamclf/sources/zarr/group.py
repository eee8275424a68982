"""The `FormatReader` of Zarr: a group is one input, and each of its arrays a column."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import DataError, TaskMemoryError, byte_size, listing
from streamclf.sources.contract import AsFitted, InputFile, Request
from streamclf.sources.files.contract import DescribedInput, FileLayout, ReadOptions
from streamclf.sources.files.shards import LEAST_ROW_BYTES
from streamclf.sources.schema import Path
from streamclf.sources.zarr import digests
from streamclf.sources.zarr.absences import COMPLETE, find_absences
from streamclf.sources.zarr.array import ZarrArray, describe_array, dimension_names
from streamclf.sources.zarr.chunks import ZarrRowReader
from streamclf.sources.zarr.cube import cube_dimensions, describe_cube
from streamclf.sources.zarr.objects import Listed, read_ranges
from streamclf.sources.zarr.values import UnreadableArray
from streamclf.stores.locations import Location

_DOCUMENTS = (".zgroup", ".zarray", "zarr.json", ".zattrs")
_MAP_AXES = ({"y", "x"}, {"band", "y", "x"}, {"lat", "lon"})
_ROW_GROUPS_A_SHARD = 16  # tiny chunks are gathered into about this many groups to a shard

Documents = dict[str, dict[str, Any]]  # metadata by the name of its node; "" is the group


@dataclass
class ZarrInput(DescribedInput):
    """A Zarr group, with the metadata of its arrays as they were when the job began."""

    arrays: dict[str, ZarrArray]
    band_stamps: dict[str, Array]  # by array, the `ZarrArray.band_stamp` of each band
    remote: Listed  # its objects, if they are on a store

    def reader(self, paths: tuple[Path | None, ...]) -> ZarrRowReader:
        return ZarrRowReader(paths)

    def row_groups(self, reader: ZarrRowReader, request: Request) -> Sequence[int]:
        """The sizes of row groups that are whole chunks of the array with the widest rows."""
        arrays = [self.arrays[name] for name in reader.names]
        self._check_memory(arrays, request.memory)
        _, height = max(
            ((each.decoding.row_bytes, each.chunk_rows) for each in arrays), default=(0, 1)
        )
        chunk_bytes = height * max(self.row_bytes(reader), LEAST_ROW_BYTES)
        height *= max(1, int(request.shard_bytes / _ROW_GROUPS_A_SHARD / chunk_bytes))
        whole, rest = divmod(self.file.rows, height)
        return [height] * whole + [rest]

    def row_bytes(self, reader: ZarrRowReader) -> float:
        return sum(
            self.arrays[name].decoding.row_bytes for name in reader.names if name in self.arrays
        )

    def row_stamps(
        self, reader: ZarrRowReader, start: int, stop: int
    ) -> list[tuple[ZarrArray, dict[int, int], Listed]]:
        def of(array: ZarrArray) -> tuple[ZarrArray, dict[int, int], Listed]:
            bands = {at: int(self.band_stamps[array.name][at]) for at in array.bands(start, stop)}
            keys = (key for at in bands for key, _ in array.objects(at)) if self.remote else ()
            return array, bands, {key: self.remote[key] for key in keys if key in self.remote}

        return [of(self.arrays[name]) for name in reader.names]

    def range_digest(self, reader: ZarrRowReader, rows: int) -> str:
        arrays = [self.arrays[name] for name in reader.names if name in self.arrays]
        # Use a remote store's first listing, since the rows may have come from a cache.
        listed = self.remote or digests.list_objects(self.location)
        return digests.range_digest(self.location, arrays, listed, rows)

    def _check_memory(self, arrays: Sequence[ZarrArray], memory: int | None) -> None:
        if memory is None or not arrays:
            return
        bands = [each.chunk_rows * each.decoding.row_bytes for each in arrays]
        needed = sum(bands) + 2 * max(bands)  # one band is also held compressed, and then copied
        if needed > memory:
            largest = arrays[bands.index(max(bands))]
            raise TaskMemoryError(
                f"Reading {self.location} takes {byte_size(needed)} at a time, as array "
                f"{largest.name!r} has {largest.chunk_rows:,} rows to a chunk",
                needed - memory,
                "Rechunk it with fewer rows.",
            )


def describe(locations: Sequence[Location], options: ReadOptions) -> list[DescribedInput]:
    return [_describe(location, options.fitted) for location in locations]


def _describe(group: Location, fitted: AsFitted) -> DescribedInput:
    listed = digests.list_objects(group)
    documents = _read_documents(group, listed)
    dims = cube_dimensions(group, documents, fitted)
    arrays, problems = _open_arrays(group, documents, bool(dims))
    doubts = _settle_zeros(group, arrays, documents, fitted)
    index = _coordinates(documents)
    rows = 0 if dims else _keep_aligned(group, arrays, index, problems)
    fields = [(name, array.decoding.type) for name, array in arrays.items()]
    schema = pa.schema(fields + [(name, pa.null()) for name in problems])
    usable = [array for array in arrays.values() if array.metadata.shape]
    vouched = {name for name in arrays if (documents[name].get("attributes") or {}).get(COMPLETE)}
    vouched |= {*filter(None, [fitted.label]), *index} if dims else set()
    doubted = [each for each in usable if each.name not in vouched]
    absences = find_absences(group, doubted, listed, bool(dims))
    for name, doubt in doubts:
        absences.doubts[name] = f"{absences.doubts.get(name, '')} {doubt}".lstrip()
    layout = FileLayout(
        schema,
        index,
        tuple((problems | absences.problems).items()),
        has_statistics=False,
        doubts=tuple(absences.doubts.items()),
        label_problems=tuple(absences.label_problems.items()),
    )
    file = InputFile(
        str(group),
        digests.fingerprint(group, usable, listed),
        hashlib.sha256(repr(sorted(listed.items())).encode()).hexdigest()[:32],
        rows,
        sum(size for size, _ in listed.values()),
        appendable=True,
    )
    warnings = absences.warnings
    if inner := _subgroups(documents):
        warnings += (f"The groups inside {group} are not read: {listing(inner, 5)}.",)
    if dims:
        return describe_cube(
            group, dims, arrays, documents, listed, (file, layout), fitted, warnings
        )
    if any({*dimension_names(each)[:3]} in _MAP_AXES for each in documents.values()):
        warnings += (f"{group} is read by its first axis. For a row a cell, use --rows-along.",)
    band_stamps = {
        name: np.array([array.band_stamp(at, listed.get) for at in range(array.grid[0])], np.uint64)
        for name, array in arrays.items()
    }
    salt = digests.salt(group, usable, listed)
    remote = {} if group.is_local else listed
    return ZarrInput(group, file, layout, salt, arrays, band_stamps, remote, warnings=warnings)


def _read_documents(group: Location, listed: Listed) -> Documents:
    """Read each node's own metadata, since a consolidated copy may be stale after an append.

    Zarr's `members` would fail on the first array that it cannot parse, even an unused one.
    """
    keys = sorted(
        key for key in listed if key.count("/") < 2 and key.rpartition("/")[2] in _DOCUMENTS
    )
    texts = read_ranges(group, listed, [(key, 0, listed[key][0]) for key in keys])
    documents: Documents = {}
    for key, text in zip(keys, texts, strict=True):
        node, _, name = key.rpartition("/")
        try:
            content = {**json.loads(text)}
        except (ValueError, TypeError, RecursionError):
            raise DataError(f"{group / key} is not Zarr metadata. Write the group again.") from None
        if name == "zarr.json":  # it sorts last, and so replaces what a migration left behind
            documents[node] = content
        elif name == ".zattrs":
            documents.setdefault(node, {})["attributes"] = content
        else:
            documents.setdefault(node, {}).update(content)
    if "shape" in documents.get("", {}):
        version = documents[""].get("zarr_format", 3)
        raise DataError(
            f"{group} is a single Zarr array. Give a group that holds it. Where arrays lie side by "
            f"side in no group, zarr.open_group({str(group.parent)!r}, zarr_format={version}) "
            "makes one of their folder."
        )
    return documents


def _open_arrays(
    group: Location, documents: Documents, in_cube: bool
) -> tuple[dict[str, ZarrArray], dict[str, str]]:
    arrays, problems = {}, {}
    for name, document in sorted(documents.items()):
        # A scalar has no rows, but it may be a cube's grid mapping.
        if document.get("shape") or (in_cube and "shape" in document):
            try:
                arrays[name] = describe_array(name, document, in_cube)
            except UnreadableArray as reason:
                problems[name] = _problem(group, name, str(reason))
    if not arrays:
        inner = _subgroups(documents)
        remedy = f"Give one of the groups in it: {listing(inner)}." if inner else "Check the path."
        raise DataError(next(iter(problems.values()), f"{group} holds no array of rows. {remedy}"))
    return arrays, problems


def _settle_zeros(
    group: Location, arrays: dict[str, ZarrArray], documents: Documents, fitted: AsFitted
) -> tuple[tuple[str, str], ...]:
    """Decide whether a fill value of 0 means null, amend `arrays`, and return warnings.

    In Zarr format 2, xarray marks nulls with the fill value, but zarr-python's default fill value
    is 0. xarray gives other arrays NaN or none, so if every array has 0, it is taken as data.
    """
    fills = [array.metadata.fill_value for array in arrays.values()]
    is_default = all(fill is not None and not fill for fill in fills)
    doubts = []
    for name, array in arrays.items():
        attributes, decoding = documents[name].get("attributes") or {}, array.decoding
        stated = {"_FillValue", "missing_value"} & attributes.keys()
        if stated or len(decoding.missing) != 1 or decoding.missing[0]:
            continue
        doubt = "as null, as xarray does. To keep them, set its attribute _FillValue to None"
        if is_default and not decoding.scaling and name not in fitted.literal:
            arrays[name] = replace(array, decoding=replace(decoding, missing=()))
            doubt = "as data, since it is Zarr's default. For null, set its attribute _FillValue"
        fill = np.asarray(decoding.missing[0]).item()
        subject = f"Array {name!r} of {group} has the fill value {fill!r}"
        doubts.append((name, f"{subject}. Such values are read {doubt}."))
    return tuple(doubts)


def _keep_aligned(
    group: Location, arrays: dict[str, ZarrArray], index: frozenset[str], problems: dict[str, str]
) -> int:
    """The number of rows that most arrays have. The others are moved to `problems`."""
    data = [array for name, array in arrays.items() if name not in index] or list(arrays.values())
    lengths = Counter(array.rows for array in data)
    rows = max(lengths, key=lambda length: (lengths[length], length))
    aligned = [array for array in data if array.rows == rows]
    dimensions = Counter(array.dimension for array in aligned if array.dimension)
    dimension = max(dimensions, key=dimensions.__getitem__, default=None)
    for name, array in list(arrays.items()):
        elsewhere = None not in (dimension, array.dimension) and array.dimension != dimension
        if array.rows != rows:
            reason = f"it has {array.rows:,} rows where {aligned[0].name!r} has {rows:,}"
        elif elsewhere:
            reason = f"its first axis is {array.dimension!r} where the others' is {dimension!r}"
        else:
            continue
        del arrays[name]
        if not (elsewhere and name in index):  # a coordinate of another axis is no fault
            problems[name] = _problem(group, name, reason)
    return rows


def _problem(group: Location, name: str, reason: str) -> str:
    return (
        f"Array {name!r} of {group} cannot be a column: {reason}. "
        "Write it again, or do without it (--exclude)."
    )


def _coordinates(documents: Documents) -> frozenset[str]:
    names = set()
    for name, document in documents.items():
        attributes = document.get("attributes") or {}
        names.update(str(attributes.get("coordinates", "")).split())
        if dimension_names(document) == [name]:
            names.add(name)
    return frozenset(names)


def _subgroups(documents: Documents) -> list[str]:
    return [name for name, document in documents.items() if name and "shape" not in document]
