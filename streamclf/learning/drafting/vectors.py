"""Samples a vector column to find its length, and whether to keep it sparse."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array
from streamclf.errors import LimitError
from streamclf.features.layout import Layout
from streamclf.features.options import FeatureOptions
from streamclf.features.steps.numbers import Numeric, vector_lengths
from streamclf.features.steps.sparse_vectors import COUNTS, PLAIN, SCALED, SparseVector
from streamclf.features.values import is_spark_vector
from streamclf.rows.scan import Scan
from streamclf.sources.contract import Shard
from streamclf.sources.memory import MATRIX_COLUMN

# Spark ML vectors up to this length are read as dense, unless naive Bayes can use them as counts.
DENSE_LENGTH = 1024
_SURVEY_BYTES = 160  # the bytes to compute and merge the statistics of one vector position
_MOST_SLOTS = 1 << 28
_SPARSE_SHARE = 0.25  # a vector is sparse if it stores at most this share of its entries
# A vector up to DENSE_LENGTH long is taken to hold counts, such as of words, only if the mean of
# its stored values is at most this.
_MEAN_COUNT = 3


def list_lengths(scan: Scan, column: str) -> set[int]:
    """The distinct lengths of a column's lists, in the first batch where it is not all null."""
    return _first(scan, column, _lengths) or set()


def as_sparse(scan: Scan, step: Numeric, options: FeatureOptions) -> SparseVector | None:
    """The step that keeps this vector column sparse, or None if it is to be read as dense."""
    name, length, catalog = step.column, step.length, scan.catalog
    if not (length and is_spark_vector(catalog.columns[name].type)):
        return None
    is_matrix = name == MATRIX_COLUMN and not catalog.files
    what = f"The sparse column {name!r}, of {length:,} entries,"
    if options.sparse_use in (None, "hashed"):
        remedy = "Use --model logistic, least-squares or naive-bayes, which keep it sparse."
        scan.runtime.budget.require(8 * 1024 * length, f"{what} made dense,", remedy)
        return None
    is_short = length <= DENSE_LENGTH and not is_matrix
    if is_short and not (options.sparse_use == "counts" and _holds_counts(scan, step)):
        return None
    if length > _MOST_SLOTS:
        raise LimitError(f"{what} is past the limit of {_MOST_SLOTS:,}. Hash it into fewer.")
    scan.runtime.budget.require(_SURVEY_BYTES * length, what, "Use fewer columns.")
    treatment = (
        COUNTS if options.sparse_use == "counts" else SCALED if options.standardize else PLAIN
    )
    return SparseVector(name, length, treatment, _first(scan, name, _usual_entries) or 1)


def sparse_numbers(scan: Scan, layout: Layout) -> Array:
    """Return a mask of the numeric features that come from a sparse vector read as dense."""
    sparse = np.array([_is_sparse(scan, step) for step in layout.numeric], bool)
    return sparse.repeat([step.length or 1 for step in layout.numeric])


def _is_sparse(scan: Scan, step: Numeric) -> bool:
    if not (step.length and is_spark_vector(scan.catalog.columns[step.column].type)):
        return False
    return (_first(scan, step.column, _usual_entries) or 0) <= _SPARSE_SHARE * step.length


def _holds_counts(scan: Scan, step: Numeric) -> bool:
    if not _is_sparse(scan, step):
        return False
    least, mean = _first(scan, step.column, _least_and_mean) or (0, 0)
    return bool(least >= 0 and mean <= _MEAN_COUNT)


def _least_and_mean(vectors: pa.Array) -> tuple[float, float]:
    entries = pc.struct_field(vectors, "values").flatten()
    return pc.min(entries).as_py() or 0, pc.mean(entries).as_py() or 0


def _first(scan: Scan, column: str, measure: Callable[[pa.Array], Any]) -> Any:
    """Apply `measure` to the first batch in which the column has a value."""
    shards, step = scan.shards([column], 1024), 1
    while shards:
        for found in scan.runtime.map(partial(_apply, measure), shards[:step], "Measuring vectors"):
            if found:
                return found
        shards, step = shards[step:], step * 8
    return None


def _apply(measure: Callable[[pa.Array], Any], shard: Shard) -> Any:
    for batch in shard.batches():
        if batch.table.column(0).null_count < len(batch):
            return measure(batch.table.column(0))
    return None


def _lengths(vectors: pa.Array) -> set[int]:
    return set(vector_lengths(vectors).drop_null().unique().to_pylist())


def _usual_entries(vectors: pa.Array) -> int:
    return len(pc.struct_field(vectors, "values").flatten()) // len(vectors) + 1
