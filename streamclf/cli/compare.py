from functools import partial
from typing import Annotated

from typer import Option

from streamclf.cli import options as o
from streamclf.cli.flags import CompareFlags, RankingFlags
from streamclf.cli.judging import Html, page_writer
from streamclf.cli.running import RunFlags, dataset, running
from streamclf.errors import UsageError
from streamclf.expressions.names import names
from streamclf.jobs.compare.options import CompareOptions
from streamclf.models.table import DEFAULT_MODEL

_OUT = "Fit the best model on all the rows, and save it here."
_WORK = "knn: where its partitions lie meanwhile [a temporary folder]."


def command(
    data: o.Data,
    label: o.Label,
    models: Annotated[list[str], Option(metavar="A,B,C", help="Names as for fit's --model.")],
    output: Annotated[str | None, Option("--output", "-o", metavar="MODEL", help=_OUT)] = None,
    where: o.Where = None,
    table_version: o.TableVersion = None,
    work_dir: Annotated[str | None, Option(metavar="DIR", help=_WORK)] = None,
    html: Html = None,
    overwrite: o.Overwrite = False,
    *,
    ranking: RankingFlags,
    options: CompareFlags,
    run: RunFlags,
) -> None:
    """Rank models on held-out rows, and save the best.

    One fold of --folds is held out, or the rows of --holdout. A model's option goes to the models
    that have it.
    """
    inputs, outputs = [*data, *options.files], [] if output is None else [output]
    with running(run, inputs, outputs):
        from streamclf.fitted.settings import FitSettings
        from streamclf.jobs.compare.job import compare
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.comparison import print_comparison
        from streamclf.report.pages import comparison_page

        if overwrite and output is None:
            raise UsageError("--overwrite is for the saved model. Give -o too, or leave it out.")
        write_page = page_writer(html, run.report, inputs, outputs)
        shared = FitSettings.of(DEFAULT_MODEL, {"label": label, **options.values()})
        destination = ModelDestination(output, overwrite, work_dir)
        rows, asked = dataset(data, where, table_version), CompareOptions(**ranking.values())
        result = compare(rows, shared, names(models), run.options(), destination, asked)
        write_page(partial(comparison_page, result))
        run.finish(result, partial(print_comparison, url=output))
