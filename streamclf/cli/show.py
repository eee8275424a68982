from streamclf.cli import options as o
from streamclf.cli.running import running


def command(
    model: o.ModelPath, as_json: o.AsJson = False, report: o.Report = None, quiet: o.Quiet = False
) -> None:
    """Describe a model, and check that it is whole."""
    with running(as_json, report, quiet, [model]) as reporting:
        from streamclf.jobs.model import load_model
        from streamclf.jobs.show import show
        from streamclf.report.models import print_show

        reporting.finish(show(load_model(model)), print_show)
