"""Labelled rows for the tests of evaluate, compare and their pages."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def rows(count, seed, classes=("no", "yes"), **replaced):
    """Two numbers that tell the class in part; a site and a weight that do not."""
    random = np.random.default_rng(seed)
    numbers = random.integers(len(classes), size=count)
    angles = 2 * np.pi * numbers / len(classes)
    columns = {
        "a": random.normal(size=count) + np.cos(angles),
        "b": random.normal(size=count) + np.sin(angles),
        "site": random.choice(["north", "south", "west"], count),
        "w": random.exponential(size=count),
        "y": np.array(classes)[numbers],
    }
    return pa.table(columns | replaced)


def written(table, path):
    pq.write_table(table, path, row_group_size=500)
    return path
