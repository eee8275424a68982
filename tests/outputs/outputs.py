"""Small jobs that write outputs, shared by the tests of writing."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamclf.models.parts import MemoryPart
from streamclf.outputs.model_folder import ModelOutput
from streamclf.outputs.predictions import PredictionOutput

ROOMY = 1 << 30  # bytes for a task
NUMBERS = pa.schema([("n", pa.int64())])


def in_turn(function, items):
    return [function(item) for item in items]


def snapshot(folder):
    """Every file's bytes and every folder below this one, hidden ones too."""
    return {
        os.path.relpath(path, folder): path.read_bytes() if path.is_file() else None
        for path in Path(folder).rglob("*")
    }


def model_output(url, job="job", **options):
    return ModelOutput(url, job=job, **{"inputs": [], "overwrite": False, **options})


def save_model(url, value=1.0, job="job", size=3, **options):
    with model_output(url, job, **options) as output:
        part = MemoryPart({"theta": np.full(size, value)})
        return output.finished or output.commit({"value": value}, {"linear": part})


def prediction_output(url, job="job", **options):
    defaults = {"inputs": [], "overwrite": False, "schema": NUMBERS}
    return PredictionOutput(url, job=job, **{**defaults, **options})


def write_numbers(output, index, numbers):
    batch = pa.record_batch([pa.array(numbers, pa.int64())], schema=NUMBERS)
    return output.writer.write(index, iter([batch]), lambda: {"rows": len(numbers)})


def save_numbers(url, parts=([1, 2], [3]), job="job", **options):
    """Gives the indices of the parts that it had to write."""
    with prediction_output(url, job, **options) as output:
        if output.finished is not None:
            return []
        done = output.begin("plan", len(parts), ROOMY)
        missing = [index for index in range(len(parts)) if index not in done]
        for index in missing:
            write_numbers(output, index, parts[index])
        output.commit({"rows": sum(map(len, parts))}, in_turn)
        return missing


def save_tables(url, schema, tables, mapper=in_turn):
    with prediction_output(url, schema=schema) as output:
        output.begin("plan", len(tables), ROOMY)
        for index, table in enumerate(tables):
            output.writer.write(index, iter(table.to_batches(max_chunksize=5)), dict)
        output.commit({}, mapper)
