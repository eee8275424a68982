"""The approximate k-NN index that uses pynndescent's neighbour graph, stored as plain arrays.

pynndescent is given only distinct, centred, writable float32 points and the euclidean metric. It
misses neighbours among duplicate or uncentred points, and recompiles for another type or metric.
"""

import threading
import warnings
from collections.abc import Mapping
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import StreamclfWarning
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.search.exact_search import ExactSearch
from streamclf.models.knn.search.index import checked, checked_starts, frame_of, framed, require

COMPILING = (
    "Compiling pynndescent, which takes about 3 minutes the first time. "
    "`streamclf warmup` does this ahead of a job."
)
GRAPH_NEIGHBOURS = 30
LEAST_CANDIDATES = 10  # with fewer, the graph search stops at its first local minimum
QUERY_BATCH = 512  # a search holds the GIL, so a long one would block a Dask worker's heartbeat
# When recall is measured, a query that equals a vertex is searched again without its edges.
# Such queries go in batches of max(16, 1% of the vertices), so that most of the graph stays intact.
LEAST_CUT, MOST_CUT_SHARE = 16, 0.01
_TRIAL_QUERIES = 4

# Only one thread may build at a time: numba's workqueue layer aborts if parallel kernels overlap.
_BUILDING = threading.Lock()


class NNDescentIndex:
    """A neighbour graph that each query walks, starting from the leaves of a search tree."""

    def __init__(self, arrays: Mapping[str, Array], points: Array) -> None:
        version = checked(arrays, "graph_version", (None,), (0, 255))
        built_by = bytes(version.astype(np.uint8)).decode(errors="replace")
        if built_by.split(".")[:2] != _version().split(".")[:2]:  # patch releases are compatible
            warnings.warn(
                f"This model's graphs come from pynndescent {built_by!r}, so {_version()} rebuilds "
                "each as it is loaded, and the recall may differ. Fit the model again.",
                StreamclfWarning,
                stacklevel=2,
            )
            arrays = self.build(points, np.arange(len(points)), seed=0, threads=1)[1]
        self._arrays = _checked(arrays, *points.shape)
        self._frame = (self._arrays["graph_origin"], float(self._arrays["graph_scale"][0]))
        self._vertices = framed(points, self._arrays["graph_order"], *self._frame)
        self._lock = threading.Lock()  # pynndescent's searches share buffers, so must not overlap
        self._restored: Any = None

    @staticmethod
    def build(
        points: Array, chosen: Array, seed: int, threads: int
    ) -> tuple[Array, dict[str, Array]]:
        origin, scale = frame_of(points, chosen)
        index = _built(framed(points, chosen, origin, scale), seed, threads)
        tree = index._search_forest[0]
        return chosen, {
            "graph_version": np.frombuffer(_version().encode(), np.uint8),
            "graph_origin": origin,
            "graph_scale": np.array([scale]),
            "graph_order": index._vertex_order,
            "graph_starts": index._search_graph.indptr,
            "graph_edges": index._search_graph.indices.astype(np.int32),
            "graph_least_gap": np.array([index._min_distance], np.float32),
            "tree_planes": tree.hyperplanes,
            "tree_offsets": tree.offsets,
            "tree_children": tree.children,
            "tree_vertices": tree.indices,
        }

    def search(self, scan: ExactSearch, effort: SearchEffort) -> None:
        # If the graph links PCA projections, its distances are inexact, so ask for more candidates.
        wanted = max(scan.k, LEAST_CANDIDATES) * (min(1 + effort.probes, 8) if scan.sketch else 1)
        if wanted >= len(self._vertices):
            scan.sweep(0, len(self._vertices))
            return
        for first in range(0, len(scan.queries), QUERY_BATCH):
            some = np.arange(first, min(first + QUERY_BATCH, len(scan.queries)))
            queries = framed(scan.places, some, *self._frame)
            with self._lock:
                found = _walk(self._index(effort.leaves), queries, wanted, effort)
                if scan.bars_copies:
                    at_vertex = scan.is_at(some, found[:, 0])
                    found = self._walk_without_own_edges(queries, found, at_vertex, effort)
            scan.offer(found, first)

    def _walk_without_own_edges(
        self, queries: Array, found: Array, at_vertex: Array, effort: SearchEffort
    ) -> Array:
        """Search again for each query that equals a vertex, with that vertex's edges removed.

        A row that is held out to measure recall may have a duplicate in this graph. The duplicate's
        edges lead straight to the row's neighbours, which would make the recall look too high.
        """
        # Ask for one more candidate, since the duplicate may be among them and will be skipped.
        found = np.pad(found, ((0, 0), (0, 1)), constant_values=-1)
        again = np.flatnonzero(at_vertex)
        step = max(LEAST_CUT, int(MOST_CUT_SHARE * len(self._vertices)))
        for first in range(0, len(again), step):
            some, self._restored = again[first : first + step], None
            cut = _searchable(
                _without_edges_from(self._arrays, found[some, 0]), self._vertices, effort.leaves
            )
            found[some] = _walk(cut, queries[some], found.shape[1], effort)
            del cut  # the memory budget allows only one restored index at a time
        return found

    def _index(self, leaves: int) -> Any:
        if self._restored is None or self._restored.search_tree_leaf_budget != leaves:
            self._restored = None
            self._restored = _searchable(self._arrays, self._vertices, leaves)
        return self._restored


