"""Hugging Face's conventions: class labels stored as numbers, and splits named in paths."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

import pyarrow as pa

from streamclf.errors import DataError, listing
from streamclf.sources.contract import Catalog
from streamclf.sources.meanings import CLASS_NAMES, ClassLabel
from streamclf.stores.locations import Location

METADATA_KEY = b"huggingface"
_SHARD_NAME = re.compile(r"-\d{5}-of-\d{5}[^/]*$")
_SPLIT = re.compile(
    r"(?<![^/_.-])(train|test|validation|valid|val|dev|eval)(?![^/_.*-])", re.IGNORECASE
)


def with_class_names(schema: pa.Schema) -> pa.Schema:
    """The schema with the names of each `ClassLabel` noted on its field, for `meaning_of`."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads((schema.metadata or {})[METADATA_KEY])["info"]["features"]
        for number, item in enumerate(schema):
            feature = features.get(item.name)
            is_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
            if is_label and pa.types.is_integer(item.type) and feature.get("names"):
                names = json.dumps([str(name) for name in feature["names"]])
                schema = schema.set(number, item.with_metadata({CLASS_NAMES: names}))
    return schema


def refuse_pooled_splits(catalog: Catalog, arguments: Sequence[str]) -> None:
    """Refuse files of several splits, unless the arguments name each of the splits."""
    is_declared = any(isinstance(each.meaning, ClassLabel) for each in catalog.columns.values())
    paths = [
        file.path
        for file in catalog.files
        if not file.table and (is_declared or _SHARD_NAME.search(file.path))
    ]
    shared = takewhile(
        lambda names: len(set(names)) == 1, zip(*(p.split("/")[:-1] for p in paths), strict=False)
    )
    root = "".join(f"{names[0]}/" for names in shared)
    found = {splits[0]: path for path in paths[::-1] if (splits := _splits(path, root))}
    if len(found) < 2:
        return
    named = {split for each in arguments for split in _splits(str(Location.parse(each)), root)}
    if found.keys() - named:
        split = "train" if "train" in found else min(found)
        example = found[split][: found[split].lower().index(split, len(root)) + len(split)]
        raise DataError(
            f"{root} holds the splits {listing(sorted(found))}, and pooling them would mix "
            f"training and test rows. Name each split that you want, as in '{example}*'."
        )


def _splits(path: str, root: str) -> list[str]:
    """The splits that a path names below `root`. Hive keys do not count, as they are columns."""
    names = path[len(root) :].split("/") if path.startswith(root) else []
    return [word.lower() for name in names if "=" not in name for word in _SPLIT.findall(name)]
