"""From what the user gave to an Iceberg table's current metadata."""

import io
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.io import FileIO, InputFile
from pyiceberg.serializers import Compressor, FromByteStream
from pyiceberg.table import StaticTable

from streamclf.errors import DataError, UsageError, listing
from streamclf.sources.files.table_marks import CATALOG_SCHEME, ICEBERG_METADATA
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location

_STORE_SETTINGS = ("s3.", "client.", "gcs.", "adls.")


def load(given: Location | str) -> Any:
    if isinstance(given, str):
        return _from_catalog(given)
    if ICEBERG_METADATA.search(given.name):
        return _static(given)
    folder = given / "metadata"
    names = sorted(filter(ICEBERG_METADATA.search, files.children(folder)), key=_number)
    if not names:
        raise DataError(f"The Iceberg table {given} has no metadata file. Restore it.")
    hint = (files.read_bytes(folder / "version-hint.text") or b"").decode().strip()
    hinted = [name for name in names if hint and _stem(name) in (_stem(hint), f"v{hint}")]
    # A hint is written after its commit, and so may lag behind it.
    if len(hinted) == 1 and not hinted[0].startswith("v"):
        return _static(folder / hinted[0])
    table = _static(folder / names[-1])
    earlier = {entry.metadata_file.rpartition("/")[2] for entry in table.metadata.metadata_log}
    oldest = min(map(_number, earlier), default=0)  # the log forgets the ones before
    rivals = [
        name for name in names[:-1] if name not in earlier and not 0 <= _number(name) < oldest
    ]
    if rivals and not (hinted and _number(names[-2]) < _number(names[-1])):
        raise DataError(
            f"The current metadata of the Iceberg table {given} could be any of "
            f"{listing([names[-1], *reversed(rivals)], 3)}, and only its catalog knows which. Give "
            f"that file, or {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE."
        )
    return table


def locator(properties: Mapping[str, str]) -> Callable[[str], Location]:
    """Makes locations of the log's paths, with the catalog's settings for their store."""
    is_configured = any(name.startswith(_STORE_SETTINGS) for name in properties)

    @cache
    def store(url: str) -> Location:
        plain = Location.parse(url)
        if not (is_configured and plain.is_object_store):
            return plain
        from pyiceberg.io.fsspec import FsspecFileIO

        return Location(FsspecFileIO(dict(properties)).get_fs(url.partition(":")[0]), plain.path)

    def locate(path: str) -> Location:
        if path.startswith("file:") or "://" not in path:
            return Location.parse(re.sub(r"^file:(//)?", "", path))
        scheme, bucket, key = [*path.replace("://", "/", 1).split("/", 2), ""][:3]
        root = store(f"{scheme.replace('s3n', 's3')}://{bucket}")
        return root / key.rstrip("/") if key else root

    return locate


def _from_catalog(url: str) -> Any:
    from pyiceberg.catalog import load_catalog

    catalog, _, name = url.removeprefix(CATALOG_SCHEME).rstrip("/").partition("/")
    if not catalog or "." not in name:
        raise UsageError(f"{url} names no table. Write {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE.")
    try:
        opened = load_catalog(catalog)
    except (ValueError, ImportError) as error:
        raise UsageError(
            f"pyiceberg cannot open the catalog {catalog!r} of {url}: {error}. Configure it in "
            ".pyiceberg.yaml, or in PYICEBERG_CATALOG__* variables."
        ) from None
    try:
        return opened.load_table(name)
    except (NoSuchTableError, NoSuchNamespaceError):
        raise DataError(f"The catalog {catalog!r} has no table {name!r}. Check {url}.") from None


def _static(file: Location) -> Any:
    """Not the library's `from_metadata`, which imports whatever class a table's properties name."""
    data = files.read_bytes(file) or b""
    packed = Compressor.get_compressor(".gz.metadata.json" if data[:2] == b"\x1f\x8b" else "")
    metadata = FromByteStream.table_metadata(io.BytesIO(data), compression=packed)
    return StaticTable(
        ("static", file.name), metadata, str(file), _StoreIO(), NoopCatalog("static")
    )


def _stem(name: str) -> str:
    return ICEBERG_METADATA.sub("", name).removesuffix(".gz")


def _number(name: str) -> int:
    found = re.match(r"v?(\d+)[-.]", name)
    return int(found[1]) if found else -1


class _StoreFile(InputFile):
    def __len__(self) -> int:
        return files.size_of(locator({})(self.location)) or 0

    def exists(self) -> bool:
        return len(self) > 0

    def open(self, seekable: bool = True) -> Any:
        if (data := files.read_bytes(file := locator({})(self.location))) is None:
            raise DataError(
                f"{file}, which is part of an Iceberg table's log, is missing: its snapshot may "
                "have expired, or the table moved. Restore it, or read a later snapshot."
            )
        return io.BytesIO(data)


class _StoreIO(FileIO):
    """Manifests come through our stores, with their credentials and retries."""

    def new_input(self, location: str) -> InputFile:
        return _StoreFile(location)

    def new_output(self, location: str) -> Any:
        raise NotImplementedError

    def delete(self, location: Any) -> None:
        raise NotImplementedError
