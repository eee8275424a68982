from functools import partial
from typing import Annotated

from typer import Argument

from streamclf.cli import options as o
from streamclf.cli.flags import DecideFlags
from streamclf.cli.running import RunFlags, dataset, running
from streamclf.errors import UsageError
from streamclf.jobs.decide.options import DecideOptions

_DATA = "Rows that were not in the fit, for the rules that need them."


def command(
    model: o.ModelPath,
    output: o.ModelOut,
    data: Annotated[list[str] | None, Argument(metavar="[DATA...]", help=_DATA)] = None,
    where: o.Where = None,
    table_version: o.TableVersion = None,
    overwrite: o.Overwrite = False,
    *,
    options: DecideFlags,
    run: RunFlags,
) -> None:
    """Give a model another decision rule, with no refit."""
    with running(run, [*(data or []), model, *options.files], [output]):
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.decide.job import decide
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.decisions import print_decide

        for name, value in (("--where", where), ("--table-version", table_version)):
            if value is not None and not data:
                raise UsageError(f"{name} applies only to DATA, and none is given. Leave it out.")
        asked = DecideOptions(**options.values())
        rows = dataset(data, where, table_version) if data else None
        _, result = decide(
            load_model(model, run.memory_limit),
            rows,
            asked,
            run.options(),
            ModelDestination(output, overwrite),
        )
        run.finish(result, partial(print_decide, url=output))
