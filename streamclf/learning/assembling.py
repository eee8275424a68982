"""Builds a `FittedModel` from a predictor, its encoder, its file list and its drift baselines."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamclf.arrays import Array, Floats, is_identity
from streamclf.blocks.raw import RawBlock
from streamclf.decisions.policy import Policy
from streamclf.features.values import is_string
from streamclf.fitted import provenance
from streamclf.fitted.drift_baseline import SlotUsage, UnweightedProfile
from streamclf.fitted.formats.v3 import write_summary
from streamclf.fitted.model import FittedModel
from streamclf.fitted.settings import FitSettings
from streamclf.learning.training import TrainingPasses
from streamclf.models.contract import Predictor
from streamclf.rows.target import Target
from streamclf.scoring.drift_monitor import score_margins
from streamclf.summaries.quantiles import Deciles
from streamclf.summaries.table_sample import SampledRows

_MOST_SCORES = 1 << 20  # the most scores, or dense feature values, computed for sampled rows
_MASKING_LOSS = 0.05  # `masking_warnings` needs this loss of accuracy, beyond sampling error


def assemble(passes: TrainingPasses, predictor: Predictor, settings: FitSettings) -> FittedModel:
    """Build the `FittedModel` around a predictor. It has no decision rule yet."""
    rows, facts, encoder = passes.surveyed, passes.facts, passes.encoder()
    scan, profile = rows.scan, passes.profile()
    sparse_means = _sparse_means(predictor, passes, profile.total)
    summaries = passes.summaries if predictor.update_method in ("summary", "append") else {}
    columns = list(dict.fromkeys([*encoder.layout.columns, *rows.target.columns]))
    read = dict.fromkeys([*columns, *(scan.where.columns if scan.where else ())])
    numbers = {step.column for step in encoder.layout.numeric}
    texts = [name for name in read if is_string(scan.catalog.columns[name].type)]
    file_rows = rows.survey.file_rows if predictor.updates == "append" else None
    sketches = passes.sketches.by_file
    model = FittedModel(
        settings=settings,
        classes=facts.classes.without_provisional(),
        encoder=encoder,
        predictor=predictor,
        policy=Policy(),
        kappa=facts.kappa,
        class_rows=facts.class_rows,
        profile=profile,
        summaries={name: write_summary(value) for name, value in summaries.items()},
        files=provenance.record(scan, rows.survey.files, columns, file_rows, sketches),
        memory_rows=sketches.get(-1),
        columns=columns,
        text_columns=[name for name in texts if name not in numbers],
        where=scan.where.canonical if scan.where else None,
        closed_levels=[],
        literal_columns=list(scan.fitted.literal),
        sparse_means=sparse_means,
        cube=scan.fitted.cube or (scan.cubes[0].to_json(columns) if scan.cubes else None),
        result={
            "dropped": dict(rows.survey.dropped),
            "left_out": rows.left_out,
            "passes": passes.count,
        },
    )
    extended = passes.earlier.extended
    if extended and extended.deciles is None:  # a model of stored format 1 has no drift baseline
        return model
    sample = ScoredSample.of(model, passes.sample, rows.target, rows.counts.rows)
    if not extended:
        for warning in sample.masking_warnings(model):
            passes.job.warn(warning)
    return sample.for_drift(model, extended)


def _sparse_means(predictor: Predictor, passes: TrainingPasses, total: float) -> Floats:
    """What each hashed or sparse column adds to each class's score, on average.

    Hashed columns share their slots, so this cannot be computed from the means of x.
    """
    layout = passes.encoder().layout
    if not layout.sparse or (form := predictor.additive_part()) is None:
        return np.zeros((0, 0))
    if predictor.sparse_use == "counts":
        return passes.column_moments().sums_by_input().T @ form.theta[-layout.slots :] / total
    work = partial(form.sparse_sums, len(layout.sparse))
    return passes.reduce(work, "Averaging").arrays[0] / total


@dataclass(frozen=True)
class ScoredSample:
    """A new model's scores on sampled training rows, for drift baselines and accuracy checks."""

    # (n, p + 1) p numeric features, then the margin between the top two scores (NaN if unscored)
    numbers: Floats
    weights: Floats  # (n,) row weights, scaled up to stand for all the training rows
    scores: Floats  # (m, classes) for only the first m rows, to save memory
    y: Array  # (m,) the true class numbers of those rows
    raw: RawBlock | None = None  # the n rows' features before scaling
    total: int = 0  # the number of rows that the sample was drawn from

    @staticmethod
    def of(
        model: FittedModel, rows: SampledRows | None, target: Target, total: int
    ) -> "ScoredSample":
        encoder, classes = model.encoder, model.classes
        scores = np.empty((0, len(classes)))
        if rows is None:
            return ScoredSample(
                np.empty((0, encoder.layout.numbers + 1)), np.empty(0), scores, np.empty(0, int)
            )
        table = rows.table
        own = encoder.layout.extract(table, str)[0]
        numbers = np.vstack([own.numbers.matrix().T, np.full(len(table), np.nan)]).T
        table = table.slice(0, _MOST_SCORES // max(len(classes), encoder.dense_width, 512))
        # k-NN is not scored: it is slow to start, and each row would be its own nearest neighbour.
        if model.predictor.block_rows is None and len(table):
            scores = model.predictor.score(encoder.encode(encoder.layout.extract(table, str)[0]))
            numbers[: len(scores), -1] = score_margins(scores)
        y = classes.encode(target.labels_in(table))
        return ScoredSample(numbers, rows.weights * (total / len(numbers)), scores, y, own, total)

    def for_drift(self, model: FittedModel, old: FittedModel | None) -> FittedModel:
        """The model with its baselines for drift. In an update they extend those of `old`."""
        earlier = old.deciles if old else None
        deciles = (earlier.with_rows if earlier else Deciles.of)(self.numbers, self.weights)
        return replace(
            model,
            deciles=deciles,
            slot_usage=self._slot_usage(len(model.encoder.layout.sparse), old),
            unweighted=self._unweighted(model, deciles, old),
        )

    def _slot_usage(self, columns: int, old: FittedModel | None) -> SlotUsage | None:
        earlier = old.slot_usage if old else None
        # If `old` has no record of the slots in use, start none: it would lack the old rows' slots.
        if self.raw is None or self.raw.sparse is None or (old and not earlier):
            return earlier
        w = np.array([self.weights, np.full(len(self.raw), self.total / len(self.raw))])
        return SlotUsage.of(self.raw.sparse, columns, w, earlier)

    def _unweighted(
        self, model: FittedModel, deciles: Deciles, old: FittedModel | None
    ) -> UnweightedProfile | None:
        has_weights = not np.allclose(model.profile.class_totals, model.class_rows, rtol=1e-9)
        if not (has_weights or model.settings.weight or (old and old.unweighted)):
            return None
        layout = model.encoder.layout
        codes = np.zeros(0, int) if self.raw is None else self.raw.codes
        found = UnweightedProfile.of(self.numbers, codes, layout.levels, deciles.edges, self.total)
        if old and old.deciles:
            earlier = old.unweighted or UnweightedProfile.of_profile(
                old.profile, old.deciles, int(old.class_rows.sum())
            )
            same_edges = (old.deciles.edges == deciles.edges).all(axis=1)
            found = found.plus(earlier, old.encoder.layout.places_in(layout), same_edges)
        return found if found.totals[0] else None

    def masking_warnings(self, model: FittedModel) -> Iterator[str]:
        """Warn if least squares seldom predicts ("masks") some classes, and so loses accuracy.

        The model is compared with predicting the nearest class mean. If a class with prior π has
        the score π(1 + u), that rule picks the class with the highest u - var(u)/2.
        """
        psi, (rows, classes) = model.predictor.constellation, self.scores.shape
        is_one_hot = psi is not None and is_identity(psi)
        if model.settings.model != "least-squares" or not is_one_hot or classes < 3 or rows < 50:
            return
        w = self.weights[:rows] * model.kappa[self.y]
        totals = model.profile.class_totals * model.kappa
        if not (totals.all() and w.any()):
            return
        w, rival = w / w.sum(), self.scores * (totals.sum() / totals)
        rival -= (w @ rival**2 - (w @ rival) ** 2) / 2
        predicted = self.scores.argmax(axis=1)
        right, rival_right = predicted == self.y, rival.argmax(axis=1) == self.y
        loss, chance = w @ rival_right - w @ right, 3 * math.sqrt(w**2 @ (right != rival_right))
        actual, called = (np.bincount(each, minlength=classes) for each in (self.y, predicted))
        if loss > _MASKING_LOSS + chance and (masked := int((3 * called < actual).sum())):
            yield (
                f"Least squares masks classes: among {rows:,} training rows it seldom or never "
                f"predicts {masked:,} of their {np.count_nonzero(actual):,} classes. It gets "
                f"{w @ right:.0%} right, and the nearest class mean {w @ rival_right:.0%}. Use "
                "--model lda, which takes the same single pass, or --model logistic."
            )
