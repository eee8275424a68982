"""The rows of the table: what is set against what, how answers must agree, and the target."""

from collections.abc import Mapping
from dataclasses import dataclass, field

GB, GIB = 1e9, 2.0**30


@dataclass(frozen=True)
class Target:
    """With no peer the bounds are on the figure itself, else on a ratio of the two figures."""

    title: str
    ours: str
    peers: str = ""  # run names; of several, the best counts
    against: str = ""
    agree: Mapping[str, float] = field(default_factory=dict)  # answer -> greatest difference
    figure: str = "seconds"
    faster: float | None = None  # the least peer / ours
    within: float | None = None  # the greatest ours / peer, or the greatest figure
    over: float | None = None  # the least figure
    behind: float | None = None  # the greatest peer − ours, which takes the place of the ratio


ROWS = {"rows": 0.0}
SAME = ROWS | {"scores": 1e-8}
SCORES = ROWS | {"scores": 2e-3}  # scikit-learn and glum work in float32 here
ONE_TARGET = ROWS | {"first_scores": 2e-3}
OBJECTIVE = ROWS | {"objective": 1e-6}
PREDICTIONS = ROWS | {"class_shares": 1e-4, "predictions": 0}
ACCURACY = {"accuracy": 0.02}
MEMORY, RUNNING = "peak_bytes", "build_and_query"
JOBS = ("fit", "predict", "evaluate")
RELEASED = "version 0.1.0"
T = Target

