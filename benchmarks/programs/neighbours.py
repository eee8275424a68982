"""Ten nearest neighbours by streamclf and its peers, from the same arrays.

Each program saves the neighbours of the first queries; the harness scores their recall. A peer is
told, off the clock, the least search effort that meets the recall. streamclf must find its own.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.programs.clock import CORES, clock

K = 10
AUDITED = 2000
RECALL_SLACK = 0.005  # for sampling error; every side is held to its target less this
Search = Callable[[np.ndarray, Any], np.ndarray]


def vectors(path: str | Path) -> np.ndarray:
    file = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
    field = file.schema_arrow.field(0)
    values, end = np.empty(file.metadata.num_rows * field.type.list_size, np.float32), 0
    for batch in file.iter_batches(1024, columns=[field.name]):
        piece = batch.column(0).flatten().to_numpy()
        values[end : (end := end + len(piece))] = piece
    return values.reshape(-1, field.type.list_size)


def training_file(queries: str | Path) -> Path:
    return Path(queries).with_name("train.parquet")


def true_radii(queries: str | Path) -> np.ndarray:
    """The squared distance to each audited query's tenth neighbour, in float64; cached."""
    cache = Path(queries).with_suffix(".radii.npy")
    if not cache.exists():
        x, q = vectors(training_file(queries)), vectors(queries)[:AUDITED].astype(float)
        best = np.full((len(q), K), np.inf)  # each less its query's own square
        lifted = np.vstack([-2 * q.T, np.ones(len(q))])
        gaps = np.empty((64, len(q)))  # it stays in the cache
        for start in range(0, len(x), len(gaps)):
            tile = x[start : start + len(gaps)].astype(float)
            own = np.matmul(
                np.column_stack([tile, np.square(tile).sum(1)]), lifted, gaps[: len(tile)]
            )
            nearer = np.flatnonzero(own.min(0) < best[:, -1])
            best[nearer] = np.sort(np.hstack([best[nearer], own[:, nearer].T]))[:, :K]
        np.save(cache, best[:, -1] + np.square(q).sum(1))
    return np.load(cache)


def recall(x: np.ndarray, q: np.ndarray, found: np.ndarray, radii: np.ndarray) -> float:
    """The share of distinct answers within the true radius, so that ties count."""
    found = np.sort(found[:AUDITED])
    pairs = zip(found, q[:AUDITED], strict=True)
    distances = np.array([np.square(x[rows] - query.astype(float)).sum(1) for rows, query in pairs])
    distinct = np.diff(found, prepend=-1) > 0
    return float((distinct & (distances <= radii[:, None] * (1 + 1e-6))).mean())


def _contest(
    queries: str,
    out: str,
    build: Callable[[np.ndarray], Search],
    target: str = "0",
    efforts: Sequence[Any] = (None,),
) -> dict[str, Any]:
    x, q = vectors(training_file(queries)), vectors(queries)
    with clock("build_and_query"):
        search = build(x)

    def meets(effort: Any) -> bool:
        found = search(q[:AUDITED], effort)
        return recall(x, q, found, true_radii(queries)) >= float(target) - RECALL_SLACK

    with clock("untimed"):
        low, high, last = 0, 0, len(efforts) - 1
        while high < last and not meets(efforts[high]):
            low, high = high + 1, min(2 * high + 1, last)
        effort = efforts[bisect_left(efforts, True, low, high, key=meets)]
    with clock("build_and_query", "query"):
        found = search(q, effort)
    np.save(Path(out, "neighbours.npy"), found[:AUDITED])
    return {"rows": len(found), "effort": effort}


def streamclf(
    queries: str, out: str, index: str, target: str | None = None, partitions: str | None = None
) -> dict[str, Any]:
    from streamclf import KNNClassifier

    labels = pq.ParquetFile(training_file(queries)).read(["label"]).column(0).to_numpy()
    options: dict[str, Any] = {} if target is None else {"recall": float(target)}

    if partitions:
        options["partition_rows"] = -(-len(labels) // int(partitions))

    def build(x: np.ndarray) -> Search:
        model = KNNClassifier(k=K, index=index, standardize=False, **options)
        model.fit(x, labels[: len(x)])
        return lambda q, _: model.kneighbors(q)[1]

    return _contest(queries, out, build)


def streamclf_running(queries: str, out: str, *options: str) -> dict[str, Any]:
    """For the targets of a running process, which has its kernels loaded."""
    from streamclf import KNNClassifier

    sample = np.random.default_rng(0).standard_normal((5000, 8), np.float32)
    model = KNNClassifier(index="cells", standardize=False, partition_rows=2500)
    model.fit(sample, np.arange(5000) % 2).kneighbors(sample)
    return streamclf(queries, out, *options)


def sklearn(queries: str, out: str) -> dict[str, Any]:
    from sklearn.neighbors import NearestNeighbors

    def build(x: np.ndarray) -> Search:
        model = NearestNeighbors(n_neighbors=K, algorithm="brute").fit(x)
        return lambda q, _: model.kneighbors(q)[1]

    return _contest(queries, out, build)


def pynndescent(queries: str, out: str, target: str) -> dict[str, Any]:
    from pynndescent import NNDescent

    def build(x: np.ndarray) -> Search:
        index = NNDescent(x, n_jobs=CORES, parallel_batch_queries=True)
        index.prepare()
        return lambda q, epsilon: index.query(q, K, epsilon)[0]

    return _contest(queries, out, build, target, [step / 40 for step in range(17)])


def faiss_flat(queries: str, out: str) -> dict[str, Any]:
    import faiss

    return _contest(queries, out, lambda x: lambda q, _: faiss.knn(q, x, K)[1])


def faiss_ivf(queries: str, out: str, target: str, cells: str) -> dict[str, Any]:
    import faiss

    def build(x: np.ndarray) -> Search:
        index = faiss.index_factory(x.shape[1], f"IVF{cells},Flat")
        index.cp.max_points_per_centroid = 64
        index.train(x)
        index.add(x)
        return lambda q, n: index.search(q, K, params=faiss.SearchParametersIVF(nprobe=n))[1]

    return _contest(queries, out, build, target, range(1, int(cells) + 1))


def faiss_pca(
    queries: str, out: str, target: str, width: str, cells: str, candidates: str
) -> dict[str, Any]:
    """Cells of a PCA sketch, with that many candidates for each neighbour ranked exactly."""
    import faiss

    def build(x: np.ndarray) -> Search:
        index = faiss.index_factory(x.shape[1], f"PCA{width},IVF{cells},Flat,RFlat")
        index.k_factor, lists = int(candidates), faiss.extract_index_ivf(index)
        lists.cp.niter, lists.cp.min_points_per_centroid = 5, 1
        index.train(x[:: max(1, len(x) // (32 * int(cells)))])
        index.add(x)

        def search(q: np.ndarray, probes: int) -> np.ndarray:
            lists.nprobe = probes
            return index.search(q, K)[1]

        return search

    return _contest(queries, out, build, target, range(1, int(cells) + 1))


def faiss_hnsw(queries: str, out: str, target: str, links: str, beam: str) -> dict[str, Any]:
    import faiss

    def build(x: np.ndarray) -> Search:
        index = faiss.IndexHNSWFlat(x.shape[1], int(links))
        index.hnsw.efConstruction = int(beam)
        index.add(x)
        return lambda q, n: index.search(q, K, params=faiss.SearchParametersHNSW(efSearch=n))[1]

    return _contest(queries, out, build, target, [round(K * 1.15**step) for step in range(30)])
