"""Decides when text labels that are spelled differently are the same class.

Unicode forms, `1` and `1.0`, and `true` and `True` are always one class. Other labels that differ
only in letter case, or as `1` and `1.00` do, are "lookalikes". They are two classes if one file
holds both, and are otherwise refused as ambiguous.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import DataError, listing
from streamclf.features import values
from streamclf.summaries.tally import Tally

_WHOLE_FLOAT, _WHOLE_DECIMAL = re.compile(r"^(-?\d+)\.0$"), re.compile(r"^(-?\d+)\.0+$")


def class_key(text: str) -> str:
    """A label's class key: the normalised text that all the spellings of its class share."""
    if text.lower() in ("true", "false"):
        return text.lower()
    return _WHOLE_FLOAT.sub(r"\1", unicodedata.normalize("NFC", text))


def joined(labels: Tally) -> Tally:
    """The tally with the counts of each class's spellings added up under the shortest one."""
    if not values.is_string(labels.values.type):
        return labels
    texts = labels.values.to_pylist()
    keys = list(map(class_key, texts))
    if len(set(keys)) == len(keys):
        return labels
    shortest = sorted(zip(keys, texts, strict=True), key=lambda pair: (len(pair[1]), pair[1]))
    chosen = dict(reversed(shortest))
    return Tally.combine(
        [replace(labels, values=pa.array([chosen[key] for key in keys], labels.values.type))]
    )


def lookalikes(texts: Iterable[str], known: Collection[str]) -> list[set[str]]:
    """Group the class keys that are lookalikes. Groups with only `known` classes are skipped."""
    groups, old = defaultdict(set), set(map(class_key, known))
    for key in {*map(class_key, texts), *old}:
        groups[_WHOLE_DECIMAL.sub(r"\1", key).casefold()].add(key)
    return [group for _, group in sorted(groups.items()) if len(group) > 1 and group - old]


def keys_by_file(labels: pa.Array, files: Array) -> set[tuple[int, str]]:
    """The distinct (file number, class key) pairs. `files` has each row's file number."""
    rows = pa.table({"file": files, "label": values.decoded(labels).cast(values.TEXT)})
    pairs = rows.group_by(["file", "label"], use_threads=False).aggregate([]).to_pylist()
    return {(pair["file"], class_key(pair["label"])) for pair in pairs}


def refuse_lookalikes(name: str, groups: list[set[str]], held: set[tuple[int, str]]) -> None:
    """Raise unless one file holds two keys of each group. `held` comes from `keys_by_file`."""
    for group in groups:
        files = [file for file, key in held if key in group]
        if len(files) == len(set(files)):
            raise DataError(
                f"The label {name!r} is written as {listing(sorted(group))}, in different files or "
                "in the model and the data, and these may be one class. If they are, write them "
                f"alike, or for letter case fit with --label 'lower({name})'. If they are not, "
                "give a file that holds both."
            )
