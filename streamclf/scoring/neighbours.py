"""The columns that `predict --neighbors` adds for a k-NN model: neighbours' ids and distances."""

from typing import Any

import pyarrow as pa

from streamclf.errors import UsageError
from streamclf.fitted.model import FittedModel
from streamclf.results import JobLog
from streamclf.scoring.scorer import ScoredBatch


def check(model: FittedModel, log: JobLog) -> None:
    """Check that `--neighbors` applies to this model, which must be k-NN.

    Without `--id`, neighbours are given by row number. Warn if those differ from input positions.
    """
    if model.settings.model != "knn":
        raise UsageError(f"--neighbors needs a knn model, and this is {model.settings.model}.")
    if model.settings.id_column is None:
        log.warn_all(numbering_warnings(model))


def neighbour_fields(knn: Any) -> list[tuple[str, pa.DataType]]:
    kind = knn.ids.type if knn.ids else pa.int64()
    return [
        ("neighbor_ids", pa.list_(kind, knn.k)),
        ("neighbor_distances", pa.list_(pa.float64(), knn.k)),
    ]


def neighbour_values(knn: Any) -> int:
    """Return the memory that the neighbour columns take for one row, in units of 8 bytes."""
    return int(knn.k * (2 + (knn.ids.longest // 8 if knn.ids else 0)))


def neighbour_columns(knn: Any, scored: ScoredBatch[Any]) -> list[pa.Array]:
    flat = knn.ids_of(scored.details["rows"]), pa.array(scored.details["distances"].ravel())
    return [pa.FixedSizeListArray.from_arrays(values, knn.k) for values in flat]


def numbering_warnings(model: FittedModel) -> list[str]:
    """Return a warning if the fit skipped rows, which shifts the neighbours' row numbers."""
    causes = []
    if dropped := sum(model.result["dropped"].values()):
        causes.append(f"dropped {dropped:,} rows")
    if model.where or any(file.where for file in model.files):
        causes.append("filtered its rows")
    if not causes:
        return []
    return [
        f"The fit {' and '.join(causes)}, and neighbours are numbered among those that were left: "
        "their numbers are not positions in its input. Fit with --id to get their ids."
    ]
