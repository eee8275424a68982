"""Fits k-NN: chooses an index, builds the partitions, and tunes the search to reach `--recall`.

Recall is the share of the true neighbours that a search finds. It is measured by querying with
"withheld" training rows, which are stored but not indexed. A "graph" is the nndescent index.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from streamclf.models.knn import trials
from streamclf.models.knn.indexed import IndexedRows
from streamclf.models.knn.options import KNNOptions
from streamclf.models.knn.space import point_width
from streamclf.models.knn.store import forgetting
from streamclf.models.knn.store.building import PartitionPlan
from streamclf.models.knn.store.collection import ForgottenRows, Partitions
from streamclf.models.knn.store.ids import Ids
from streamclf.models.knn.store.records import SeededDraw
from streamclf.models.knn.trials import RecallAudit
from streamclf.models.training import Training

LEAST_GRAPH_ROWS = 5_000  # under --index auto: a smaller graph is no faster than exact search
AUDIT_ROWS, LEAST_AUDIT_ROWS = 800, 200  # the usual and the least size of the sample for recall
MOST_WITHHELD = 0.2  # the share of rows that may be kept out of the indexes, to measure recall
MOST_SHRINKING = 3  # if removing rows shrinks the data by a larger factor, more rows are withheld
# `--index auto` searches exactly if one query for each row would take at most `MOST_EXACT_WORK`
# multiply-adds, about ten CPU seconds. One distance costs the number of coordinates + `PAIR_WORK`.
MOST_EXACT_WORK, PAIR_WORK = 4e11, 32
# A graph's cost to index one row and answer one query, in units of one distance computed by a
# matrix product. It computes about 3,000 distances one at a time, and each costs 25 units.
GRAPH_WORK = 75_000
MOST_WORK_SHARE = 0.5  # an index is chosen if it takes at most this share of the alternative's work


def fit(training: Training, options: KNNOptions) -> IndexedRows:
    """Index the training rows, together with those that an earlier model keeps."""
    previous, rows = training.facts.previous, training.facts.rows
    assert previous is None or isinstance(previous, IndexedRows)
    forgotten = ForgottenRows.of(training.facts.forgotten)
    old_ids = previous.ids if previous else None
    if old_ids and forgotten:
        old_ids = old_ids.without(forgotten, training.parts.store())
    ids = None if options.id is None else Ids.gather(training, options.id, old_ids)
    seed = int(training.facts.seed) if previous is None else previous.seed
    withheld, old = SeededDraw(_withheld_share(rows), seed), _old_partitions(training, options)
    if previous:
        # The old indexes still suit a smaller withheld share, but must be rebuilt for a larger one.
        held = previous.withheld or _withheld_share(previous.partitions.rows)
        too_few = bool(forgotten) and held * MOST_SHRINKING < withheld.share
        withheld = withheld if too_few else replace(withheld, share=min(held, withheld.share))
        if forgotten:
            old = forgetting.without(training, old, forgotten, withheld, every=too_few)
    plan = PartitionPlan(training, options, old, withheld)
    if options.index != "auto":
        model, audit = _audited(plan, _model(plan, options.index))
        if not audit.met:
            advice = "Use --index cells or --index exact."
            training.job.warn(f"{_shortfall(model, options)}. {advice}")
    elif reason := _why_exact(options, rows, old.width):
        model = replace(_model(plan, "exact"), reason=reason)
    elif previous and (previous.index != "exact" or _graph_pays(previous.partitions.rows)):
        model = _or_exact(plan, *_audited(plan, _model(plan, previous.index)), previous.reason)
    else:
        model = _approximate(plan)
    return replace(model, ids=ids, withheld=withheld.share)


def _withheld_share(rows: int) -> float:
    return min(MOST_WITHHELD, AUDIT_ROWS / rows)


def _why_exact(options: KNNOptions, rows: int, width: int) -> str | None:
    if options.metric == "manhattan":
        return "no other index searches by manhattan distance"
    if options.recall == 1:
        return "--recall is 1"
    is_small = rows <= LEAST_GRAPH_ROWS or rows**2 * (width + PAIR_WORK) <= MOST_EXACT_WORK
    return f"{rows:,} rows of {width:,} features are quick to search exactly" if is_small else None


def _graph_pays(rows: int) -> bool:
    """Whether a graph takes much less work than an exact search of this many rows."""
    return MOST_WORK_SHARE * rows > GRAPH_WORK


def _approximate(plan: PartitionPlan) -> IndexedRows:
    """Choose the index that takes least work. Cells are tried first, being cheap to build."""
    warn, rows = plan.training.job.warn, plan.training.facts.rows
    if _graph_pays(rows) and plan.affordable_rows("nndescent") < LEAST_GRAPH_ROWS:
        reason = "--memory-limit leaves too little for nndescent"
        warn(f"{reason}, so cells are used.")
        return _or_exact(plan, *_audited(plan, _model(plan, "cells")), reason)
    rival, its_work = ("a graph", GRAPH_WORK) if _graph_pays(rows) else ("an exact search", rows)
    model, audit = _audited(plan, _model(plan, "cells"), MOST_WORK_SHARE * its_work)
    work = _cell_count(model) + audit.compared  # to put a row in its cell, and to answer a query
    if audit.met and work <= MOST_WORK_SHARE * its_work:
        share = f"{max(work / its_work, 0.01):.0%} of {rival}'s work"
        reason = f"cells reach the recall in {work:,.0f} distances a row, {share}"
        return replace(model, reason=reason)
    reason = f"cells do not reach the recall for much less work than {rival}"
    if not _graph_pays(rows):
        return _searching_exactly(model, reason)
    model = replace(model, partitions=plan.old)  # so that a model in memory is not held twice
    model, audit = _audited(plan, _model(plan, "nndescent", like=model))
    if audit.met:
        return replace(model, reason=reason)
    shortfall, model = _shortfall(model, plan.options), replace(model, partitions=plan.old)
    model, audit = _audited(plan, _model(plan, "cells", like=model))
    if audit.met:
        warn(f"{shortfall}, so the model uses cells.")
    return _or_exact(plan, model, audit, "nndescent fell short of the recall")


def _or_exact(
    plan: PartitionPlan, model: IndexedRows, audit: RecallAudit, reason: str | None
) -> IndexedRows:
    """The model if it reached the recall, and otherwise the same model searching exactly."""
    if audit.met:
        return replace(model, reason=reason)
    plan.training.job.warn(f"{_shortfall(model, plan.options)}, so the model searches exactly.")
    return _searching_exactly(model, f"{model.index} fell short of the recall")


def _searching_exactly(model: IndexedRows, reason: str) -> IndexedRows:
    return replace(model, index="exact", effort=None, recall=1.0, visited=None, reason=reason)


def _shortfall(model: IndexedRows, options: KNNOptions) -> str:
    return (
        f"The {model.index} index reached a recall of {model.recall:.3f}, short of --recall "
        f"{options.recall:g}"
    )


def _old_partitions(training: Training, options: KNNOptions) -> Partitions:
    """The earlier model's partitions with the present class numbers; none in a first fit."""
    if (previous := training.facts.previous) is None:
        width = point_width(training.passes.encoder().width, options.metric)
        return Partitions((), width, options.metric)
    numbers = {text: number for number, text in enumerate(training.facts.classes.texts)}
    # A class missing from `numbers` is being removed with all its rows, so any number will do.
    renumbered = np.array([numbers.get(text, 0) for text in previous.classes], np.int32)
    old = previous.partitions
    sets = tuple(replace(each, class_numbers=renumbered[each.class_numbers]) for each in old.sets)
    return Partitions(sets, old.width, options.metric, forgotten=old.forgotten)


