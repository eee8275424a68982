"""Finds row ids and date partition keys, which a fit leaves out of its features by default."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice

import pyarrow as pa

from streamclf.features import row_keys, values
from streamclf.rows.scan import Scan
from streamclf.sources.contract import Column, InputFile, Shard
from streamclf.sources.files.hive import keys_of

_SAMPLED_SHARDS = 4
_SAMPLE_COPIES = 4 * _SAMPLED_SHARDS  # batches are sized as if each value were held this many times


def key_columns(scan: Scan, columns: Sequence[Column]) -> dict[str, str]:
    """The columns that are row ids or date keys, each with the reason to leave it out."""
    keys = partition_values(scan.catalog.files)
    dates = row_keys.date_keys(keys)
    found = {
        column.name: row_keys.DATE_KEY
        for column in columns
        if column.name in dates
        or (column.name in keys and values.is_date_or_timestamp(column.type))
    }
    names = [
        column.name
        for column in columns
        if column.name not in keys
        and not column.is_blank
        and row_keys.may_be_row_id(column.name, values.value_type(column.type))
    ]
    return found | (_stored_keys(scan, names) if names else {})


def partition_of(file: InputFile) -> Mapping[str, str | None]:
    """Return a file's partition values by key, from table metadata or else from hive folders."""
    return keys_of(_folder(file), "")


def partition_values(files: Iterable[InputFile]) -> dict[str, set[str]]:
    """Return the distinct values of each partition key, as text, with the outermost key first."""
    texts: dict[str, set[str]] = defaultdict(set)
    for folder in sorted(set(map(_folder, files))):
        for name, text in keys_of(folder, "").items():
            texts[name].update([text] if text else [])
    return texts


def _folder(file: InputFile) -> str:
    return f"/{file.partition or ''}" if file.table else file.path.rpartition("/")[0]


def _stored_keys(scan: Scan, names: Sequence[str]) -> dict[str, str]:
    shards = scan.shards(names, _SAMPLE_COPIES * len(names))
    rows = sum(file.rows for file in scan.catalog.files) or sum(s.rows or 0 for s in shards)
    stride = -(-len(shards) // _SAMPLED_SHARDS)
    for first in range(stride):  # a filter may leave the first sampled shards empty
        work = partial(_keys_in, names, rows)
        (found,) = scan.runtime.map(work, [shards[first::stride]], "Looking for row ids")
        if found is not None:
            return found
    return {}


def _keys_in(names: Sequence[str], rows: int, shards: Sequence[Shard]) -> dict[str, str] | None:
    """Return {column: reason to leave it out}, from each shard's first batch. None if no rows."""
    tables = [b.table for shard in shards for b in islice(filter(len, shard.batches()), 1)]
    if not tables:
        return None

    def sample(name: str) -> pa.Array:
        return pa.concat_arrays([values.decoded(table.column(name)) for table in tables])

    return {name: why for name in names if (why := row_keys.why_left_out(name, sample(name), rows))}
