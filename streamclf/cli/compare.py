from functools import partial
from typing import Annotated, Any

from typer import Option

from streamclf.cli import options as o
from streamclf.cli.judging import Html, page_writer
from streamclf.cli.running import dataset, running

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
    l2: Annotated[str | None, Option(metavar="λ|auto")] = None,
    shrinkage: Annotated[str | None, Option(metavar="S|auto")] = None,
    k: Annotated[str | None, Option("--k", metavar="N|auto")] = None,
    vote: Annotated[str | None, Option(metavar="HOW")] = None,
    metric: Annotated[str | None, Option(metavar="NAME")] = None,
    index: Annotated[str | None, Option(metavar="NAME")] = None,
    partition_rows: Annotated[int | None, Option(metavar="N")] = None,
    max_depth: Annotated[int | None, Option(metavar="N")] = None,
    min_leaf: Annotated[int | None, Option(metavar="N")] = None,
    hidden: Annotated[str | None, Option(metavar="N,M")] = None,
    epochs: Annotated[int | None, Option(metavar="N")] = None,
    loss: Annotated[str | None, Option(metavar="NAME")] = None,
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
    with running(as_json, report, quiet, data, outputs) as reporting:
        from streamclf.jobs.compare import compare
        from streamclf.jobs.fit import Destination
        from streamclf.jobs.settings import FitSettings
        from streamclf.report.comparison import print_comparison
        from streamclf.report.pages import comparison_page

        write_page = page_writer(html, report, data, outputs)
        numbers = {"l2": l2, "shrinkage": shrinkage, "k": k}
        given: dict[str, Any] = {n: text and o.number_or_word(text) for n, text in numbers.items()}
        given |= {"vote": vote, "metric": metric, "index": index, "partition_rows": partition_rows}
        given |= {"max_depth": max_depth, "min_leaf": min_leaf, "epochs": epochs, "loss": loss}
        given["hidden"] = hidden and [o.number_or_word(units) for units in hidden.split(",")]
        shared = FitSettings(
            label=label,
            options={name: value for name, value in given.items() if value is not None},
            features=None if features is None else o.names(features),
            exclude=o.names(exclude),
            categorical=o.names(categorical),
            max_levels=max_levels,
            time_parts=o.names(time_parts),
            standardize=not no_standardize,
            weight=weight,
            class_weight=o.by_class(class_weight, "--class-weight", "balanced"),
            positive=positive,
            folds=folds,
            group=group,
            seed=seed,
        )
        execution = reporting.execution(scheduler, workers, memory_limit)
        destination = Destination(output, overwrite, work_dir)
        result = compare(dataset(data, where), shared, o.names(models), execution, destination)
        write_page(partial(comparison_page, result))
        reporting.finish(result, partial(print_comparison, url=output))
