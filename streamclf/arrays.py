"""Names for the NumPy arrays that the layers hand to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Json = dict[str, Any]


def scramble(values: Array, seed: int) -> NDArray[np.uint64]:
    """Hash 64-bit integers with the SplitMix64 finaliser, alike on every machine."""
    mixed = values.astype(np.uint64)
    mixed += np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
