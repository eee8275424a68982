from functools import partial
from typing import Annotated

from typer import Option

from streamclf.cli import learning as m
from streamclf.cli import options as o
from streamclf.cli.running import dataset, running

_MODELS = "least-squares, logistic, lda, qda, naive-bayes, knn, tree or network."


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
    folds: o.Folds = None,
    group: o.Group = None,
    random_features: Annotated[
        m.Count, Option(metavar="N", help="least-squares, logistic: fit on N random RBF features.")
    ] = None,
    bandwidth: Annotated[m.Number, Option(metavar="σ", help="Their width [from a sample].")] = None,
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
    arguments = dict(locals())
    with running(as_json, report, quiet, data, [output]) as reporting:
        from streamclf.jobs.fit import fit
        from streamclf.outputs.model_folder import ModelDestination
        from streamclf.report.models import print_fit

        settings = m.fit_settings(arguments)
        execution = reporting.execution(scheduler, workers, memory_limit)
        _, result = fit(
            dataset(data, where), settings, execution, ModelDestination(output, overwrite)
        )
        reporting.finish(result, partial(print_fit, url=output))
