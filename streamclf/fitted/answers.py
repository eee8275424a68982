"""Predictions as arrays: NumPy for data in memory, a lazy Dask array for any other."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from streamclf.arrays import Array
from streamclf.fitted.model import FittedModel
from streamclf.fitted.scoring import ScoredBatch, Scorer
from streamclf.results import JobLog
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.selection import Selection
from streamclf.runtime.lazy_array import lazy_array
from streamclf.runtime.runtime import RunOptions, start
from streamclf.sources.contract import Batch, Shard
from streamclf.sources.memory import MemoryCatalog

Answer = Callable[[Scorer, ScoredBatch[Batch]], Array]


def answer(
    model: FittedModel,
    data: Selection,
    of_rows: Answer,
    empty: Array,
    execution: RunOptions,
    log: JobLog,
) -> Any:
    """`of_rows` for every row. `empty` has the answer's type and shape, and no rows."""
    with start(execution) as runtime:
        scan = Scan.open(data, runtime, model.text_columns)
        scorer = Scorer.bind(model, scan, log)
        shards, work = scorer.shards(scan), partial(_of_shard, scorer, of_rows, empty)
        rows = [None if scan.where else shard.rows for shard in shards]
        if isinstance(scan.catalog, MemoryCatalog):
            parts = runtime.map(work, shards, "Predicting", rows)
            unseen: Counter[str] = sum((part[1] for part in parts), Counter())
            for item in model.encoder.layout.categorical:
                if unseen[item.name] and not item.pooled:
                    count = f"{unseen[item.name]:,} rows"
                    log.warn(f"{count} have a value of {item.name!r} that the fit never saw.")
            return np.concatenate([empty, *(part[0] for part in parts)])
        return lazy_array("Predicting", partial(_only_answers, work), shards, rows, empty)


def _of_shard(
    scorer: Scorer, of_rows: Answer, empty: Array, shard: Shard
) -> tuple[Array, Counter[str]]:
    answers = [empty]
    unseen: Counter[str] = Counter()
    for scored in scorer.score(batches_of([shard]), lambda batch: batch):
        answers.append(of_rows(scorer, scored))
        unseen.update(scored.unseen)
    return np.concatenate(answers), unseen


def _only_answers(work: Callable[[Shard], tuple[Array, Any]], shard: Shard) -> Array:
    return work(shard)[0]


def labels(values: Array, scorer: Scorer, scored: ScoredBatch[Batch]) -> Array:
    """`values` has each class's value, and last what an abstention is given as."""
    return values[scorer.decide(scored.scores)]


def scores(scorer: Scorer, scored: ScoredBatch[Batch]) -> Array:
    return scored.scores


def margin(scorer: Scorer, scored: ScoredBatch[Batch]) -> Array:
    return scored.scores[:, 1] - scored.scores[:, 0]


def probabilities(scorer: Scorer, scored: ScoredBatch[Batch]) -> Array:
    return scorer.probabilities(scored.scores)


def embedded(scorer: Scorer, scored: ScoredBatch[Batch]) -> Array:
    return scorer.predictor.embed(scored.x)
