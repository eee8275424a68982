"""The loops over every value of a batch. Values are (features, n), and NaN where null."""

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.compiling import kernel

BINS = 256
SLOTS = 1024  # of a feature's hash table, which is at most a quarter full


@kernel
def note_distinct(values: Floats, tables: Floats, counts: Array) -> None:
    """Put each feature's values into its table of NaNs, until it has more than BINS."""
    for feature in range(values.shape[0]):
        table = tables[feature]
        for row in range(values.shape[1]):
            if counts[feature] > BINS:
                break
            value = values[feature, row] + 0.0  # -0 becomes 0
            if np.isnan(value):
                continue
            bits = np.float64(value).view(np.uint64)
            mixed = (bits ^ (bits >> np.uint64(40))) * np.uint64(0x9E3779B97F4A7C15)
            slot = np.int64(mixed >> np.uint64(54))
            while table[slot] != value:
                if np.isnan(table[slot]):
                    table[slot] = value
                    counts[feature] += 1
                else:
                    slot = (slot + 1) % SLOTS


@kernel
def find_bins(values: Floats, tops: Floats, null_bins: Array, out: Array) -> None:
    """Each value's first bin whose top is not below it. `tops` is (features, BINS)."""
    for feature in range(values.shape[0]):
        top = tops[feature]
        for row in range(values.shape[1]):
            value, found = values[feature, row], np.uint64(0)
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                found += np.uint64(step) * np.uint64(top[found + np.uint64(step - 1)] < value)
            out[feature, row] = null_bins[feature] if np.isnan(value) else np.int64(found)


@kernel
def add_histograms(
    bins: Array, starts: Array, rows: Array, y: Array, w: Floats, histogram: Floats
) -> None:
    """Add those rows, whose classes and weights are y and w, to a node's histogram."""
    last = histogram.shape[1] - 1
    for feature in range(bins.shape[0]):
        column, cells = bins[feature], histogram[starts[feature] :]
        for index in range(len(rows)):
            cell = column[np.uint64(rows[index])]
            cells[cell, np.uint64(y[index])] += w[index]
            cells[cell, last] += 1
