"""Training whose moments are merged from the summaries of partitions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streamclf.fitted.model import FittedModel
from streamclf.fitted.partitions import PartitionSummaries
from streamclf.models.parts import Part, PartStore
from streamclf.results import JobLog
from streamclf.rows import tasks
from streamclf.rows.options import RowOptions
from streamclf.rows.sampling import sample_for
from streamclf.rows.survey import SurveyedRows
from streamclf.rows.training import TrainingPasses, WarmStart
from streamclf.summaries.groups import Grouping

BY_PASSES = "No summaries were kept, since this fit is made by passes over all its rows."
TOO_MANY_VALUES = (
    "No summaries were kept, so --sync reads every partition: the distinct values of a category "
    "are too many to hold. Use --hash or --exclude for it, or raise --memory-limit."
)


class PartitionPasses(TrainingPasses):
    """Takes its moments partition by partition."""

    def __init__(
        self,
        rows: SurveyedRows,
        options: RowOptions,
        store: PartStore,
        log: JobLog,
        earlier: WarmStart | None,
        partitions: PartitionSummaries,
    ) -> None:
        super().__init__(rows, options, store, log, earlier)
        self._partitions = partitions
        self.count += earlier is None  # a fit has surveyed twice

    def _moments(self, reader: tasks.ExampleReader, grouping: Grouping | None, size: int) -> Any:
        # With rows to spare, for when there are fewer in all.
        sample = sample_for(self._rows // 2, self._layout.numbers)
        found = self._partitions.moments(reader, grouping, sample, self._row_values, size)
        self.sample, self.count = found.sample.finish(), self.count + 1
        return found.summary


def with_summaries(model: FittedModel, kept: Mapping[str, Part], log: JobLog) -> FittedModel:
    if model.predictor.update_method == "summary":
        return replace(model, partitions=dict(kept))
    log.warn(BY_PASSES)
    return model
