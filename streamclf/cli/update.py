from functools import partial
from typing import Annotated

from typer import Option

from streamclf.cli import options as o
from streamclf.cli.running import dataset, running

_WHERE = "The rows to use from the new files [the model's last filter]."


def command(
    model: o.ModelPath,
    data: o.Data,
    output: o.ModelOut,
    where: Annotated[str | None, Option("--where", metavar="EXPR", help=_WHERE)] = None,
    scheduler: o.Scheduler = None,
    workers: o.Workers = None,
    memory_limit: o.MemoryLimit = None,
    overwrite: o.Overwrite = False,
    as_json: o.AsJson = False,
    report: o.Report = None,
    quiet: o.Quiet = False,
) -> None:
    """Take in new files without reading the old ones."""
    with running(as_json, report, quiet, [*data, model], [output]) as reporting:
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.update.job import update
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.models import print_fit

        rows, execution = (
            dataset(data, where),
            reporting.execution(scheduler, workers, memory_limit),
        )
        _, result = update(load_model(model), rows, execution, ModelDestination(output, overwrite))
        reporting.finish(result, partial(print_fit, url=output))
