"""The step that cuts a numeric column into quantile bins, and one-hot encodes the bins."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats
from streamclf.expressions.widths import restored, to_float32
from streamclf.features import values
from streamclf.features.steps.levels import Categorical
from streamclf.features.steps.numbers import Numeric, vectors
from streamclf.features.steps.step import Edges
from streamclf.stored_keys import StoredKeys

# A column is binned as float32 only if at least this share of its distinct values stay distinct.
_KEPT_APART = 0.95


@dataclass(frozen=True)
class Binned(Categorical):
    """Treats a numeric column as a category: bin i holds the values in (edges[i - 1], edges[i]].

    Each bin is a level, which is identified by the bin's index written as text.
    """

    edges: tuple[float, ...] = ()
    entry: int | None = None  # which entry to bin, if the column holds vectors of `length` numbers
    length: int | None = None
    bins: int | None = None  # the number of bins, if it differs from --bins
    # Whether values are rounded to float32 first, so that float32 and float64 data bin alike.
    rounds: bool = False
    decimal_mark: str | None = None  # the decimal separator, if the training values were text

    kind = "bins"
    stored_values = StoredKeys("column name edges levels").or_else(
        entry=None, length=None, rounds=False, bins=None, decimal_mark=None
    )

    @property
    def source(self) -> Hashable:
        return self.column, self.entry

    def most_levels(self, max_levels: int) -> int:
        return len(self.edges) + 2  # one more bin than edges, and a level for nulls

    def with_edges(self, edges: Edges) -> Binned:
        own, rounds = edges[self.source]
        return replace(self, edges=own, rounds=rounds)

    @property
    def _numeric(self) -> Numeric:
        return Numeric(self.column, self.length, decimal_mark=self.decimal_mark)

    def numbers(self, table: pa.RecordBatch) -> Floats:
        array = self._numeric.read(table)
        if self.entry is None or self.length is None:
            return values.numbers_of(array)
        if getattr(array.type, "list_size", None) == self.length:
            return values.numbers_of(pc.list_element(array, self.entry))
        matrix = vectors(array, self.column, self.length, lambda _: "one of its rows")
        return matrix[:, self.entry].astype(np.float64)

    def texts(self, table: pa.RecordBatch) -> tuple[pa.Array, Array]:
        numbers = self.numbers(table)
        bins = np.searchsorted(self.edges, to_float32(numbers) if self.rounds else numbers)
        bins[np.isnan(numbers)] = len(self.edges) + 1
        return self._texts, bins

    @cached_property
    def _texts(self) -> pa.Array:
        return pa.array([*map(str, range(len(self.edges) + 1)), None], values.TEXT)

    def level_name(self, level: str | None) -> str:
        if level is None:
            return "(null)"
        low, high = (-math.inf, *self.edges, math.inf)[int(level) : int(level) + 2]
        if math.nextafter(low, math.inf) == high:
            return _shown(high)
        (first, first_in), (last, last_out) = _boundary(low), _boundary(high)
        return f"{'[' if first_in else '('}{first}, {last}{')' if last_out else ']'}"

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterable[str]:
        return self._numeric.check(type_of, where)


def _shown(value: float) -> str:
    is_narrow = abs(value) < 1e7 and float(np.float32(value)) == value
    return (str(np.float32(value)) if is_narrow else repr(value)).removesuffix(".0")


def _boundary(edge: float) -> tuple[str, bool]:
    """Format a bin edge. The next float above is used if it prints shorter: 5 replaces 4.999….

    Returns (text, whether the next float was used).
    """
    own, above = _shown(edge), _shown(math.nextafter(edge, math.inf))
    return (above, True) if len(above) < len(own) or edge == math.inf else (own, False)


def survives_float32(numbers: Floats) -> bool:
    """Whether nearly all distinct values stay distinct as float32. Unix times often do not."""
    distinct = np.unique(restored(pa.array(numbers[np.isfinite(numbers)])).to_numpy())
    narrow = np.unique(to_float32(distinct))
    return bool(len(narrow) >= _KEPT_APART * len(distinct) and np.isfinite(narrow).all())


def choose_edges(numbers: Floats, weights: Floats, count: int) -> tuple[tuple[float, ...], bool]:
    """The edges of up to `count` bins, and whether numbers are first rounded to float32."""
    rounds = survives_float32(numbers)
    numbers = to_float32(numbers).astype(np.float64) if rounds else numbers
    return quantile_edges(numbers, weights, count), rounds


def quantile_edges(numbers: Floats, weights: Floats, count: int) -> tuple[float, ...]:
    """The edges of up to `count` bins of equal weight. A frequent value gets its own bin."""
    finite = np.isfinite(numbers)
    found, indices = np.unique(numbers[finite] + 0.0, return_inverse=True)  # -0.0 becomes 0.0
    if len(found) <= count:
        return tuple(found[:-1].tolist())
    below = np.append(0, np.bincount(indices, weights[finite]).cumsum())
    alone = _frequent_values(np.diff(below), count)
    runs = _runs_between(alone, len(found))
    sizes, shares = np.array([below[stop] - below[start] for start, stop in runs]), [1] * len(runs)
    for _ in range(count - len(alone) - len(runs)):
        shares[int((sizes / shares).argmax())] += 1
    edges = [found[alone]]
    for (start, stop), size, bins in zip(runs, sizes, shares, strict=True):
        # The 1e-12 keeps rounding in the sums of weights from moving an edge.
        wanted = below[start] + size * (np.arange(1, bins) / bins - 1e-12)
        tops = (below.searchsorted(wanted) - 1).clip(start)
        edges += [found[tops[tops < stop - 1]], np.nextafter(found[stop : stop + 1], -np.inf)]
    every = np.unique(np.concatenate(edges))
    return tuple(every[every < found[-1]].tolist())


def _frequent_values(weights: Floats, count: int) -> list[int]:
    """The positions of the values that have enough weight to fill a bin of their own."""
    chosen: list[int] = []
    rest = weights.sum()
    for place in np.argsort(-weights, kind="stable")[: count - 1].tolist():
        if weights[place] * (count - len(chosen)) < rest * (1 - 1e-12):
            break
        chosen, rest = [*chosen, place], rest - weights[place]
    while len(chosen) + len(_runs_between(chosen, len(weights))) > count:
        chosen.pop()
    return chosen


def _runs_between(places: list[int], end: int) -> list[tuple[int, int]]:
    """The (start, stop) ranges that remain of `range(end)` once `places` are taken out."""
    stops = [*sorted(places), end]
    starts = [0, *(stop + 1 for stop in stops)]
    return [(start, stop) for start, stop in zip(starts, stops, strict=False) if start < stop]
