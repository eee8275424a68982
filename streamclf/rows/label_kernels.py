"""A hash table of keys with open addressing, which takes 6 to 12 bytes for each key."""

from typing import Any

import numpy as np

from streamclf.arrays import Array
from streamclf.native.function import native
from streamclf.native.lanes import prefetch

_AHEAD = 16


def _hashed(keys: Array, row: int) -> Any:
    state: Any = np.uint64(0)
    for word in range(keys.shape[1]):
        state = (state ^ keys[row, word]) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(32)
    return state


@native
def find_keys(keys: Array, slots: Array, wanted: Array, first_row: int, rows: Array) -> None:
    """Write the row of `keys` that equals each row of `wanted` into `rows`, or -1 if none does.

    `slots` holds rows of `keys`, or -1, and its length is a power of 2. Entries of `rows` that are
    negative already are skipped. Unless `first_row` is negative, `wanted` is the part of `keys`
    that starts there, and keys that are not found are added.
    """
    mask = np.uint64(len(slots) - 1)
    for at in range(len(rows)):
        # A lookup misses the cache twice, so the slots and keys of later rows are fetched early.
        if at + 2 * _AHEAD < len(rows):
            slot: Any = np.int64(_hashed(wanted, at + 2 * _AHEAD) & mask)
            prefetch(slots.ctypes.data + slot * slots.itemsize)
            row = max(slots[_hashed(wanted, at + _AHEAD) & mask], 0)
            prefetch(keys.ctypes.data + row * keys.strides[0])
        if rows[at] < 0:
            continue
        state = _hashed(wanted, at)
        while slots[state & mask] >= 0:
            is_equal = True
            for word in range(wanted.shape[1]):
                is_equal &= keys[slots[state & mask], word] == wanted[at, word]
            if is_equal:
                break
            state += np.uint64(1)
        if first_row >= 0 and slots[state & mask] < 0:
            slots[state & mask] = first_row + at
        rows[at] = slots[state & mask]


@native
def find_offsets(slots: Array, offsets: Array, first_row: int, rows: Array) -> None:
    """Do what `find_keys` does, for keys in so narrow a range that each has a slot of its own.

    `offsets` holds each wanted key less the least key, as an unsigned number.
    """
    for at in range(len(rows)):
        if at + 2 * _AHEAD < len(rows):
            slot: Any = np.int64(offsets[at + 2 * _AHEAD])
            prefetch(slots.ctypes.data + slot * slots.itemsize)
        if rows[at] < 0 or offsets[at] >= np.uint64(len(slots)):
            rows[at] = -1
            continue
        if first_row >= 0 and slots[offsets[at]] < 0:
            slots[offsets[at]] = first_row + at
        rows[at] = slots[offsets[at]]
