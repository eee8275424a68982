"""The stores that an Iceberg table's files are in, reached with its catalog's settings."""

import io
import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial
from typing import Any

from pyiceberg.io import FileIO, InputFile

from streamclf.errors import DataError
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location

_STORE_SETTINGS = ("s3.", "client.", "gcs.", "adls.")
_SIGNER, _AUTH_MANAGER = "s3.signer", "auth.manager"
_SIGNED_STORES_KEPT = 8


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
    """S3, with each request signed by the catalog, in a worker's process too."""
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
    """The settings that signing needs. A session with the catalog travels as its present token."""
    needed = (*_STORE_SETTINGS, "header.", "uri", "token")
    settings = {name: value for name, value in properties.items() if name.startswith(needed)}
    if (manager := properties.get(_AUTH_MANAGER)) and (header := manager.auth_header()):
        settings.setdefault("header.Authorization", header)
    return tuple(sorted(settings.items()))
