"""The k-nearest-neighbour classifier."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.block import FeatureBlock
from streamclf.errors import DataError, TaskMemoryError, UsageError, byte_size
from streamclf.models.contract import Peers, Predictor, ReportTable
from streamclf.models.knn import votes
from streamclf.models.knn.indexed import IndexedRows
from streamclf.models.knn.options import KNNOptions, SearchEffort
from streamclf.models.knn.space import distances_of, point_width, points_of
from streamclf.models.knn.store import budget
from streamclf.models.knn.store.collection import ForgottenRows, Partitions
from streamclf.models.knn.store.ids import Ids
from streamclf.models.parts import Part
from streamclf.models.training import Training
from streamclf.stored_keys import StoredKeys
from streamclf.summaries.top_k import TopK

if TYPE_CHECKING:
    from streamclf.features.encoder import Encoder
    from streamclf.features.labels.classes import Classes

_KEYS = StoredKeys("k vote index seed curve recall").or_else(
    visited=None, reason=None, withheld=None
)
_EFFORT_KEYS = StoredKeys("probes epsilon leaves").or_else(reach=None)


@dataclass(frozen=True)
class NearestNeighbours(IndexedRows, Predictor):
    """Scores a class by its share of the k nearest rows' votes, with row and class weights.

    With the exact index this is `KNeighborsClassifier(algorithm="brute")` on φ.
    """

    task_memory: int = budget.DEFAULT_TASK_MEMORY
    peers: Peers | None = None  # a cluster's workers, if the search is divided among them

    updates = "append"
    loads_on_demand = True

    @classmethod
    def plan(cls, training: Training, options: KNNOptions) -> None:
        rows = training.facts.rows
        if options.k != "auto" and int(options.k) > rows:
            raise UsageError(
                f"--k is {options.k:,}, but there are only {rows:,} training rows "
                f"(n_samples = {rows}). Lower --k, or use more rows."
            )

    @classmethod
    def fit(cls, training: Training, options: KNNOptions) -> NearestNeighbours:
        from streamclf.models.knn.fitting import fit

        return cls(**vars(fit(training, options)))

    def neighbours(self, x: FeatureBlock, k: int | None = None) -> TopK:
        """Each row's k nearest training rows, with their distances, classes and weights."""
        return self._search(x, self.k if k is None else k)[0]

    def score(self, x: FeatureBlock) -> Floats:
        return self.tally(self.neighbours(x))

    def score_in_detail(self, x: FeatureBlock) -> tuple[Floats, dict[str, Array]]:
        found, visited = self._search(x, self.k)
        details = {"rows": found.rows, "distances": found.distances, "visited": visited}
        return self.tally(found), details

    def ids_of(self, rows: Array) -> pa.Array:
        """A flat array of these training rows' `--id` values, or without `--id`, their numbers."""
        if self.ids is None:
            return pa.array(rows.ravel())
        capacity = self._cached(self.block_rows, self.k).capacity
        return self.ids.take(rows.ravel(), self.partitions.owner, capacity)

    def tally(self, found: TopK) -> Floats:
        """Each class's share of the votes of the `found` neighbours."""
        ballots = votes.ballots(found.distances, found.weights, self.vote)
        return votes.shares(found.classes, ballots, self.kappa)

    @property
    def has_probabilities(self) -> bool:
        return True

    def probabilities(self, scores: Floats) -> Floats:
        return scores

    def within(self, task_memory: int) -> NearestNeighbours:
        block = budget.LEAST_BLOCK_ROWS * self._query_bytes(self.k)
        needed = self.partitions.largest + block + budget.SEARCH_BYTES
        if needed > task_memory:
            raise TaskMemoryError(
                f"Searching this model's largest partition takes {byte_size(needed)}",
                needed - task_memory,
                "Fit again with a lower --partition-rows.",
            )
        return replace(self, task_memory=task_memory)

    def among(self, peers: Peers | None) -> NearestNeighbours:
        routed = self.effort is not None and self.partitions.by_content
        return replace(self, peers=peers if routed and self.partitions.are_stored else None)

    def notice(self) -> str | None:
        from streamclf.models.knn.search import nndescent

        searches_graphs = self.index == "nndescent" and self.effort is not None
        return nndescent.COMPILING if searches_graphs and not nndescent.is_compiled() else None

    @property
    def block_rows(self) -> int:
        return self._block_rows(self.k)

    def facts(self) -> Json:
        occasional = {"index_reason": self.reason, "k_curve": self.curve}
        return {
            "k": self.k,
            "vote": self.vote,
            "metric": self.partitions.metric,
            "index": self.index,
            "partitions": len(self.partitions),
            "partitions_visited": self.visited or float(len(self.partitions)),
            "recall": self.recall,
        } | {key: value for key, value in occasional.items() if value}

    def tables(self, encoder: Encoder, classes: Classes) -> list[ReportTable]:
        rows = [(point["k"], point["error"]) for point in self.curve or []]
        return [ReportTable("Cross-validated error", ("k", "error"), rows)] if rows else []

    def state(self) -> tuple[Json, dict[str, Part]]:
        sets, parts = self.partitions.state()
        ids, id_parts = self.ids.state() if self.ids else (None, {})
        return _KEYS.write(self) | {
            "classes": list(self.classes),
            "kappa": self.kappa.tolist(),
            "effort": _EFFORT_KEYS.write(self.effort) if self.effort else None,
            "metric": self.partitions.metric,
            "width": self.partitions.width,
            "intakes": sets,
            "ids": ids,
            "holes": self.partitions.forgotten.ranges,
        }, parts | id_parts

    @classmethod
    def restore(cls, state: Json, parts: Mapping[str, Part]) -> NearestNeighbours:
        forgotten = ForgottenRows.of(state.get("holes", ()))
        return cls(
            Partitions.restore(state["intakes"], parts, state["width"], state["metric"], forgotten),
            classes=tuple(state["classes"]),
            kappa=np.array(state["kappa"], np.float64),
            effort=SearchEffort(**_EFFORT_KEYS.read(state["effort"])) if state["effort"] else None,
            ids=Ids.restore(state["ids"], parts) if state.get("ids") else None,
            **_KEYS.read(state),
        )

    def _check_width(self, x: FeatureBlock) -> None:
        width = self.partitions.width - point_width(0, self.partitions.metric)
        if x.width != width:
            raise DataError(
                f"The model was fitted on {width:,} features, and these rows have {x.width:,}. "
                "Give it vectors of the width that it was fitted on."
            )

    def _check_count(self, k: int) -> None:
        if k > self.partitions.rows:
            raise UsageError(
                f"{k:,} neighbours were asked for, but the model has only "
                f"{self.partitions.rows:,} training rows. Ask for fewer."
            )

    def _query_bytes(self, k: int) -> int:
        copies = 1 + budget.MOST_SENT_BLOCKS * (self.peers is not None)
        return copies * budget.query_bytes(self.partitions.width, k, len(self.classes))

    def _block_rows(self, k: int) -> int:
        return self.partitions.block_rows(self._query_bytes(k), self.task_memory)

    def _cached(self, queries: int, k: int) -> Partitions:
        return self.partitions.with_cache_limit(queries * self._query_bytes(k), self.task_memory)

    def _search(self, x: FeatureBlock, k: int) -> tuple[TopK, Array]:
        """Each row's neighbours, and how many partitions were searched for each row."""
        self._check_width(x)
        self._check_count(k)
        step = self._block_rows(k)
        starts = range(0, len(x), step)
        blocks = [self._search_block(x.take(slice(at, at + step)), k) for at in starts]
        if len(blocks) == 1:
            return blocks[0]
        lists, visited = zip((TopK.empty(0, k), np.zeros(0, np.int64)), *blocks, strict=True)
        return TopK.stack(lists), np.concatenate(visited)

    def _search_block(self, x: FeatureBlock, k: int) -> tuple[TopK, Array]:
        from streamclf.models.knn.store.handle import search_among
        from streamclf.models.knn.store.partition import Queries

        metric, partitions = self.partitions.metric, self._cached(len(x), k)
        visits = partitions.visits(Queries(points_of(x, metric)), self.effort)
        if self.peers:
            found = search_among(self.peers, visits, k, self.effort, self._block_rows(k))
        else:
            found = visits.search(k, self.effort)[0]
        visited = visits.wanted.sum(axis=0)
        # An approximate index may find fewer than k rows for a query, which is then redone exactly.
        short = np.flatnonzero(np.isinf(found.distances[:, -1]))
        if len(short):
            exact = partitions.visits(visits.queries.take(short), None).search(k, None)[0]
            for column, exact_column in zip(found.columns, exact.columns, strict=True):
                column[short] = exact_column
            visited[short] = len(partitions)
        if partitions.forgotten:
            found = replace(found, rows=partitions.forgotten.renumbered(found.rows))
        return replace(found, distances=distances_of(found.distances, metric)), visited


class NeighbourLookup(NearestNeighbours):
    """Returns neighbours in place of class scores: k distances, then k row numbers, as float64."""

    @staticmethod
    def of(model: Predictor, k: int) -> NeighbourLookup:
        lookup = replace(NeighbourLookup(**vars(model)), k=k)
        lookup._check_count(k)
        return lookup

    def score_in_detail(self, x: FeatureBlock) -> tuple[Floats, dict[str, Array]]:
        found = self.neighbours(x)
        return np.hstack([found.distances, found.rows]), {}
