from functools import partial
from typing import Annotated

from typer import Option

from streamclf.cli import options as o
from streamclf.cli.judging import Require
from streamclf.cli.running import RunFlags, dataset, running
from streamclf.expressions.names import names

_REASONS = "Add the N columns that add most to each row's margin."
_KEYS = "Write hive folders by these input columns, or by prediction."
_OUT = "A folder of Parquet parts, or a Zarr group if it ends in .zarr."
_NEIGHBORS = "knn: add the lists neighbor_ids and neighbor_distances."


def command(
    model: o.ModelPath,
    data: o.Data,
    output: Annotated[str, Option("--output", "-o", metavar="OUT", help=_OUT)],
    where: o.Where = None,
    table_version: o.TableVersion = None,
    keep: Annotated[list[str] | None, Option(metavar="A,B", help="Input columns to copy.")] = None,
    proba: Annotated[bool, Option("--proba", help="Add proba_<class>.")] = False,
    scores: Annotated[bool, Option("--scores", help="Add score_<class>.")] = False,
    embedded: Annotated[bool, Option("--embedded", help="Add ŷ, under square loss.")] = False,
    top: Annotated[int | None, Option(metavar="N", help="Add lists of the N best classes.")] = None,
    reasons: Annotated[int | None, Option(metavar="N", help=_REASONS)] = None,
    neighbors: Annotated[bool, Option("--neighbors", help=_NEIGHBORS)] = False,
    partition_by: Annotated[list[str] | None, Option(metavar="A,B", help=_KEYS)] = None,
    require: Require = None,
    overwrite: o.Overwrite = False,
    *,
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

        rows = dataset(data, where, table_version)
        keys = names(partition_by)
        wanted = OutputColumns(names(keep), proba, scores, embedded, top, reasons, neighbors, keys)
        result = predict(
            load_model(model, run.memory_limit),
            rows,
            output,
            wanted,
            run.options(),
            overwrite,
            require or (),
        )
        printer = partial(print_predict, url=output) if passed(result) else print_drift
        run.finish(result, printer)
        enforce(result)
