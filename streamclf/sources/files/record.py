"""The record in a folder of predictions: which jobs wrote it, and which files are ours."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from streamclf.arrays import Json
from streamclf.results import strict_json
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location
from streamclf.version import __version__

RECORD_NAME = "_streamclf.json"
SUCCESS_NAME = "_SUCCESS"
FORMAT_NAME = "streamclf-predictions"
FORMAT_VERSION = 1
_OPTIONAL = ("key", "version", "appends", "coming", "going")


def folder_of(name: str) -> str:
    """The partition of a file, given its path in the output; empty if there are none."""
    return name.rpartition("/")[0]


@dataclass(frozen=True)
class PredictionsRecord:
    """The contents of `_streamclf.json`."""

    job: str | None
    result: Json | None  # of the latest job; None while files are being copied in
    files: dict[str, int]  # sizes by relative path
    key: str | None = None  # see `PredictionOutput.key`
    version: int = 0  # how many jobs have appended
    appends: list[Json] = field(default_factory=list)  # see `jobs`
    # While a job appends: the files that it adds and removes. Neither kind is in `files`.
    coming: dict[str, int] = field(default_factory=dict)
    going: dict[str, int] = field(default_factory=dict)

    @property
    def jobs(self) -> list[Json]:
        """The `key`, `job`, `result` and `files` of each job that has rows in the folder."""
        only = {"key": self.key, "job": self.job, "result": self.result, "files": self.files}
        return self.appends if self.version else [only]

    @staticmethod
    def read(folder: Location) -> PredictionsRecord | None:
        """The folder's record; None if it has none or it cannot be understood."""
        try:
            body = json.loads(files.read_bytes(folder / RECORD_NAME) or b"")
            if body["format"] != FORMAT_NAME:
                return None
            more = {name: body[name] for name in _OPTIONAL if name in body}
            return PredictionsRecord(body["job"], body["result"], dict(body["files"]), **more)
        except (ValueError, TypeError, KeyError):
            return None

    def encode(self) -> bytes:
        versions = {"format_version": FORMAT_VERSION, "streamclf_version": __version__}
        model = {"model_checksum": (self.result or {}).get("model_checksum")}
        body = {name: value for name, value in vars(self).items() if value or name not in _OPTIONAL}
        return strict_json({"format": FORMAT_NAME, **versions, **model, **body}).encode() + b"\n"
