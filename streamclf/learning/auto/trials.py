"""One task of `--model auto`: fit a candidate on the sample, and score the held-out fold."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats
from streamclf.errors import StreamclfError, UsageError
from streamclf.expressions.expression import parse
from streamclf.features import values
from streamclf.features.labels.classes import Classes
from streamclf.features.layout import Layout
from streamclf.features.steps.numbers import Numeric
from streamclf.fitted.settings import FitSettings
from streamclf.learning.auto.sample import CLASS, GROUP, Sample
from streamclf.learning.auto.splits import UNUSED
from streamclf.learning.auto.weighing import best_weights, log_softmax
from streamclf.learning.fitting import fit_predictor
from streamclf.learning.services import Workspace
from streamclf.learning.survey import survey_layout
from streamclf.learning.training import TrainingPasses
from streamclf.models.examples import Examples
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.rows.target import LABEL_COLUMN, WEIGHT_COLUMN, HeldOutRows, Target
from streamclf.runtime.runtime import within_task
from streamclf.sources.memory import MemoryCatalog

_FOLD, _NUMBERS = "(fold)", "(numbers)"
_MANY_NUMBERS = 30
_LEAST_PROBABILITY = 1e-15
_SCORED_VALUES = 1 << 20  # the most values that are scored at once
# Classes are sampled at unequal rates. These models learn log odds, so their probabilities are
# corrected for that after the fit. Other models are corrected through their class weights.
_CORRECTABLE = ("logistic", "boosting")


@dataclass(frozen=True)
class TrialConfig:
    """A candidate model: its settings, and its feature steps before their levels are learned."""

    settings: FitSettings
    layout: Layout


@dataclass(frozen=True)
class Trial:
    """A candidate's predictions for one held-out fold."""

    log_probabilities: Array  # (held-out rows, K) float32
    rounds: int = 0  # the number of trees, for boosting
    sharpness: float = 0  # for least squares: the factor on its scores before the softmax


@dataclass(frozen=True)
class TrialRunner:
    """Holds the sample. A task calls it with (config, fold) to fit a model and score that fold."""

    table: pa.RecordBatch  # the sampled rows, with their labels, weights and folds
    classes: Classes
    kappa: Floats  # (K,) the weights of --class-weight
    rates: Floats  # (K,) the share of each class's rows that is in the sample
    memory: int  # the bytes that one task may use

    @staticmethod
    def of(
        sample: Sample, folds: Array, classes: Classes, kappa: Floats, memory: int
    ) -> TrialRunner:
        table = sample.table.append_column(LABEL_COLUMN, classes.values.take(sample.numbers(CLASS)))
        table = table.append_column(WEIGHT_COLUMN, pa.array(sample.weights))
        table = table.append_column(_FOLD, pa.array(folds))
        return TrialRunner(table, classes, kappa, sample.rates, memory)

    def with_packed_numbers(self, layout: Layout) -> tuple[TrialRunner, Layout]:
        """Pack many numeric columns into one vector column, as Arrow has a cost for each column.

        Every candidate reads the same numeric columns, so the vector is made once.
        """
        names = self.table.schema.names
        plain = [step for step in layout.numeric if step.length is None and step.column in names]
        if len(plain) < _MANY_NUMBERS:
            return self, layout
        runner = self
        if _NUMBERS not in names:
            columns = [s.converted(values.numbers_of(s.read(self.table))) for s in plain]
            vectors = pa.FixedSizeListArray.from_arrays(
                np.column_stack(columns).ravel(), len(plain)
            )
            runner = replace(self, table=self.table.append_column(_NUMBERS, vectors))
        packed = set(plain)
        others = [step for step in layout.steps if step not in packed]
        return runner, layout.only([Numeric(_NUMBERS, len(plain)), *others])

    def scan(self) -> Scan:
        catalog = MemoryCatalog.of(pa.Table.from_batches([self.table]))
        return Scan.open(Selection(catalog), within_task(self.memory))

    def __call__(self, item: tuple[TrialConfig, int]) -> Trial | StreamclfError:
        """Run a trial. An error is returned, not raised, so that the other trials go on."""
        try:
            return self._run(*item)
        except StreamclfError as error:
            return error.with_traceback(None)  # its frames would keep the trial's rows in memory

    def _run(self, config: TrialConfig, fold: int) -> Trial:
        settings, is_corrected = config.settings, config.settings.model in _CORRECTABLE
        kappa = self.kappa if is_corrected else self.kappa * self.rates.mean() / self.rates
        settings = replace(settings, class_weight=dict(zip(self.classes.texts, kappa, strict=True)))
        split = HeldOutRows(parse(f"`{_FOLD}` in [{fold}, {UNUSED}]"), held_out=False)
        weight, group = settings.weight and WEIGHT_COLUMN, settings.group and GROUP
        used = [*config.layout.columns, LABEL_COLUMN, WEIGHT_COLUMN, _FOLD, *filter(None, [group])]
        table = self.table.select(used)
        scan = replace(self, table=table).scan()
        target = Target.bind(scan, LABEL_COLUMN, weight, group, settings.seed, split)
        rows = survey_layout(scan, target, config.layout, {}, settings, provisional=True)
        passes = TrainingPasses(rows, settings.row_options, Workspace())
        held = table.filter(table.column(_FOLD).to_numpy() == fold)

        def validation() -> Examples:
            batch = _encoded(passes, held)
            return batch.take(np.flatnonzero(batch.y >= 0))

        passes.facts = replace(passes.facts, validation=validation)
        try:
            predictor = fit_predictor(passes, settings)
        finally:  # `validation` refers to `passes`, and that cycle would outlast the trial
            passes.facts = replace(passes.facts, validation=None)
        step = max(_SCORED_VALUES // (passes.encoder().dense_width + len(kappa)), 1)
        parts = (_encoded(passes, held.slice(at, step)) for at in range(0, len(held), step))
        scores = np.concatenate([predictor.score(part.x) for part in parts])
        known, sharpness = self.classes.encode(rows.counts.classes.values), 0.0
        if predictor.has_probabilities:
            probabilities = predictor.probabilities(scores)
        elif settings.model == "least-squares":
            is_fitted = ~np.isin(table.column(_FOLD).to_numpy(), [fold, UNUSED])
            own = _encoded(passes, table.take(np.flatnonzero(is_fitted)[:step]))
            members, w = predictor.score(own.x)[None], own.weights(kappa[known])
            sharpness = max(float(best_weights(members, 0, own.y, w)[0]), 1e-3)
            probabilities = np.exp(log_softmax(sharpness * scores))
        else:
            raise UsageError(f"It has no probabilities. To use it, give --model {settings.model}.")
        # A class that the fitted rows lack gets the probability 0.5 / (number of fitted rows).
        full = np.full((len(held), len(kappa)), 0.5 / rows.counts.rows)
        full[:, known] = probabilities
        full /= self.rates if is_corrected else 1
        logs = np.log(np.maximum(full / full.sum(axis=1, keepdims=True), _LEAST_PROBABILITY))
        return Trial(logs.astype(np.float32), predictor.facts().get("trees", 0), sharpness)


def _encoded(passes: TrainingPasses, table: pa.RecordBatch) -> Examples:
    encoder, y = passes.encoder(), passes.facts.classes.encode(table.column(LABEL_COLUMN))
    x = encoder.encode(encoder.layout.extract(table, lambda _: "a sampled row")[0])
    return Examples(x, y, table.column(WEIGHT_COLUMN).to_numpy(), np.zeros(len(y), np.uint64))
