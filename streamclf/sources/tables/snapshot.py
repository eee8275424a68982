"""What reading the log of either format takes."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from streamclf.errors import DataError, StreamclfError, TransientError, UsageError
from streamclf.stores import faults
from streamclf.stores.redaction import redact

# In the metadata of a table's fields: what a file knows each by. An id comes first.
FIELD_ID, STORED_NAMES = b"PARQUET:field_id", b"streamclf.names"
_PASSING = (
    "error sending request",
    "timed out",
    "slowdown",
    "server returned non-2xx status code: 5",
)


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


@contextmanager
def naming_faults(address: str) -> Iterator[None]:
    """The libraries raise errors of every type, and Rust's panics are not even an `Exception`."""
    try:
        yield
    except (StreamclfError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        reason = redact(" ".join(str(error).split()))[:400].rstrip(".") or type(error).__name__
        cause = f"Cannot read the log of the table {address}: {reason}."
        if faults.is_passing(error) or any(sign in reason.lower() for sign in _PASSING):
            raise TransientError(f"{cause} Run the same command again when it is back.") from None
        raise DataError(
            f"{cause} Check the path and the access to it. If the log is cut or damaged, restore "
            "it, or give an earlier --table-version."
        ) from None
