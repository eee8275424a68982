"""A version of a Delta table, from `deltalake`."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote
from uuid import UUID

import pyarrow as pa

from streamclf.arrays import Array, Json
from streamclf.errors import DataError, UsageError, listing
from streamclf.expressions.expression import Expression
from streamclf.sources.contract import Deletions, TableFile
from streamclf.sources.files import hive
from streamclf.sources.tables.snapshot import (
    key_texts,
    map_children,
    read_log,
    requiring_extra,
    stored_as,
    unsupported,
)
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location
from streamclf.stores.redaction import secrets_of_settings

LOG_NAME = "_delta_log"
_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "typeWidening"}
_FEATURES |= {"vacuumProtocolCheck", "variantType"}
_EXPORT = "Export the table to plain Parquet, and give that."
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
_UUID_LETTERS = 20
_S3_OPTIONS = {
    "key": "AWS_ACCESS_KEY_ID",
    "secret": "AWS_SECRET_ACCESS_KEY",
    "token": "AWS_SESSION_TOKEN",
    "profile": "AWS_PROFILE",
    "anon": "AWS_SKIP_SIGNATURE",
    "endpoint_url": "AWS_ENDPOINT_URL",
    "region_name": "AWS_REGION",
}


def connection(root: Location) -> tuple[str, dict[str, str] | None, list[str]]:
    """Return the URL and storage options with which deltalake reaches a table, and any secrets."""
    with requiring_extra("deltalake", "delta", root):
        import deltalake
        import pyroaring  # noqa: F401

        # An older one lists files without their deletion vectors.
        if [int(part) for part in re.findall(r"\d+", deltalake.__version__)] < [1, 7]:
            raise ImportError(f"1.7 or later, and {deltalake.__version__} is installed")
    if not (root.is_local or root.is_object_store):
        raise UsageError(f"A Delta table must be on a disk or an object store, and {root} is not.")
    url = f"file://{quote(root.path)}" if root.is_local else root.fs.unstrip_protocol(root.path)
    options = _storage_options(root)
    return url, options, list(secrets_of_settings(options or {}))


class DeltaSnapshot:
    """The `Snapshot` of a Delta table."""

    keys_come_first = True

    def __init__(self, root: Location, version: int | None) -> None:
        self.root, self.address = root, str(root)
        url, options, secrets = connection(root)
        import deltalake

        self._check_log(version)
        read_log(
            lambda: self._read(deltalake.DeltaTable(url, version, options)), self.address, secrets
        )

    def _read(self, table: Any) -> None:
        self._check_features(table.protocol())
        self.table = table
        metadata = table.metadata()
        self.id, self.version = str(metadata.id), int(table.version())
        mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
        fields = pa.schema(table.schema().to_arrow())
        self.schema = pa.schema([_mapped(item, mode) for item in fields])
        actions = pa.table(table.get_add_actions(flatten=False))
        self.files = list(self._files(actions, metadata.partition_columns, fields))

    def __getstate__(self) -> Json:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def may_match(self, where: Expression) -> Array:
        ranges = {
            name: hive.key_ranges([f.keys[name] for f in self.files], self.schema.field(name).type)
            for name in where.columns
            if name in self.files[0].keys
        }
        return where.may_match(ranges, len(self.files))

    def rewrote(self, names: set[str], since: int) -> bool | None:
        return read_log(lambda: self._rewrote(names, since), self.address)

    def _rewrote(self, names: set[str], since: int) -> bool | None:
        if since > self.version:
            return None
        for version in range(since + 1, self.version + 1):
            if (commit := files.read_bytes(self._commit(version))) is None:
                return None
            actions = [json.loads(line) for line in commit.splitlines() if line.strip()]
            removed = {each["remove"]["path"] for each in actions if each.get("remove")}
            replaced = {unquote(path).rpartition("/")[2] for path in removed} & names
            if replaced and any(each.get("add") for each in actions):
                return True
        return False

    def _commit(self, version: int) -> Location:
        return self.root / f"_delta_log/{version:020}.json"

    def _check_log(self, version: int | None) -> None:
        """Refuse a log with a gap or an empty commit, where deltalake would read an old version."""
        names = files.children(self.root / "_delta_log")
        commits = {int(name[:20]) for name in names if re.fullmatch(r"\d{20}\.json", name)}
        whole = {int(name[:20]) for name in names if re.match(r"\d{20}\.checkpoint\.", name)}
        if not (known := commits | whole):
            raise DataError(f"The Delta table {self.root} has no commit in its log. Restore it.")
        wanted = max(known) if version is None else version
        if wanted not in known:
            raise DataError(
                f"The Delta table {self.root} has no version {version}. Its log has versions "
                f"{min(known)} to {max(known)}."
            )
        first = max((each + 1 for each in whole if each <= wanted), default=0)
        lost = next((each for each in range(first, wanted + 1) if each not in commits), None)
        if lost is None and wanted >= first and not files.size_of(self._commit(wanted)):
            lost = wanted
        if lost is not None:
            raise DataError(
                f"The log of the Delta table {self.root} is cut: version {wanted} needs "
                f"{self._commit(lost).name}, which is missing or empty. Restore it, or give "
                "another --table-version."
            )

    def _check_features(self, protocol: Any) -> None:
        used = {name.removesuffix("-preview") for name in protocol.reader_features or ()}
        if unknown := sorted(used - _FEATURES):
            raise unsupported(self.address, f"the reader feature {listing(unknown)}", _EXPORT)
        if protocol.min_reader_version > 3:
            raise unsupported(
                self.address, f"reader version {protocol.min_reader_version}", _EXPORT
            )

    def _files(self, actions: pa.Table, keys: list[str], fields: pa.Schema) -> Iterator[TableFile]:
        if not len(actions):
            return
        texts = {}
        for name in keys:
            values = actions["partition"].combine_chunks()
            stored = (fields.field(name).metadata or {}).get(b"delta.columnMapping.physicalName")
            own = stored.decode() if stored and stored.decode() in values.type.names else name
            texts[name] = key_texts(values.field(own))
        wanted = {"path", "size_bytes", "deletion_vector"} & {*actions.column_names}
        for number, action in enumerate(actions.select(list(wanted)).to_pylist()):
            values = {name: texts[name][number] for name in keys}
            vector = action.get("deletion_vector")
            yield TableFile(
                self._locate(action["path"]),
                action["size_bytes"],
                hive.folder_of(values),
                values,
                self._vector(vector) if vector and vector["storageType"] else None,
            )

    def _locate(self, uri: str) -> Location:
        path = unquote(uri)
        if uri.startswith(("file:/", "/")):
            return Location.parse("/" + re.sub("^file:(//localhost/)?", "", path).lstrip("/"))
        return Location.parse(path) if "://" in uri else self.root / path

    def _vector(self, described: Json) -> Deletions:
        from streamclf.sources.tables.deletions import DeletionVector

        kind, text = described["storageType"], described["pathOrInlineDv"]
        size, count = described["sizeInBytes"], described["cardinality"]
        if kind == "i":
            return DeletionVector(self.root / "_delta_log", 0, size, count, _z85(text)[:size])
        if kind == "u":
            name = f"deletion_vector_{UUID(bytes=_z85(text[-_UUID_LETTERS:]))}.bin"
            text = "/".join(filter(None, [text[:-_UUID_LETTERS], name]))
        offset = 1 if described["offset"] is None else described["offset"]  # after a version byte
        return DeletionVector(self._locate(text), offset, size, count)


def _mapped(item: pa.Field, mode: str) -> pa.Field:
    """The field with the id or name under which files store it, by the column mapping mode."""
    kind, notes = map_children(item.type, lambda inner: _mapped(inner, mode)), item.metadata or {}
    name = notes.get(b"delta.columnMapping.physicalName") if mode != "none" else None
    id = notes.get(b"delta.columnMapping.id") if mode == "id" else None
    return stored_as(item.with_type(kind), id and int(id), [name.decode() if name else item.name])


def _z85(text: str) -> bytes:
    digits = [_Z85.index(letter) for letter in text]
    groups = (digits[start : start + 5] for start in range(0, len(digits), 5))
    return b"".join(sum(d * 85 ** (4 - n) for n, d in enumerate(g)).to_bytes(4) for g in groups)


def _storage_options(root: Location) -> dict[str, str] | None:
    """The settings that make deltalake's own S3 client reach the same store as fsspec's."""
    if "s3" not in root.fs.protocol:
        return None
    given = root.fs.storage_options | (root.fs.storage_options.get("client_kwargs") or {})
    options = {own: str(given[name]) for name, own in _S3_OPTIONS.items() if given.get(name)}
    variables = (os.environ.get(name) for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))
    if endpoint := options.get("AWS_ENDPOINT_URL") or next(filter(None, variables), None):
        options |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}
    if "AWS_REGION" not in os.environ and (region := os.environ.get("AWS_DEFAULT_REGION")):
        options.setdefault("AWS_REGION", region)
    return options
