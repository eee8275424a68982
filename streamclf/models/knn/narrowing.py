"""Between scaled float64 features and the float32 values that give them exactly."""

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.compiling import kernel

NULL = np.finfo(np.float32).min


@kernel(inline="always", cache=False)
def _gives(value: np.float32, offset: float, gain: float, feature: float) -> bool:
    return (value != NULL) & ((np.float64(value) - offset) * gain == feature)


@kernel(error_model="numpy")
def narrow(x: Floats, offset: Floats, gain: Floats, null: Floats, out: Array) -> bool:
    """Whether `out` now holds values that `widen` turns into x."""
    for i in range(len(x)):
        missed = False
        for j in range(len(gain)):
            out[i, j] = value = np.float32(x[i, j] / (gain[j] + (gain[j] == 0)) + offset[j])
            missed |= not _gives(value, offset[j], gain[j], x[i, j])
        for j in range(len(gain) if missed else 0):
            if _gives(out[i, j], offset[j], gain[j], x[i, j]):
                continue
            # The quotient may be a last digit off, which shows in a value far below its offset.
            for side in (-np.inf, np.inf):
                out[i, j] = np.nextafter(x[i, j] / gain[j], side) + offset[j]
                if _gives(out[i, j], offset[j], gain[j], x[i, j]):
                    break
            else:
                out[i, j] = NULL
                if x[i, j] != null[j]:
                    return False
    return True


@kernel
def widen(values: Array, offset: Floats, gain: Floats, null: Floats, out: Floats) -> None:
    for i in range(len(values)):
        for j in range(len(gain)):
            feature = (np.float64(values[i, j]) - offset[j]) * gain[j]
            out[i, j] = null[j] if values[i, j] == NULL else feature
