"""`@native`: a kernel that is kept as object code, which loads in a tenth of numba's time.

It takes arrays, ints and floats and returns None or an int. It may not allocate or raise, and no
index is checked. The plain functions that it calls are compiled with it, and may use `lanes`.
"""

import ctypes
import struct
import threading
from collections.abc import Callable
from functools import update_wrapper
from typing import Any

import numpy as np

# Each argument is "int", "float", or an array's dtype, number of axes and whether it is in C order.
Signature = tuple[str | tuple[str, int, bool], ...]
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)  # a ctypes call releases the GIL
_loading = threading.Lock()


class Packed:
    """Arguments as 8-byte words; an array is its address, shape and strides.

    Passed to a kernel, it stands for all its arguments, which need not be packed for each call.
    """

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments  # keeps the arrays' memory alive
        self.kinds: list[Any] = []
        self.words: list[int] = []
        kinds, words = self.kinds, self.words
        for value in arguments:
            if isinstance(value, np.ndarray):
                kinds.append((value.dtype.str, value.ndim, value.flags.c_contiguous))
                words += (value.ctypes.data, *value.shape, *value.strides)
            elif isinstance(value, Packed):
                kinds += value.kinds
                words += value.words
            elif isinstance(value, float | np.floating):
                kinds.append("float")
                words += struct.unpack("q", struct.pack("d", value))
            else:
                kinds.append("int")
                words.append(value)


class NativeFunction:
    """A kernel that is compiled, or loaded from the cache, for each signature it is called with."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function = function
        self._entries: dict[Signature, Callable[[bytes], int]] = {}

    def __call__(self, *arguments: Any) -> int:
        packed = Packed(*arguments)
        entry = self._entries.get(signature := tuple(packed.kinds)) or self._load(signature)
        return entry(struct.pack(f"{len(packed.words)}q", *packed.words))

    def _load(self, signature: Signature) -> Callable[[bytes], int]:
        from streamclf.native import linking

        with _loading:
            if signature not in self._entries:
                self._entries[signature] = _ENTRY(linking.address_of(self._function, signature))
        return self._entries[signature]


native = NativeFunction
