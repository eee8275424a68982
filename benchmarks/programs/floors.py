"""The least that any program must do: decode the bytes and, for a fit, form XᵀX in float64."""

import importlib
import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from benchmarks.programs.clock import CORES

TILE_ROWS = 2048


def decode(folder: str) -> dict[str, Any]:
    import pyarrow.parquet as pq

    def read(path: Path) -> int:
        strings = [field.name for field in pq.read_schema(path) if field.type == "string"]
        file = pq.ParquetFile(path, read_dictionary=strings, pre_buffer=False)
        groups = range(file.num_row_groups)
        return sum(len(file.read_row_group(group, use_threads=False)) for group in groups)

    with ThreadPoolExecutor(CORES) as pool:
        return {"rows": sum(pool.map(read, sorted(Path(folder).glob("*.parquet"))))}


def fit_and_import(folder: str, out: str, module: str) -> dict[str, Any]:
    """Our fit on plain files, in a process that also imports a table's library."""
    from streamclf.cli.app import main

    sys.argv[1:] = [
        "fit",
        folder,
        "--label",
        "label",
        "--model",
        "least-squares",
        "-o",
        f"{out}/model",
        "--json",
    ]
    with redirect_stdout(printed := io.StringIO()), suppress(SystemExit):
        main()
    importlib.import_module(module)
    return {"rows": json.loads(printed.getvalue())["rows"]}


def read_small_files(folder: str) -> dict[str, Any]:
    import pyarrow.dataset as ds

    return {"rows": sum(len(batch) for batch in ds.dataset(folder).to_batches())}


def decode_and_gram(folder: str) -> dict[str, Any]:
    return _gram(decode(folder)["rows"])


def decode_zarr_and_gram(path: str) -> dict[str, Any]:
    import zarr

    group: Any = zarr.open_group(path, mode="r")
    x, label = group["x"], group["label"]

    def read(chunk: int) -> int:
        x.blocks[chunk]
        return len(label.blocks[chunk])

    with ThreadPoolExecutor(CORES) as pool:
        return _gram(sum(pool.map(read, range(x.cdata_shape[0]))))


def _gram(rows: int) -> dict[str, Any]:
    """The arithmetic of XᵀX on a tile that stays in cache: no conversion, centring or check."""
    import numpy as np
    from threadpoolctl import threadpool_limits

    tile = np.random.default_rng(0).random((100, TILE_ROWS))

    def multiply(_: int) -> None:
        for _ in range(rows // TILE_ROWS // CORES):
            tile @ tile.T

    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        list(pool.map(multiply, range(CORES)))
    return {"rows": rows}
