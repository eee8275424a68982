"""`--keep-summaries`: stores each partition's counts and moments, so later fits skip its rows.

A summary is stored under a hash ("digest") of all its inputs, so a stale summary is never found.
To remove a partition from a model, the other partitions' summaries are merged. No row is stored.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from operator import call
from typing import Any, NamedTuple

import numpy as np

from streamclf.errors import DataError, UsageError
from streamclf.expressions.expression import Faults, WithFaults, parse
from streamclf.features.labels.classes import Classes
from streamclf.features.layout import Layout
from streamclf.features.steps.bins import Binned
from streamclf.features.steps.levels import Categorical
from streamclf.fitted.model import FittedModel
from streamclf.learning import tasks
from streamclf.learning.kept_summaries import storing as stored
from streamclf.learning.kept_summaries.storing import Baseline
from streamclf.learning.sampling import SMALL_SAMPLE, WithSample, moments_task, sample_for
from streamclf.learning.services import Workspace
from streamclf.learning.survey import Survey, SurveyedRows, surveying
from streamclf.learning.training import TrainingPasses, WarmStart
from streamclf.models.parts import Part, PartStore
from streamclf.rows.options import RowOptions
from streamclf.rows.scan import FilteredFiles, Scan, digest
from streamclf.rows.sketches import FileSketches
from streamclf.rows.target import Target
from streamclf.sources.files.catalog import FileCatalog
from streamclf.summaries.moments import Grouping

Work = Callable[[Sequence[Any]], Any]  # from shards to their summary
_MOST_TASKS_A_THREAD = 32  # caps the tasks submitted at once, as the client holds their results
_SURVEY_BYTES = 1 << 20
NONE_KEPT_WARNING = "No summaries were kept, since this fit is made by passes over all its rows."
TOO_MANY_VALUES = (
    "No summaries were kept, so --sync reads every partition: the distinct values of a category "
    "are too many to hold. Use --hash or --exclude for it, or raise --memory-limit."
)


class PartitionSummaries:
    """The summaries of a scan's partitions, reused from an old model (`earlier`) or computed."""

    def __init__(
        self,
        scan: Scan,
        target: Target,
        layout: Layout,
        earlier: Mapping[str, Part],
        store: PartStore,
    ) -> None:
        if not isinstance(scan.catalog, FileCatalog):
            raise UsageError(
                "--keep-summaries needs files that hold the label and any weights as columns: it "
                "keeps a summary for each of their partitions. Leave it out, or give such files."
            )
        self._scan, self._target, self._layout = scan, target, layout
        self._earlier, self._store = earlier, store
        self._files = _partitions(scan, scan.catalog, layout, target)
        self._surveyed, self._survey = surveying(scan, target, layout)
        self._empty: Survey = self._survey([])
        self._rows: dict[str, int] = {}  # each partition's number of usable rows
        self.kept: dict[str, Part] = {}  # the surveys and moments for the new model, by digest
        self.read: set[int] = set()  # the files that this job has read
        self.unchanged: set[int] = set()  # the files of partitions already summarised in `earlier`

    @property
    def unchanged_rows(self) -> int:
        return sum(rows for name, rows in self._rows.items() if name in self._earlier)

    def survey(self) -> Survey | None:
        """The merged survey of all partitions, or None if a category has too many values."""
        self._reuse(self._files)
        self.unchanged = {number for name in self.kept for number in self._files[name]}
        todo = {name: self._survey for name in self._files if name not in self.kept}
        columns = self._surveyed
        for name, found in self._each(todo, columns, len(columns), "Surveying", _SURVEY_BYTES):
            if not _holds_every_value(found):
                return None
            self.kept[name] = self._store.save(name, stored.write_survey(found, self._files[name]))
        whole = self._empty
        for name in self._files:
            found = self._survey_of(name)
            whole, self._rows[name] = whole.merge(found), found.rows
        return whole if _holds_every_value(whole) else None

    def moments(
        self,
        reader: tasks.ExampleReader,
        grouping: Grouping | None,
        sketches: FileSketches,
        row_values: int,
        size: int,
    ) -> tuple[WithSample, Baseline]:
        """Merge all partitions' scatter matrices, or their column moments if `grouping` is None.

        The returned sample and file sketches cover only the partitions that had to be read.
        """
        plans = {name: self._plan(name, reader, grouping) for name, n in self._rows.items() if n}
        self._reuse(plan.key for plan in plans.values())
        budget, numbers = self._scan.runtime.budget, self._layout.numbers
        todo = {
            name: moments_task(
                plan.reader, plan.grouping, budget, sample_for(self._rows[name], numbers), sketches
            )
            for name, plan in plans.items()
            if plan.key not in self.kept
        }
        # Read every feature's column, as this pass also samples rows for the drift baseline.
        columns = [
            *self._layout.columns,
            *self._target.columns,
        ]
        sample = SMALL_SAMPLE
        for name, counted in self._each(
            todo, columns, row_values, "Summing moments", size + sample.most_bytes
        ):
            if sum(counted.rows) != self._rows[name]:
                raise DataError(tasks.CHANGED)
            key, found = plans[name].key, counted.summary
            layout, weighted = plans[name].reader.layout, self._target.weight is not None
            baseline = Baseline.of(layout, found.sample.finish(), self._rows[name], weighted)
            self.kept[key] = self._store.save(key, stored.write_moments(found.summary, baseline))
            sample, sketches = sample.merge(found.sample), sketches.merge(found.sketches)
        parts = (_widened(self.kept[p.key], p.reader, reader, grouping) for p in plans.values())
        moments, baseline = reduce(lambda a, b: (a[0].merge(b[0]), a[1].merge(b[1])), parts)
        return WithSample(moments, sample, sketches), baseline

    def _plan(self, name: str, reader: tasks.ExampleReader, grouping: Grouping | None) -> _Plan:
        """Plan a partition's summary, using only the classes and levels found in that partition.

        The summary then holds no value from another partition, which may later be removed.
        """
        survey, layout = self._survey_of(name), reader.layout
        classes = Classes.of(survey.labels.values, provisional=True)
        projection = None
        if grouping and reader.encoder and (random := reader.encoder.random_features):
            scaling = reader.encoder.scaling
            projection = random.bandwidth, scaling.fill.tolist(), scaling.gain.tolist()
        else:
            names = (step.name for step in self._layout.categorical)
            found = dict(zip(names, survey.of_steps.values(), strict=True))
            layout = Layout(
                tuple(
                    step.narrowed(found[step.name]) if isinstance(step, Categorical) else step
                    for step in layout.steps
                )
            )
        if grouping:
            groups = grouping.class_groups[reader.classes.encode(classes.values)].tolist()
            numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
            own = np.array([numbers[group] for group in groups])
            grouping = replace(grouping, levels=grouping.levels and layout.levels, class_groups=own)
        levels = [(step.levels, step.pooled) for step in layout.categorical]
        shape = grouping and [grouping.folds, grouping.class_groups.tolist()]
        key = digest([name, levels, layout.slots, shape, projection])[:32]
        return _Plan(key, replace(reader, classes=classes, layout=layout), grouping)

    def _reuse(self, keys: Iterable[str]) -> None:
        self.kept |= {key: self._earlier[key] for key in keys if key in self._earlier}

    def _survey_of(self, name: str) -> Survey:
        return stored.read_survey(self.kept[name], self._files[name], self._empty)

    def _each(
        self, work: Mapping[str, Work], columns: list[str], row_values: int, title: str, size: int
    ) -> Iterator[tuple[str, Any]]:
        """Run each partition's `work` on its shards, and yield its name (a digest) and summary.

        Tasks are submitted in groups, so that the client holds few summaries at once.
        """
        if not work:
            return
        scan, runtime, (segment,) = self._scan, self._scan.runtime, self._scan.segments
        owner = {number: name for name in work for number in self._files[name]}
        self.read |= owner.keys()
        first_rows = {number: (segment.first_rows or {}).get(number, 0) for number in owner}
        shards: dict[str, list[Any]] = {name: [] for name in work}
        whole: Any
        for whole in scan.over([FilteredFiles(scan.where, first_rows)]).shards(columns, row_values):
            for name, spans in groupby(whole.spans, lambda span: owner[span.number]):
                shards[name].append(replace(whole, spans=tuple(spans)))
        share = -(-sum(map(len, shards.values())) // runtime.concurrency)
        runs = [
            (name, own[start : start + share])
            for name, own in shards.items()
            for start in range(0, len(own), share)
        ]
        most = runtime.budget.task_bytes // 4 // max(size, 1) // runtime.concurrency
        wave = runtime.concurrency * int(np.clip(most, 1, _MOST_TASKS_A_THREAD))
        faults = Faults()

        def results() -> Iterator[tuple[str, WithFaults]]:
            for some in (runs[start : start + wave] for start in range(0, len(runs), wave)):
                calls = [partial(WithFaults.of, work[name], run) for name, run in some]
                rows = [sum(shard.rows or 0 for shard in run) or None for _, run in some]
                found = runtime.map(call, calls, title, rows)
                yield from zip((name for name, _ in some), found, strict=True)

        for name, parts in groupby(results(), lambda each: each[0]):
            merged = reduce(WithFaults.merge, (part for _, part in parts))
            faults.update(merged.faults)
            yield name, merged.summary
        scan.faults.update(faults - scan.faults)


class _Plan(NamedTuple):
    """How to sum one partition's moments, and the digest (`key`) under which they are stored."""

    key: str
    reader: tasks.ExampleReader
    grouping: Grouping | None


def _partitions(
    scan: Scan, catalog: FileCatalog, layout: Layout, target: Target
) -> dict[str, list[int]]:
    """Map a digest of each partition's contents, filters and column types to its file numbers."""
    (segment,) = scan.segments
    first_rows = segment.first_rows
    columns = [*layout.columns, *target.columns]
    parts = (part for step in layout.categorical for part in step.parts)
    edges = [part.edges for part in parts if isinstance(part, Binned)]
    types = [str(catalog.columns[name].type) for name in columns]
    members: dict[tuple[Any, ...], dict[int, Any]] = defaultdict(dict)
    for number, filters in sorted(catalog.open_conditions(scan.where).items()):
        if first_rows is None or number in first_rows:
            file = catalog.files[number]
            content = file.fingerprint
            if file.table:
                tested = {name for text in filters for name in parse(text).columns}
                content = catalog.range_digest(number, file.rows, list({*columns, *tested}))
            folder = file.path if file.appendable else file.path.rpartition("/")[0]
            first = first_rows[number] if first_rows else 0
            partition = (file.table, file.partition) if file.table else (folder,)
            members[partition][number] = [file.path, file.stamp, content, first, filters]
    return {digest([types, edges, list(own.values())])[:32]: list(own) for own in members.values()}


def _widened(
    part: Part, own: tasks.ExampleReader, whole: tasks.ExampleReader, grouping: Grouping | None
) -> Any:
    """A partition's (moments, drift baseline), renumbered to the whole fit's classes and levels."""
    found, baseline = stored.read_moments(part)
    classes, levels = whole.classes.encode(own.classes.values), own.layout.places_in(whole.layout)
    if grouping is None:
        moments = found.renumbered(classes, len(whole.classes), levels, whole.layout.levels)
    else:
        moments = found.renumbered(classes, levels[: grouping.levels], grouping)
    return moments, baseline.renumbered(levels, whole.layout.levels)


def _holds_every_value(survey: Survey) -> bool:
    """Whether no category had too many distinct values for its tally to hold."""
    return not any(tally.crowded or tally.overflowed for tally in survey.of_steps.values())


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
        self.count += 1
        if found.sketches and len(found.sketches.by_file) >= len(self.sketches.by_file):
            self.sample, self.sketches = found.sample.finish(), found.sketches
        return found.summary

    def with_baseline(self, model: FittedModel) -> FittedModel:
        """If some files were not read, take the baselines for drift from the stored summaries."""
        is_sampled = len(self.sketches.by_file) == len(model.files)
        return model if is_sampled or not self._baseline else self._baseline.given_to(model)

    def with_summaries(self, model: FittedModel) -> FittedModel:
        """Attach the partitions' summaries, or warn if the model cannot be updated from them."""
        if model.predictor.update_method == "summary":
            return replace(model, partitions=dict(self.partitions.kept))
        self.workspace.log.warn(NONE_KEPT_WARNING)
        return model
