from functools import partial
from typing import Annotated

from typer import Option

from streamclf.cli import options as o
from streamclf.cli.running import RunFlags, dataset, running

_WHERE = "The rows to use from the new files [the model's last filter]."
_SYNC = "Also forget the rows that are gone, changed or filtered out, as a fresh fit would."
_DROP_RULE = "Drop a guarantee, calibration or other rule that the update would void."


def command(
    model: o.ModelPath,
    data: o.Data,
    output: o.ModelOut,
    where: Annotated[str | None, Option("--where", metavar="EXPR", help=_WHERE)] = None,
    table_version: o.TableVersion = None,
    sync: Annotated[bool, Option("--sync", help=_SYNC)] = False,
    drop_rule: Annotated[bool, Option("--drop-rule", help=_DROP_RULE)] = False,
    overwrite: o.Overwrite = False,
    *,
    run: RunFlags,
) -> None:
    """Take in new files, or forget old ones."""
    with running(run, [*data, model], [output]):
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.update import update
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.models import print_fit

        rows, destination = dataset(data, where, table_version), ModelDestination(output, overwrite)
        _, result = update(
            load_model(model, run.memory_limit),
            rows,
            run.options(),
            destination,
            sync=sync,
            drop_rule=drop_rule,
        )
        run.finish(result, partial(print_fit, url=output))
