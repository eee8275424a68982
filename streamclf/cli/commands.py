"""The commands. A function `NAME_command` is `streamclf NAME`.

Each imports its job only when it runs, so that `--help` is quick.
"""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from streamclf.cli.flags import CompareFlags, DecideFlags, FitFlags, InspectFlags, RankingFlags
from streamclf.cli.running import (
    LabelledRowFlags,
    NewRowFlags,
    ReportFlags,
    RowFlags,
    RunFlags,
    page_writer,
    running,
)
from streamclf.errors import UsageError
from streamclf.expressions.names import names
from streamclf.jobs.compare.options import CompareOptions
from streamclf.jobs.decide.options import DecideOptions
from streamclf.models.table import AUTO, MODELS
from streamclf.options import by_class, flag

Data = Annotated[
    list[str],
    Argument(
        metavar="DATA...", help="Parquet, CSV, JSON Lines, Zarr, Delta or Iceberg: paths or URLs."
    ),
]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model's folder.")]
ModelOut = Annotated[str, Option("--output", "-o", metavar="MODEL", help="The folder to write.")]

Overwrite = Annotated[bool, Option("--overwrite", help="Replace another job's output.")]

_LABEL = "What to predict: a column, or a condition such as 'delay > 15'."
Label = Annotated[str, Option("--label", metavar="LABEL", help=_LABEL)]
MaybeLabel = Annotated[str | None, Option("--label", metavar="LABEL", help=_LABEL)]
Weight = Annotated[str | None, Option(metavar="COL", help="A column of row weights.")]
_REQUIRE = "Exit 4 unless this holds, such as 'rows > 0'. May be repeated."
Require = Annotated[list[str] | None, Option(metavar="'KEY OP NUMBER'", help=_REQUIRE)]
Html = Annotated[str | None, Option(metavar="FILE", help="Write a page with tables and charts.")]
_MODEL = f"auto chooses on a sample. Or one of {', '.join(MODELS)}."
_SYNC = "Also forget the rows that are gone, changed or filtered out, as a fresh fit would."
_DROP_RULE = "Drop a guarantee, calibration or other rule that the update would void."
_REPEATS = "Take in new files even if their rows repeat those that the model has."
_DATA = "Rows that were not in the fit, for the rules that need them."
_OWN_LABEL = "A column or a condition [the model's own]."
_KAPPA = "The class weights in weighted_error [the fit's]."
_POSITIVE = "The positive one of two classes [the model's]."
_JUDGED = "A model's folder, or predictions that `predict` wrote."
_TRUTH = "For a model, labelled rows. For predictions, a table of labels to join by --on."
_AGAINST = "Add the gains over this other model, on the same rows."
_BY = "Repeat the figures for each value of a column, or of an expression such as date(ts)."
_TOP = "Add how often the true class is among the N best."
_IMPORTANCE = "Add the rise in loss when each column takes other rows' values."
_COSTS = "A table of costs: true class down, predicted across."
_BEST_OUT = "Fit the best model on all the rows, and save it here."
_WORK = "knn: where its partitions lie meanwhile [a temporary folder]."
_REASONS = "Add the N columns that add most to each row's margin."
_KEYS = "Write hive folders by these input columns, or by prediction."
_OUT = "A folder of Parquet parts, a Delta table (.delta) or a Zarr group (.zarr)."
_APPEND = "Keep what OUT holds, but for the partitions that this job writes."
_CHECK = "Write nothing unless ONNX Runtime agrees with the model on these rows."
_NEIGHBORS = "knn: add the lists neighbor_ids and neighbor_distances."


def inspect_command(
    data: Data,
    label: MaybeLabel = None,
    *,
    rows: LabelledRowFlags,
    options: InspectFlags,
    run: RunFlags,
) -> None:
    """Say how a fit would use the data, and what memory it needs."""
    with running(run, [*data, *rows.files]):
        from streamclf.fitted.settings import FitSettings
        from streamclf.jobs.inspect import inspect
        from streamclf.report.models import print_inspect

        if rows.labels and not label:
            raise UsageError("--labels is for --label to read. Give both, or neither.")
        settings = FitSettings(label=label or "", **options.values())
        run.finish(inspect(rows.select(data), settings, run.options()), print_inspect)


def fit_command(
    data: Data,
    label: Label,
    output: ModelOut,
    *,
    rows: LabelledRowFlags,
    model: Annotated[str, Option(metavar="NAME", help=_MODEL)] = AUTO,
    overwrite: Overwrite = False,
    options: FitFlags,
    run: RunFlags,
) -> None:
    """Fit a classifier. It needs only DATA, --label and -o."""
    with running(run, [*data, *rows.files, *options.files], [output]):
        from streamclf.fitted.settings import FitSettings
        from streamclf.jobs.fit import fit
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.models import print_fit

        settings = FitSettings.of(model, {"label": label, **options.values()})
        destination = ModelDestination(output, overwrite)
        _, result = fit(rows.select(data), settings, run.options(), destination)
        run.finish(result, partial(print_fit, url=output))