# fmt: off
TARGETS: list[Target] = [
    T("--help", "start/streamclf-help", within=0.3),
    T("fit on 1,000 rows", "start/streamclf-fit", within=1.2),
    T("fit on 1,000 rows", "start/streamclf-fit", "start/last-release", RELEASED, ROWS, within=1),
    T("fit on 1,000 rows, memory", "start/streamclf-fit", "start/last-release", RELEASED, ROWS,
      MEMORY, within=1),
    T("predict_one, 20 columns", "one-row/streamclf", figure="record_ms", within=0.2),
    *(T(f"predict of one row, {name}", "one-row/streamclf", figure=f"{name.lower()}_ms", within=0.3)
      for name in ("NumPy", "Arrow", "pandas")),
    *(T("dense least squares", "dense/streamclf", f"dense/{peer}", name, agree,
        faster=bound.get("faster"), within=bound.get("within"))
      for peer, name, agree, bound in [
        ("sklearn", "scikit-learn through Polars", SCORES, {"faster": 3.5}),
        ("last-release", RELEASED, SAME, {"within": 1.0}),
        ("dask-array", "dask.array", SCORES, {}),
        ("dask-ml", "dask-ml, one target", ONE_TARGET, {}),
        ("spark", "Spark, one target", ONE_TARGET, {}),
        ("floor", "decode + XᵀX", ROWS, {"within": 1.3})]),
    T("dense least squares, memory", "dense/streamclf", figure=MEMORY, within=GIB),
    T("dense least squares, memory", "dense/streamclf", "dense/last-release", RELEASED, ROWS,
      MEMORY, within=1),
    *(T(f"dense {job} at 12 GB{what}", f"large-{job}/streamclf", f"large-{job}/last-release",
        RELEASED, agree, figure, within=1)
      for job, agree in [("fit", SAME), ("predict", PREDICTIONS)]
      for what, figure in [("", "seconds"), (", memory", MEMORY)]),
    *(T(f"dense {model.upper()}", f"gaussian/streamclf-{model}", "dense/streamclf",
        "our least squares", ROWS, within=bound) for model, bound in [("lda", 1.5), ("qda", 1.3)]),
    *(T(f"default fit on {name}", f"default/streamclf-{size}", plain, "our least squares", ROWS,
        within=bound) for name, size, plain, bound in [
        ("1,000 rows", "thousand", "start/streamclf-fit", 4),
        ("dense", "dense", "dense/streamclf", 8),
        ("12 GB", "dense-12gb", "default/streamclf-plain-12gb", 8)]),
    T("default fit on dense, passes", "default/streamclf-dense", "dense/streamclf",
      "our least squares", ROWS, "passes", within=1),
    T("dense --l2 auto", "auto/streamclf", "dense/streamclf", "our plain fit", SCORES, within=1.5),
    T("--l2 auto on 500,000 rows", "auto/streamclf-small", "auto/sklearn", "RidgeClassifierCV",
      ROWS | {"scores": 0.02}),
    T("dense predict", "predict/streamclf", "predict/sklearn", "pandas and scikit-learn",
      PREDICTIONS, faster=2.5),
    T("dense predict", "predict/streamclf", "predict/floor", "decode", ROWS, within=2),
    T("dense from Zarr", "zarr/streamclf", "zarr/floor", "decode + XᵀX", ROWS, within=1.5),
    T("dense from Zarr", "zarr/streamclf", "dense/streamclf", "our Parquet fit", SAME),
    T("mixed least squares", "mixed/streamclf", "mixed/glum", "glum", SCORES, faster=7),
    T("mixed least squares", "mixed/streamclf", "mixed/sklearn", "scikit-learn", SCORES),
    T("mixed least squares", "mixed/streamclf", "mixed/spark", "Spark", ONE_TARGET),
    T("mixed least squares, memory", "mixed/streamclf", figure=MEMORY, within=GIB),
    T("mixed logistic", "logistic/streamclf", "logistic/glum", "glum", OBJECTIVE, faster=5),
    T("mixed logistic", "logistic/streamclf", "logistic/sklearn", "scikit-learn", OBJECTIVE),
    T("mixed logistic, memory", "logistic/streamclf", figure=MEMORY, within=2 * GIB),
    T("probe logistic, 3 passes", "probe/streamclf-until", "probe/sklearn",
      "scikit-learn, 30 iterations", ROWS, faster=3),
    T("probe logistic, 3 passes, objective", "probe/streamclf-until", "probe/sklearn",
      "scikit-learn, 30 iterations", ROWS, "objective", within=1),
    T("probe logistic to the end, CPU", "probe/streamclf", figure="cpu", within=600),
    T("probe logistic to the end, accuracy", "probe/streamclf", figure="accuracy", over=0.89),
    T("--l2 auto on 171,000 ids", "ids/streamclf-auto", "ids/streamclf", "one fit", within=30),
    T("--l2 auto on 171,000 ids, test loss", "ids/streamclf-auto", "ids/full-grid",
      "the full grid's best", figure="log_loss", within=1.005),
    T("payments hashed, AUC", "payments/streamclf-auto", figure="auc", over=0.84),
    T("payments hashed, average precision", "payments/streamclf-auto", figure="average_precision",
      over=0.1),
    T("payments as inspect suggests, AUC", "payments/streamclf-suggested", figure="auc", over=0.81),
    T("payments hashed, at one λ", "payments/streamclf", "payments/sklearn", "scikit-learn",
      ROWS | {"auc": 0.01}, faster=3),
    T("payments on 10× the rows, time", "payments-rows/streamclf-10x",
      "payments-rows/streamclf-1x", "1× the rows", within=11),
    T("payments on 10× the rows under 1 GB, memory", "payments-rows/streamclf-10x", figure=MEMORY,
      within=GB),
    T("payments predict --reasons 3", "reasons/streamclf", "reasons/streamclf-plain",
      "our plain predict", ROWS, within=2),
    T("probe predict --top 5", "top/streamclf", "top/streamclf-plain", "our plain predict", ROWS,
      within=2),
    T("payments --min-precision 0.15, share of hindsight's recall", "precision/streamclf",
      figure="recall_kept", over=0.6),
    *(target for data in ("banking77", "satellite") for target in [
        T(f"{data} --coverage 0.9", f"sets/streamclf-{data}", figure="coverage", over=0.897),
        T(f"{data} set size over MAPIE's", f"sets/streamclf-{data}", figure="size_ratio",
          within=1.1)]),
    T("adult with --bins 32, AUC", "adult/streamclf", figure="auc", over=0.92),
    T("banking77 with --text, accuracy", "banking77/streamclf", figure="accuracy", over=0.885),
    *(T(f"{data} k-NN, {index}", f"{data}-{index}/streamclf", f"{data}-{index}/{peer}", name, ROWS,
        faster=bound.get("faster"), within=bound.get("within"))
      for data in ("fashion", "clusters") for index, peer, name, bound in [
        ("exact", "sklearn", "scikit-learn", {"faster": 1.5}),
        ("exact", "faiss", "FAISS flat", {"within": 1.1}),
        ("nndescent", "pynndescent", "bare pynndescent", {"within": 1.3})]),
    T("fashion cells, build + query", "fashion-cells/streamclf",
      "fashion-cells/faiss-ivf fashion-cells/faiss-hnsw", "FAISS IVF or HNSW", ROWS, RUNNING,
      faster=1.5),
    *(T("fashion cells, query", "fashion-cells/streamclf", f"fashion-cells/{peer}", name, ROWS,
        "query", faster=2) for peer, name in [
        ("faiss-ivf", "FAISS IVF set for build + query"),
        ("faiss-ivf-fine", "FAISS IVF set for queries alone")]),
    T("fashion cells, query", "fashion-cells/streamclf", "fashion-cells/faiss-hnsw", "FAISS HNSW",
      ROWS, "query"),
    *(T(f"{data} k-NN by default, whole process", f"{ours}/streamclf", f"{group}/faiss-{peer}",
        f"FAISS {name}", ROWS, faster=1.5)
      for data, ours, others in [
        ("fashion", "fashion-auto", "fashion-cells"), ("embeddings", "embeddings", "embeddings")]
      for group, peer, name in [
        (ours, "pca", "PCA with refinement"), (others, "ivf", "IVF"), (others, "hnsw", "HNSW")]),
    T("clusters k-NN by default, whole process", "clusters-auto/streamclf",
      "clusters-auto/faiss-ivf", "FAISS IVF", ROWS),
    *(T(f"{data} k-NN, --index auto", f"{data}-auto/streamclf", f"{data}-exact/streamclf",
        "our exact search", ROWS, within=1.1) for data in ("fashion", "clusters")),
    T("clusters cells, build + 1M queries", "clusters-cells/streamclf", "clusters-cells/faiss-ivf",
      "FAISS IVF", ROWS, RUNNING, faster=1),
    T("8M clusters, partitions visited", "regions/streamclf-predict", figure="partitions_visited",
      within=4),
    T("8M clusters, build + 1M queries", "regions/streamclf", "regions/faiss-ivf", "FAISS IVF",
      ROWS, RUNNING, faster=2),
    T("8M clusters, predict 1M", "regions/streamclf-predict", "regions/streamclf-predict-tenth",
      "a tenth of the rows", ROWS, within=3.5),
    T("400,000 clusters in 32 partitions, nndescent, predict", "regions-graph/streamclf"),
    T("k-NN under 530 MB, model size", "knn-memory/streamclf-fit", figure="model_bytes",
      over=6 * 530e6),
    *(T(f"k-NN under 530 MB, {job} memory", f"knn-memory/streamclf-{job}", figure=MEMORY,
        within=530e6) for job in ("fit", "predict")),
    T("fashion tree", "tree/streamclf", "tree/sklearn", "scikit-learn", ACCURACY, faster=3),
    T("fashion tree", "tree/streamclf", "tree/xgboost", "one XGBoost tree", ACCURACY),
    T("fashion network, early stopping", "network/streamclf", "network/sklearn",
      "MLPClassifier", ACCURACY, faster=1),
    T("fashion network until 0.871", "network/streamclf-until", "network/sklearn-until",
      "MLPClassifier", ACCURACY, faster=1),
    T("adult boosting, AUC", "boosting-adult/streamclf", figure="auc", over=0.925),
    T("payments boosting, AUC", "boosting-payments/streamclf", figure="auc", over=0.83),
    *(T("flights boosting, AUC", "flights/streamclf", f"flights/{peer}", name, figure="auc",
        behind=0.003) for peer, name in [
        ("lightgbm", "LightGBM's defaults"), ("lightgbm-stopped", "LightGBM, stopped early")]),
    T("flights tree, log loss", "flights/streamclf-tree", "flights/streamclf-constant",
      "a constant", figure="log_loss", within=1),
    *(T(f"{data} boosting on samples of {share}, AUC", f"{data}/streamclf-{share}",
        f"{data}/lightgbm", "LightGBM on all rows", figure="auc", behind=0.005)
      for data, share in [("rare", "5%"), ("noisy", "20%")]),
    T("noisy boosting", "noisy/streamclf", "noisy/lightgbm", "LightGBM", {"auc": 0.003},
      within=1.2),
    T("noisy boosting, predict", "boosting-predict/streamclf", "boosting-predict/lightgbm",
      "LightGBM", ROWS, faster=2),
    T("boosting on 12 GB under 1 GB, memory", "boosting-limit/streamclf", figure=MEMORY, within=GB),
    T("boosting on 12 GB", "boosting-limit/streamclf", "boosting-limit/xgboost",
      "XGBoost's external memory"),
    T("boosting on 12 GB, AUC", "boosting-limit/streamclf", "boosting-limit/xgboost",
      "XGBoost's external memory", figure="auc", behind=0.005),
    *(T(f"{model} on 10× the rows, memory", f"{model}-rows/streamclf-10x",
        f"{model}-rows/streamclf-1x", "1× the rows", figure=MEMORY, within=1.2)
      for model in ("tree", "network")),
    *(T(f"{job} on 10× the rows, {what}", f"rows-10x/streamclf-{job}", f"rows-1x/streamclf-{job}",
        "1× the rows", figure=figure, within=bound)
      for job in JOBS
      for what, figure, bound in [("time", "seconds", 11), ("memory", MEMORY, 1.2)]),
    *(T(f"{job} on 12 GB under 1 GB, memory", f"limit/streamclf-{job}", figure=MEMORY, within=GB)
      for job in JOBS),
    T("fit on 10,000 small files", "files/streamclf", "files/floor", "pyarrow reading them", ROWS,
      within=3),
    T("update after 15 files", "update/streamclf-late", "update/streamclf-early", "after 1 file",
      within=1.2),
    T("update after 15 files", "update/streamclf-late", "dense/streamclf", "our refit",
      {"scores": 1e-8}),
    *(T(f"dense from {name}", f"tables/streamclf-{name.lower()}", f"tables/plain-{name.lower()}",
        "the plain folder + the import", SAME, within=1.1) for name in ("Delta", "Iceberg")),
    T("30-day window slid by a day", "window/streamclf-slide", "window/streamclf-day",
      "a one-day fit", within=1.3),
    T("30-day window slid by a day", "window/streamclf-slide", "window/streamclf-refit",
      "our refit", ROWS | {"scores": 1e-9}),
    T("2 single-core workers", "workers/streamclf-2", "workers/streamclf-1", "1 worker", SAME,
      faster=1.7),
    T("2 single-core workers", "workers/streamclf-2", "dense/streamclf", "our threads", SAME,
      within=1.25),
    *(T(f"100,000 shards, {what}", "plan/streamclf-100k", "plan/streamclf-10k", "10,000 shards",
        figure=figure, within=11) for what, figure in [
        ("time", "seconds"), ("client CPU", "cpu"), ("client memory", MEMORY),
        ("scheduler CPU", "scheduler_cpu"), ("scheduler memory", "scheduler_peak_bytes"),
        ("bytes moved", "moved_bytes"), ("tasks", "tasks")]),
    T("100,000 shards, tasks", "plan/streamclf-100k", figure="tasks", within=5000),
    T("100,000 shards, scheduler CPU", "plan/streamclf-100k", figure="scheduler_cpu", within=25),
    T("dense fit on a cluster, bytes moved", "workers/streamclf-2", figure="moved_bytes"),
]
# fmt: on
