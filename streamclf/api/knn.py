"""The k-NN estimator, which can also return the neighbours themselves."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.api.classifier import Classifier
from streamclf.api.inputs import Path
from streamclf.api.wording import issue_warnings, python_errors
from streamclf.arrays import Array
from streamclf.errors import UsageError
from streamclf.models.knn.model import NeighbourLookup
from streamclf.options import check_count, check_switch
from streamclf.outputs.model_folder import ModelDestination
from streamclf.results import JobLog
from streamclf.scoring import answers
from streamclf.scoring.neighbours import numbering_warnings


@dataclass(kw_only=True, eq=False, repr=False)
class KNNClassifier(Classifier):
    """The vote of the k nearest training rows, which are kept in partitions with an index each.

    With the exact index this is scikit-learn's `KNeighborsClassifier` on x = φ(row), except that
    ties of distance always go to the earlier row.

    Parameters
    ----------
    k : a count, or "auto" to cross-validate over `folds`, which `group` keeps together.
    vote : "uniform", or "distance" for votes in proportion to 1/distance.
    metric : "euclidean", "cosine" or "manhattan".
    index : "exact", "cells", "nndescent", or "auto" to choose by the rows, features and recall.
    recall : the share of the true neighbours that an approximate index must find.
    partition_rows : the most rows in a partition; None sizes them from the memory limit.
    partition_by_content : whether partitions are regions of the space, so that a query visits few.
        None does so where the index is approximate.
    id : a column that names the rows, for `kneighbors`. It is never a feature.
    work_dir : a folder for the partitions, which a cluster needs. None keeps them in memory.

    After a fit, `k_`, `index_`, `partitions_`, `partitions_visited_` and `recall_` say what was
    chosen and measured.
    """

    k: int | str = 5
    vote: str = "uniform"
    metric: str = "euclidean"
    index: str = "auto"
    recall: float = 0.98
    partition_rows: int | None = None
    partition_by_content: bool | None = None
    id: str | None = None
    work_dir: Path | None = None
    folds: int | None = None
    group: str | None = None

    _name = "knn"

    @python_errors
    def kneighbors(
        self,
        X: Any,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        return_ids: bool = False,
    ) -> Any:
        """(distances, rows), each (n, n_neighbors), nearest first; or else the rows alone.

        Distances are between feature vectors. Rows are numbered from 0 among those that the fit
        used; with `return_ids` their values of `id` come instead. For lazy input, compute the two
        together, or the search runs twice.
        """
        data, log = self._checked_input(X).data, JobLog("predict")
        fitted_k = self._model.predictor.facts()["k"]
        k = fitted_k if n_neighbors is None else n_neighbors
        check_count("n_neighbors", k)
        lookup = NeighbourLookup.of(self._model.predictor, int(k))
        check_switch("--return-ids", return_ids)
        if return_ids and lookup.ids is None:
            raise UsageError("This model holds no ids. Fit it with id=COLUMN.")
        model = replace(self._model, predictor=lookup)
        if lookup.effort is not None and k > fitted_k:
            log.warn(
                f"The recall was measured for {fitted_k:,} neighbours, and may be far lower "
                f"for {k:,}. Fit with k={k}, or with index='exact'."
            )
        empty = np.empty((0, 2 * k))
        both = answers.answer(model, data, answers.scores, empty, self._execution(), log)
        issue_warnings([*log.warnings, *(() if return_ids else numbering_warnings(model))])
        rows = both[:, k:].astype(np.int64)
        if return_ids and isinstance(rows, np.ndarray):
            rows = _ids(lookup, rows)
        elif return_ids:
            rows = rows.map_blocks(partial(_ids, lookup), meta=_ids(lookup, np.empty((0, k), int)))
        return (both[:, :k], rows) if return_distance else rows

    def _destination(self) -> ModelDestination:
        return ModelDestination(
            work_dir=None if self.work_dir is None else os.fspath(self.work_dir)
        )


def _ids(lookup: NeighbourLookup, rows: Array) -> Array:
    ids = lookup.ids_of(rows)
    if lookup.ids and (lookup.ids.nulls or isinstance(ids, pa.ExtensionArray)):
        # NumPy would round integers among nulls to floats, and give a UUID as its bytes.
        return np.array(ids.to_pylist(), object).reshape(rows.shape)
    return ids.to_numpy(zero_copy_only=False).reshape(rows.shape)
