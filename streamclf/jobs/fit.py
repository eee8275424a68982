"""The fit: survey the rows, hand them to a model, and keep what it learns."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from streamclf.decisions.policy import Policy
from streamclf.errors import DataError, UsageError, listing
from streamclf.features.choice import settle_levels
from streamclf.features.classes import Classes
from streamclf.features.values import is_string
from streamclf.jobs import seen
from streamclf.jobs.dataset import Dataset
from streamclf.jobs.formats.v1 import write_summary
from streamclf.jobs.leaks import leak_warnings
from streamclf.jobs.model import Model
from streamclf.jobs.result import Notes, Result
from streamclf.jobs.scan import Scan
from streamclf.jobs.settings import FitSettings
from streamclf.jobs.storing import commit, restore
from streamclf.jobs.survey import Survey, draft_features, take_survey
from streamclf.jobs.target import Split, Target
from streamclf.jobs.training import Census, TrainingRows
from streamclf.models.parts import MemoryStore, PartStore
from streamclf.models.table import model_options, predictor_class
from streamclf.runtime.runtime import Execution, start
from streamclf.storage.model_folder import ModelOutput, work_store


@dataclass(frozen=True)
class Destination:
    """Where a new model goes: a folder; or else memory, with large parts in `work_dir`."""

    url: str | None = None
    overwrite: bool = False
    work_dir: str | None = None

    @contextmanager
    def open(
        self, job: str | None, inputs: list[str], replaces: str | None = None
    ) -> Iterator[ModelOutput | None]:
        if self.url is None:
            yield None
            return
        with ModelOutput(
            self.url, job=job, inputs=inputs, overwrite=self.overwrite, replaces=replaces
        ) as output:
            yield output

    def store(self, output: ModelOutput | None) -> PartStore:
        if output:
            return output.store
        return work_store(self.work_dir) if self.work_dir else MemoryStore()


@dataclass(frozen=True)
class Surveyed:
    """Rows that are ready for any model."""

    scan: Scan
    target: Target
    survey: Survey
    census: Census
    left_out: dict[str, str]


def fit(
    data: Dataset,
    settings: FitSettings,
    execution: Execution,
    destination: Destination,
    provisional: bool = False,
) -> tuple[Model, Result]:
    """A `provisional` fit is the first of many updates, and may not have met every class."""
    notes, settings = Notes("fit"), settings.checked()
    with start(execution) as runtime:
        scan = Scan.open(data, runtime)
        with destination.open(scan.job("fit", settings.to_json()), scan.inputs) as output:
            if output and output.finished is not None:
                model = restore(output.finished)
                return model, notes.reused(model.result)
            rows = survey_rows(scan, settings, notes, provisional=provisional)
            store = destination.store(output)
            training = TrainingRows(scan, rows.target, settings, rows.census, store, notes)
            model = learn(rows, training, settings)
            notes.warn_all(leak_warnings(training))
            return conclude(model, notes, output)


def survey_rows(
    scan: Scan,
    settings: FitSettings,
    notes: Notes,
    split: Split | None = None,
    provisional: bool = False,
) -> Surveyed:
    target = Target.bind(
        scan, settings.label, settings.weight, settings.group, settings.seed, split
    )
    draft = draft_features(scan, target, settings)
    survey = take_survey(scan, target, draft)
    if not survey.rows:
        raise scan.no_rows(survey.dropped)
    classes = Classes.of(survey.labels.values, settings.positive, provisional, target.label_type)
    if len(classes) < 2 and not provisional:
        raise DataError(
            f"The label {settings.label!r} has only one class, {classes.texts[0]!r}, in the "
            f"{survey.rows:,} rows used. A fit needs two: check --label and --where."
        )
    draft = settle_levels(draft, survey.levels, settings.max_levels)
    reasons = [f"Column {name!r} is left out: {why}." for name, why in draft.left_out.items()]
    if not draft.layout.columns:
        error = DataError if reasons else UsageError
        others = [name for name in scan.selected if name not in target.columns]
        hint = f"Choose some of {listing(others)}." if others else "The data has only the label."
        raise error(" ".join(["No column is left to be a feature.", *(reasons or [hint])]))
    notes.warn_all([*scan.catalog.warnings, *reasons])
    if len(classes) > max(20, survey.rows / 2):
        notes.warn(
            f"The label has {len(classes):,} classes in {survey.rows:,} rows. If it is a quantity, "
            "make it a condition, such as 'amount > 100'."
        )
    order = classes.encode(survey.labels.values).argsort()
    class_rows, class_totals = survey.labels.rows[order], survey.labels.weights[order]
    census = Census(draft.layout, classes, class_rows, class_totals, survey.rows)
    return Surveyed(scan, target, survey, census, dict(draft.left_out))


def learn(rows: Surveyed, training: TrainingRows, settings: FitSettings) -> Model:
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
    return Model(
        settings=settings,
        classes=training.classes.settled(),
        encoder=encoder,
        predictor=predictor,
        policy=Policy(),
        kappa=training.kappa,
        class_rows=training.class_rows,
        profile=profile,
        summaries={name: write_summary(value) for name, value in summaries.items()},
        files=seen.record(rows.scan, rows.survey.files, columns),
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


def conclude(model: Model, notes: Notes, output: ModelOutput | None) -> tuple[Model, Result]:
    """Report on a new model, and store it if it has a folder."""
    values = model.facts() | model.result | {"reused": False}
    model = model.with_result(notes.result(values))
    return commit(model, output) if output else model, notes.result(values)
