"""Converts a model that was stored in format 2 to format 3, in memory, as it is loaded."""

from collections.abc import Mapping

from streamclf.arrays import Json
from streamclf.models.parts import Part

# Settings that an older model may lack, each with the value that describes how it was fitted.
_ADDED_SETTINGS: Json = {
    "keep_summaries": False,
    **dict.fromkeys(("derive", "cross", "hash", "text"), ()),
    **dict.fromkeys(("bins", "hash_bits", "holdout")),
    "choices": {},
}


def migrate(description: Json, parts: Mapping[str, Part]) -> tuple[Json, Mapping[str, Part]]:
    """Add format 3's settings. Drop the partition summaries, which hold raw rows in format 2."""
    parts = {name: part for name, part in parts.items() if not name.startswith("partition.")}
    group = description["settings"]["group"]
    if any(f"/{group}=0" in file["path"] for file in description["files"]):
        # Format 2 assigned folds by a zero-padded hive key's number (7), not its text ("007").
        description = description | {"literal_columns": [*description["literal_columns"], group]}
    return description | {"settings": _ADDED_SETTINGS | description["settings"]}, parts
