"""Migrates format 2 to format 3."""

from collections.abc import Mapping

from streamclf.arrays import Json
from streamclf.models.parts import Part

# Settings that an older model may lack, with the value that it was fitted under.
_ADDED_SETTINGS: Json = {
    "keep_summaries": False,
    **dict.fromkeys(("derive", "cross", "hash", "text"), ()),
    **dict.fromkeys(("bins", "hash_bits", "holdout")),
    "choices": {},
}


def migrate(description: Json, parts: Mapping[str, Part]) -> tuple[Json, Mapping[str, Part]]:
    """The summaries of partitions are left out, since they hold raw rows. A sync makes new ones."""
    parts = {name: part for name, part in parts.items() if not name.startswith("partition.")}
    group = description["settings"]["group"]
    if any(f"/{group}=0" in file["path"] for file in description["files"]):
        # Its folds were drawn from the number in a padded hive key, and not from its text.
        description = description | {"literal_columns": [*description["literal_columns"], group]}
    return description | {"settings": _ADDED_SETTINGS | description["settings"]}, parts
