"""Seeded tables, and φ written out plainly with pandas as an oracle."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def mixed_frame(rows=600, classes=3, seed=0):
    """Numbers, a number with nulls, two string columns, weights `w` and a label `y`."""
    random = np.random.default_rng(seed)
    y = random.integers(0, classes, rows)
    frame = pd.DataFrame(
        {
            "a": random.normal(y % 3, 1.0),
            "b": random.normal(50 - 4 * (y % 2), 9.0),
            "gappy": np.where(random.random(rows) < 0.2, np.nan, random.normal(y % 4, 2.0)),
            "colour": np.array(["red", "green", "blue", None])[
                (y + random.integers(0, 3, rows)) % 4
            ],
            "town": random.choice(list("pqrstu"), rows),
            "w": random.uniform(0.1, 3, rows),
        }
    )
    return frame.assign(y=[f"c{k:02}" for k in y])


def phi(train, frame=None, weights=None, standardize=True):
    """The features of `frame` under the φ of `train`."""
    frame = train if frame is None else frame
    weights = np.ones(len(train)) if weights is None else np.asarray(weights)
    numbers, indicators, levels = [], [], []
    for name in train.columns.difference(["y", "w"], sort=False):
        known, column = train[name], frame[name]
        if not pd.api.types.is_numeric_dtype(known):
            levels += [column == level for level in sorted(known.dropna().unique())]
            levels += [column.isna()] * int(known.isna().any())
            continue
        present, base = known.notna().to_numpy(), known.min()
        mean = base + np.average(known[present] - base, weights=weights[present])
        spread = np.sqrt(np.average((known.fillna(mean) - mean) ** 2, weights=weights))
        filled = column.fillna(mean)
        numbers.append((filled - mean) / spread if standardize else filled)
        indicators += [column.isna()] * int(not present.all())
    return np.column_stack([*numbers, *indicators, *levels]).astype(float)


def write(frame, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = (
        frame if isinstance(frame, pa.Table) else pa.Table.from_pandas(frame, preserve_index=False)
    )
    pq.write_table(table, path, **options)
    return path


def snapshot(folder):
    """Every file under the folder, with its bytes."""
    return {str(path): path.is_file() and path.read_bytes() for path in sorted(folder.rglob("*"))}
