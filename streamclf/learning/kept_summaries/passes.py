"""The passes of a fit that keeps a summary for each partition, and merges those."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from streamclf.fitted.model import FittedModel
from streamclf.learning import tasks
from streamclf.learning.kept_summaries.baselines import Baseline
from streamclf.learning.kept_summaries.summaries import PartitionSummaries
from streamclf.learning.services import Workspace
from streamclf.learning.survey import SurveyedRows
from streamclf.learning.training import TrainingPasses, WarmStart
from streamclf.rows.options import RowOptions
from streamclf.summaries.moments import Grouping

BY_PASSES = "No summaries were kept, since this fit is made by passes over all its rows."
TOO_MANY_VALUES = (
    "No summaries were kept, so --sync reads every partition: the distinct values of a category "
    "are too many to hold. Use --hash or --exclude for it, or raise --memory-limit."
)


class PartitionPasses(TrainingPasses):
    """Computes moments separately for each partition, and reuses any that are stored already."""

    def __init__(
        self,
        rows: SurveyedRows,
        options: RowOptions,
        workspace: Workspace,
        earlier: WarmStart | None,
        partitions: PartitionSummaries,
    ) -> None:
        super().__init__(rows, options, workspace, earlier)
        self.partitions = partitions
        self._baseline: Baseline | None = None

    def _moments(self, reader: tasks.ExampleReader, grouping: Grouping | None, size: int) -> Any:
        given = reader, grouping, replace(self.sketches, by_file={}), self._row_values, size
        found, self._baseline = self.partitions.moments(*given)
        self._count_pass()
        if found.sketches and len(found.sketches.by_file) >= len(self.sketches.by_file):
            self.sample, self.sketches = found.sample.finish(), found.sketches
        return found.summary

    def with_baseline(self, model: FittedModel) -> FittedModel:
        """If some files were not read, take the baselines for drift from the stored summaries."""
        is_sampled = len(self.sketches.by_file) == len(model.files)
        return model if is_sampled or not self._baseline else self._baseline.given_to(model)

    def with_summaries(self, model: FittedModel) -> FittedModel:
        """Attach the partitions' summaries to the model, or warn that it cannot use them."""
        if model.predictor.update_method == "summary":
            return replace(model, partitions=dict(self.partitions.kept))
        self.workspace.log.warn(BY_PASSES)
        return model
