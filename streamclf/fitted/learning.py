"""From surveyed rows to a fitted model: the part that fit, update and compare share."""

from __future__ import annotations

from streamclf.decisions.policy import Policy
from streamclf.errors import listing
from streamclf.features.values import is_string
from streamclf.fitted import provenance
from streamclf.fitted.formats.v1 import write_summary
from streamclf.fitted.model import FittedModel
from streamclf.fitted.storing import commit
from streamclf.models.table import model_options, predictor_class
from streamclf.outputs.model_folder import ModelOutput
from streamclf.results import JobLog, Result
from streamclf.rows.settings import FitSettings
from streamclf.rows.survey import SurveyedRows
from streamclf.rows.training import TrainingRows


def learn(rows: SurveyedRows, training: TrainingRows, settings: FitSettings) -> FittedModel:
    """Fit the settings' model. Several may learn from one `training`, and share its passes."""
    kind = predictor_class(settings.model)
    named = [
        *(settings.class_weight if isinstance(settings.class_weight, dict) else ()),
        settings.positive,
    ]
    awaited = [name for name in named if name is not None and training.classes.find(name) is None]
    if awaited:  # possible only in a provisional fit
        training.warn(f"The options name class {listing(awaited)}, of which no row has come yet.")
    predictor = kind.fit(training, model_options(settings.model, settings.options))
    encoder, profile = training.encoder, training.profile()
    summaries = training.summaries if kind.updates in ("summary", "append") else {}
    columns = list(dict.fromkeys([*encoder.layout.columns, *rows.target.columns]))
    where = rows.scan.where
    return FittedModel(
        settings=settings,
        classes=training.classes.settled(),
        encoder=encoder,
        predictor=predictor,
        policy=Policy(),
        kappa=training.kappa,
        class_rows=training.class_rows,
        profile=profile,
        summaries={name: write_summary(value) for name, value in summaries.items()},
        files=provenance.record(rows.scan, rows.survey.files, columns),
        columns=columns,
        text_columns=[
            name
            for name in dict.fromkeys([*columns, *(where.columns if where else ())])
            if is_string(rows.scan.catalog.columns[name].type)
        ],
        where=where.canonical if where else None,
        closed_levels=[],
        result={
            "dropped": dict(rows.survey.dropped),
            "left_out": rows.left_out,
            "passes": training.passes,
        },
    )


def conclude(
    model: FittedModel, log: JobLog, output: ModelOutput | None
) -> tuple[FittedModel, Result]:
    """Report on a new model, and store it if it has a folder."""
    values = model.facts() | model.result | {"reused": False}
    model = model.with_result(log.result(values))
    return commit(model, output) if output else model, log.result(values)