def update_command(
    model: ModelPath,
    data: Data,
    output: ModelOut,
    *,
    rows: NewRowFlags,
    sync: Annotated[bool, Option("--sync", help=_SYNC)] = False,
    drop_rule: Annotated[bool, Option("--drop-rule", help=_DROP_RULE)] = False,
    allow_repeats: Annotated[bool, Option("--allow-repeats", help=_REPEATS)] = False,
    overwrite: Overwrite = False,
    run: RunFlags,
) -> None:
    """Take in new files, or forget old ones."""
    with running(run, [*data, model, *rows.files], [output]):
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.update import update
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.models import print_fit

        new, destination = rows.select(data), ModelDestination(output, overwrite)
        fitted = load_model(model, run.memory_limit)
        switches = {"sync": sync, "drop_rule": drop_rule, "allow_repeats": allow_repeats}
        _, result = update(fitted, new, run.options(), destination, **switches)
        run.finish(result, partial(print_fit, url=output))


def decide_command(
    model: ModelPath,
    output: ModelOut,
    data: Annotated[list[str] | None, Argument(metavar="[DATA...]", help=_DATA)] = None,
    *,
    rows: LabelledRowFlags,
    overwrite: Overwrite = False,
    options: DecideFlags,
    run: RunFlags,
) -> None:
    """Set a model's threshold or other rule, with no refit."""
    with running(run, [*(data or []), model, *rows.files, *options.files], [output]):
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.decide.job import decide
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.models import print_decide

        for name, value in vars(rows).items():
            if value is not None and not data:
                raise UsageError(
                    f"{flag(name)} applies only to DATA, and none is given. Leave it out."
                )
        asked = DecideOptions(**options.values())
        selected = rows.select(data) if data else None
        fitted = load_model(model, run.memory_limit)
        destination = ModelDestination(output, overwrite)
        _, result = decide(fitted, selected, asked, run.options(), destination)
        run.finish(result, partial(print_decide, url=output))


def evaluate_command(
    model: Annotated[str, Argument(metavar="MODEL|SCORES", help=_JUDGED)],
    data: Annotated[list[str] | None, Argument(metavar="[DATA...|LABELS]", help=_TRUTH)] = None,
    *,
    rows: LabelledRowFlags,
    label: Annotated[str | None, Option("--label", metavar="LABEL", help=_OWN_LABEL)] = None,
    weight: Weight = None,
    class_weight: Annotated[str | None, Option(metavar="balanced|A=1,B=4", help=_KAPPA)] = None,
    costs: Annotated[str | None, Option(metavar="FILE", help=_COSTS)] = None,
    positive: Annotated[str | None, Option(metavar="CLASS", help=_POSITIVE)] = None,
    against: Annotated[str | None, Option(metavar="OTHER", help=_AGAINST)] = None,
    by: Annotated[str | None, Option(metavar="COL|EXPR", help=_BY)] = None,
    top: Annotated[int | None, Option(metavar="N", help=_TOP)] = None,
    importance: Annotated[bool, Option("--importance", help=_IMPORTANCE)] = False,
    require: Require = None,
    html: Html = None,
    run: RunFlags,
) -> None:
    """Judge a model, or stored predictions, on labelled rows."""
    inputs = [*(data or []), model, *rows.files, *filter(None, [costs, against])]
    with running(run, inputs):
        from streamclf.cli.evaluating import evaluate_either
        from streamclf.jobs.evaluate.job import EvaluateOptions
        from streamclf.jobs.gates import enforce
        from streamclf.report.evaluation import print_evaluation
        from streamclf.report.pages import evaluation_page

        write_page = page_writer(html, run.report, inputs)
        kappa = by_class(class_weight, "--class-weight", "balanced")
        asked = EvaluateOptions(
            label, weight, kappa, costs, positive, by, require or (), top=top, importance=importance
        )
        result, fitted = evaluate_either(model, data or [], against, rows, asked, run)
        write_page(partial(evaluation_page, result, fitted))
        run.finish(result, print_evaluation)
        enforce(result)


