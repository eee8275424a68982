"""The arrays that the Python estimators return: predictions, scores and transformed features.

Data in memory gives a NumPy array. Any other data gives a lazy Dask array, with a chunk for each
shard. An `Answer` is a function, such as `labels`, that makes the array for one scored batch.
"""

import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import StreamclfWarning
from streamclf.expressions.expression import Faults, counting_faults, fault_warnings
from streamclf.features.encoder import Encoder
from streamclf.fitted.model import FittedModel
from streamclf.results import JobLog
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.selection import Selection
from streamclf.runtime.graph import lazy_array
from streamclf.runtime.runtime import RunOptions, start
from streamclf.scoring.matching import check_columns, encoder_for
from streamclf.scoring.scorer import ScoredBatch, Scorer, start_scoring
from streamclf.sources.contract import Batch, Shard
from streamclf.sources.cubes import in_c_order
from streamclf.sources.memory import MemoryCatalog

Answer = Callable[[Scorer, ScoredBatch[Batch]], Array]
# For one shard: the result array, the count of rows with an unseen category value by column, and
# the counts of values on which an expression failed.
_Part = tuple[Array, Counter[str], Faults]
_UNSEEN = "{} rows have a value of {!r} that the fit never saw."
_CHUNK_VALUES = 1 << 24


def answer(
    model: FittedModel,
    data: Selection,
    of_rows: Answer,
    empty: Array,
    execution: RunOptions,
    log: JobLog,
) -> Any:
    """Score the data, and stack what `of_rows` returns for each scored batch.

    `empty` is an array with no rows that has the result's dtype and number of columns.
    """
    with start_scoring(model, data, execution) as runtime:
        scan = Scan.open(data, runtime, model.as_fitted)
        scorer = Scorer.bind(model, scan, log)
        # Concatenating holds the answers twice, so limit them to a third of a task's memory.
        most_rows = runtime.budget.task_bytes // 3 // (empty.itemsize * math.prod(empty.shape[1:]))
        shards = scorer.shards(scan, most_rows=max(1, most_rows))
        rows = [None if scan.where else shard.rows for shard in shards]
        work = partial(_answers_of, scorer, of_rows, empty)
        if not isinstance(scan.catalog, MemoryCatalog):
            lazy = lazy_array("Predicting", partial(_lazy_chunk, work), shards, rows, empty)
            return in_c_order(scan.cubes, lazy)
        parts = runtime.map(work, shards, "Predicting", rows)
    for name, count in sum((part[1] for part in parts), Counter()).items():
        log.warn(_UNSEEN.format(f"{count:,}", name))
    log.warn_all(fault_warnings(sum((part[2] for part in parts), Counter())))
    return np.concatenate([empty, *(part[0] for part in parts)])


def _answers_of(scorer: Scorer, of_rows: Answer, empty: Array, shard: Shard) -> _Part:
    answers, unseen = [empty], Counter[str]()
    checked = [item.name for item in scorer.encoder.layout.categorical if not item.pooled]
    with counting_faults() as faults:
        for scored in scorer.score(batches_of([shard]), lambda batch: batch):
            answers.append(of_rows(scorer, scored))
            unseen += Counter({name: scored.unseen.get(name, 0) for name in checked})
    return np.concatenate(answers), unseen, faults


def _lazy_chunk(work: Callable[[Shard], _Part], shard: Shard) -> Array:
    """Compute one chunk of a Dask array. Warnings omit row counts, as one chunk lacks totals."""
    answers, unseen, faults = work(shard)
    messages = [_UNSEEN.format("Some", name) for name in unseen]
    for message in [*messages, *fault_warnings(faults, counted=False)]:
        # On a cluster, `distributed.warn` passes the warning from the worker to its clients.
        sys.modules.get("distributed", warnings).warn(message, StreamclfWarning)
    return answers


def labels(values: Array, scorer: Scorer, scored: ScoredBatch[Batch]) -> Array:
    """Return each row's label. `values` has each class's label, then the label for abstaining."""
    return values[scorer.decide(scored.scores)]


def scores(scorer: Scorer, scored: ScoredBatch[Batch]) -> Array:
    return scored.scores


def margin(scorer: Scorer, scored: ScoredBatch[Batch]) -> Array:
    return scored.scores[:, 1] - scored.scores[:, 0]


def probabilities(scorer: Scorer, scored: ScoredBatch[Batch]) -> Array:
    return scorer.probabilities(scored.scores)


def members(scorer: Scorer, scored: ScoredBatch[Batch]) -> Array:
    """Return a (rows, classes) mask of the classes in each row's prediction set."""
    return scorer.members(scored.scores)


def embedded(scorer: Scorer, scored: ScoredBatch[Batch]) -> Array:
    return scorer.predictor.embed(scored.x)


def transform(model: FittedModel, data: Selection, execution: RunOptions, log: JobLog) -> Any:
    """Return the data's feature matrix, which is sparse if any feature is hashed or sparse."""
    with start(execution, data.source) as runtime:
        scan = Scan.open(data, runtime, model.as_fitted)
        encoder = encoder_for(model.encoder, scan)
        check_columns(encoder.layout, scan, log)
        row_values = encoder.layout.row_values(0 if encoder.slots else encoder.width)
        shards = scan.shards(encoder.layout.columns, row_values, _CHUNK_VALUES // row_values + 1)
        rows = [None if scan.where else shard.rows for shard in shards]
        work = partial(_features_of, encoder)
        if isinstance(scan.catalog, MemoryCatalog):
            return _stacked(encoder, runtime.map(work, shards, "Transforming", rows))
        lazy = lazy_array("Transforming", work, shards, rows, _stacked(encoder, []))
        return in_c_order(scan.cubes, lazy)


def _features_of(encoder: Encoder, shard: Shard) -> Any:
    raws = (encoder.layout.extract(batch.table, batch.locate)[0] for batch in batches_of([shard]))
    blocks = map(encoder.encode, raws)
    return _stacked(encoder, [x.to_scipy() if encoder.slots else x.to_dense() for x in blocks])


def _stacked(encoder: Encoder, parts: Sequence[Any]) -> Any:
    if not encoder.slots:
        return np.concatenate([np.empty((0, encoder.width)), *parts])
    from scipy.sparse import csr_matrix, vstack

    return vstack([csr_matrix((0, encoder.width)), *parts], "csr")
