from functools import partial

from streamclf.cli import options as o
from streamclf.cli.judging import Html, page_writer
from streamclf.cli.running import running


def command(
    model: o.ModelPath,
    html: Html = None,
    as_json: o.AsJson = False,
    report: o.Report = None,
    quiet: o.Quiet = False,
) -> None:
    """Describe a model, and check that it is whole."""
    with running(as_json, report, quiet, [model]) as reporting:
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.show import show
        from streamclf.report.models import print_show
        from streamclf.report.pages import model_page

        write_page, fitted = page_writer(html, report, [model]), load_model(model)
        result = show(fitted)
        write_page(partial(model_page, result, fitted))
        reporting.finish(result, print_show)
