"""φ(X) as a matrix: in memory for data in memory, and a lazy Dask array for any other."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from streamclf.features.encoder import Encoder
from streamclf.fitted.model import FittedModel
from streamclf.results import JobLog
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.selection import Selection
from streamclf.runtime.lazy_array import lazy_array
from streamclf.runtime.runtime import RunOptions, start
from streamclf.scoring.matching import check_columns, reading
from streamclf.sources.contract import Shard
from streamclf.sources.memory import MemoryCatalog

_CHUNK_VALUES = 1 << 24


def transform(model: FittedModel, data: Selection, execution: RunOptions, log: JobLog) -> Any:
    """It is sparse where φ has slots."""
    with start(execution, data.source) as runtime:
        scan = Scan.open(data, runtime, model.as_fitted)
        encoder = reading(model.encoder, scan)
        check_columns(encoder.layout, scan, log)
        row_values = encoder.layout.row_values(0 if encoder.slots else encoder.width)
        shards = scan.shards(encoder.layout.columns, row_values, _CHUNK_VALUES // row_values + 1)
        rows = [None if scan.where else shard.rows for shard in shards]
        work = partial(_of_shard, encoder)
        if isinstance(scan.catalog, MemoryCatalog):
            return _stacked(encoder, runtime.map(work, shards, "Transforming", rows))
        return lazy_array("Transforming", work, shards, rows, _stacked(encoder, []))


def _of_shard(encoder: Encoder, shard: Shard) -> Any:
    raws = (encoder.layout.extract(batch.table, batch.locate)[0] for batch in batches_of([shard]))
    blocks = map(encoder.encode, raws)
    return _stacked(encoder, [x.to_scipy() if encoder.slots else x.to_dense() for x in blocks])


def _stacked(encoder: Encoder, parts: Sequence[Any]) -> Any:
    if not encoder.slots:
        return np.concatenate([np.empty((0, encoder.width)), *parts])
    from scipy.sparse import csr_matrix, vstack

    return vstack([csr_matrix((0, encoder.width)), *parts], "csr")
