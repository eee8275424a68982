from streamclf.cli import learning as m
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
    arguments = dict(locals())
    with running(as_json, report, quiet, data) as reporting:
        from streamclf.jobs.inspect import inspect
        from streamclf.report.models import print_inspect

        settings = m.fit_settings(arguments)
        execution = reporting.execution(scheduler, workers, memory_limit)
        reporting.finish(inspect(dataset(data, where), settings, execution), print_inspect)
