from functools import partial
from typing import Annotated, Any

from typer import Option

from streamclf.cli import options as o
from streamclf.cli.running import dataset, running

_MODELS = "least-squares, logistic, lda, qda, naive-bayes, knn, tree or network."
_EMBEDDINGS = "one-hot, reduced-one-hot[:CLASS], boolean, ordinal:A,B,C or a table file."
Text = str | None
Count = int | None
Number = float | None


def command(
    data: o.Data,
    label: o.Label,
    output: o.ModelOut,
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
    model: Annotated[str, Option(metavar="NAME", help=_MODELS)] = "least-squares",
    l2: Annotated[Text, Option(metavar="λ|auto", help="The penalty on ‖θ‖².")] = None,
    penalize_intercept: Annotated[
        bool, Option("--penalize-intercept", help="Penalise the constant feature too.")
    ] = False,
    embedding: Annotated[Text, Option(metavar="ψ", help=_EMBEDDINGS)] = None,
    folds: o.Folds = None,
    group: o.Group = None,
    random_features: Annotated[
        Count, Option(metavar="N", help="least-squares, logistic: fit on N random RBF features.")
    ] = None,
    bandwidth: Annotated[Number, Option(metavar="σ", help="Their width [from a sample].")] = None,
    shrinkage: Annotated[
        Text, Option(metavar="S|auto", help="lda, qda: from 0 to 1 [auto].")
    ] = None,
    k: Annotated[Text, Option("--k", metavar="N|auto", help="knn: neighbours [5].")] = None,
    vote: Annotated[Text, Option(metavar="HOW", help="knn: uniform (default) or distance.")] = None,
    metric: Annotated[
        Text, Option(metavar="NAME", help="knn: euclidean (default), cosine or manhattan.")
    ] = None,
    index: Annotated[
        Text, Option(metavar="NAME", help="knn: auto (default), exact, nndescent or cells.")
    ] = None,
    recall: Annotated[Number, Option(metavar="R", help="knn: the recall to reach [0.98].")] = None,
    partition_rows: Annotated[
        Count, Option(metavar="N", help="knn: rows in a partition [from the memory].")
    ] = None,
    max_depth: Annotated[Count, Option(metavar="N", help="tree: levels of splits [10].")] = None,
    min_leaf: Annotated[Count, Option(metavar="N", help="tree: least rows in a leaf [1].")] = None,
    hidden: Annotated[Text, Option(metavar="N,M", help="network: units by layer [100].")] = None,
    epochs: Annotated[Count, Option(metavar="N", help="network: most passes [200].")] = None,
    learning_rate: Annotated[
        Number, Option(metavar="RATE", help="network: Adam's step size [0.001].")
    ] = None,
    loss: Annotated[Text, Option(metavar="NAME", help="tree, network: square or logistic.")] = None,
    seed: o.Seed = 0,
    scheduler: o.Scheduler = None,
    workers: o.Workers = None,
    memory_limit: o.MemoryLimit = None,
    overwrite: o.Overwrite = False,
    as_json: o.AsJson = False,
    report: o.Report = None,
    quiet: o.Quiet = False,
) -> None:
    """Fit a classifier."""
    with running(as_json, report, quiet, data, [output]) as reporting:
        from streamclf.jobs.fit import Destination, fit
        from streamclf.jobs.settings import FitSettings
        from streamclf.report.models import print_fit

        numbers = {"l2": l2, "shrinkage": shrinkage, "k": k}
        given: dict[str, Any] = {
            **{name: text and o.number_or_word(text) for name, text in numbers.items()},
            "penalize_intercept": penalize_intercept or None,
            "embedding": embedding,
            "vote": vote,
            "metric": metric,
            "index": index,
            "recall": recall,
            "partition_rows": partition_rows,
            "max_depth": max_depth,
            "min_leaf": min_leaf,
            "hidden": hidden and [o.number_or_word(units) for units in hidden.split(",")],
            "epochs": epochs,
            "learning_rate": learning_rate,
            "loss": loss,
        }
        settings = FitSettings(
            label=label,
            model=model,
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
            random_features=random_features,
            bandwidth=bandwidth,
        )
        execution = reporting.execution(scheduler, workers, memory_limit)
        _, result = fit(dataset(data, where), settings, execution, Destination(output, overwrite))
        reporting.finish(result, partial(print_fit, url=output))
