"""A seeded table whose label depends on its numbers through bends, steps and interactions."""

import numpy as np
import pyarrow as pa

WIDTH = 30
# The offset and the gain of the log odds: 2% positives, or half of them with much noise.
KINDS = {"rare": (-5.1, 1.6), "noisy": (0.0, 1.65)}


def bends_table(kind: str, seed: int, rows: int) -> pa.Table:
    world, rng = np.random.default_rng(6), np.random.default_rng([7, seed])
    x = rng.standard_normal((WIDTH, rows), np.float32)
    signal = np.zeros(rows)
    for a, b, c, d in world.integers(0, WIDTH - 6, (12, 4)):
        bend, step, product = world.normal(size=3)
        signal += bend * np.sin(1.5 * x[a]) + step * np.sign(x[b] - 0.5) * np.tanh(x[c])
        signal += 0.7 * product * np.tanh(x[c] * x[d])
    offset, gain = KINDS[kind]
    label = rng.logistic(size=rows) < offset + gain * (signal - signal.mean()) / signal.std()
    return pa.table({**{f"x{j:02}": x[j] for j in range(WIDTH)}, "label": label.astype(np.int64)})
