"""Several models fitted on the same rows, and ranked on the rest."""

import math
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.errors import DataError, LimitError, UsageError, listing
from streamclf.features.scatter import Scatter
from streamclf.fitted.learning import column_warnings, conclude, learn
from streamclf.fitted.model import FittedModel
from streamclf.fitted.scoring import Scorer
from streamclf.fitted.settings import FitSettings
from streamclf.fitted.storing import restore
from streamclf.jobs.compare.tasks import NEAREST, ComparisonTask, ErrorSums
from streamclf.models.parts import MemoryStore, PartStore
from streamclf.models.table import options_class, predictor_class
from streamclf.options import flag
from streamclf.outputs import guards
from streamclf.outputs.model_folder import ModelDestination, ModelOutput, work_store
from streamclf.results import JobLog, Result
from streamclf.rows.options import DEFAULT_FOLDS
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.rows.survey import SurveyedRows, survey_rows
from streamclf.rows.target import HeldOutFold
from streamclf.rows.training import TrainingPasses
from streamclf.runtime.runtime import RunOptions, start
from streamclf.stores import file_operations
from streamclf.summaries.intervals import SIGNIFICANCE, share, wilson

# Moments give φ for nothing, and rows kept in memory would crowd k-NN's partitions out.
_FIRST = ("least-squares", "lda", "qda", "naive-bayes", "knn")

Candidates = Mapping[str, FitSettings]


def compare(
    data: Selection,
    shared: FitSettings,
    names: Sequence[str],
    execution: RunOptions,
    destination: ModelDestination,
) -> Result:
    """Each of the `shared.options` goes to the models that have it."""
    log, candidates = JobLog("compare"), _candidates(shared, names)
    log.warn_all(warning for each in candidates.values() for warning in each.warnings())
    # All share one φ, which must be scaled if any of them needs that.
    scaled = min(
        candidates.values(),
        key=lambda each: (predictor_class(each.model).scale_free, each.sparse_use != "weights"),
    )
    shared = replace(scaled, folds=shared.folds, group=shared.group)
    described = [shared.folds, shared.group, [each.to_json() for each in candidates.values()]]
    with start(execution) as runtime:
        scan = Scan.open(data, runtime)
        log.table_versions = scan.catalog.table_versions
        with destination.open(scan.job("compare", described), scan.inputs) as output:
            if output and output.finished is not None:
                return log.reused(restore(output.finished).result["comparison"])
            with _scratch(scan, execution, destination.work_dir, "knn" in candidates) as store:
                values = _contest(scan, shared, candidates, store, log)
            if output:
                values = _save(scan, shared, candidates[values["best"]], output, values, log)
    return log.result(values)


def _candidates(shared: FitSettings, names: Sequence[str]) -> Candidates:
    if not names or len(set(names)) < len(names):
        raise UsageError("--models names each model once, as in least-squares,logistic,knn.")
    known = {name: options_class(name).flags() for name in names}
    for option in shared.options:
        if not any(option in options for options in known.values()):
            raise UsageError(f"{flag(option)} applies to none of --models. Leave it out.")
    candidates = {}
    for name in names:
        options = {key: value for key, value in shared.options.items() if key in known[name]}
        own = replace(shared, model=name, options=options)
        candidates[name] = own.without_unused_folds().checked()
    return candidates


@contextmanager
def _scratch(
    scan: Scan, execution: RunOptions, work_dir: str | None, needed: bool
) -> Iterator[PartStore]:
    """A place for the candidates' large parts, which goes when they have been judged."""
    if not needed:
        if work_dir is not None:
            raise UsageError("--work-dir applies only with knn among --models. Leave it out.")
        yield MemoryStore()
        return
    if work_dir is None and scan.runtime.distributed and execution.scheduler != "processes":
        raise UsageError("On a cluster, knn needs --work-dir: a folder that all workers can reach.")
    folder = guards.resolve(work_dir or tempfile.gettempdir()) / f".streamclf-{uuid.uuid4().hex}"
    try:
        yield work_store(str(folder))
    finally:
        file_operations.remove_tree(folder)


class _SharedPasses(TrainingPasses):
    """Takes moments once, as finely as any candidate needs them, if memory allows."""

    by_class = by_fold = False

    def scatter(self, *, by_class: bool = False, by_fold: bool = False) -> Scatter:
        try:
            return super().scatter(
                by_class=by_class | self.by_class, by_fold=by_fold | self.by_fold
            )
        except LimitError:
            return super().scatter(by_class=by_class, by_fold=by_fold)


def _contest(
    scan: Scan, shared: FitSettings, candidates: Candidates, store: PartStore, log: JobLog
) -> Json:
    split = HeldOutFold(shared.folds or DEFAULT_FOLDS, 0, held_out=False)
    rows = survey_rows(scan, shared, log, split)
    models, failed, passes = _fit_all(rows, shared, candidates, store, log)
    errors, any_model = _judge(rows, models, split, log), next(iter(models.values()))
    held_out, kappa = int(errors.totals[0].sum()), np.append(any_model.kappa, 1)
    if not errors.totals[1] @ kappa:
        raise DataError(
            f"No row fell in the held-out fold, of {split.folds}. Give more rows, fewer --folds "
            "or a --group with more values."
        )
    ranking = _ranking({name: models[name] for name in candidates if name in models}, errors, kappa)
    weights, classes = errors.totals[1] * kappa, any_model.classes
    values = {
        "rows": rows.counts.rows + held_out,
        "fit_rows": rows.counts.rows,
        "held_out_rows": held_out,
        "classes": classes.to_json(),
        "dropped": dict(Counter(rows.survey.dropped) + errors.dropped),
        "best": ranking[0]["model"],
        "ranking": ranking,
        "failed": failed,
        "baseline_error": 1 - weights[:-1].max() / weights.sum(),
        "nn_error": None,
        "bayes_risk_asymptotic": None,
        "passes": passes + 1,
        "reused": False,
    }
    if NEAREST in errors.wrong:
        values["nn_error"] = error = errors.wrong[NEAREST] @ kappa / weights.sum()
        weighted = shared.weight is not None or bool(np.ptp(any_model.kappa))
        low = _bayes_floor(error, len(classes), ranking[0], weighted, log)
        values["bayes_risk_asymptotic"] = [low, ranking[0]["error"]]
    log.warn_all([*scan.fault_warnings(), *_warnings(values, errors, classes.texts)])
    return values


