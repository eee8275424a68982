"""The passes that learn φ and take moments, and with them all that a model is handed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import LimitError, either
from streamclf.features.encoder import Encoder
from streamclf.features.labels.classes import FEWER_CLASSES, class_weights
from streamclf.features.scatter import Scatter
from streamclf.features.steps.fourier import BANDWIDTH_ROWS, RandomFeatures, median_bandwidth
from streamclf.features.steps.scaling import Scaling, require_squarable
from streamclf.learning import tasks
from streamclf.learning.drafting.vectors import sparse_numbers
from streamclf.learning.passes import RowPasses
from streamclf.learning.sampling import moments_task, sample_for
from streamclf.learning.survey import SurveyedRows
from streamclf.models.contract import Predictor
from streamclf.models.parts import PartStore
from streamclf.models.sample import draw_sample
from streamclf.models.training import Facts
from streamclf.results import JobLog
from streamclf.rows.options import DEFAULT_FOLDS, RowOptions
from streamclf.rows.scan import MERGE_COPIES
from streamclf.rows.sketches import FileSketches, hashes_per_file
from streamclf.summaries.columns import ColumnMoments
from streamclf.summaries.groups import GroupedMoments, Grouping
from streamclf.summaries.profile import ColumnProfile
from streamclf.summaries.table_sample import SampledRows

_CELL_BYTES = 6000  # the objects around a cell's arrays, in each copy of a summary together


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
    forgotten: Sequence[tuple[int, int]] = ()  # as in `Facts`


class TrainingPasses(RowPasses):
    """Implements `models.training.Passes`."""

    def __init__(
        self,
        rows: SurveyedRows,
        options: RowOptions,
        store: PartStore,
        log: JobLog,
        earlier: WarmStart | None = None,
    ) -> None:
        counts, self._options = rows.counts, options
        self._earlier = old = earlier or WarmStart()
        self._layout, classes = counts.layout, counts.classes
        fixed = old.encoder if old.fixed else None
        reader = tasks.ExampleReader(rows.target, classes, self._layout, fixed)
        row_values = self._layout.row_values(len(classes), options.random_features)
        super().__init__(rows.scan, reader, counts.rows, row_values, store, log)
        self.count += rows.survey.recounts
        self.facts = Facts(
            *(classes, counts.class_rows, counts.class_totals),
            kappa=class_weights(options.class_weight, classes, counts.class_totals),
            seed=options.seed,
            folds=options.folds or DEFAULT_FOLDS,
            previous=old.predictor,
            forgotten=old.forgotten,
            previous_encoder=old.encoder if len(old.class_map) == len(classes) else None,
        )
        self.summaries: dict[str, Any] = {}  # the last of each kind, for the model to keep
        self.sample: SampledRows | None = None  # of the rows that were read, once moments are taken
        per_file = hashes_per_file(len(rows.survey.files))
        self.sketches = FileSketches(self._layout.columns, rows.target.reserved_columns, per_file)
        self._grouped: dict[Any, GroupedMoments] = {}
        if slots := self._layout.slots:
            what = f"A model of {slots:,} slots for each of {len(classes):,} classes"
            self.job.require_memory(2 * 8 * slots * (len(classes) - 1), what, self.how_to_shrink)

    @property
    def width(self) -> int:
        if self._reader.encoder:
            return self._reader.encoder.width
        layout = self._layout
        return self._options.random_features or layout.numbers + layout.levels + layout.slots

    @property
    def slots(self) -> int:
        return self._layout.slots

    @property
    def how_to_shrink(self) -> str:
        layout = self._layout
        if layout.hashed_slots > layout.numbers + layout.levels:
            return "Use fewer slots (--hash-bits) or fewer classes."
        if len(self.facts.classes) > self.width:
            return FEWER_CLASSES
        if self._options.random_features:
            return "Use fewer --random-features."
        if layout.levels <= layout.numbers:
            return "Use fewer features (--features, --exclude)."
        widest = max(layout.categorical, key=lambda step: step.width)
        return (
            f"Lower --max-levels, or --exclude some categories: {layout.levels:,} features are "
            f"levels, {widest.width:,} of them of {widest.name!r}."
        )

    @property
    def _shape(self) -> str:
        classes, features = f"{len(self.facts.classes):,} classes", f"{self.width:,} features"
        return f"{classes} and {features}" if len(self.facts.classes) > 2 else features

    def encoder(self) -> Encoder:
        if self._reader.encoder is None:
            layout, options = self._layout, self._options
            if not options.scale_free:
                require_squarable(self.profile(), layout.number_names)
            sparse = sparse_numbers(self._scan, layout)
            scaling = Scaling.learn(self.profile(), options.standardize, sparse)
            self._reader = replace(self._reader, encoder=Encoder((*layout.steps, scaling)))
            if options.random_features:
                encoder = self.encoder().then(self._random_features(options.random_features))
                self._reader = replace(self._reader, encoder=encoder)
        assert self._reader.encoder is not None
        return self._reader.encoder

    def _random_features(self, count: int) -> RandomFeatures:
        what = f"Projecting {self.width:,} features onto {count:,} random ones"
        self.job.require_memory(16 * self.width * count, what, "Use fewer --random-features.")
        bandwidth = self._options.bandwidth
        if not bandwidth:
            bandwidth = median_bandwidth(draw_sample(self, self.facts.rows, BANDWIDTH_ROWS).x)
        return RandomFeatures.draw(self.width, count, bandwidth, self.facts.seed)

    def profile(self) -> ColumnProfile:
        if "scatter" in self.summaries and not self._options.random_features:
            return self.summaries["scatter"].profile()
        return self.column_moments().profile()

    def scatter(self, *, by_class: bool = False, by_fold: bool = False) -> Scatter:
        if self._layout.slots:
            raise LimitError("A scatter matrix cannot take hashed or sparse columns.")
        grouping = self.grouping(by_class, by_fold)
        key = (grouping.folds, grouping.class_groups.tobytes())
        if key not in self._grouped:
            self._grouped[key] = self._take_moments(grouping)
        self.summaries["scatter"] = moments = self._grouped[key]
        scaling = self.encoder().scaling
        if self._options.random_features:  # these moments are of x itself
            mean = moments.profile().mean
            scaling = Scaling(mean, np.ones_like(mean), mean, np.zeros(0, np.int64))
        return Scatter(moments, len(self.facts.classes), scaling)

    def grouping(self, by_class: bool, by_fold: bool) -> Grouping:
        # Classes of one κ can share their moments, but balanced weights change with an update.
        apart = by_class or self._options.class_weight == "balanced"
        shared = np.unique(self.facts.kappa, return_inverse=True)[1]
        groups = np.arange(len(self.facts.classes)) if apart else shared
        layout, random = self._layout, self._options.random_features
        numbers, levels = (random, 0) if random else (layout.numbers, layout.levels)
        return Grouping(numbers, levels, groups, self.facts.folds if by_fold else 1)

    def _take_moments(self, grouping: Grouping) -> GroupedMoments:
        cells = grouping.folds * grouping.groups
        matrices = f"{cells:,} scatter matrices" if cells > 1 else "a scatter matrix"
        what = f"Summing {matrices} of {self._shape}"
        remedy = self.how_to_shrink
        if grouping.folds > 1:
            remedy = either("Give --l2 a number, since auto keeps a matrix for each fold.", remedy)
        self.job.require_memory(grouping.peak_bytes + _CELL_BYTES * cells, what, remedy)
        if self._options.random_features:
            self.encoder()  # these moments are of x itself, so φ comes first
        moments = self._moments(self._reader, grouping, grouping.nbytes)
        self.job.reserved_bytes += grouping.nbytes // self._runtime.budget.threads
        old = self._earlier
        if old.summaries and "scatter" in old.summaries:
            level_map = old.level_map if grouping.levels else np.zeros(0, np.int64)
            return (
                old.summaries["scatter"]
                .renumbered(old.class_map, level_map, grouping)
                .merge(moments)
            )
        return moments

    def _moments(self, reader: tasks.ExampleReader, grouping: Grouping | None, size: int) -> Any:
        """Scatter matrices by `grouping`, or else the moments of each column; and a sample."""
        sample = sample_for(self._rows, self._layout.numbers)
        sketches = replace(self.sketches, by_file={})
        work = moments_task(reader, grouping, self._runtime.budget, sample, sketches)
        title = "Summing moments" if grouping else "Measuring columns"
        found = self._pass(work, self._shards, title, size)
        self.sample, self.sketches = found.sample.finish(), found.sketches or sketches
        return found.summary

    def column_moments(self, *, of_slots: bool = False) -> ColumnMoments:
        layout, known = self._layout if of_slots else self._layout.without_slots(), self.summaries
        if "columns" not in known or len(known["columns"].slot_sums) < layout.slots:
            count, old = len(self.facts.classes), self._earlier
            size = 8 * count * (3 * layout.numbers + layout.levels + layout.slots)
            size += 8 * layout.slots * len(layout.sparse[1:])
            what = f"Summing the columns by class, for {self._shape},"
            self.job.require_memory(MERGE_COPIES * size, what, self.how_to_shrink)
            moments = self._moments(replace(self._reader, layout=layout), None, size)
            self.job.reserved_bytes += size // self._runtime.budget.threads
            if old.summaries and "columns" in old.summaries:
                renumbering = (old.class_map, count, old.level_map, layout.levels)
                moments = old.summaries["columns"].renumbered(*renumbering).merge(moments)
            self.summaries["columns"] = moments
        return self.summaries["columns"]
