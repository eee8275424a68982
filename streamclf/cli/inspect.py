from streamclf.cli import options as o
from streamclf.cli.running import dataset, running


def command(
    data: o.Data,
    label: o.MaybeLabel = None,
    where: o.Where = None,
    features: o.Features = None,
    exclude: o.Exclude = None,
    categorical: o.Categorical = None,
    max_levels: o.MaxLevels = 1000,
    time_parts: o.TimeParts = "weekday,hour",
    scheduler: o.Scheduler = None,
    workers: o.Workers = None,
    memory_limit: o.MemoryLimit = None,
    as_json: o.AsJson = False,
    report: o.Report = None,
    quiet: o.Quiet = False,
) -> None:
    """Say how a fit would use the data, and what memory it needs."""
    with running(as_json, report, quiet, data) as reporting:
        from streamclf.jobs.inspect import inspect
        from streamclf.jobs.settings import FitSettings
        from streamclf.report.models import print_inspect

        settings = FitSettings(
            label=label or "",
            features=None if features is None else o.names(features),
            exclude=o.names(exclude),
            categorical=o.names(categorical),
            max_levels=max_levels,
            time_parts=o.names(time_parts),
        )
        execution = reporting.execution(scheduler, workers, memory_limit)
        reporting.finish(inspect(dataset(data, where), settings, execution), print_inspect)
