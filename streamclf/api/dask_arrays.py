"""A data set as the pair of Dask arrays that other libraries take."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.api.wording import issue_warnings
from streamclf.arrays import Array
from streamclf.expressions.clock import wall_clock
from streamclf.features import values
from streamclf.features.layout import Layout
from streamclf.features.steps.numbers import Numeric
from streamclf.learning.survey import survey_rows
from streamclf.results import JobLog
from streamclf.rows.options import RowOptions
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.selection import Selection
from streamclf.rows.target import Target
from streamclf.runtime.graph import lazy_array
from streamclf.runtime.runtime import RunOptions, start
from streamclf.sources.contract import Batch, Shard


def to_dask_arrays(data: Selection, label: str) -> tuple[Any, Any]:
    log = JobLog("read")
    with start(RunOptions()) as runtime:
        rows = survey_rows(
            Scan.open(data, runtime, label=label), RowOptions(label=label), log, provisional=True
        )
        layout, target = rows.counts.layout, rows.target
        shards = rows.scan.shards([*layout.columns, *target.columns], layout.numbers + 16)
        counts = runtime.map(partial(_count, target), shards, "Counting")
    if rows.survey.dropped:
        log.warn(f"{rows.survey.dropped.total():,} rows have no label and are left out.")
    issue_warnings(log.warnings)
    shards = [shard for shard, count in zip(shards, counts, strict=True) if count]
    counts = [count for count in counts if count]
    no_x = _no_features(layout)
    no_y = rows.counts.classes.values.to_numpy(zero_copy_only=False)[:0]
    return (
        lazy_array("Features", partial(_features, target, layout, no_x), shards, counts, no_x),
        lazy_array("Labels", partial(_labels, target, no_y), shards, counts, no_y),
    )


def _count(target: Target, shard: Shard) -> int:
    return sum(map(len, target.read(batches_of([shard]), Counter())))


def _labels(target: Target, empty: Array, shard: Shard) -> Array:
    labels = (values.decoded(rows.labels) for rows in target.read(batches_of([shard]), Counter()))
    return np.concatenate([empty, *(array.to_numpy(zero_copy_only=False) for array in labels)])


def _no_features(layout: Layout) -> Array:
    """Return an X of no rows, which sets the type: a matrix, or records if there are categories."""
    if not layout.categorical:
        return np.empty((0, layout.numbers))
    fields: dict[str, Any] = {
        item.column: (np.float64, () if item.length is None else (item.length,))
        for item in layout.numeric
    }
    fields |= {c.column: ("datetime64[us]" if c.time_part else object,) for c in layout.categorical}
    return np.empty(0, [(name, *form) for name, form in fields.items()])


def _features(target: Target, layout: Layout, empty: Array, shard: Shard) -> Array:
    batches = (rows.batch for rows in target.read(batches_of([shard]), Counter()))
    return np.concatenate([empty, *(_of_batch(layout, empty, batch) for batch in batches)])


def _of_batch(layout: Layout, empty: Array, batch: Batch) -> Array:
    def numbers(*items: Numeric) -> Array:
        return Layout(items).extract(batch.table, batch.locate)[0].numbers.matrix()

    if not layout.categorical:
        return numbers(*layout.numeric)
    records = np.empty(len(batch), empty.dtype)
    for number in layout.numeric:
        records[number.column] = numbers(number).reshape(records[number.column].shape)
    for item in layout.categorical:
        if item.time_part:
            moments = values.decoded(batch.table.column(item.column))
            clock = wall_clock(moments).cast(pa.timestamp("us"), safe=False)
            records[item.column] = clock.to_numpy(zero_copy_only=False)
        else:
            texts, indices = item.texts(batch.table)
            records[item.column] = texts.to_numpy(zero_copy_only=False)[indices]
    return records
