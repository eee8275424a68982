"""What the Delta and Iceberg readers share: field metadata, and the handling of log faults."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import pyarrow as pa

from streamclf.errors import DataError, StreamclfError, TransientError, UsageError
from streamclf.stores import faults
from streamclf.stores.locations import retried
from streamclf.stores.redaction import redact

# In the metadata of a table's fields: what a file knows each by. An id comes first.
FIELD_ID, STORED_NAMES = b"PARQUET:field_id", b"streamclf.names"
T = TypeVar("T")

_DECORATION = re.compile(r"\x1b\[[\d;]*m|↳")  # deltalake's messages are coloured trees
_URL = re.compile(r"\S+://\S+")  # a table's own name says nothing of the fault
_STATUS = re.compile(r"(?:status code:?|HTTP status) (\d{3})\b")
# Rust's, Arrow's and the database drivers' errors tell their kind only in their text.
_TRANSIENT = re.compile(
    r"error sending request|error decoding response body|response body error|timed out"
    r"|AWS Error (?:NETWORK_CONNECTION|SERVICE_UNAVAILABLE|SLOW_DOWN|INTERNAL_FAILURE|THROTTLING"
    r"|REQUEST_TIMEOUT)|<Code>RequestTimeout<"
    r"|database is locked|database system is (?:starting up|shutting down|in recovery)"
    r"|too many (?:connections|clients)|timeout expired|server has gone away|lost connection"
    r"|connection (?:refused|reset|closed)|closed the connection|temporary failure in name",
    re.IGNORECASE,
)
_LONGEST_REASON = 400


def stored_as(item: pa.Field, id: int | None, names: Sequence[str]) -> pa.Field:
    """The field, with metadata that gives the id and names under which files store it."""
    known = {STORED_NAMES: json.dumps(list(names))} | ({} if id is None else {FIELD_ID: str(id)})
    return item.with_metadata(known).with_nullable(True)


def map_children(kind: pa.DataType, change: Callable[[pa.Field], pa.Field]) -> pa.DataType:
    """The type with `change` applied to each field of a struct, a map or a list."""
    if pa.types.is_struct(kind):
        return pa.struct(map(change, kind))
    if pa.types.is_map(kind):
        return pa.map_(change(kind.key_field).type, change(kind.item_field).type)
    return pa.list_(change(kind.value_field)) if kind.num_fields else kind


def key_texts(values: pa.Array) -> list[str | None]:
    """Partition values as the texts that `hive.key_column` reads back."""
    return list(getattr(values, "storage", values).cast(pa.string()).to_pylist())


def unsupported(address: str, feature: str, remedy: str) -> DataError:
    return DataError(f"The table {address} uses {feature}, which streamclf cannot read. {remedy}")


@contextmanager
def requiring_extra(library: str, extra: str, address: object) -> Iterator[None]:
    """Turn an ImportError into advice on which extra to install."""
    try:
        yield
    except ImportError as error:
        raise UsageError(
            f"The table {address} needs the package {library} ({error}). "
            f"Install streamclf[{extra}]."
        ) from None


def read_log(
    read: Callable[[], T], address: str, secrets: Sequence[str] = (), doing: str = "read"
) -> T:
    """Run a repeatable action on a table's log or catalog. No message quotes the `secrets`."""
    try:
        return retried(read, is_transient)
    except (StreamclfError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # Rust's panics are not even an `Exception`
        reason = _plain(redact(str(error), secrets))[:_LONGEST_REASON].rstrip(".")
        cause = f"Cannot {doing} the log of the table {address}: {reason or type(error).__name__}."
        if is_transient(error):
            raise TransientError(f"{cause} Run the same command again when it is back.") from None
        remedy = " If the log is cut or damaged, restore it, or give an earlier --table-version."
        raise DataError(
            f"{cause} Check the path and the access to it.{remedy if doing == 'read' else ''}"
        ) from None


def is_transient(error: BaseException) -> bool:
    """Whether the same read may work in a moment. Our own stores have retried already."""
    text = _URL.sub("", _plain(str(error)))
    if isinstance(error, StreamclfError) or "certificate" in text.lower():
        return False
    if faults.is_transient(error) or _TRANSIENT.search(text):
        return True
    status = _STATUS.search(text)
    return bool(status and faults.is_transient_status(int(status[1])))


def _plain(text: str) -> str:
    return " ".join(_DECORATION.sub("", text).split())
