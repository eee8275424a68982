from functools import partial
from typing import Annotated

from typer import Argument, Option

from streamclf.cli import options as o
from streamclf.cli.running import Running, dataset, running
from streamclf.errors import UsageError
from streamclf.options import by_class

_DATA = "Labelled rows that were not in the fit, for the rules that need them."
_COSTS = "Least expected cost: a table, true class down the side, predicted along the top."
_PRIORS = "The Bayes rule under these class shares. It may join --costs."
_ERROR_WEIGHTS = "Least weighted sum of the classes' error rates."
_MINIMAX = "Least error rate of the worst class (needs DATA)."
_FALSE_ALARM = "Hold false alarms under α, with a guarantee (two classes; needs DATA)."
_CALIBRATE = "Fit probabilities to the scores (needs DATA). It may join any rule."
_ABSTAIN = "Predict null where the best class is less likely than P; 0 turns this off."
Text = str | None
Number = float | None


def command(
    model: o.ModelPath,
    output: o.ModelOut,
    data: Annotated[list[str] | None, Argument(metavar="[DATA...]", help=_DATA)] = None,
    costs: Annotated[Text, Option(metavar="FILE", help=_COSTS)] = None,
    priors: Annotated[Text, Option(metavar="uniform|A=0.9,B=0.1", help=_PRIORS)] = None,
    error_weights: Annotated[Text, Option(metavar="balanced|A=1,B=4", help=_ERROR_WEIGHTS)] = None,
    minimax: Annotated[bool, Option("--minimax", help=_MINIMAX)] = False,
    max_false_alarm: Annotated[Number, Option(metavar="α", help=_FALSE_ALARM)] = None,
    confidence: Annotated[Number, Option(metavar="C", help="Of that guarantee [0.95].")] = None,
    positive: Annotated[
        Text, Option(metavar="CLASS", help="The class that is an alarm [the model's].")
    ] = None,
    calibrate: Annotated[bool, Option("--calibrate", help=_CALIBRATE)] = False,
    abstain_below: Annotated[Number, Option(metavar="P", help=_ABSTAIN)] = None,
    where: o.Where = None,
    label: Annotated[Text, Option("--label", metavar="LABEL", help="In DATA [the fit's].")] = None,
    weight: o.Weight = None,
    overwrite: o.Overwrite = False,
    *,
    run: Running,
) -> None:
    """Give a model another decision rule, with no refit."""
    inputs = [*(data or []), model, *([costs] if costs else [])]
    with running(run, inputs, [output]):
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.decide.job import decide
        from streamclf.jobs.decide.options import DecideOptions
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.decisions import print_decide

        if where is not None and not data:
            raise UsageError("--where applies only to DATA, and none is given. Leave it out.")
        asked = DecideOptions(
            costs=costs,
            priors=by_class(priors, "--priors", "uniform"),
            error_weights=by_class(error_weights, "--error-weights", "balanced"),
            minimax=minimax,
            max_false_alarm=max_false_alarm,
            confidence=confidence,
            calibrate=calibrate,
            abstain_below=abstain_below,
            positive=positive,
            label=label,
            weight=weight,
        )
        rows = dataset(data, where) if data else None
        _, result = decide(
            load_model(model), rows, asked, run.options(), ModelDestination(output, overwrite)
        )
        run.finish(result, partial(print_decide, url=output))
