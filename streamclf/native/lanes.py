"""Vectors of eight float64 ("lanes") for kernels. These are stubs, which `lowering.py` compiles.

Lanes take `+`, `-` and `*`, with each other or with a float on the right. LLVM fits them to the
processor: one register under AVX-512, two under AVX2 and four on ARM.
"""

from typing import Any, TypeAlias

import numpy as np

from streamclf.arrays import Floats

LANES = 8
Lanes: TypeAlias = Any
Pointer: TypeAlias = Any


def spread(value: float) -> Lanes:
    """The value in every lane."""


def load(source: Any, index: Any) -> Lanes:
    """Eight adjacent numbers of any type, from that index of an array or a pointer."""


def store(target: Any, index: Any, values: Lanes) -> None:
    """Write eight adjacent floats, from that index of an array or a pointer."""


def lesser(values: Lanes, best: Lanes) -> Lanes:
    """The minimum in each lane. Where a value is NaN, `best` is kept."""


def greater(values: Lanes, best: Lanes) -> Lanes:
    """The maximum in each lane. Where a value is NaN, `best` is kept."""


def if_nan(values: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """As `np.where(np.isnan(values), then, otherwise)`."""


def squared(values: Lanes) -> Lanes:
    """The squares. Unlike `*`, it is never fused with a sum, so it rounds alike on any machine."""


def absolute(values: Lanes) -> Lanes:
    """The absolute value in each lane."""


def lane_sum(values: Lanes) -> Any:
    """The sum of the eight lanes, added pairwise in a fixed order."""


def transposed(rows: tuple[Lanes, ...]) -> Any:
    """The eight columns of eight rows."""


def trailing_zeros(bits: np.uint64) -> Any:
    """The position of the lowest bit that is set."""


def pointer(address: int, dtype: type) -> Pointer:
    """A pointer to that address, which is indexed as numbers of that type."""


def prefetch(address: int) -> None:
    """Start loading a cache line ahead of its use. An invalid address is harmless."""


def many_registers() -> Any:
    """A constant: whether a dozen lanes fit in the processor's registers at once."""


def aligned(*shape: int) -> Floats:
    """An array of zeros that starts on a cache line. Call it outside a kernel."""
    count = int(np.prod(shape))
    room = np.zeros(count + LANES)
    skip = -room.ctypes.data // 8 % LANES
    return room[skip : skip + count].reshape(shape)


def padded(count: int) -> int:
    """`count` rounded up to a multiple of eight. Call it outside a kernel."""
    return -(-count // LANES) * LANES
