"""An exact order statistic of any number of values, in bounded memory.

One pass keeps the largest values, and a histogram of all values by their leading bits. If the
wanted value was not kept, the next pass counts only the values in its bin. This takes at most four
passes, since each pass finds 16 of the 64 bits. A "key" is an integer that sorts as its float does.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.summaries.score_bins import key_values, sortable_keys

KEPT = 1 << 18
_BITS = 16
_SIGN = np.uint64(1 << 63)
BYTES = 8 * (KEPT + (1 << _BITS))


@dataclass(frozen=True)
class BitPrefix:
    """Selects the values whose keys have `prefix` as their first `bits` bits."""

    prefix: int = 0
    bits: int = 0
    kept: int = KEPT  # how many of the largest values a pass keeps

    def summarise(self, values: Floats) -> TopValues:
        keys = _sortable(values)
        if self.bits:
            keys = keys[keys >> np.uint64(64 - self.bits) == self.prefix]
        digits = (keys >> np.uint64(64 - self.bits - _BITS)).astype(np.uint16)
        counts = np.bincount(digits, minlength=1 << _BITS)
        return TopValues(self, counts, _top(keys, self.kept), int(keys.min(initial=2**64 - 1)))


@dataclass(frozen=True)
class TopValues:
    """A histogram of the values that a prefix selects, and the largest of those values."""

    within: BitPrefix
    counts: Array  # the number of values for each setting of the 16 bits after the prefix
    keys: Array  # the keys of the largest values, in no order
    least: int  # the smallest key of all the selected values, whether kept or not

    def merge(self, other: TopValues) -> TopValues:
        keys = _top(np.concatenate([self.keys, other.keys]), self.within.kept)
        return TopValues(
            self.within, self.counts + other.counts, keys, min(self.least, other.least)
        )

    def find(self, place: int) -> OrderStatistic | NextPrefix:
        """The value that is `place`-th from the top, counting from 1; or where to look next."""
        keys = np.sort(self.keys)
        if place <= len(keys) or keys[0] == self.least:
            key = keys[max(len(keys) - place, 0)]
            return OrderStatistic(_value(int(key)), int((keys > key).sum()))
        from_top = np.cumsum(self.counts[::-1])
        digit = len(from_top) - 1 - int(np.searchsorted(from_top, place))
        above, old = int(self.counts[digit + 1 :].sum()), self.within
        within = BitPrefix(old.prefix << _BITS | digit, old.bits + _BITS, old.kept)
        if within.bits == 64:
            return OrderStatistic(_value(within.prefix), above)
        return NextPrefix(within, above, int(self.counts[digit]))


@dataclass(frozen=True)
class OrderStatistic:
    value: float
    above: int  # how many values are strictly greater


@dataclass(frozen=True)
class NextPrefix:
    """The bin for the next pass, and how many of this pass's values are above and in that bin."""

    within: BitPrefix
    above: int
    inside: int


def _sortable(values: Floats) -> Array:
    """Map floats to unsigned integers that sort in the same order."""
    return sortable_keys(values).view(np.uint64) ^ _SIGN


def _value(key: int) -> float:
    return float(key_values((np.array([key], np.uint64) ^ _SIGN).view(np.int64))[0])


def _top(keys: Array, count: int) -> Array:
    return keys if len(keys) <= count else np.partition(keys, -count)[-count:].copy()