def _model(plan: PartitionPlan, index: str, like: IndexedRows | None = None) -> IndexedRows:
    """Build a model with this index, not yet tuned for recall. `like`, if given, supplies k."""
    training, options, seed = plan.training, plan.options, plan.withheld.seed
    partitions = plan.build(index)
    if like is not None:
        k, curve = like.k, like.curve
    elif options.k == "auto":
        k, curve = trials.choose_k(training, partitions, options.vote, seed + 1)
    else:
        k, curve = int(options.k), None
    classes, kappa = tuple(training.facts.classes.texts), np.array(training.facts.kappa)
    return IndexedRows(partitions, k, options.vote, classes, kappa, index, seed, curve)


def _cell_count(model: IndexedRows) -> float:
    """The number of cells in the largest partition, which is also about the rows in one cell."""
    return max(each.partition_rows for each in model.partitions.sets) ** 0.5


def _audit_draws(plan: PartitionPlan, partitions: Partitions) -> tuple[SeededDraw, ...]:
    """The samples on which recall is measured: one of all rows, and one of an update's rows.

    The second is needed because, if the data drifts, queries resemble the latest rows most.
    """
    job, point_bytes = plan.training.job, 8 * partitions.width
    # The sampled rows are held twice while they are gathered, so fewer are drawn if they are wide.
    rows = min(AUDIT_ROWS, max(LEAST_AUDIT_ROWS, job.task_memory // 8 // point_bytes))
    job.require_memory(
        2 * min(rows, MOST_WITHHELD * partitions.rows) * point_bytes + partitions.largest,
        f"Measuring the recall on {partitions.width:,} features",
        "Use --index exact.",
    )
    whole = replace(plan.withheld, share=plan.withheld.share * (rows / AUDIT_ROWS))
    if plan.training.facts.previous is None:
        return (whole,)
    latest = max(partitions.rows - plan.old.rows, AUDIT_ROWS)
    return whole, replace(plan.withheld, share=rows / latest, first=partitions.next_row - latest)


def _audited(
    plan: PartitionPlan, model: IndexedRows, most_work: float = np.inf
) -> tuple[IndexedRows, RecallAudit]:
    """The model with the least search effort that reaches the recall, and what was measured."""
    if model.index == "exact":
        return model, RecallAudit()
    efforts = list(trials.GRAPH_EFFORTS)
    if model.index == "cells":
        # --index auto probes at most 30% of the cells, since past that an exact search is faster.
        share = 0.3 if plan.options.index == "auto" else 1
        efforts = trials.cell_efforts(
            round(min(share * _cell_count(model), most_work / _cell_count(model)))
        )
    target = float(plan.options.recall)
    draws = _audit_draws(plan, model.partitions)
    found = trials.audit(plan.training, model.partitions, draws, model.k, target, efforts)
    if not found.met and plan.sketches and model.partitions.sets[-1].is_sketched_graph:
        # The sketches may drop coordinates that separate near points, so try again without them.
        plan, model = replace(plan, sketches=False), replace(model, partitions=plan.old)
        return _audited(plan, _model(plan, model.index, like=model), most_work)
    return replace(model, effort=found.effort, recall=found.recall, visited=found.visited), found
