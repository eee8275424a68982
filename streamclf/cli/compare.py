from functools import partial
from typing import Annotated

from typer import Option

from streamclf.cli import learning as m
from streamclf.cli import options as o
from streamclf.cli.judging import Html, page_writer
from streamclf.cli.running import dataset, running
from streamclf.errors import UsageError
from streamclf.expressions.names import names

_OUT = "Fit the best model on all the rows, and save it here."
_WORK = "knn: where its partitions lie meanwhile [a temporary folder]."


def command(
    data: o.Data,
    label: o.Label,
    models: Annotated[list[str], Option(metavar="A,B,C", help="Names as for fit's --model.")],
    output: Annotated[str | None, Option("--output", "-o", metavar="MODEL", help=_OUT)] = None,
    where: o.Where = None,
    features: o.Features = None,
    exclude: o.Exclude = None,
    categorical: o.Categorical = None,
    max_levels: o.MaxLevels = 1000,
    time_parts: o.TimeParts = "weekday,hour",
    no_standardize: o.NoStandardize = False,
    weight: o.Weight = None,
    class_weight: o.ClassWeight = None,
    positive: o.Positive = None,
    folds: Annotated[int | None, Option(metavar="N", help="Hold out one row in N [5].")] = None,
    group: o.Group = None,
    l2: m.L2 = None,
    penalize_intercept: m.PenalizeIntercept = False,
    embedding: m.Embedding = None,
    shrinkage: m.Shrinkage = None,
    k: m.K = None,
    vote: m.Vote = None,
    metric: m.Metric = None,
    index: m.Index = None,
    recall: m.Recall = None,
    partition_rows: m.PartitionRows = None,
    max_depth: m.MaxDepth = None,
    min_leaf: m.MinLeaf = None,
    hidden: m.Hidden = None,
    epochs: m.Epochs = None,
    learning_rate: m.LearningRate = None,
    loss: m.Loss = None,
    work_dir: Annotated[str | None, Option(metavar="DIR", help=_WORK)] = None,
    seed: o.Seed = 0,
    html: Html = None,
    scheduler: o.Scheduler = None,
    workers: o.Workers = None,
    memory_limit: o.MemoryLimit = None,
    overwrite: o.Overwrite = False,
    as_json: o.AsJson = False,
    report: o.Report = None,
    quiet: o.Quiet = False,
) -> None:
    """Rank models on held-out rows, and save the best.

    The options from --l2 to --loss are those of fit. Each goes to the models that have it.
    """
    outputs = [] if output is None else [output]
    arguments = dict(locals())
    with running(as_json, report, quiet, data, outputs) as reporting:
        from streamclf.jobs.compare.job import compare
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.comparison import print_comparison
        from streamclf.report.pages import comparison_page

        if overwrite and output is None:
            raise UsageError("--overwrite is for the saved model. Give -o too, or leave it out.")
        write_page = page_writer(html, report, data, outputs)
        shared = m.fit_settings(arguments)
        execution = reporting.execution(scheduler, workers, memory_limit)
        destination = ModelDestination(output, overwrite, work_dir)
        result = compare(dataset(data, where), shared, names(models), execution, destination)
        write_page(partial(comparison_page, result))
        reporting.finish(result, partial(print_comparison, url=output))
