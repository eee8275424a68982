"""Every program that is timed, by name. A name that holds `streamclf` is our side.

A command is `streamclf ARGUMENTS`, or a function of `programs/` with its arguments. In it `{out}`
is a fresh folder, `{scheduler}` the run's cluster, a number in braces follows `--scale`, and any
other name in braces is a workload.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from benchmarks import answers
from benchmarks.payments import TEST, TRAIN
from benchmarks.programs.neighbours import RECALL_SLACK


@dataclass(frozen=True)
class Run:
    command: str
    answer: answers.Reader | None = None
    before: str | None = None  # a command that sets the stage, off the clock
    at_least: Mapping[str, float] = field(default_factory=dict)  # the quality that it must reach
    needs: str | None = None  # a module, and without it the run is skipped
    slow: bool = False  # runs only when named in full, or with --slow
    timeout: float = 240
    workers: int = 0
    env: Mapping[str, str] = field(default_factory=dict)


def _fit(data: str, options: str = "") -> str:
    options = options if "--model" in options else f"--model least-squares {options}"
    return f"streamclf fit {data} --label label -o {{out}}/model {options}"


def _predict(data: str, options: str = "") -> str:
    return f"streamclf predict {{out}}/model {data} -o {{out}}/predictions {options}"


def _released(command: str) -> str:
    return command.replace("streamclf", LAST_RELEASE, 1)


def _update(folder: str, seen: str) -> Run:
    return Run(f"streamclf update {{out}}/model {folder} -o {{out}}/model", DENSE, _fit(seen))


def _three_jobs(name: str, data: str, options: str = "") -> dict[str, Run]:
    evaluate = f"streamclf evaluate {{out}}/model {data} {options}"
    return {
        f"{name}/streamclf-fit": Run(_fit(data, options)),
        f"{name}/streamclf-predict": Run(_predict(data, options), before=SMALL_FIT),
        f"{name}/streamclf-evaluate": Run(evaluate, before=SMALL_FIT),
    }


def _on_cluster(workers: int, data: str, answer: answers.Reader | None, **more: Any) -> Run:
    """A first job has the workers import what they need, as on a cluster that is in use."""
    first = _fit("{dense-1}", "--scheduler {scheduler}").replace("/model", "/first")
    return Run(_fit(data, "--scheduler {scheduler}"), answer, first, workers=workers, **more)


def _searches(workload: str, queries: str, programs: Mapping[str, str]) -> dict[str, Run]:
    """Each program is `function [index] [recall] ...`; those given no recall must be exact."""
    runs = {}
    for name, program in programs.items():
        function, *options = program.split()
        targets = [float(word) for word in options if word.startswith("0.")]
        recall = targets[0] - RECALL_SLACK if targets else 0.999
        runs[name] = Run(
            f"neighbours.{function} {{{workload}}}/{queries}.parquet {{out}} {' '.join(options)}",
            answers.recall(workload, queries),
            at_least={"recall": recall},
            needs="faiss" if "faiss" in function else None,
            timeout=900,  # pynndescent compiles for minutes in the rehearsal
        )
    return runs


def _payments(options: str, data: str = "payments", model: str = "logistic", **more: Any) -> Run:
    fit = f'streamclf fit {{{data}}} --label fraud --where "{TRAIN}" -o {{out}}/model'
    figures = answers.quality(data, "auc average_precision log_loss", where=TEST)
    return Run(f"{fit} --model {model} --exclude txn_id,p_true,day {options}", figures, **more)


def _split_file(name: str, options: str, figure: str, model: str = "logistic") -> Run:
    fit = f"streamclf fit {{{name}}} --where \"split == 'train'\" --exclude split -o {{out}}/model"
    test = answers.quality(name, figure, where="split == 'test'")
    return Run(f"{fit} --model {model} {options}", test)


def _judged(workload: str, options: str) -> Run:
    figures = answers.quality(workload, "auc log_loss", "test.parquet")
    return Run(_fit(f"{{{workload}}}/train.parquet", options), figures)


BOOSTING = "--model boosting --trees 300"


def _sets(name: str, label: str, options: str = "") -> Run:
    fit = _split_file(name, f"--label {label} {options}", "accuracy").command
    return Run(f"guarantees.sets {{out}}/model {{{name}}} {label}", before=fit, needs="mapie")


PROBE = _fit("{probe}/train.parquet", "--model logistic")
IDS = "--exclude tags,memo --categorical user_id,merchant_id --max-levels 200000"
HASHED = (
    "--derive 'log_amount = log1p(amount)' --bins 32 --cross channel:device "
    "--hash user_id,merchant_id,tags --text memo"
)


def _routed(workload: str, index: str, partition_rows: int) -> Run:
    """Predicting from files, with a stored model."""
    options = (
        f"--model knn --k 10 --no-standardize --index {index} --partition-rows {{{partition_rows}}}"
    )
    fit = _fit(f"{{{workload}}}/train.parquet", options)
    predict = _predict(f"{{{workload}}}/queries.parquet")
    at_least = {"recall": 0.98 - RECALL_SLACK}
    return Run(predict, answers.model_recall(workload), fit, at_least, timeout=1800)


LAST_RELEASE = "last-release {last-release}"
LINEAR = _payments(f"{HASHED} --l2 1e-6").command  # the λ that auto chooses
PROBE_LDA = _fit("{probe}/train.parquet", "--model lda")  # it predicts as logistic regression does
SMALL_FIT = _fit("{thousand}", "--l2 0")
DENSE, MIXED = answers.scores("dense"), answers.scores("mixed")
FASHION = "{fashion}/train.parquet"
TREE, NETWORK = {"accuracy": 0.795}, {"accuracy": 0.871}
KNN_LIMIT, FLAT_LIMIT = "--memory-limit 530MB", "--memory-limit 500MB"
LARGE_KNN = _fit("{dense}", f"--model knn --index cells {KNN_LIMIT}")
ONE_GROUP_A_SHARD = {"DASK_STREAMCLF__SHARD_BYTES": "1"}

RUNS: dict[str, Run] = {
    "start/streamclf-help": Run("streamclf --help"),
    "start/streamclf-fit": Run(_fit("{thousand}")),
    "start/last-release": Run(_released(_fit("{thousand}"))),
    "one-row/streamclf": Run("serving.streamclf"),
    "reasons/streamclf-plain": Run(_predict("{payments}"), before=LINEAR),
    "reasons/streamclf": Run(_predict("{payments}", "--reasons 3"), before=LINEAR),
    "top/streamclf-plain": Run(_predict("{probe}/train.parquet"), before=PROBE_LDA),
    "top/streamclf": Run(_predict("{probe}/train.parquet", "--top 5"), before=PROBE_LDA),
    "precision/streamclf": Run(
        "guarantees.min_precision {out}/model {payments} 0.15", before=LINEAR
    ),
    "sets/streamclf-banking77": _sets("banking77", "category", "--text text --l2 auto"),
    "sets/streamclf-satellite": _sets("satellite", "classes"),
    "dense/streamclf": Run(_fit("{dense}"), DENSE),
    "dense/last-release": Run(_released(_fit("{dense}")), DENSE),
    "dense/sklearn": Run("linear.sklearn_ridge {dense}", needs="polars"),
    "dense/dask-array": Run("linear.dask_array {dense}"),
    "dense/floor": Run("floors.decode_and_gram {dense}"),
    "dense/dask-ml": Run("linear.dask_ml {dense}", needs="dask_ml", slow=True),
    "dense/spark": Run("linear.spark {dense}", needs="pyspark", slow=True),
    **{
        f"default/streamclf-{data}": Run(_fit(f"{{{data}}}", "--model auto"))
        for data in ("thousand", "dense", "dense-12gb")
    },
    "default/streamclf-plain-12gb": Run(_fit("{dense-12gb}")),
    "gaussian/streamclf-lda": Run(_fit("{dense}", "--model lda")),
    "gaussian/streamclf-qda": Run(_fit("{dense}", "--model qda")),
    "auto/streamclf": Run(_fit("{dense}", "--l2 auto"), DENSE),
    "auto/streamclf-small": Run(_fit("{dense-1}", "--l2 auto"), DENSE),
    "auto/sklearn": Run("linear.sklearn_ridge_cv {dense-1}", needs="polars"),
    "predict/streamclf": Run(_predict("{dense}"), answers.predictions, SMALL_FIT),
    "predict/sklearn": Run(
        "linear.sklearn_predict {thousand} {dense} {out}/predictions", answers.predictions
    ),
    "predict/floor": Run("floors.decode {dense}"),
    "large-fit/streamclf": Run(_fit("{dense-64}"), DENSE),
    "large-fit/last-release": Run(_released(_fit("{dense-64}")), DENSE),
    "large-predict/streamclf": Run(_predict("{dense-64}"), answers.predictions, SMALL_FIT),
    "large-predict/last-release": Run(
        _released(_predict("{dense-64}")), answers.predictions, _released(SMALL_FIT)
    ),
    "zarr/streamclf": Run(_fit("{dense.zarr}"), answers.scores("dense.zarr")),
    "zarr/floor": Run("floors.decode_zarr_and_gram {dense.zarr}"),
    "mixed/streamclf": Run(_fit("{mixed}"), MIXED),
    "mixed/glum": Run("linear.glum_ridge {mixed}", needs="glum"),
    "mixed/sklearn": Run("linear.sklearn_sparse_ridge {mixed}", slow=True),
    "mixed/spark": Run("linear.spark {mixed}", needs="pyspark", slow=True),
    "logistic/streamclf": Run(_fit("{mixed}", "--model logistic"), answers.objective("mixed")),
    "logistic/glum": Run("linear.glum_logistic {mixed}", needs="glum"),
    "logistic/sklearn": Run("linear.sklearn_sparse_logistic {mixed}", slow=True, timeout=150),
    "probe/streamclf": Run(
        PROBE, answers.quality("probe", "accuracy", "test.parquet"), timeout=900
    ),
    # It is told how many passes reach the peer's objective, as the peer is told its iterations.
    "probe/streamclf-until": Run(
        f"{PROBE} --max-passes 3", answers.objective("probe", "train.parquet")
    ),
    "probe/sklearn": Run("wide.sklearn_probe {probe}", timeout=900),
    "ids/streamclf": _payments(IDS),
    "ids/streamclf-auto": _payments(f"{IDS} --l2 auto"),
    "ids/full-grid": Run("wide.full_grid {payments}", slow=True, timeout=900),
    "payments/streamclf-auto": _payments(f"{HASHED} --l2 auto"),
    "payments/streamclf": _payments(f"{HASHED} --l2 2e-6"),
    "payments/streamclf-suggested": Run(
        "wide.suggested {payments} {out}", answers.quality("payments", "auc", where=TEST)
    ),
    "payments/sklearn": Run("wide.sklearn_payments {payments} 2e-6"),
    **{
        f"payments-rows/streamclf-{times}": _payments(
            f"{HASHED} --l2 2e-6 --memory-limit 1GB", data, timeout=900
        )
        for times, data in {"1x": "payments", "10x": "payments-10"}.items()
    },
    "adult/streamclf": _split_file("adult", "--label income --bins 32", "auc"),
    "banking77/streamclf": _split_file(
        "banking77", "--label category --text text --l2 auto", "accuracy"
    ),
    **_searches(
        "fashion",
        "test",
        {
            "fashion-exact/streamclf": "streamclf exact",
            "fashion-exact/sklearn": "sklearn",
            "fashion-exact/faiss": "faiss_flat",
            "fashion-nndescent/streamclf": "streamclf nndescent 0.98",
            "fashion-nndescent/pynndescent": "pynndescent 0.98",
            "fashion-auto/streamclf": "streamclf auto 0.98",
            "fashion-auto/faiss-pca": "faiss_pca 0.98 96 256 5",
            "fashion-cells/streamclf": "streamclf_running cells 0.98",
            "fashion-cells/faiss-ivf": "faiss_ivf 0.98 128",
            "fashion-cells/faiss-ivf-fine": "faiss_ivf 0.98 1024",
            "fashion-cells/faiss-hnsw": "faiss_hnsw 0.98 12 24",
        },
    ),
    **_searches(
        "embeddings",
        "test",
        {
            "embeddings/streamclf": "streamclf auto 0.98",
            "embeddings/faiss-pca": "faiss_pca 0.98 48 1024 10",
            "embeddings/faiss-ivf": "faiss_ivf 0.98 1024",
            "embeddings/faiss-hnsw": "faiss_hnsw 0.98 16 40",
        },
    ),
    **_searches(
        "clusters",
        "test",
        {
            "clusters-exact/streamclf": "streamclf exact",
            "clusters-auto/streamclf": "streamclf auto 0.98",
            "clusters-auto/faiss-ivf": "faiss_ivf 0.98 256",
            "clusters-exact/sklearn": "sklearn",
            "clusters-exact/faiss": "faiss_flat",
            "clusters-nndescent/streamclf": "streamclf nndescent 0.90",
            "clusters-nndescent/pynndescent": "pynndescent 0.90",
        },
    ),
    **_searches(
        "clusters",
        "million",
        {
            "clusters-cells/streamclf": "streamclf_running cells 0.98",
            "clusters-cells/faiss-ivf": "faiss_ivf 0.98 1024",
        },
    ),
    **_searches(
        "clusters-8m",
        "queries",
        {
            "regions/streamclf": "streamclf_running cells 0.98 32",
            "regions/faiss-ivf": "faiss_ivf 0.98 4096",
        },
    ),
    "regions/streamclf-predict": _routed("clusters-8m", "cells", 250_000),
    "regions/streamclf-predict-tenth": _routed("clusters-800k", "cells", 250_000),
    "regions-graph/streamclf": _routed("clusters-400k", "nndescent", 12_500),
    "knn-memory/streamclf-fit": Run(LARGE_KNN, answers.model_size, timeout=1800),
    "knn-memory/streamclf-predict": Run(
        _predict("{thousand}", KNN_LIMIT), before=LARGE_KNN, timeout=1800
    ),
    "tree/streamclf": Run(
        _fit(FASHION, "--model tree --max-depth 10"), answers.accuracy, at_least=TREE
    ),
    "tree/sklearn": Run("nonlinear.sklearn_tree {fashion}"),
    "tree/xgboost": Run("nonlinear.xgboost_tree {fashion}", needs="xgboost"),
    "network/streamclf": Run(
        _fit(FASHION, "--model network --hidden 100"), answers.accuracy, at_least=NETWORK
    ),
    # Like the peer's run of that name, it is told how many epochs reach the accuracy.
    "network/streamclf-until": Run(
        _fit(FASHION, "--model network --hidden 100 --epochs 6"), answers.accuracy, at_least=NETWORK
    ),
    "network/sklearn": Run("nonlinear.sklearn_network {fashion}", at_least=NETWORK),
    "network/sklearn-until": Run(
        "nonlinear.sklearn_network_until {fashion} 0.871", at_least=NETWORK
    ),
    **{
        f"{model}-rows/streamclf-{times}x": Run(
            _fit(f"{{dense-{times}}}", f"--model {model} {size} {FLAT_LIMIT}")
        )
        for model, size in {"tree": "--max-depth 4", "network": "--epochs 2"}.items()
        for times in (1, 10)
    },
    "boosting-adult/streamclf": _split_file("adult", "--label income", "auc", "boosting"),
    "boosting-payments/streamclf": _payments(
        "--hash user_id,merchant_id,tags --text memo", model="boosting"
    ),
    "flights/streamclf": _judged("flights", "--model boosting"),
    "flights/streamclf-tree": _judged("flights", "--model tree"),
    "flights/streamclf-constant": _judged("flights", "--model tree --min-leaf 1000000"),
    "flights/lightgbm": Run("boosted.lightgbm_fit {flights}"),
    "flights/lightgbm-stopped": Run("boosted.lightgbm_fit {flights} 1000"),
    "rare/streamclf-5%": _judged("rare", f"{BOOSTING} --sample-rows 50000"),
    "rare/lightgbm": Run("boosted.lightgbm_fit {rare} 300"),
    "noisy/streamclf": _judged("noisy", BOOSTING),
    "noisy/streamclf-20%": _judged("noisy", f"{BOOSTING} --sample-rows 200000"),
    "noisy/lightgbm": Run("boosted.lightgbm_fit {noisy} 300"),
    "boosting-predict/streamclf": Run(
        _predict("{noisy}/train.parquet"), before=_fit("{noisy}/test.parquet", BOOSTING)
    ),
    "boosting-predict/lightgbm": Run(
        "boosted.lightgbm_predict {out}/model {noisy}/train.parquet {out}/predictions",
        before="boosted.lightgbm_save {noisy}/test.parquet 300 {out}/model",
    ),
    "boosting-limit/streamclf": Run(
        "streamclf fit {dense-64} --label 'label < 5' --model boosting --trees 40 "
        "--memory-limit 1GB -o {out}/model",
        answers.quality("dense-test", "auc"),
        timeout=1800,
    ),
    "boosting-limit/xgboost": Run(
        "boosted.xgboost_external {dense-64} {dense-test} 40",
        needs="xgboost",
        slow=True,
        timeout=3600,
    ),
    **_three_jobs("rows-1x", "{dense-2}"),
    **_three_jobs("rows-10x", "{dense-20}"),
    **_three_jobs("limit", "{dense-64}", "--memory-limit 1GB"),
    "files/streamclf": Run(_fit("{small-files}")),
    "files/floor": Run("floors.read_small_files {small-files}"),
    "update/streamclf-early": _update("{dense-2}", "{dense-2}/part-00000.parquet"),
    "update/streamclf-late": _update("{dense}", "{dense}/part-0000* {dense}/part-0001[0-4]*"),
    "tables/streamclf-delta": Run(_fit("{dense-delta}"), DENSE, needs="deltalake"),
    "tables/streamclf-iceberg": Run(
        _fit("{dense-iceberg}/dense.metadata.json"), DENSE, needs="pyiceberg"
    ),
    **{
        f"tables/plain-{name}": Run(
            f"floors.fit_and_import {{dense}} {{out}} {module}", DENSE, needs=module.split(".")[0]
        )
        for name, module in {"delta": "deltalake", "iceberg": "pyiceberg.io.pyarrow"}.items()
    },
    "window/streamclf-slide": Run(
        "streamclf update {out}/model {dense-days} --where 'day >= 2' --sync -o {out}/model",
        DENSE,
        _fit("{dense-days}", "--where 'day <= 30' --exclude day --keep-summaries"),
    ),
    "window/streamclf-day": Run(_fit("{dense-days}", "--where 'day == 31' --exclude day")),
    "window/streamclf-refit": Run(_fit("{dense-days}", "--where 'day >= 2' --exclude day"), DENSE),
    "workers/streamclf-1": _on_cluster(1, "{dense}", DENSE),
    "workers/streamclf-2": _on_cluster(2, "{dense}", DENSE),
    "plan/streamclf-10k": _on_cluster(2, "{groups-10k}", None, env=ONE_GROUP_A_SHARD, slow=True),
    "plan/streamclf-100k": _on_cluster(
        2, "{groups-100k}", None, env=ONE_GROUP_A_SHARD, slow=True, timeout=1800
    ),
}
