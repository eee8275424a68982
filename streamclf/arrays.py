"""Names for the NumPy arrays that the layers hand to each other, and helpers for them."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Json = dict[str, Any]

_MAPPED_BYTES = 32 << 20

# glibc keeps twice as much free heap as the largest block that it has freed. Without this block,
# it would return each batch's temporary arrays to the system, and fault their pages in again.
np.empty(3 << 20, np.uint8)


def returnable(shape: tuple[int, int], dtype: type) -> Array:
    """As `np.empty`, for a large array that comes and goes: freeing it gives its memory back.

    glibc maps a block apart only from 32 MiB. Smaller ones of changing size leave holes in its
    heap, so the process grows with their number. Pages that are never touched cost nothing.
    """
    count, size = shape[0] * shape[1], np.dtype(dtype).itemsize
    if count * size < _MAPPED_BYTES // 8:
        return np.empty(shape, dtype)
    return np.empty(max(count, _MAPPED_BYTES // size), dtype)[:count].reshape(shape)


def read_only(array: Array) -> Array:
    """A view in C order. numba compiles anew for each mix of writable and read-only arguments."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def scramble(values: Array, seed: int) -> NDArray[np.uint64]:
    """Hash 64-bit integers with the SplitMix64 finaliser, alike on every machine."""
    mixed = values.astype(np.uint64)
    spare = np.empty_like(mixed)
    mixed += np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= np.right_shift(mixed, np.uint64(shift), out=spare)
        mixed *= np.uint64(factor)
    mixed ^= np.right_shift(mixed, np.uint64(31), out=spare)
    return mixed


def identity(size: int) -> Floats:
    """As `np.eye`, but a read-only view that takes no more memory than two of its rows."""
    return sliding_window_view((np.arange(2 * size - 1) == size - 1).astype(float), size)[::-1]


def is_identity(matrix: Floats) -> bool:
    square = matrix.shape == (len(matrix),) * 2
    return bool(
        square and (matrix.diagonal() == 1).all() and np.count_nonzero(matrix) == len(matrix)
    )
