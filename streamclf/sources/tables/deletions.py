"""Reads which rows a table has deleted from a file. Only tasks read them, never the client."""

import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64

from streamclf.errors import DataError
from streamclf.sources.parquet import opening
from streamclf.stores.locations import Location
from streamclf.stores.stamps import Status, fetch_range, status

_MAGIC = bytes.fromhex("d1d33964")  # before a 64-bit Roaring bitmap, in Delta and in Iceberg
_PUFFIN_TRAILER = struct.Struct("<ii4s")  # the footer's length, flags and a magic


@dataclass(frozen=True)
class DeletionVector:
    """Delta's `Deletions`: a bitmap at an offset in a file, or inside the log."""

    file: Location
    offset: int
    size: int
    count: int
    inline: bytes | None = None

    @property
    def stamp(self) -> str:
        return self.inline.hex() if self.inline else f"{self.file.name} {self.offset}"

    def positions(self) -> Any:
        data = self.inline or _framed(self.file, self.offset, self.size + 8)
        if len(rows := _bitmap(data, self.file)) != self.count:
            raise _damaged(self.file)
        return rows


@dataclass(frozen=True)
class PositionDeletes:
    """Iceberg's `Deletions`: Parquet files of paths and row numbers, or Puffin files of bitmaps."""

    data_file: str  # as the log spells it
    lists: tuple[Location, ...]
    puffins: tuple[Location, ...]

    @property
    def stamp(self) -> str:
        return " ".join(sorted(file.name for file in self.lists + self.puffins))

    def positions(self) -> Any:
        rows = BitMap64()
        for file in self.lists:
            with opening.naming_faults(file):
                for numbers in self._listed(file):
                    rows.update(numbers.to_pylist())
        for file in self.puffins:
            for blob in _blobs(file):
                if blob.get("properties", {}).get("referenced-data-file") == self.data_file:
                    rows |= _bitmap(_framed(file, blob["offset"], blob["length"]), file)
        return rows

    def _listed(self, file: Location) -> Iterator[pa.Array]:
        with opening.RemoteFile(file, _status(file)) as source:
            reader = pq.ParquetFile(source, read_dictionary=["file_path"], pre_buffer=False)
            column, path = reader.schema.names.index("file_path"), self.data_file.encode()
            for group in range(reader.num_row_groups):
                known = reader.metadata.row_group(group).column(column).statistics
                if known and known.has_min_max and not known.min_raw <= path <= known.max_raw:
                    continue
                for batch in reader.iter_batches(1 << 16, [group], ["file_path", "pos"], False):
                    paths = batch["file_path"]
                    own = pc.equal(paths.dictionary, self.data_file).take(paths.indices)
                    yield batch["pos"].filter(own)


def _blobs(file: Location) -> list[dict[str, Any]]:
    size = _status(file)[0]
    end = size - _PUFFIN_TRAILER.size
    try:
        length, _, _ = _PUFFIN_TRAILER.unpack(fetch_range(file, end, size))
        return list(json.loads(fetch_range(file, end - length, end))["blobs"])
    except DataError:  # the store's own fault, such as denied access
        raise
    except (struct.error, ValueError, KeyError):
        raise _damaged(file) from None


def _framed(file: Location, offset: int, length: int) -> bytes:
    """Read and verify a block that begins with its length and ends with its checksum."""
    _status(file)  # refuses a missing file
    frame = fetch_range(file, offset, offset + length)
    if len(frame) != length or zlib.crc32(frame[4:-4]) != int.from_bytes(frame[-4:]):
        raise _damaged(file)
    return frame[4:-4]


def _bitmap(data: bytes, file: Location) -> Any:
    try:
        if data.startswith(_MAGIC):
            return BitMap64.deserialize(data[len(_MAGIC) :])
    except ValueError:
        pass
    raise _damaged(file)


def _status(file: Location) -> Status:
    if (found := status(file)) is None:
        raise DataError(
            f"{file}, which lists a table's deleted rows, is missing: it may have been vacuumed. "
            "Restore it, or read a later version of the table."
        )
    return found


def _damaged(file: Location) -> DataError:
    return DataError(f"The record of a table's deleted rows in {file} is damaged. Restore it.")
