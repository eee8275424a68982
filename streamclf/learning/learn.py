"""From surveyed rows to a fitted model: the part that fit, update and compare share."""

from functools import partial

import numpy as np

from streamclf.arrays import Floats
from streamclf.decisions.policy import Policy
from streamclf.errors import DataError, TransientError, listing
from streamclf.features.layout import Layout
from streamclf.features.options import SparseUse
from streamclf.features.steps.sparse_vectors import SparseVector
from streamclf.features.values import is_string
from streamclf.fitted import provenance
from streamclf.fitted.formats.v3 import write_summary
from streamclf.fitted.model import FittedModel
from streamclf.fitted.settings import FitSettings
from streamclf.fitted.storing import commit
from streamclf.learning.drafting.advice import advise, warnings_of
from streamclf.learning.leaks import leak_warnings
from streamclf.learning.scored_sample import ScoredSample
from streamclf.learning.survey import SurveyedRows
from streamclf.learning.training import TrainingPasses
from streamclf.models.contract import Predictor
from streamclf.models.table import predictor_class
from streamclf.models.training import Training
from streamclf.outputs.model_folder import ModelOutput
from streamclf.outputs.scratch import tidying
from streamclf.results import JobLog, Result


def learn(
    rows: SurveyedRows,
    passes: TrainingPasses,
    settings: FitSettings,
    added_to: FittedModel | None = None,
) -> FittedModel:
    """Fit the settings' model. Several may learn from the same `passes`, and share them.

    `added_to` is the model whose own rows are not read again.
    """
    kind, facts = predictor_class(settings.model), passes.facts
    named = [
        *(settings.class_weight if isinstance(settings.class_weight, dict) else ()),
        settings.positive,
    ]
    awaited = [name for name in named if name is not None and facts.classes.find(name) is None]
    if awaited:  # possible only in a provisional fit
        passes.job.warn(f"The options name class {listing(awaited)}, of which no row has come yet.")
    _check_slots(rows.counts.layout, kind.sparse_use)
    try:
        predictor = kind.fit(Training(facts, passes, passes.job), settings.model_options)
    except np.linalg.LinAlgError as error:
        raise DataError(
            f"The fit's arithmetic overflowed float64 ({error}). Scale the weights or columns down."
        ) from error
    except (KeyboardInterrupt, TransientError):
        with tidying():
            passes.job.checkpoint.flush()
        raise
    encoder, profile = passes.encoder(), passes.profile()
    sparse_means = _sparse_means(predictor, passes, profile.total)
    summaries = passes.summaries if predictor.update_method in ("summary", "append") else {}
    columns = list(dict.fromkeys([*encoder.layout.columns, *rows.target.columns]))
    where = rows.scan.where
    model = FittedModel(
        settings=settings,
        classes=facts.classes.settled(),
        encoder=encoder,
        predictor=predictor,
        policy=Policy(),
        kappa=facts.kappa,
        class_rows=facts.class_rows,
        profile=profile,
        summaries={name: write_summary(value) for name, value in summaries.items()},
        files=provenance.record(
            rows.scan,
            rows.survey.files,
            columns,
            rows.survey.file_rows if kind.updates == "append" else None,
            passes.sketches.by_file,
        ),
        columns=columns,
        text_columns=[
            name
            for name in dict.fromkeys([*columns, *(where.columns if where else ())])
            if is_string(rows.scan.catalog.columns[name].type)
        ],
        where=where.canonical if where else None,
        closed_levels=[],
        literal_columns=list(rows.scan.fitted.literal),
        sparse_means=sparse_means,
        result={
            "dropped": dict(rows.survey.dropped),
            "left_out": rows.left_out,
            "passes": passes.count,
        },
    )
    if added_to and added_to.deciles is None:
        return model
    sample = ScoredSample.of(model, passes.sample, rows.target, rows.counts.rows)
    for warning in () if added_to else sample.masking_warnings(model):
        passes.job.warn(warning)
    return sample.for_drift(model, added_to)


def _sparse_means(predictor: Predictor, passes: TrainingPasses, total: float) -> Floats:
    """Hashed columns share their slots, so no profile of x tells what each adds on average."""
    layout = passes.encoder().layout
    if not layout.sparse or (form := predictor.additive_form()) is None:
        return np.zeros((0, 0))
    if predictor.sparse_use == "counts":
        sums = passes.column_moments(of_slots=True).origin_sums()
        return sums.T @ form.theta[-layout.slots :] / total
    work = partial(form.sparse_sums, len(layout.sparse))
    return passes.reduce(work, "Averaging").arrays[0] / total


def column_warnings(rows: SurveyedRows, passes: TrainingPasses, settings: FitSettings) -> list[str]:
    """After a fit: of the columns that it made poor use of, and those that give the label away."""
    leaks, counts = leak_warnings(passes), rows.counts
    sample = passes.sample.table if passes.sample else None
    advice = advise(
        rows.scan, rows.target, counts.layout, rows.left_out, settings, counts.rows, sample
    )
    kind = predictor_class(settings.model)
    return [*leaks, *warnings_of(advice, bool(kind.sparse_use), kind.scale_free)]


def _check_slots(layout: Layout, use: SparseUse) -> None:
    """Models that are compared share one φ, which may have been made for another of them."""
    for step in layout.sparse:
        unfit = isinstance(step, SparseVector) and (
            use == "hashed" or (use == "counts" and len(step.gain))
        )
        if unfit or not use:
            raise DataError(
                f"It cannot take the sparse column {step.column!r} as the other models do. Fit it "
                "on its own."
            )


def conclude(
    model: FittedModel, log: JobLog, output: ModelOutput | None
) -> tuple[FittedModel, Result]:
    """Report on a new model, and store it if it has a folder."""
    values = model.facts() | model.result | {"reused": False}
    model = model.with_result(log.result(values))
    return commit(model, output) if output else model, log.result(values)