def compare_command(
    data: Data,
    label: Label,
    models: Annotated[list[str], Option(metavar="A,B,C", help="Names as for fit's --model.")],
    output: Annotated[str | None, Option("--output", "-o", metavar="MODEL", help=_BEST_OUT)] = None,
    *,
    rows: LabelledRowFlags,
    work_dir: Annotated[str | None, Option(metavar="DIR", help=_WORK)] = None,
    html: Html = None,
    overwrite: Overwrite = False,
    ranking: RankingFlags,
    options: CompareFlags,
    run: RunFlags,
) -> None:
    """Rank models on held-out rows, and save the best.

    One fold of --folds is held out, or the rows of --holdout. A model's option goes to the models
    that have it.
    """
    inputs, outputs = [*data, *rows.files, *options.files], [] if output is None else [output]
    with running(run, inputs, outputs):
        from streamclf.fitted.settings import FitSettings
        from streamclf.jobs.compare.job import compare
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.evaluation import print_comparison
        from streamclf.report.pages import comparison_page

        if overwrite and output is None:
            raise UsageError("--overwrite is for the saved model. Give -o too, or leave it out.")
        write_page = page_writer(html, run.report, inputs, outputs)
        shared = FitSettings.of(AUTO, {"label": label, **options.values()})
        destination = ModelDestination(output, overwrite, work_dir)
        selected, asked = rows.select(data), CompareOptions(**ranking.values())
        result = compare(selected, shared, names(models), run.options(), destination, asked)
        write_page(partial(comparison_page, result))
        run.finish(result, partial(print_comparison, url=output))


def predict_command(
    model: ModelPath,
    data: Data,
    output: Annotated[str, Option("--output", "-o", metavar="OUT", help=_OUT)],
    *,
    rows: RowFlags,
    keep: Annotated[
        list[str] | None, Option(metavar="A,B", help="Columns to copy, such as an id.")
    ] = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    scores: Annotated[bool, Option("--scores", help="Add each class's raw score.")] = False,
    embedded: Annotated[bool, Option("--embedded", help="Add the fitted class vector.")] = False,
    top: Annotated[int | None, Option(metavar="N", help="Add lists of the N best classes.")] = None,
    reasons: Annotated[int | None, Option(metavar="N", help=_REASONS)] = None,
    neighbors: Annotated[bool, Option("--neighbors", help=_NEIGHBORS)] = False,
    partition_by: Annotated[list[str] | None, Option(metavar="A,B", help=_KEYS)] = None,
    append: Annotated[bool, Option("--append", help=_APPEND)] = False,
    require: Require = None,
    overwrite: Overwrite = False,
    run: RunFlags,
) -> None:
    """Write a prediction for each row."""
    with running(run, [*data, model], [output]):
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.gates import enforce, passed
        from streamclf.jobs.predict.columns import OutputColumns
        from streamclf.jobs.predict.job import predict
        from streamclf.report.evaluation import print_drift
        from streamclf.report.models import print_predict

        selected, keys = rows.select(data), names(partition_by)
        wanted = OutputColumns(names(keep), proba, scores, embedded, top, reasons, neighbors, keys)
        fitted = load_model(model, run.memory_limit)
        gates = require or ()
        result = predict(fitted, selected, output, wanted, run.options(), overwrite, gates, append)
        printer = partial(print_predict, url=output) if passed(result) else print_drift
        run.finish(result, printer)
        enforce(result)


def export_command(
    model: ModelPath,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")
    ],
    *,
    check: Annotated[list[str] | None, Option(metavar="DATA", help=_CHECK)] = None,
    rows: RowFlags,
    run: RunFlags,
) -> None:
    """Write a model as one ONNX graph, from raw columns to decisions."""
    with running(run, [model, *(check or [])], [output]):
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.export import export
        from streamclf.report.models import print_export

        for name, value in vars(rows).items():
            if value is not None and not check:
                raise UsageError(f"{flag(name)} applies only to --check. Give both, or neither.")
        fitted, selected = load_model(model, run.memory_limit), check and rows.select(check)
        result = export(fitted, output, selected or None, run.options())
        run.finish(result, partial(print_export, url=output))


def show_command(model: ModelPath, *, html: Html = None, run: ReportFlags) -> None:
    """Describe a model, and check that it is whole."""
    with running(run, [model]):
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.show import show
        from streamclf.report.models import print_show
        from streamclf.report.pages import model_page

        write_page, fitted = page_writer(html, run.report, [model]), load_model(model)
        result = show(fitted)
        write_page(partial(model_page, result, fitted))
        run.finish(result, print_show)


def warmup_command(run: ReportFlags) -> None:
    """Compile every kernel now, so that no later job has to.

    Run it once on each machine or image. NUMBA_CACHE_DIR sets where the compiled code is kept.
    """
    with running(run):
        from streamclf.jobs.warmup import warm_up

        result = warm_up(run.progress())
        run.finish(result, lambda _: print(f"Ready after {result.seconds:.0f} s."))
