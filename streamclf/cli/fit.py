from functools import partial
from typing import Annotated

from typer import Option

from streamclf.cli import options as o
from streamclf.cli.flags import FitFlags
from streamclf.cli.running import RunFlags, dataset, running
from streamclf.models.table import DEFAULT_MODEL, MODELS


def command(
    data: o.Data,
    label: o.Label,
    output: o.ModelOut,
    where: o.Where = None,
    table_version: o.TableVersion = None,
    model: Annotated[
        str, Option(metavar="NAME", help=f"One of {', '.join(MODELS)}.")
    ] = DEFAULT_MODEL,
    overwrite: o.Overwrite = False,
    *,
    options: FitFlags,
    run: RunFlags,
) -> None:
    """Fit a classifier."""
    with running(run, [*data, *options.files], [output]):
        from streamclf.fitted.settings import FitSettings
        from streamclf.jobs.fit import fit
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.models import print_fit

        settings = FitSettings.of(model, {"label": label, **options.values()})
        _, result = fit(
            dataset(data, where, table_version),
            settings,
            run.options(),
            ModelDestination(output, overwrite),
        )
        run.finish(result, partial(print_fit, url=output))
