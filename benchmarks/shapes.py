"""Seeded tables, each awkward for memory in its own way, and as small as will show it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

Columns = dict[str, object]
Random = np.random.Generator


def _labelled(random: Random, rows: int, numbers: int, classes: int) -> Columns:
    y = random.permutation(rows) % classes
    centres = np.random.default_rng(0).standard_normal((numbers, classes), np.float32)
    x = centres[:, y] * 2 / numbers**0.5 + random.standard_normal((numbers, rows), np.float32)
    return {"y": y} | {f"x{number}": column for number, column in enumerate(x)}


def wide(random: Random, training: bool) -> Columns:
    """With one category, since its kernels add numba to the process."""
    rows = 8000 if training else 2000
    return _labelled(random, rows, 1000, 3) | {"kind": random.integers(5, size=rows).astype(str)}


def classes(random: Random, training: bool) -> Columns:
    return _labelled(random, 6000, 4, 2000)


def text(random: Random, training: bool) -> Columns:
    """Free text, and a few long texts that repeat, so that the footer shows almost nothing."""
    rows = 30_000 if training else 12_000
    repeated = [letter * (2000 if training else 20_000) for letter in "abcde"]
    return _labelled(random, rows, 2, 2) | {
        "body": [f"{row} " + "lorem ipsum " * 300 for row in range(rows)],
        "notice": pa.DictionaryArray.from_arrays(random.integers(5, size=rows), repeated),
    }


def levels(random: Random, training: bool) -> Columns:
    rows = 8000 if training else 2000
    codes = random.integers(400, size=(3, rows))
    return _labelled(random, rows, 2, 3) | {f"c{n}": c.astype(str) for n, c in enumerate(codes)}


SHAPES: dict[str, Callable[[Random, bool], Columns]] = {
    shape.__name__: shape for shape in (wide, classes, text, levels)
}


def write(shape: str, folder: Path) -> None:
    """`train.parquet` and `new.parquet`, unless they are there."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed, name in enumerate(("train", "new")):
        if not (path := folder / f"{name}.parquet").exists():
            table = pa.table(SHAPES[shape](np.random.default_rng(seed), name == "train"))
            unfinished = path.with_suffix(".part")
            half = len(table) // 2  # so that two tasks run at once
            pq.write_table(table, unfinished, row_group_size=half, store_schema=False)
            unfinished.rename(path)
