from functools import partial

from streamclf.cli import options as o
from streamclf.cli.judging import Html, page_writer
from streamclf.cli.running import ReportFlags, running


def command(
    model: o.ModelPath,
    html: Html = None,
    *,
    run: ReportFlags,
) -> None:
    """Describe a model, and check that it is whole."""
    with running(run, [model]):
        from streamclf.fitted.storing import load_model
        from streamclf.jobs.show import show
        from streamclf.report.models import print_show
        from streamclf.report.pages import model_page

        write_page, fitted = page_writer(html, run.report, [model]), load_model(model)
        result = show(fitted)
        write_page(partial(model_page, result, fitted))
        run.finish(result, print_show)
