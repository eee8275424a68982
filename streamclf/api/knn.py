import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamclf.api.base import Path, pass_on
from streamclf.api.classifier import Classifier
from streamclf.fitted import answers
from streamclf.models.knn.model import NeighbourLookup
from streamclf.options import check_count
from streamclf.outputs.model_folder import ModelDestination
from streamclf.results import JobLog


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
    index : "exact", "cells", "nndescent", or "auto" for exact up to 100,000 rows.
    recall : the share of the true neighbours that an approximate index must find.
    partition_rows : the most rows in a partition; None sizes them from the memory limit.
    work_dir : a folder for the partitions, which a cluster needs. None keeps them in memory.

    After a fit, `k_`, `index_`, `partitions_` and `recall_` say what was chosen and measured.
    """

    k: int | str = 5
    vote: str = "uniform"
    metric: str = "euclidean"
    index: str = "auto"
    recall: float = 0.98
    partition_rows: int | None = None
    work_dir: Path | None = None
    folds: int | None = None
    group: str | None = None

    _name = "knn"

    def kneighbors(
        self, X: Any, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """(distances, rows), each (n, n_neighbors), nearest first; or else the rows alone.

        Distances are between feature vectors. Rows are numbered from 0 among those that the fit
        used. For lazy input, compute the two together, or the search runs twice.
        """
        data, log = self._given(X).data, JobLog("predict")
        fitted_k = self._model.predictor.facts()["k"]
        k = fitted_k if n_neighbors is None else n_neighbors
        check_count("n_neighbors", k)
        lookup = NeighbourLookup.of(self._model.predictor, int(k))
        model = replace(self._model, predictor=lookup)
        if lookup.effort is not None and k > fitted_k:
            log.warn(
                f"The recall was measured for {fitted_k:,} neighbours, and may be far lower "
                f"for {k:,}. Fit with k={k}, or with index='exact'."
            )
        empty = np.empty((0, 2 * k))
        both = answers.answer(model, data, answers.scores, empty, self._execution(), log)
        if dropped := sum(model.result["dropped"].values()):
            log.warn(
                f"The fit dropped {dropped:,} rows, and neighbours are numbered without them: "
                "their numbers are not positions in the fit's X."
            )
        pass_on(log.warnings)
        rows = both[:, k:].astype(np.int64)
        return (both[:, :k], rows) if return_distance else rows

    def _destination(self) -> ModelDestination:
        return ModelDestination(
            work_dir=None if self.work_dir is None else os.fspath(self.work_dir)
        )
