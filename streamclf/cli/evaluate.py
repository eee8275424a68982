from functools import partial
from typing import Annotated

from typer import Option

from streamclf.cli import options as o
from streamclf.cli.judging import Html, Require, page_writer
from streamclf.cli.running import RunFlags, dataset, running
from streamclf.options import by_class

_LABEL = "A column or a condition [the model's own]."
_KAPPA = "The class weights κ in weighted_error [the fit's]."
_BY = "Repeat the figures for each value of a column, or of an expression such as date(ts)."
_TOP = "Add how often the true class is among the N best."
_IMPORTANCE = "Add the rise in loss when each column takes other rows' values."
_COSTS = "A table of costs: true class down, predicted across."


def command(
    model: o.ModelPath,
    data: o.Data,
    where: o.Where = None,
    table_version: o.TableVersion = None,
    label: Annotated[str | None, Option("--label", metavar="LABEL", help=_LABEL)] = None,
    weight: o.Weight = None,
    class_weight: Annotated[str | None, Option(metavar="balanced|A=1,B=4", help=_KAPPA)] = None,
    costs: Annotated[str | None, Option(metavar="FILE", help=_COSTS)] = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="The positive one of two classes [the model's].")
    ] = None,
    by: Annotated[str | None, Option(metavar="COL|EXPR", help=_BY)] = None,
    top: Annotated[int | None, Option(metavar="N", help=_TOP)] = None,
    importance: Annotated[bool, Option("--importance", help=_IMPORTANCE)] = False,
    require: Require = None,
    html: Html = None,
    *,
    run: RunFlags,
) -> None:
    """Measure a model's errors on labelled rows."""
    inputs = [*data, model, *filter(None, [costs])]
    with running(run, inputs):
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.evaluate.job import EvaluateOptions, evaluate
        from streamclf.jobs.gates import enforce
        from streamclf.report.evaluation import print_evaluation
        from streamclf.report.pages import evaluation_page

        write_page = page_writer(html, run.report, inputs)
        kappa = by_class(class_weight, "--class-weight", "balanced")
        asked = EvaluateOptions(
            label, weight, kappa, costs, positive, by, require or (), top=top, importance=importance
        )
        fitted, execution = load_model(model, run.memory_limit), run.options()
        result = evaluate(fitted, dataset(data, where, table_version), asked, execution)
        write_page(partial(evaluation_page, result, fitted))
        run.finish(result, print_evaluation)
        enforce(result)
