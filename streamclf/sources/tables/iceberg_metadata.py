"""Finds an Iceberg table's current metadata, and reaches its files with its catalog's settings."""

import io
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.io import FileIO, InputFile
from pyiceberg.serializers import Compressor, FromByteStream
from pyiceberg.table import StaticTable

from streamclf.errors import DataError, UsageError, listing
from streamclf.sources.files.formats import CATALOG_SCHEME, ICEBERG_METADATA
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location
from streamclf.stores.redaction import redact, secrets_of_settings

_CONFIGURE = "Configure it in .pyiceberg.yaml, or in PYICEBERG_CATALOG__* variables."
_STORE_SETTINGS = ("s3.", "client.", "gcs.", "adls.")
_SIGNER, _AUTH_MANAGER = "s3.signer", "auth.manager"
_SIGNED_STORES_KEPT = 8


def load(given: Location | str) -> Any:
    """Load a table from a catalog address, a metadata file or a folder. Its `io` is a `StoreIO`."""
    if isinstance(given, str):
        return _from_catalog(given)
    return _static(given) if ICEBERG_METADATA.search(given.name) else _from_folder(given)


def catalog_secrets(given: Location | str) -> list[str]:
    """The secrets in the settings of the table's catalog, which no message may quote."""
    if not isinstance(given, str):
        return []
    from pyiceberg.catalog import _ENV_CONFIG

    return list(secrets_of_settings(_ENV_CONFIG.get_catalog_config(_names(given)[0]) or {}))


def _names(url: str) -> tuple[str, str]:
    """The catalog's name and the table's."""
    catalog, _, name = url.removeprefix(CATALOG_SCHEME).rstrip("/").partition("/")
    if re.search("[@?]", url):
        raise UsageError(
            f"An {CATALOG_SCHEME} address takes no user, password or query: it is "
            f"{CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE, where CATALOG is a name. {_CONFIGURE}"
        )
    if not catalog or "." not in name:
        raise UsageError(f"{url} names no table. Write {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE.")
    return catalog, name


def _from_catalog(url: str) -> Any:
    from pyiceberg.catalog import load_catalog

    catalog, name = _names(url)
    try:
        opened = load_catalog(catalog)
    except (ValueError, ImportError) as error:
        reason = " ".join(redact(str(error), catalog_secrets(url)).split()).rstrip(".")
        raise UsageError(
            f"pyiceberg cannot open the catalog {catalog!r} of {url}: {reason}. {_CONFIGURE}"
        ) from None
    try:
        table = opened.load_table(name)
    except (NoSuchTableError, NoSuchNamespaceError):
        raise DataError(f"The catalog {catalog!r} has no table {name!r}. Check {url}.") from None
    table.io = StoreIO(table.io.properties)
    return table


def _from_folder(root: Location) -> Any:
    """Load a table by its newest metadata file, or refuse if it is unclear which is current."""
    folder = root / "metadata"
    names = sorted(filter(ICEBERG_METADATA.search, files.children(folder)), key=_number)
    if not names:
        raise DataError(f"The Iceberg table {root} has no metadata file. Restore it.")
    hint = (files.read_bytes(folder / "version-hint.text") or b"").decode().strip()
    hinted = [name for name in names if hint and _stem(name) in (_stem(hint), f"v{hint}")]
    # A hint is written after its commit, and so may lag behind it. It only settles a tie.
    newest = next((n for n in hinted if _number(n) in (-1, _number(names[-1]))), names[-1])
    table = _static(folder / newest)
    earlier = {entry.metadata_file.rpartition("/")[2] for entry in table.metadata.metadata_log}
    unlogged = [name for name in names if name != newest and name not in earlier]
    if hinted == [newest] or (hinted and newest.startswith("v") and _is_last(newest, names)):
        rivals = []
    else:
        oldest = min(map(_number, earlier), default=0)  # the log forgets the ones before
        rivals = [name for name in unlogged if not 0 <= _number(name) < oldest]
        # Writing a file named vN commits it. Only the catalog knows if any other is committed.
        rivals += [name for name in hinted if name not in rivals and not newest.startswith("v")]
    rivals = rivals or _of_later_tables(table, folder, sorted({*unlogged, *hinted} - {newest}))
    if rivals:
        raise DataError(
            f"The current metadata of the Iceberg table {root} could be any of "
            f"{listing([newest, *reversed(rivals)], 3)}, and only its catalog knows which. Give "
            f"that file, or {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE."
        )
    return table


def _is_last(name: str, names: Sequence[str]) -> bool:
    return all(_number(other) < _number(name) for other in names if other != name)


