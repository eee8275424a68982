"""The record in a folder of predictions: which job wrote it, and which files are ours."""

from __future__ import annotations

import json
from dataclasses import dataclass

from streamclf.arrays import Json
from streamclf.results import strict_json
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location
from streamclf.version import __version__

RECORD_NAME = "_streamclf.json"
SUCCESS_NAME = "_SUCCESS"
FORMAT_NAME = "streamclf-predictions"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class PredictionsRecord:
    """The contents of `_streamclf.json`."""

    job: str | None
    result: Json | None  # None while files are being copied in
    files: dict[str, int]  # sizes by relative path

    @staticmethod
    def read(folder: Location) -> PredictionsRecord | None:
        """The folder's record; None if it has none or it cannot be understood."""
        try:
            body = json.loads(files.read_bytes(folder / RECORD_NAME) or b"")
            if body["format"] != FORMAT_NAME:
                return None
            return PredictionsRecord(body["job"], body["result"], dict(body["files"]))
        except (ValueError, TypeError, KeyError):
            return None

    def encode(self) -> bytes:
        versions = {"format_version": FORMAT_VERSION, "streamclf_version": __version__}
        body = {"format": FORMAT_NAME, **versions, "job": self.job, "result": self.result}
        return strict_json(body | {"files": self.files}).encode() + b"\n"