def _fit_all(
    rows: SurveyedRows, shared: FitSettings, candidates: Candidates, store: PartStore, log: JobLog
) -> tuple[dict[str, FittedModel], dict[str, str], int]:
    """The models, why any other could not be fitted, and the passes made."""
    passes = _SharedPasses(rows, shared.row_options, store, log)
    passes.by_class = "qda" in candidates
    passes.by_fold = candidates.get("least-squares", shared).options.get("l2") == "auto"
    passes.by_fold &= "least-squares" in candidates
    models: dict[str, FittedModel] = {}
    faults: dict[str, DataError | LimitError] = {}
    for name in sorted(candidates, key=lambda n: _FIRST.index(n) if n in _FIRST else len(_FIRST)):
        passes.job.warn = partial(_warn_of, log, name)
        try:
            models[name] = learn(rows, passes, candidates[name])
        except (DataError, LimitError) as fault:
            faults[name] = fault
            log.warn(f"{name} could not be fitted, and is not ranked: {fault}")
    if not models:
        raise next(iter(faults.values()))
    log.warn_all(column_warnings(rows, passes, shared))
    return models, {name: str(fault) for name, fault in faults.items()}, passes.count


def _warn_of(log: JobLog, name: str, message: str) -> None:
    log.warn(f"{name}: {message}")


def _judge(
    rows: SurveyedRows, models: Mapping[str, FittedModel], split: HeldOutFold, log: JobLog
) -> ErrorSums:
    scorers = {name: Scorer.bind(model, rows.scan, log) for name, model in models.items()}
    slowest = max(scorers.values(), key=lambda scorer: scorer.predictor.block_rows or 0)
    target = replace(rows.target, split=replace(split, held_out=True))
    predictors = {name: scorer.predictor for name, scorer in scorers.items()}
    task = ComparisonTask(slowest.encoder, slowest.classes, predictors, target)
    return rows.scan.reduce(task, slowest.shards(rows.scan, target.columns), "Comparing")


def _ranking(models: Mapping[str, FittedModel], errors: ErrorSums, kappa: Floats) -> list[Json]:
    """By Bonferroni's rule the intervals hold all at once, so the winner's does too."""
    _, weights, squares = errors.totals
    total, ranking = weights @ kappa, []
    for name, model in models.items():
        error = errors.wrong[name] @ kappa / total
        entry = {
            "model": name,
            "error": error,
            "interval": wilson(error, total, squares @ kappa**2, SIGNIFICANCE / len(models)),
            "balanced_error": share(errors.wrong[name], weights)[weights > 0].mean(),
            "fit": model.predictor.facts(),
        }
        ranking.append(entry)
    return sorted(ranking, key=lambda entry: entry["error"])


def _bayes_floor(
    nn_error: float, classes: int, best: Json, weighted: bool, log: JobLog
) -> float | None:
    """Cover and Hart's lower bound on the Bayes risk, where nothing here contradicts it."""
    if weighted:
        log.warn("The Bayes risk has no low end here: the bound holds only for unweighted rows.")
        return None
    guessing = (classes - 1) / classes
    low = guessing * (1 - math.sqrt(max(1 - nn_error / guessing, 0)))
    if best["error"] >= low:
        return low
    log.warn(
        f"The Bayes risk has no low end here: {best['model']} beats the bound of {low:.2%}. "
        "The bound is asymptotic, and these rows are too few for their dimension."
    )
    return None


def _warnings(values: Json, errors: ErrorSums, texts: Sequence[str]) -> Iterator[str]:
    rows, best = errors.totals[0], values["ranking"][0]
    if rows[-1]:
        yield f"{rows[-1]:,.0f} held-out rows count as errors: no fitted row has their class."
    if absent := [text for text, count in zip(texts, rows, strict=False) if not count]:
        yield f"The held-out fold has no row of class {listing(absent)}. Try fewer --folds."
    if best["interval"][1] >= values["baseline_error"] > 0:
        yield (
            f"The best model is no better than the baseline: {best['model']} has an error of "
            f"{best['error']:.2%} (up to {best['interval'][1]:.2%}), and always giving one answer "
            f"has {values['baseline_error']:.2%}."
        )


def _save(
    scan: Scan,
    shared: FitSettings,
    best: FitSettings,
    output: ModelOutput,
    values: Json,
    log: JobLog,
) -> Json:
    """Fit the winner again on all the rows. It keeps the comparison, for a run that finds it."""
    own_log = JobLog("fit")
    own_log.table_versions = log.table_versions
    settings = replace(best, folds=shared.folds, group=shared.group)
    rows = survey_rows(scan, settings, own_log)
    passes = TrainingPasses(rows, settings.row_options, output.store, own_log)
    model = learn(rows, passes, best)
    for message in own_log.warnings:
        if message not in log.warnings:
            _warn_of(log, best.model, message)
    values = values | {"passes": values["passes"] + passes.count}
    model = model.with_result(model.result | {"comparison": dict(log.result(values))})
    conclude(model, own_log, output)
    return values