def _of_later_tables(table: Any, folder: Location, names: Sequence[str]) -> list[str]:
    """The metadata files of any other table that was created in this folder after this one.

    A new table numbers its files from 0 again, so only files that share a number or that end a run
    of numbers are read.
    """
    count = Counter(map(_number, names))
    suspects = [
        name
        for name in names
        if count[number := _number(name)] > 1 or not (count[number - 1] and count[number + 1])
    ]

    def is_later(name: str) -> bool:
        if not (data := files.read_bytes(folder / name)):  # a commit has just tidied it away
            return False
        own, other = table.metadata, _parsed(data)
        return other.table_uuid != own.table_uuid and other.last_updated_ms >= own.last_updated_ms

    verdicts = files.for_each(is_later, suspects, folder)
    return [name for name, verdict in zip(suspects, verdicts, strict=True) if verdict]


def _static(file: Location) -> Any:
    """Load a metadata file. pyiceberg's `from_metadata` would import any class that it names."""
    metadata = _parsed(files.read_bytes(file) or b"")
    return StaticTable(
        ("static", file.name), metadata, str(file), StoreIO({}), NoopCatalog("static")
    )


def _parsed(data: bytes) -> Any:
    packed = Compressor.get_compressor(".gz.metadata.json" if data[:2] == b"\x1f\x8b" else "")
    return FromByteStream.table_metadata(io.BytesIO(data), compression=packed)


def _stem(name: str) -> str:
    return ICEBERG_METADATA.sub("", name).removesuffix(".gz")


def _number(name: str) -> int:
    found = re.match(r"v?(\d+)[-.]", name)
    return int(found[1]) if found else -1


class StoreIO(FileIO):
    """Gives pyiceberg the manifests through our stores, with their retries."""

    def __init__(self, properties: Mapping[str, Any]) -> None:
        super().__init__(properties)
        self._store = cache(partial(_store, properties))

    def locate(self, path: str) -> Location:
        """The location of a path as the table's log spells it."""
        if path.startswith("file:") or "://" not in path:
            return Location.parse(re.sub(r"^file:(//(localhost(?=/))?)?", "", path))
        scheme, bucket, key = [*path.replace("://", "/", 1).split("/", 2), ""][:3]
        root = self._store(f"{scheme.replace('s3n', 's3')}://{bucket}")
        return root / key.rstrip("/") if key else root

    def new_input(self, location: str) -> InputFile:
        return _StoreFile(location, self.locate)

    def new_output(self, location: str) -> Any:
        raise NotImplementedError

    def delete(self, location: Any) -> None:
        raise NotImplementedError


class _StoreFile(InputFile):
    def __init__(self, location: str, locate: Callable[[str], Location]) -> None:
        super().__init__(location)
        self._file = locate(location)

    def __len__(self) -> int:
        return files.size_of(self._file) or 0

    def exists(self) -> bool:
        return len(self) > 0

    def open(self, seekable: bool = True) -> Any:
        if (data := files.read_bytes(self._file)) is None:
            raise DataError(
                f"{self._file}, which is part of an Iceberg table's log, is missing: its snapshot "
                "may have expired, or the table moved. Restore it, or read a later snapshot."
            )
        return io.BytesIO(data)


def _store(properties: Mapping[str, Any], url: str) -> Location:
    plain = Location.parse(url)
    if not (plain.is_object_store and any(name.startswith(_STORE_SETTINGS) for name in properties)):
        return plain
    from pyiceberg.io.fsspec import FsspecFileIO

    if properties.get(_SIGNER) and "s3" in plain.fs.protocol:
        return Location(_signed_store(properties), plain.path)
    return Location(FsspecFileIO(dict(properties)).get_fs(url.partition(":")[0]), plain.path)


def _signed_store(properties: Mapping[str, Any]) -> Any:
    """An S3 file system whose requests the catalog signs, also after it is sent to a worker."""
    from pyiceberg.io.fsspec import FsspecFileIO
    from s3fs import S3FileSystem

    # fsspec shares an instance between equal arguments, and the signer is not among them.
    S3FileSystem.clear_instance_cache()
    store = FsspecFileIO(dict(properties)).get_fs("s3")
    S3FileSystem.clear_instance_cache()
    # fsspec would pickle only those arguments.
    store.__reduce__ = lambda: (_received_store, (_portable(properties),))
    return store


@lru_cache(_SIGNED_STORES_KEPT)
def _received_store(settings: tuple[tuple[str, str], ...]) -> Any:
    return _signed_store(dict(settings))


def _portable(properties: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """The settings that signing needs, with the catalog session replaced by its current token."""
    needed = (*_STORE_SETTINGS, "header.", "uri", "token")
    settings = {name: value for name, value in properties.items() if name.startswith(needed)}
    if (manager := properties.get(_AUTH_MANAGER)) and (header := manager.auth_header()):
        settings.setdefault("header.Authorization", header)
    return tuple(sorted(settings.items()))
