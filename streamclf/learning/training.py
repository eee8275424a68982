"""Runs the passes that sum a model's moments and learn how φ, the encoder, scales each number."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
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
from streamclf.fitted.model import FittedModel
from streamclf.learning import tasks
from streamclf.learning.drafting.vectors import sparse_numbers
from streamclf.learning.passes import RowPasses
from streamclf.learning.sampling import moments_task, sample_for
from streamclf.learning.services import Workspace
from streamclf.learning.survey import SurveyedRows
from streamclf.models.contract import Predictor
from streamclf.models.sample import draw_sample
from streamclf.models.training import Facts
from streamclf.rows.options import DEFAULT_FOLDS, RowOptions
from streamclf.rows.scan import MERGE_COPIES
from streamclf.rows.sketches import FileSketches, hashes_per_file
from streamclf.stores.read_ahead import last_pass
from streamclf.summaries.columns import ColumnMoments, ColumnProfile
from streamclf.summaries.moments import GroupedMoments, Grouping
from streamclf.summaries.table_sample import SampledRows

_MATRIX_OVERHEAD = 6000  # bytes of Python objects per scatter matrix, counting all its copies


@dataclass(frozen=True)
class WarmStart:
    """The state that an update reuses from the model that it starts from."""

    predictor: Predictor | None = None
    encoder: Encoder | None = None
    fixed: bool = False  # whether to use `encoder` (φ) unchanged, instead of learning a new one
    # The old model's moments: scatter matrices under "scatter", per-column ones under "columns".
    summaries: Mapping[str, Any] | None = None
    # The new model's index for each old class, and for each old category level.
    class_map: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    level_map: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    forgotten: Sequence[tuple[int, int]] = ()  # (start, stop) ranges of stored k-NN rows to drop
    extended: FittedModel | None = None  # the old model, if the passes read only the new rows


class TrainingPasses(RowPasses):
    """Sums the moments that a model asks for. `models.training.Passes` documents the methods."""

    # The models that never read the data again after the pass that sums the scatter matrix.
    solved_by_scatter: tuple[str, ...] = ("least-squares", "lda", "qda")

    def __init__(
        self,
        rows: SurveyedRows,
        options: RowOptions,
        workspace: Workspace,
        earlier: WarmStart | None = None,
    ) -> None:
        counts, self._options = rows.counts, options
        self.earlier = old = earlier or WarmStart()
        self._layout, classes = counts.layout, counts.classes
        fixed = old.encoder if old.fixed else None
        reader = tasks.ExampleReader(rows.target, classes, self._layout, fixed)
        row_values = self._layout.row_values(len(classes), options.random_features)
        super().__init__(rows, reader, row_values, workspace)
        self.facts = Facts(
            *(classes, counts.class_rows, counts.class_totals),
            kappa=class_weights(options.class_weight, classes, counts.class_totals),
            seed=options.seed,
            folds=options.folds or DEFAULT_FOLDS,
            needs_every_fold=bool(options.folds or options.group),
            previous=old.predictor,
            forgotten=old.forgotten,
            tuning=options.choices.get("tuning", {}),
            previous_encoder=old.encoder if len(old.class_map) == len(classes) else None,
        )
        self.summaries: dict[str, Any] = {}  # the moments, keyed as in `WarmStart.summaries`
        self.sample: SampledRows | None = None  # rows sampled by the pass that sums the moments
        per_file = hashes_per_file(len(rows.survey.files))
        self.sketches = FileSketches(self._layout.columns, rows.target.reserved_columns, per_file)
        # The scatter matrices summed so far, which other models fitted on these rows can reuse.
        self._grouped: dict[Any, GroupedMoments] = {}
        self._planned_scatter: Grouping | None = None
        self._scatter_is_optional = False
        self._column_layout = self._layout.without_slots()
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

    def plan_scatter(
        self, *, by_class: bool = False, by_fold: bool = False, optional: bool = False
    ) -> None:
        self._planned_scatter, self._scatter_is_optional = None, optional
        if self._layout.slots:
            raise LimitError("A scatter matrix cannot take hashed or sparse columns.")
        grouping = self._grouping(by_class, by_fold)
        if _key(grouping) not in self._grouped:
            cells = grouping.folds * grouping.groups
            matrices = f"{cells:,} scatter matrices" if cells > 1 else "a scatter matrix"
            what, remedy = f"Summing {matrices} of {self._shape}", self.how_to_shrink
            if grouping.folds > 1:
                fixed_l2 = "Give --l2 a number, since auto keeps a matrix for each fold."
                remedy = either(fixed_l2, remedy)
            self.job.require_memory(grouping.peak_bytes + _MATRIX_OVERHEAD * cells, what, remedy)
        self._planned_scatter = grouping

    def plan_column_moments(self, *, of_slots: bool = False) -> None:
        self._column_layout = self._layout if of_slots else self._layout.without_slots()
        known = self.summaries.get("columns")
        if known is None or len(known.slot_sums) < self._column_layout.slots:
            self.summaries.pop("columns", None)
            what = f"Summing the columns by class, for {self._shape},"
            self.job.require_memory(MERGE_COPIES * self._column_bytes(), what, self.how_to_shrink)

    def reserve_planned_moments(self) -> None:
        """Reserve memory for the moments that the model asked for, without summing them."""
        if self._planned_scatter is None:
            self.plan_column_moments(of_slots=bool(self._column_layout.slots))
        size = self._planned_scatter.nbytes if self._planned_scatter else self._column_bytes()
        self.job.reserved_bytes += size // self._runtime.budget.threads

    def finish_encoder(self) -> None:
        """Sum the moments that the model asked for, and finish φ: its scaling and random features.

        The scaling is learned from the scatter matrix if possible, or else from per-column moments.
        """
        random = self._options.random_features
        try:
            if not random:
                self._take_scatter()
        except LimitError:
            if not self._scatter_is_optional:
                raise
            self._planned_scatter = None
        profile = self.profile()
        if self._reader.encoder is None:
            layout, options = self._layout, self._options
            if not options.scale_free:
                require_squarable(profile, layout.number_names)
            sparse = sparse_numbers(self._scan, layout)
            # Under `--model auto` (which sets `choices`), scale 0/1 flags and counts like sparse
            # vectors: dividing a mostly zero column by its small deviation would overfit.
            if options.choices:
                sparse |= (profile.low == 0) & (profile.high >= 1)
            scaling = Scaling.learn(profile, options.standardize, sparse)
            self._reader = replace(self._reader, encoder=Encoder((*layout.steps, scaling)))
            if random:
                encoder = self.encoder().then(self._random_features(random))
                self._reader = replace(self._reader, encoder=encoder)
        if random:  # the scatter matrix is of the random features, so it needs the finished φ
            self._take_scatter()

    def _random_features(self, count: int) -> RandomFeatures:
        what = f"Projecting {self.width:,} features onto {count:,} random ones"
        self.job.require_memory(16 * self.width * count, what, "Use fewer --random-features.")
        bandwidth = self._options.bandwidth
        if not bandwidth:
            bandwidth = median_bandwidth(draw_sample(self, self.facts.rows, BANDWIDTH_ROWS).x)
        return RandomFeatures.draw(self.width, count, bandwidth, self.facts.seed)

    def profile(self) -> ColumnProfile:
        """Each raw column's mean, spread and range. Reads the data if these are not yet known."""
        if "scatter" in self.summaries and not self._options.random_features:
            return self.summaries["scatter"].profile()
        return self.column_moments().profile()

    def scatter(self) -> Scatter | None:
        if self._planned_scatter is None:
            return None
        moments, scaling = self.summaries["scatter"], self.encoder().scaling
        if self._options.random_features:  # random features need no scaling, so use the identity
            mean = moments.profile().mean
            scaling = Scaling(mean, np.ones_like(mean), mean, np.zeros(0, np.int64))
        return Scatter(moments, len(self.facts.classes), scaling)

    def _grouping(self, by_class: bool, by_fold: bool) -> Grouping:
        # Classes with the same class weight can share one scatter matrix. Under `--class-weight
        # balanced` an update changes the weights, so each class keeps its own matrix.
        apart = by_class or self._options.class_weight == "balanced"
        shared = np.unique(self.facts.kappa, return_inverse=True)[1]
        groups = np.arange(len(self.facts.classes)) if apart else shared
        layout, random = self._layout, self._options.random_features
        numbers, levels = (random, 0) if random else (layout.numbers, layout.levels)
        return Grouping(numbers, levels, groups, self.facts.folds if by_fold else 1)

    def _take_scatter(self) -> None:
        if (grouping := self._planned_scatter) is None:
            return
        if _key(grouping) not in self._grouped:
            is_last = getattr(self._options, "model", None) in self.solved_by_scatter
            with last_pass() if is_last else nullcontext():
                moments, old = self._moments(self._reader, grouping, grouping.nbytes), self.earlier
            self.job.reserved_bytes += grouping.nbytes // self._runtime.budget.threads
            if old.summaries and "scatter" in old.summaries:
                level_map = old.level_map if grouping.levels else np.zeros(0, np.int64)
                earlier = old.summaries["scatter"].renumbered(old.class_map, level_map, grouping)
                moments = earlier.merge(moments)
            self._grouped[_key(grouping)] = moments
        self.summaries["scatter"] = self._grouped[_key(grouping)]

    def _moments(self, reader: tasks.ExampleReader, grouping: Grouping | None, size: int) -> Any:
        """Sum scatter matrices in one pass, or each column's moments if `grouping` is None.

        The same pass draws `self.sample`, and hashes some rows of each file into `self.sketches`.
        `size` is the size of the summed moments, in bytes.
        """
        sample = sample_for(self._rows, self._layout.numbers)
        sketches = replace(self.sketches, by_file={})
        work = moments_task(reader, grouping, self._runtime.budget, sample, sketches)
        title = "Summing moments" if grouping else "Measuring columns"
        found = self._pass(work, self._shards, title, size)
        self.sample, self.sketches = found.sample.finish(), found.sketches or sketches
        return found.summary

    def column_moments(self) -> ColumnMoments:
        layout, old = self._column_layout, self.earlier
        if "columns" not in self.summaries:
            self.plan_column_moments(of_slots=bool(layout.slots))
            size = self._column_bytes()
            moments = self._moments(replace(self._reader, layout=layout), None, size)
            self.job.reserved_bytes += size // self._runtime.budget.threads
            if old.summaries and "columns" in old.summaries:
                renumbering = (old.class_map, len(self.facts.classes), old.level_map, layout.levels)
                moments = old.summaries["columns"].renumbered(*renumbering).merge(moments)
            self.summaries["columns"] = moments
        return self.summaries["columns"]

    def _column_bytes(self) -> int:
        layout, classes = self._column_layout, len(self.facts.classes)
        by_class = classes * (3 * layout.numbers + layout.levels + layout.slots)
        return 8 * (by_class + layout.slots * len(layout.sparse[1:]))

    def take_over(self, other: "TrainingPasses") -> None:
        """Adopt the moments, sample and pass count of `other`, which has read all the rows."""
        self.summaries, self.sample, self.count = other.summaries, other.sample, other.count


def _key(grouping: Grouping) -> tuple[int, bytes]:
    return grouping.folds, grouping.class_groups.tobytes()
