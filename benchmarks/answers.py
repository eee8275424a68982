"""Read a run's answer from what it left behind, off the clock, and compare answers."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from benchmarks.processes import Sample
from benchmarks.programs import neighbours
from benchmarks.programs.clock import PROBE_ROWS
from benchmarks.workloads import Workloads, as_vectors

Reader = Callable[[Workloads, Path], Sample]


def scores(workload: str) -> Reader:
    def read(data: Workloads, out: Path) -> Sample:
        import streamclf

        values = streamclf.load(out / "model").decision_function(_leading_rows(data[workload]))
        first = values[:, 0] if values.ndim == 2 else (1 - values) / 2
        return {"scores": values.tolist(), "first_scores": first.tolist()}

    return read


def _leading_rows(folder: Path) -> pa.Table:
    if folder.suffix == ".zarr":
        x = zarr.open_array(folder / "x", mode="r")[:PROBE_ROWS]
        return pa.table({"x": as_vectors(np.asarray(x))})
    return pq.ParquetFile(min(folder.glob("*.parquet"))).read_row_group(0).slice(0, PROBE_ROWS)


def objective(workload: str, file: str = "") -> Reader:
    def read(data: Workloads, out: Path) -> Sample:
        import streamclf

        model = streamclf.load(out / "model")
        with warnings.catch_warnings(action="ignore"):  # that these are the training rows
            result = model.evaluate(streamclf.read(data[workload] / file))
        return {"objective": result.log_loss + np.square(model.coef_).sum() / (2 * result.rows)}

    return read


def quality(workload: str, keys: str, file: str = "", where: str | None = None) -> Reader:
    """These figures of `evaluate`, on rows that the fit did not use."""

    def read(data: Workloads, out: Path) -> Sample:
        import streamclf

        test = streamclf.read(data[workload] / file)
        test = test.where(where) if where else test
        with warnings.catch_warnings(action="ignore"):  # of levels that the fit never saw
            result = streamclf.load(out / "model").evaluate(test)
        return {key: result[key] for key in keys.split()}

    return read


accuracy = quality("fashion", "accuracy", "test.parquet")


def predictions(_: Workloads, out: Path) -> Sample:
    parts = sorted((out / "predictions").glob("*.parquet"))
    classes = np.concatenate([pq.read_table(part)["prediction"].to_numpy() for part in parts])
    return {
        "rows": len(classes),
        "class_shares": (np.bincount(classes) / len(classes)).tolist(),
        "predictions": classes[:: max(1, len(classes) // PROBE_ROWS)].tolist(),
    }


def model_size(_: Workloads, out: Path) -> Sample:
    return {"model_bytes": sum(file.stat().st_size for file in out.rglob("*") if file.is_file())}


def recall(workload: str, name: str) -> Reader:
    def read(data: Workloads, out: Path) -> Sample:
        queries = data[workload] / f"{name}.parquet"
        x, q = neighbours.vectors(neighbours.training_file(queries)), neighbours.vectors(queries)
        found = np.load(out / "neighbours.npy")
        return {"recall": neighbours.recall(x, q, found, neighbours.true_radii(queries))}

    return read


def model_recall(workload: str) -> Reader:
    """That of the stored model."""

    def read(data: Workloads, out: Path) -> Sample:
        import streamclf

        queries = pq.read_table(data[workload] / "queries.parquet")[: neighbours.AUDITED]
        np.save(out / "neighbours.npy", streamclf.load(out / "model").kneighbors(queries)[1])
        return recall(workload, "queries")(data, out)

    return read


def disagreement(ours: Sample, theirs: Sample, tolerances: Mapping[str, float]) -> str | None:
    """Name the first answer that is absent on one side, or further off than its tolerance."""
    for key, tolerance in tolerances.items():
        if key not in ours or key not in theirs or np.shape(ours[key]) != np.shape(theirs[key]):
            return f"{key} cannot be compared"
        gap = np.abs(np.subtract(ours[key], theirs[key])).max()
        if not gap <= tolerance:
            return f"{key} differs by {gap:.2g}"
    return None
