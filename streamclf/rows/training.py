"""The training rows that a model is handed: its requests become passes on the runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError, UsageError
from streamclf.features.block import FeatureBlock
from streamclf.features.classes import class_weights
from streamclf.features.constellations import Embedding, constellation
from streamclf.features.encoder import Encoder
from streamclf.models.contract import Predictor, S, Stream, T
from streamclf.models.examples import Examples
from streamclf.models.parts import MemoryStore, Part, PartStore
from streamclf.models.table import predictor_class
from streamclf.results import JobLog
from streamclf.rows import passes
from streamclf.rows.random_features import with_random_features
from streamclf.rows.scan import MERGE_COPIES, Scan
from streamclf.rows.settings import DEFAULT_FOLDS, FitSettings
from streamclf.rows.survey import RowCounts
from streamclf.rows.target import Target
from streamclf.runtime.progress import Progress
from streamclf.summaries.columns import ColumnMoments
from streamclf.summaries.groups import GroupedMoments, Grouping
from streamclf.summaries.profile import ColumnProfile
from streamclf.summaries.scatter import Scatter

_NARROWER = "Use fewer features (--features, --exclude) or fewer levels (--max-levels)."


@dataclass(frozen=True)
class WarmStart:
    """What an update takes over from the model that it starts from."""

    predictor: Predictor | None = None
    encoder: Encoder | None = None
    fixed: bool = False  # whether φ must stay as it is
    summaries: Mapping[str, Any] | None = None
    # The new number of each old class, and of each old level.
    class_map: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    level_map: Array = field(default_factory=lambda: np.zeros(0, np.int64))


@dataclass(frozen=True)
class _WithinStage(Progress):
    advance: Callable[[int], None]

    @contextmanager
    def stage(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        yield self.advance if unit == "rows" else lambda amount: None


class TrainingRows:
    """Implements `models.contract.Training`."""

    def __init__(
        self,
        scan: Scan,
        target: Target,
        settings: FitSettings,
        counts: RowCounts,
        store: PartStore,
        log: JobLog,
        earlier: WarmStart | None = None,
    ) -> None:
        self._scan, self._runtime, self._settings = scan, scan.runtime, settings
        self._row_counts, self._store, self._earlier = counts, store, earlier or WarmStart()
        self.classes, self.class_rows = counts.classes, counts.class_rows
        self.class_totals = counts.class_totals
        self.kappa = class_weights(settings.class_weight, self.classes, self.class_totals)
        self.seed, self.folds = settings.seed, settings.folds or DEFAULT_FOLDS
        self.slots, self.distributed = self._runtime.slots, self._runtime.distributed
        self.previous = self._earlier.predictor
        self.warn, self.tell = log.warn, self._runtime.progress.tell
        self.passes = 1  # the survey
        self.summaries: dict[str, Any] = {}  # the last of each kind, for the model to keep

        layout = counts.layout
        self._reader = passes.ExampleReader(
            target, self.classes, layout, self._earlier.encoder if self._earlier.fixed else None
        )
        self._row_values = layout.row_values(len(self.classes), settings.random_features)
        self._shards = scan.shards([*layout.columns, *target.columns], self._row_values)
        self._held: list[Any] | None = None
        self._held_bytes = self._builds = 0
        self._counts: Sequence[int] | None = None
        self._window_rows: int | None = None
        self._grouped: dict[Any, GroupedMoments] = {}

    @property
    def task_memory(self) -> int:
        return self._runtime.budget.task_bytes - self._reserved

    @property
    def _reserved(self) -> int:
        return self._scan.batch_bytes(self._row_values) + self._held_bytes

    @property
    def width(self) -> int:
        if self._reader.encoder:
            return self._reader.encoder.width
        layout = self._row_counts.layout
        return self._settings.random_features or layout.numbers + layout.levels

    @property
    def encoder(self) -> Encoder:
        if self._reader.encoder is None:
            scale_free = predictor_class(self._settings.model).scale_free
            standardize = self._settings.standardize and not scale_free
            plain = Encoder.fit(self._row_counts.layout, self.profile(), standardize)
            self._reader = replace(self._reader, encoder=plain)
            if self._settings.random_features:
                random = with_random_features(self, plain, self._settings)
                self._reader = replace(self._reader, encoder=random)
        assert self._reader.encoder is not None
        return self._reader.encoder

    def previous_form(self) -> tuple[Floats, Floats] | None:
        old, form = self._earlier, self.previous and self.previous.linear_form()
        if not form or old.encoder is None or len(old.class_map) != len(self.classes):
            return None
        return self.encoder.translate(*form, old.encoder)

    def profile(self) -> ColumnProfile:
        if "scatter" in self.summaries and not self._settings.random_features:
            return self.summaries["scatter"].profile()
        return self.column_moments().profile()

    def constellation(self, embedding: Embedding) -> Floats:
        return constellation(embedding, self.classes)

    def scatter(self, *, by_class: bool = False, by_fold: bool = False) -> Scatter:
        grouping = self.grouping(by_class, by_fold)
        key = (grouping.folds, grouping.class_groups.tobytes())
        if key not in self._grouped:
            self._grouped[key] = self._take_moments(grouping)
        self.summaries["scatter"] = moments = self._grouped[key]
        phi, count = self.encoder, len(self.classes)
        if not phi.random_features:
            return Scatter(moments, count, phi.fill, phi.gain, phi.rest, phi.nullable)
        mean = moments.profile().mean
        return Scatter(moments, count, mean, np.ones_like(mean), mean, np.zeros(0, np.int64))

    def grouping(self, by_class: bool, by_fold: bool) -> Grouping:
        # Classes of one κ can share their moments, but balanced weights change with an update.
        apart = by_class or self._settings.class_weight == "balanced"
        shared = np.unique(self.kappa, return_inverse=True)[1]
        groups = np.arange(len(self.classes)) if apart else shared
        layout, random = self._row_counts.layout, self._settings.random_features
        numbers, levels = (random, 0) if random else (layout.numbers, layout.levels)
        return Grouping(numbers, levels, groups, self.folds if by_fold else 1)

    def _take_moments(self, grouping: Grouping) -> GroupedMoments:
        cells = grouping.folds * grouping.groups
        matrices = f"{cells:,} scatter matrices" if cells > 1 else "a scatter matrix"
        what = f"Summing {matrices} of {self.width:,} features"
        self.require_memory(grouping.peak_bytes, what, _NARROWER)
        if self._settings.random_features:
            _ = self.encoder  # these moments are of x itself, so φ comes first
        work = partial(passes.grouped_moments, self._reader, grouping, self._runtime.budget)
        moments = self._pass(work, self._shards, "Summing moments", grouping.nbytes)
        old = self._earlier
        if old.summaries and "scatter" in old.summaries:
            level_map = old.level_map if grouping.levels else np.zeros(0, np.int64)
            return (
                old.summaries["scatter"]
                .renumbered(old.class_map, level_map, grouping)
                .merge(moments)
            )
        return moments

    def column_moments(self) -> ColumnMoments:
        if "columns" not in self.summaries:
            layout, count, old = self._row_counts.layout, len(self.classes), self._earlier
            size = 8 * count * (3 * layout.numbers + layout.levels)
            self.require_memory(MERGE_COPIES * size, "Summing each column by class", _NARROWER)
            work = partial(passes.column_moments, self._reader)
            moments = self._pass(work, self._shards, "Measuring columns", size)
            if old.summaries and "columns" in old.summaries:
                renumbering = (old.class_map, count, old.level_map, layout.levels)
                moments = old.summaries["columns"].renumbered(*renumbering).merge(moments)
            self.summaries["columns"] = moments
        return self.summaries["columns"]

    def reduce(
        self, summarise: Callable[[Iterator[Examples]], S], title: str, summary_bytes: int = 0
    ) -> S:
        work = partial(passes.summarise, self._encoding_reader(), summarise)
        windows = [(source, 0, None) for source in self._held or self._shards]
        return self._pass(work, windows, title, summary_bytes)

    def _pass(
        self,
        work: Callable[[Any], passes.CountedSummary[S]],
        items: Sequence[Any],
        title: str,
        size: int,
    ) -> S:
        from_memory = self._held is not None and items is not self._shards
        rows = self._counts if from_memory else [shard.rows for shard in self._shards]
        shard_bytes = 8 * self._row_values * self._row_counts.rows / len(items)
        counted = self._scan.reduce(work, items, title, size, rows, shard_bytes)
        if sum(counted.rows) != self._row_counts.rows:
            found = f"{self._row_counts.rows:,} rows in one, {sum(counted.rows):,} in the next"
            raise DataError(f"{passes.CHANGED} There were {found}.")
        self._counts = counted.rows
        self.passes += not from_memory
        return counted.summary

    def build(
        self, make: Callable[[Examples, int], Mapping[str, Array]], rows: int, title: str
    ) -> list[Part]:
        if self.distributed and isinstance(self._store, MemoryStore):
            raise UsageError("On a cluster this model needs a work_dir that all workers can reach.")
        self._builds += 1
        work = partial(passes.build_part, self._encoding_reader(), make, self._store)
        total, stem = self._row_counts.rows, f"build{self._builds}"
        count = -(-total // rows)
        edges = [total * index // count for index in range(count + 1)]
        runs = [
            (f"{stem}-{start}-{stop}", start, stop - start, self._windows_between(start, stop))
            for start, stop in pairwise(edges)
        ]
        self.passes += self._held is None
        return self._runtime.map(work, runs, title, [run[2] for run in runs])

    def store(self, name: str, arrays: Mapping[str, Array]) -> Part:
        return self._store.save(name, arrays)

    def shard_rows(self, most: int | None = None) -> list[int]:
        self._window_rows = most or self._window_rows
        return [stop - start for _, start, stop in self._windows()]

    def round(
        self,
        work: Callable[[int, Sequence[Stream]], T],
        groups: Sequence[Sequence[int]],
        title: str,
    ) -> list[T]:
        play, windows = (
            partial(passes.run_on_streams, self._encoding_reader(), work),
            self._windows(),
        )
        dealt = [(index, [windows[shard] for shard in group]) for index, group in enumerate(groups)]
        rows = [sum(stop - start for _, start, stop in group) for _, group in dealt]
        return self._runtime.map(play, dealt, title, rows)

    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        outer = self._runtime.progress
        self.passes += self._held is None
        with outer.stage(title, self._row_counts.rows, "rows") as advance:
            self._runtime.progress = _WithinStage(advance)
            try:
                yield
            finally:
                self._runtime.progress = outer

    def map(self, work: Callable[[Any], T], items: Sequence[Any], title: str) -> list[T]:
        return self._runtime.map(work, items, title)

    def keep_in_memory(self, spare_bytes: int = 0) -> bool:
        if self._held is not None:
            return True
        phi = self.encoder
        return self._hold(8 * phi.dense_width + 4 * len(phi.layout.categorical), spare_bytes)

    @contextmanager
    def packed(
        self, pack: Callable[[FeatureBlock], FeatureBlock], row_bytes: int, spare_bytes: int
    ) -> Iterator[bool]:
        before = self._encoding_reader(), self._held, self._held_bytes, self._window_rows
        self._reader = replace(self._reader, pack=pack)
        try:
            yield self._hold(row_bytes, spare_bytes)
        finally:
            self._reader, self._held, self._held_bytes, self._window_rows = before

    def _hold(self, x_bytes: int, spare_bytes: int) -> bool:
        reader, row_bytes = self._encoding_reader(), x_bytes + 20
        # A cluster spreads the shards only roughly evenly.
        share = row_bytes * self._row_counts.rows // self.slots * (1.5 if self.distributed else 1)
        if share + spare_bytes > self.task_memory:
            return False
        rows = [shard.rows for shard in self._shards]
        self.passes += self._held is None
        self._held = self._runtime.persist(
            partial(passes.hold, reader), self._held or self._shards, "Encoding", rows
        )
        self._held_bytes += int(share)
        return True

    def require_memory(self, task_bytes: float, what: str, remedy: str) -> None:
        self._runtime.budget.require(task_bytes + self._reserved, what, remedy)

    def _encoding_reader(self) -> passes.ExampleReader:
        _ = self.encoder
        return self._reader

    def _sources(self) -> list[tuple[Any, int]]:
        """Each shard, or its rows in memory, with its number of usable rows."""
        if self._counts is None:
            self.column_moments()
        assert self._counts is not None
        return list(zip(self._held or self._shards, self._counts, strict=True))

    def _windows(self) -> list[tuple[Any, int, int]]:
        windows = []
        for source, rows in self._sources():
            count = -(-rows // (self._window_rows or max(rows, 1)))
            windows += [(source, rows * i // count, rows * (i + 1) // count) for i in range(count)]
        return windows

    def _windows_between(self, start: int, stop: int) -> list[passes.RowRange]:
        windows: list[passes.RowRange] = []
        begin = 0
        for source, rows in self._sources():
            if max(start, begin) < min(stop, begin + rows):
                windows.append((source, max(start - begin, 0), min(stop - begin, rows)))
            begin += rows
        return windows