class _RebuiltIndex:
    """A graph built afresh through pynndescent's public interface, when restoring one fails."""

    def __init__(self, arrays: Mapping[str, Array], vertices: Array, leaves: int) -> None:
        linked = np.diff(arrays["graph_starts"]) > 0  # leaves out disconnected vertices
        self._points = arrays["graph_order"][linked]
        self._index = _built(vertices[linked], 0, 1, leaves)
        self.search_tree_leaf_budget = leaves

    def query(self, queries: Array, wanted: int, epsilon: float) -> tuple[Array, Array]:
        found, distances = self._index.query(queries, wanted, epsilon)
        return self._points[found], distances


def _built(vertices: Array, seed: int, threads: int, leaves: int = 1) -> Any:
    import numba

    with _BUILDING, warnings.catch_warnings():
        # The fit measures recall itself, so this warning adds nothing.
        warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")
        index = _imported("pynndescent").NNDescent(
            vertices,
            n_neighbors=GRAPH_NEIGHBOURS,
            random_state=seed % 2**32,
            n_jobs=min(threads, numba.config.NUMBA_NUM_THREADS),
            compressed=True,
            progressive_build=False,
            search_tree_leaf_budget=leaves,
        )
        index.prepare()
    return index


def _searchable(arrays: Mapping[str, Array], vertices: Array, leaves: int) -> Any:
    """Restore pynndescent's index from `arrays`. Rebuild it if a test query then goes wrong."""
    try:
        index = _restore(arrays, vertices, leaves)
        _check_distances(index, arrays["graph_order"], vertices)
        return index
    except MemoryError:
        raise
    except Exception as error:  # a change to pynndescent's private state may fail in any way
        warnings.warn(
            f"pynndescent {_version()} cannot use this model's stored graphs "
            f"({type(error).__name__}), so each is rebuilt as it is loaded, which is slow. "
            "Install the release that streamclf requires.",
            StreamclfWarning,
            stacklevel=2,
        )
    return _RebuiltIndex(arrays, vertices, leaves)


