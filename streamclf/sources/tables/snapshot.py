"""What reading the log of either format takes."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from streamclf.errors import DataError, UsageError

# In the metadata of a table's fields: what a file knows each by. An id comes first.
FIELD_ID, STORED_NAMES = b"PARQUET:field_id", b"streamclf.names"


def stored_as(item: pa.Field, id: int | None, names: Sequence[str]) -> pa.Field:
    known = {STORED_NAMES: json.dumps(list(names))} | ({} if id is None else {FIELD_ID: str(id)})
    return item.with_metadata(known).with_nullable(True)


def key_texts(values: pa.Array) -> list[str | None]:
    """As `hive.key_column` reads them back."""
    return list(getattr(values, "storage", values).cast(pa.string()).to_pylist())


def unsupported(address: str, feature: str, remedy: str) -> DataError:
    return DataError(f"The table {address} uses {feature}, which streamclf cannot read. {remedy}")


@contextmanager
def needing(library: str, extra: str, address: object) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UsageError(
            f"Reading the table {address} needs the package {library} ({error}). "
            f"Install streamclf[{extra}]."
        ) from None
