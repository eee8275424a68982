"""The fit: choose an index, build the partitions, and find how hard they must be searched."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamclf.errors import LimitError, UsageError
from streamclf.models.knn import budget, nndescent, trials
from streamclf.models.knn.collection import Partitions, PartitionSet
from streamclf.models.knn.indexed import IndexedRows
from streamclf.models.knn.options import KNNOptions
from streamclf.models.knn.partition import PartitionBuilder, SeededDraw
from streamclf.models.knn.space import point_width
from streamclf.models.training import Training

MOST_EXACT_ROWS = 100_000  # under --index auto
USUAL_PARTITION_ROWS = 2_000_000  # past this, building an index costs more than it saves
LEAST_GRAPH_ROWS = 5_000  # under --index auto: a smaller graph is no faster than a scan
MOST_PARTITIONS = 100_000
AUDIT_ROWS = 800
MOST_WITHHELD = 0.2


def fit(training: Training, options: KNNOptions) -> IndexedRows:
    previous = training.facts.previous
    assert previous is None or isinstance(previous, IndexedRows)
    plan = _IndexingPlan.of(training, options, previous)
    index = plan.first_index()
    model = plan.model(index)
    if index == "exact":
        return model
    model, met = plan.audited(model)
    if met:
        return model
    shortfall = f"reached a recall of {model.recall:.3f}, short of --recall {options.recall:g}"
    if options.index != "auto":
        training.job.warn(f"The {index} index {shortfall}. Use --index cells or --index exact.")
        return model
    if index == "nndescent" and previous is None:
        model, met = plan.audited(plan.model("cells", like=model))
        if met:
            training.job.warn(f"The nndescent index {shortfall}, so the model uses cells.")
            return model
    training.job.warn(f"The {index} index {shortfall}, so the model searches exactly.")
    return replace(model, index="exact", effort=None, recall=1.0)


@dataclass(frozen=True)
class _IndexingPlan:
    training: Training
    options: KNNOptions
    previous: IndexedRows | None
    rows: int  # old and new
    width: int  # of a point
    withheld: SeededDraw

    @staticmethod
    def of(training: Training, options: KNNOptions, previous: IndexedRows | None) -> _IndexingPlan:
        rows = training.facts.rows
        if options.k != "auto" and int(options.k) > rows:
            raise UsageError(
                f"--k is {options.k:,}, but there are only {rows:,} training rows "
                f"(n_samples = {rows}). Lower --k, or use more rows."
            )
        width = point_width(training.passes.encoder().width, options.metric)
        # The share only falls as a model grows, so an update draws rows that are withheld already.
        seed = int(training.facts.seed) if previous is None else previous.seed
        withheld = SeededDraw(min(MOST_WITHHELD, AUDIT_ROWS / rows), seed)
        return _IndexingPlan(training, options, previous, rows, width, withheld)

    def first_index(self) -> str:
        options, previous = self.options, self.previous
        if options.index != "auto":
            return options.index
        if previous is not None and previous.partitions.rows > MOST_EXACT_ROWS:
            return previous.index
        exact = self.rows <= MOST_EXACT_ROWS or options.metric == "manhattan" or options.recall == 1
        if exact:
            return "exact"
        if self._affordable_rows("nndescent") < LEAST_GRAPH_ROWS:
            self.training.job.warn(
                "--memory-limit leaves too little for nndescent, so cells are used."
            )
            return "cells"
        return "nndescent"

    def model(self, index: str, like: IndexedRows | None = None) -> IndexedRows:
        """A model that searches exactly until it is audited. `like` has chosen k already."""
        training, options = self.training, self.options
        intakes = (*self._old_intakes(), *self._new_intakes(index))
        partitions = Partitions(intakes, self.width, options.metric)
        if like is not None:
            return replace(like, partitions=partitions, index=index, effort=None, recall=1.0)
        if options.k == "auto":
            k, curve = trials.choose_k(training, partitions, options.vote, self.withheld.seed + 1)
        else:
            k, curve = int(options.k), None
        classes, kappa = tuple(training.facts.classes.texts), np.array(training.facts.kappa)
        seed = self.withheld.seed
        return IndexedRows(partitions, k, options.vote, classes, kappa, index, seed, curve)

    def audited(self, model: IndexedRows) -> tuple[IndexedRows, bool]:
        """The model at the effort that the target needs, and whether that meets it."""
        efforts = list(trials.GRAPH_EFFORTS)
        if model.index == "cells":
            cells = max(intake.partition_rows for intake in model.partitions.intakes) ** 0.5
            # Probing most of the cells is slower than the exact search, which auto may turn to.
            share = 0.3 if self.options.index == "auto" else 1
            efforts = trials.cell_efforts(round(share * cells))
        target = float(self.options.recall)
        found = trials.audit(
            self.training, model.partitions, self.withheld, model.k, target, efforts
        )
        if found is None:
            return model, True
        return replace(model, effort=found.effort, recall=found.recall), found.met

    def _old_intakes(self) -> list[PartitionSet]:
        if self.previous is None:
            return []
        numbers = {text: number for number, text in enumerate(self.training.facts.classes.texts)}
        renumbered = np.array([numbers[text] for text in self.previous.classes], np.int32)
        return [
            replace(intake, class_numbers=renumbered[intake.class_numbers])
            for intake in self.previous.partitions.intakes
        ]

    def _new_intakes(self, index: str) -> list[PartitionSet]:
        training = self.training
        before = 0 if self.previous is None else self.previous.partitions.rows
        rows = self.rows - before
        if rows == 0:
            return []
        size = self._partition_rows(index, rows)
        if index == "nndescent" and not nndescent.is_compiled():
            training.job.tell(nndescent.COMPILING)
        recipe = PartitionBuilder(self.options.metric, index, self.withheld, before, self._threads)
        parts = training.passes.build(recipe, size, f"Building partitions ({index})")
        numbers = np.arange(len(training.facts.classes), dtype=np.int32)
        return [PartitionSet(tuple(parts), index, rows, size, numbers)]

    def _partition_rows(self, index: str, rows: int) -> int:
        affordable = self._affordable_rows(index)
        most = self.options.partition_rows or max(64, min(affordable, USUAL_PARTITION_ROWS))
        count = -(-rows // int(most))
        if index == "cells" and not self.options.partition_rows and self._worth_halving(rows):
            count = max(count, 2)
        size = -(-rows // count)
        self.training.job.require_memory(
            size * budget.build_row_bytes(self.width, index) + self._fixed_bytes(index),
            f"A k-NN partition of {size:,} rows and {self.width:,} features",
            "Lower --partition-rows." if self.options.partition_rows else "Use fewer features.",
        )
        if count > MOST_PARTITIONS:
            raise LimitError(
                f"{rows:,} rows in partitions of {most:,} make {count:,} partitions; the limit is "
                f"{MOST_PARTITIONS:,}. Raise --partition-rows or --memory-limit."
            )
        return size

    def _worth_halving(self, rows: int) -> bool:
        """Many wide points are slow for one task to copy, and little slower to search in two."""
        return self.training.job.slots > 1 and self.width > 128 and rows * self.width > 1 << 24

    def _affordable_rows(self, index: str) -> int:
        room = self.training.job.task_memory - self._fixed_bytes(index)
        return room // budget.build_row_bytes(self.width, index)

    def _fixed_bytes(self, index: str) -> int:
        return budget.SCAN_BYTES + budget.library_bytes(index) // self._threads

    @property
    def _threads(self) -> int:
        """The tasks that are known to share a process."""
        return 1 if self.training.job.distributed else self.training.job.slots
