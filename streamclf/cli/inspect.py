from streamclf.cli import options as o
from streamclf.cli.flags import InspectFlags
from streamclf.cli.running import RunFlags, dataset, running


def command(
    data: o.Data,
    label: o.MaybeLabel = None,
    where: o.Where = None,
    table_version: o.TableVersion = None,
    *,
    options: InspectFlags,
    run: RunFlags,
) -> None:
    """Say how a fit would use the data, and what memory it needs."""
    with running(run, data):
        from streamclf.fitted.settings import FitSettings
        from streamclf.jobs.inspect.job import inspect
        from streamclf.report.models import print_inspect

        settings = FitSettings(label=label or "", **options.values())
        run.finish(
            inspect(dataset(data, where, table_version), settings, run.options()), print_inspect
        )
