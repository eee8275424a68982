"""The interface of a k-NN index, the exact index, and helpers that convert and check arrays."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from streamclf.arrays import Array, Floats, read_only, scramble
from streamclf.errors import DataError
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.search import kernels
from streamclf.models.knn.search.exact_search import ExactSearch

FRAME_SAMPLE = 256


class Index(Protocol):
    """Chooses which of a partition's points (distinct row vectors) each query is compared with."""

    def __init__(self, arrays: Mapping[str, Array], points: Array) -> None:
        """Check the stored `arrays` that `build` made, and restore the index from them."""

    @staticmethod
    def build(
        points: Array, chosen: Array, seed: int, threads: int
    ) -> tuple[Array, dict[str, Array]]:
        """Build an index of the points whose positions in `points` are listed in `chosen`.

        Return `chosen` in the order in which to store those points, and the index's own arrays.
        """

    def search(self, scan: ExactSearch, effort: SearchEffort) -> None:
        """Pass each query's candidate points to `scan`, which keeps the nearest."""


class ExactIndex:
    """The index that compares every query with every point."""

    def __init__(self, arrays: Mapping[str, Array], points: Array) -> None:
        self._count = len(points)

    @staticmethod
    def build(
        points: Array, chosen: Array, seed: int, threads: int
    ) -> tuple[Array, dict[str, Array]]:
        return chosen, {}

    def search(self, scan: ExactSearch, effort: SearchEffort) -> None:
        scan.sweep(0, self._count)


def frame_of(points: Array, chosen: Array) -> tuple[Floats, float]:
    """Return an origin and a scale that centre points[chosen] and give them a spread near 1."""
    sample = points[chosen[:FRAME_SAMPLE]].astype(np.float64)
    origin = np.median(sample, axis=0)
    spread = float(np.median(np.abs(sample - origin).max(axis=1, initial=0)))
    return origin, 2.0 ** -max(int(np.frexp(spread)[1]), -400)


def framed(points: Array, chosen: Array, origin: Floats, scale: float) -> Array:
    """(points[chosen] − origin) · scale, as a new float32 array."""
    out = np.empty((len(chosen), points.shape[1]), np.float32)
    kernels.reframe(read_only(points), chosen.astype(np.int64), read_only(origin), scale, out)
    return out


def first_copies(points: Array) -> Array:
    """For each point, the position of the first point that equals it."""
    words, count = read_only(points).view(np.uint32), len(points)
    scratch = np.empty(count, np.uint64), np.full(2 * count, -1, np.int32)
    firsts = np.empty(count, np.int64)
    kernels.first_copies(words, scramble(np.arange(words.shape[1]), 0), *scratch, firsts)
    return firsts


def checked(
    arrays: Mapping[str, Array],
    name: str,
    shape: tuple[int | None, ...],
    within: tuple[int, int] | None = None,
) -> Array:
    """Return the named array after checking it, since the compiled kernels check no bounds.

    None in `shape` allows any length. The values must be integers in the inclusive range `within`,
    or without `within`, finite floats.
    """
    require(name in arrays, f"it has no array {name!r}")
    array = arrays[name]
    fits = array.ndim == len(shape) and all(
        wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
    )
    require(fits, f"{name!r} has the shape {array.shape}, not {shape}".replace("None", "any"))
    typed = array.dtype.kind in "iu" if within else array.dtype in (np.float32, np.float64)
    require(typed, f"{name!r} holds {array.dtype}")
    low, high = within or (-np.finfo(float).max, np.finfo(float).max)
    inside = array.size == 0 or low <= array.min() <= array.max() <= high
    require(inside, f"{name!r} holds values out of range")
    return array


def checked_starts(arrays: Mapping[str, Array], name: str, runs: int, total: int) -> Array:
    """Return the named array, after checking that it is `runs` + 1 offsets from 0 up to `total`."""
    starts = checked(arrays, name, (runs + 1,), (0, total))
    covers = starts[0] == 0 and starts[-1] == total and (starts[1:] >= starts[:-1]).all()
    require(covers, f"{name!r} does not rise from 0 to {total}")
    return starts


def require(holds: object, fault: str) -> None:
    if not holds:
        raise DataError(fault)