def _check_distances(index: Any, order: Array, vertices: Array) -> None:
    queries = vertices[:: -(-len(vertices) // _TRIAL_QUERIES)].copy()
    random_state = index.search_rng_state.copy()
    found, distances = index.query(queries, 2, 0.1)
    index.search_rng_state[:] = random_state  # this test query must not affect later searches
    true = np.linalg.norm(vertices[np.argsort(order)[found]] - queries[:, None], axis=2)
    filled = np.isfinite(distances)
    if not (filled.any() and np.allclose(distances[filled], true[filled], 1e-2, 1e-3)):
        raise ValueError("The restored index gives false distances.")


def _walk(index: Any, queries: Array, wanted: int, effort: SearchEffort) -> Array:
    """Search the graph. Return (queries, wanted) point numbers, nearest first, padded with −1."""
    found, distances = index.query(queries, wanted, effort.epsilon)
    # If pynndescent finds too few points, it pads with a real point at an infinite distance.
    return np.where(np.isfinite(distances), found, -1)


def _without_edges_from(arrays: Mapping[str, Array], points: Array) -> dict[str, Array]:
    """The same graph, with no edges out of these points."""
    kept, degrees = ~np.isin(arrays["graph_order"], points), np.diff(arrays["graph_starts"])
    return {
        **arrays,
        "graph_edges": arrays["graph_edges"][np.repeat(kept, degrees)],
        "graph_starts": np.concatenate([[0], np.cumsum(degrees * kept)]),
    }


def is_compiled() -> bool:
    """Whether numba has cached pynndescent's compiled search. Does not import pynndescent."""
    spec = util.find_spec("pynndescent")
    if spec is None or spec.origin is None:
        return False
    # numba chooses the cache folder by a function's source file, so fake a function from that file.
    source = str(Path(spec.origin).with_name("search.py"))
    stand_in = FunctionType(is_compiled.__code__.replace(co_filename=source), {})
    folder = Path(_imported("numba.core.caching").FunctionCache(stand_in).cache_path)
    return any(folder.glob("search.search_dense_sqeuclidean-*.nbi"))


def _imported(name: str) -> Any:
    """Import a module after `streamclf.compiling` has made numba tolerate an unwritable cache."""
    import_module("streamclf.compiling")
    return import_module(name)


@cache
def _version() -> str:
    return metadata.version("pynndescent")


def _checked(arrays: Mapping[str, Array], count: int, width: int) -> dict[str, Array]:
    vertex = (0, count - 1)
    edges = checked(arrays, "graph_edges", (None,), vertex)
    checked_starts(arrays, "graph_starts", count, len(edges))
    checked(arrays, "graph_origin", (width,))
    checked(arrays, "graph_scale", (1,))
    checked(arrays, "graph_least_gap", (1,))
    order = checked(arrays, "graph_order", (count,), vertex)
    require(np.bincount(order).max() == 1, "'graph_order' repeats a point")
    checked(arrays, "tree_vertices", (count,), vertex)
    nodes = len(checked(arrays, "tree_offsets", (None,)))
    checked(arrays, "tree_planes", (nodes, width))
    children = checked(arrays, "tree_children", (nodes, 2), (-count, nodes - 1))
    # An inner node's row has the numbers of its two children, which exceed its own number.
    # A leaf's row has (−start, −stop), its range in `tree_vertices`.
    forks = (children > np.arange(nodes)[:, None]).all(axis=1)
    require(nodes and (forks | (children <= 0).all(axis=1)).all(), "'tree_children' is no tree")
    return {name: arrays[name] for name in arrays if name.startswith(("graph_", "tree_"))}


def _restore(arrays: Mapping[str, Array], vertices: Array, leaves: int) -> Any:
    """Restore an `NNDescent` index from stored arrays, by passing them to its `__setstate__`."""
    from scipy.sparse import csr_array

    def own(name: str, dtype: type) -> Array:
        return np.require(arrays[name], dtype, ["C", "A", "W"])

    count, edges = len(vertices), own("graph_edges", np.int32)
    graph = (np.ones(len(edges), np.uint8), edges, own("graph_starts", np.int32))
    tree = [arrays[f"tree_{name}"] for name in ("planes", "offsets", "children", "vertices")]
    state = {
        "metric": "euclidean",
        "metric_kwds": None,
        "n_neighbors": GRAPH_NEIGHBOURS,
        "search_tree_leaf_budget": leaves,
        "search_rng_state": np.array([362436069, 521288629, 88675123], np.int64),
        "quantization": None,
        "tree_init": True,
        "parallel_batch_queries": False,
        "verbose": False,
        "_bit_trees": False,
        "_is_sparse": False,
        "_input_dtype": np.float32,
        "_dist_args": (),
        "_raw_data": vertices,
        "_vertex_order": own("graph_order", np.int32),
        "_min_distance": np.float32(arrays["graph_least_gap"][0]),
        "_search_graph": csr_array(graph, shape=(count, count)),
        "_search_forest": [(*tree, 0)],
        "_visited": np.zeros(count // 8 + 1, np.uint8),
    }
    with _BUILDING:
        index = object.__new__(_imported("pynndescent").NNDescent)
        index.__setstate__(state)
    return index
