"""Eight float64 that are worked on at once, for `@native` kernels. `lowering.py` has the code.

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
    """Write eight adjacent float64, from that index of an array or a pointer."""


def lesser(values: Lanes, best: Lanes) -> Lanes:
    """`best`, but for the values that are less. A NaN is not."""


def greater(values: Lanes, best: Lanes) -> Lanes:
    """`best`, but for the values that are greater. A NaN is not."""


def if_nan(values: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """As `np.where(np.isnan(values), then, otherwise)`."""


def transposed(rows: tuple[Lanes, ...]) -> Any:
    """The eight columns of eight rows."""


def pointer(address: int, dtype: type) -> Pointer:
    """Memory that no array stands for, to be indexed as numbers of that type."""


def prefetch(address: int) -> None:
    """Ask for a line of memory ahead of its use. Any address will do."""


def many_registers() -> Any:
    """A constant: whether a dozen lanes fit in the processor's registers at once."""


def aligned(*shape: int) -> Floats:
    """Outside a kernel: zeros that start on a cache line, so that no lanes straddle two."""
    count = int(np.prod(shape))
    room = np.zeros(count + LANES)
    skip = -room.ctypes.data // 8 % LANES
    return room[skip : skip + count].reshape(shape)


def padded(count: int) -> int:
    """Outside a kernel: the least multiple of eight that holds them."""
    return -(-count // LANES) * LANES
