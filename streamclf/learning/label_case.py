"""Refuses labels such as `1` and `1.0` where it is unclear whether they are one class or two."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from streamclf.errors import DataError
from streamclf.features import values
from streamclf.features.labels import spellings
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.target import Target
from streamclf.sources.contract import Shard


def refuse_ambiguous_labels(scan: Scan, target: Target, labels: pa.Array) -> None:
    """If labels resemble each other or a class, see which files hold them, and raise if unclear."""
    if not values.is_string(labels.type):
        return
    old = scan.fitted.classes
    known = [] if old is None else values.texts_of(old).to_pylist()
    if len(set(map(spellings.class_key, known))) < len(known):
        raise DataError("The model has one class in two spellings, such as 1 and 1.0. Fit it anew.")
    if groups := spellings.lookalikes(labels.to_pylist(), known):
        work = partial(_keys_by_file, target, set().union(*groups))
        shards = [[shard] for shard in scan.shards(target.columns, len(target.columns))]
        held = set().union(*scan.runtime.map(work, shards, "Comparing labels"))
        spellings.refuse_lookalikes(str(target.label), groups, held)


def _keys_by_file(target: Target, keys: set[str], shards: Sequence[Shard]) -> set[tuple[int, str]]:
    return {
        pair
        for rows in target.read(batches_of(shards), Counter())
        for pair in spellings.keys_by_file(rows.labels, rows.batch.file_indices())
        if pair[1] in keys
    }
