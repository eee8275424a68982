"""`--partition-by`: sorting a task's rows into hive folders."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streamclf.errors import DataError, LimitError, UsageError, listing
from streamclf.features import values
from streamclf.sources.files import hive

MOST_FOLDERS = 10_000
_LONGEST_NAME = 255  # on most file systems, in bytes
_MOST_HELD_BYTES = 256 << 20
_HELD_COPIES = 8  # A task also holds a sorted copy of the rows, and a file's row group.


def check_keys(schema: pa.Schema, keys: Sequence[str]) -> None:
    for name in keys:
        kind = schema.field(name).type
        if not (values.is_discrete(kind) or pa.types.is_null(kind)) or name[:1] in ("", "."):
            raise UsageError(
                f"--partition-by cannot name folders after {name!r}, which holds {kind}. It takes "
                "numbers, text, booleans, dates and timestamps, under a name with no leading dot."
            )
    if keys and len(keys) == len(schema):
        raise UsageError("--partition-by leaves no column for the files. Add one with --keep.")


def too_many_folders(keys: Sequence[str]) -> LimitError:
    return LimitError(
        f"--partition-by {listing(keys)} gives over {MOST_FOLDERS:,} folders, the limit. Choose "
        "columns with fewer values, and --keep these."
    )


def by_folder(
    batches: Iterable[pa.RecordBatch], keys: Sequence[str], task_bytes: int
) -> Iterator[tuple[str, list[pa.RecordBatch]]]:
    """Yield a folder and the rows of one file for it, in their order and without the keys.

    Rows are held until memory fills, so a folder can come up again and no file stays open.
    """
    numbers: dict[str, int] = {}
    held: list[pa.RecordBatch] = []
    codes: list[np.ndarray] = []
    size = 0

    def flush() -> Iterator[tuple[str, list[pa.RecordBatch]]]:
        table, folders, code = pa.Table.from_batches(held), list(numbers), np.concatenate(codes)
        held.clear()
        codes.clear()
        if (np.diff(code) < 0).any():
            order = code.argsort(kind="stable")
            table, code = table.take(order), code[order]
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(code)) + 1).tolist(), len(code)]):
            yield folders[code[start]], table.slice(start, stop - start).to_batches(1 << 14)

    for batch in batches:
        folders, indices = _folders(batch, keys)
        codes.append(np.array([numbers.setdefault(f, len(numbers)) for f in folders])[indices])
        if len(numbers) > MOST_FOLDERS:
            raise too_many_folders(keys)
        held.append(batch.drop_columns(list(keys)))
        size += held[-1].nbytes + 24 * len(batch)
        if size > min(_MOST_HELD_BYTES, task_bytes // _HELD_COPIES):
            yield from flush()
            size = 0
    if held:
        yield from flush()


def _folders(batch: pa.RecordBatch, keys: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the distinct folders of a batch's rows, and each row's index among them."""
    columns = [values.factorise(batch.column(name)) for name in keys]
    combined = np.zeros(len(batch), np.int64)
    for found, indices in columns:
        _, firsts, combined = np.unique(combined * len(found) + indices, True, True)
    texts = [values.texts_of(found.take(indices[firsts])).to_pylist() for found, indices in columns]
    folders = []
    for row in zip(*texts, strict=True):
        folders.append(folder := hive.folder_of(dict(zip(keys, row, strict=True))))
        is_long = any(len(os.fsencode(name)) > _LONGEST_NAME for name in folder.split("/"))
        if is_long or hive.NULL_KEY in row:
            raise DataError(
                f"--partition-by cannot name a folder {folder[:80]!r}: it is too long, or would "
                "read as null. Choose other columns, and --keep these."
            )
    return folders, combined
