"""The time that one row takes, in a process that has its model already."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.workloads import mixed_table

CALLS = 2000


def _median_milliseconds(answer: Callable[[Any], Any], rows: Sequence[Any]) -> float:
    taken = []
    for call in range(CALLS):
        start = time.perf_counter()
        answer(rows[call % len(rows)])
        taken.append(time.perf_counter() - start)
    return 1000 * statistics.median(taken)


def streamclf() -> dict[str, Any]:
    """Logistic regression on 20 columns: 13 numbers, 6 strings and a zoned time."""
    from streamclf import LogisticClassifier

    table = mixed_table(0, 20_000).drop_columns(["c6", "c7", "c8", "c9"])
    seconds = np.random.default_rng(0).integers(1_700_000_000, 1_800_000_000, len(table))
    table = table.append_column("ts", pa.array(seconds, pa.timestamp("s", "Europe/Paris")))
    model, new = LogisticClassifier().fit(table, "label"), table.drop_columns("label")[:100]
    matrix = np.random.default_rng(1).normal(size=(1000, 20))
    on_matrix = LogisticClassifier().fit(matrix, matrix[:, 0] + matrix[::-1, 1] > 0)
    records = [row | {"ts": row["ts"].isoformat()} for row in new.to_pylist()]
    tables = [new.slice(row, 1) for row in range(len(new))]
    ways = {
        "record_ms": (model.predict_one, records),
        "arrow_ms": (model.predict, tables),
        "pandas_ms": (model.predict, [one.to_pandas() for one in tables]),
        "numpy_ms": (on_matrix.predict, list(matrix[:100, None])),
    }
    for name, (answer, rows) in ways.items():
        whole = on_matrix.predict(matrix[:100]) if name == "numpy_ms" else model.predict(new)
        if not np.array_equal(np.hstack(list(map(answer, rows))), whole):
            raise AssertionError(f"{name}: one row at a time differs from the batch")
    return {name: _median_milliseconds(*way) for name, way in ways.items()}
