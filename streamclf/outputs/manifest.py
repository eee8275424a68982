"""Reads and writes manifest.json, which describes a model and lists its array files."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from streamclf.arrays import Json
from streamclf.errors import DataError
from streamclf.outputs.stored_parts import StoredPart, check_size, damaged
from streamclf.results import strict_json
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location
from streamclf.version import __version__

FORMAT_VERSION = 3
FORMAT_NAME = "streamclf-model"
MANIFEST_NAME = "manifest.json"
ARRAYS_NAME = "arrays"
WORK_NAME = ".streamclf"  # the folder in which a job prepares an output
_LONGEST_INDENTED = 1 << 20  # indenting is slow, and nobody reads more than this by eye


@dataclass(frozen=True)
class StoredModel:
    """A parsed manifest. `job` identifies the job that wrote it."""

    location: Location
    description: Json
    parts: dict[str, StoredPart]
    checksum: str
    job: str | None
    version: int  # of the format


def open_model(url: str | os.PathLike[str]) -> StoredModel:
    """Read a model's manifest, and check that every file is there. Arrays load on demand."""
    return read_model(Location.parse(url))


def read_model(folder: Location) -> StoredModel:
    data = files.read_bytes(folder / MANIFEST_NAME)
    if data is None:
        raise _not_a_model(folder)
    model = parse_manifest(folder, data)
    arrays = folder / ARRAYS_NAME
    sizes: dict[str, int] = {}
    with suppress(DataError):  # The user may have the right to read but not to list.
        sizes = files.list_files(arrays)
    for part in model.parts.values():
        for file in part.arrays.values():
            if sizes.get(file.name) != file.size:  # A listing gives a link's own size.
                check_size(arrays / file.name, file)
    return model


def is_manifest(data: bytes) -> bool:
    """Whether streamclf wrote this, even if it is damaged now."""
    return f'"{FORMAT_NAME}"'.encode() in data


def parse_manifest(folder: Location, data: bytes) -> StoredModel:
    file = folder / MANIFEST_NAME
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        raise damaged(file, "it is not valid JSON") from None
    if not isinstance(body, dict) or body.get("format") != FORMAT_NAME:
        raise DataError(
            f"{folder} is not a streamclf model: its {MANIFEST_NAME} is another program's. "
            "Give the folder that `streamclf fit` wrote."
        )
    _check_version(folder, body)
    checksum = body.pop("checksum", None)
    if checksum != _checksum(body):
        raise damaged(file, "its checksum does not match")
    try:
        parts = {
            name: StoredPart.from_json(folder / ARRAYS_NAME, entries)
            for name, entries in body["parts"].items()
        }
        description, version = dict(body["description"]), body["format_version"]
        return StoredModel(folder, description, parts, checksum, body["job"], version)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise damaged(file, "it does not list the model's arrays properly") from None


def encode_manifest(description: Json, parts: Mapping[str, StoredPart], job: str | None) -> bytes:
    text = strict_json(
        {
            "format": FORMAT_NAME,
            "format_version": FORMAT_VERSION,
            "streamclf_version": __version__,
            "job": job,
            "description": description,
            "parts": {name: part.to_json() for name, part in parts.items()},
        }
    )
    body = json.loads(text)  # the checksum is of what a reader will see
    body["checksum"] = _checksum(body)
    return json.dumps(body, indent=1 if len(text) < _LONGEST_INDENTED else None).encode() + b"\n"


def _checksum(body: Json) -> str:
    return hashlib.sha256(json.dumps(body, separators=(",", ":")).encode()).hexdigest()


def _check_version(folder: Location, body: Json) -> None:
    version = body.get("format_version")
    if type(version) is not int or version < 1:
        raise damaged(folder / MANIFEST_NAME, "it has no format version")
    if version > FORMAT_VERSION:
        raise DataError(
            f"The model {folder} has format {version}, written by streamclf "
            f"{body.get('streamclf_version')!r}; this is streamclf {__version__}, which reads "
            f"formats up to {FORMAT_VERSION}. Upgrade streamclf."
        )


def _not_a_model(folder: Location) -> DataError:
    found = files.describe(folder)
    if found is None:
        return DataError(f"There is no model at {folder}: it does not exist. Check the path.")
    if found["type"] == "file":
        why = "it is a file"
    elif WORK_NAME in files.children(folder):
        return DataError(
            f"The model {folder} is not finished: its job is still running, or was interrupted. "
            "Wait for it, or run that command again."
        )
    else:
        why = f"it has no {MANIFEST_NAME}"
    return DataError(
        f"{folder} is not a streamclf model: {why}. Give the folder that `streamclf fit` wrote."
    )
