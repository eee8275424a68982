"""A PCA sketch: a few coordinates for each wide point, which a search compares first.

A point's sketch is its coordinates along the leading principal axes, and then the length of the
residual. Two sketches are never farther apart than their points, so they can rule a point out.
A point's "size" is its squared distance from `Sketch.origin`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.knn.search import blas, kernels

WIDTHS = (32, 64, 128, 256)  # the sketch widths to try, up to a quarter of the points' width
SAMPLE_POINTS = 4096  # a partition of fewer points gets no sketch
_TRIAL_QUERIES, _NEIGHBOURS = 64, 10
# The cost of a sample point that a sketch fails to rule out. Its exact distance costs as much as 6
# distances in a matrix product, and a partition has about 4 times as many such points as a sample.
_NEAR_POINT_COST = 24


@dataclass(frozen=True)
class Sketch:
    origin: Floats
    axes: Array  # (the points' width, the sketches' width − 1), orthonormal
    points: Array  # the float32 sketch of each point

    @staticmethod
    @blas.on_one_thread()
    def learn(points: Array, chosen: Array) -> Sketch | None:
        """Sketch the points, at the width that makes searching a sample of `chosen` cheapest.

        None if no sketch would halve the work of a search, or if float32 cannot hold one.
        """
        points, width = np.ascontiguousarray(points), points.shape[1]
        widths = [each for each in WIDTHS if 4 * each <= width]
        if not widths or len(chosen) < SAMPLE_POINTS:
            return None
        origin = points[chosen[:256]].mean(axis=0, dtype=np.float64)
        sample = np.empty((SAMPLE_POINTS, width), np.float32)
        sizes = _shift(points, chosen[:SAMPLE_POINTS], origin, sample)
        if not 1e-12 < sizes.max() < 1e24:
            return None
        axes = _leading_axes(sample, widths[-1] - 1)
        along, radii = sample @ axes, np.partition(_trial_distances(sample, sizes), _NEIGHBOURS)

        def work(count: int) -> float:
            bounds = _trial_distances(_with_rest(along[:, : count - 1], sizes, width), sizes)
            near = (bounds <= radii[:, _NEIGHBOURS, None]).mean()
            return float(count + _NEAR_POINT_COST * near * width)

        least, count = min((work(count), count) for count in widths)
        if least > width / 2:
            return None
        axes, sketches = axes[:, : count - 1].copy(), np.empty((len(points), count), np.float32)

        @np.errstate(all="ignore")
        def project(start: int) -> None:
            rows = np.arange(start, min(start + 512, len(points)))
            sizes = _shift(points, rows, origin, tile := np.empty((len(rows), width), np.float32))
            sketches[start : start + 512] = _with_rest(tile @ axes, sizes, width)

        blas.map_in_threads(project, range(0, len(points), 512))
        return Sketch(origin, axes, sketches) if np.isfinite(sketches).all() else None

    @cached_property
    def sizes(self) -> Floats:
        return self.sizes_of(self.points)

    def sizes_of(self, sketches: Array) -> Floats:
        """Sizes, lowered so size(a) + size(b) − 2·a·b is at most the points' squared distance."""
        squares = np.einsum("ij,ij->i", sketches, sketches, dtype=np.float64)
        return squares * (1 - 2 * _slack(*self.axes.shape))

    def of(self, queries: Floats) -> Floats:
        """The queries' sketches, in float64 so that search results do not depend on the batch."""
        sketches, axes = np.empty((len(queries), self.points.shape[1])), self.axes.astype(float)
        for rows in kernels.chunks(*queries.shape):
            centred = queries[rows] - self.origin
            sizes = np.einsum("ij,ij->i", centred, centred)
            sketches[rows] = _with_rest(centred @ axes, sizes, len(axes))
        return sketches


def _shift(points: Array, rows: Array, origin: Floats, out: Array) -> Floats:
    kernels.shift(rows, points, origin, kernels.EUCLIDEAN, out, sizes := np.empty(len(rows)))
    return sizes


def _leading_axes(sample: Array, count: int) -> Array:
    """Approximate principal axes, from one step of subspace iteration with 32 extra vectors."""
    # Start from the sample's last rows, since its first rows are the queries that test the sketch.
    basis = np.linalg.qr(sample[-(count + 32) :].T)[0]
    basis = np.linalg.qr((sample.T @ (sample @ basis)).astype(np.float64))[0]
    along = sample @ basis.astype(np.float32)
    turn = np.linalg.eigh((along.T @ along).astype(np.float64))[1]
    return (basis @ turn[:, ::-1][:, :count]).astype(np.float32)


def _trial_distances(sample: Array, sizes: Floats) -> Floats:
    """The squared distances from the first few rows of the sample to all of its rows."""
    return sizes[:_TRIAL_QUERIES, None] + sizes - 2 * sample[:_TRIAL_QUERIES] @ sample.T


def _slack(width: int, axes: int) -> float:
    """Three times the greatest error of a float32 projection, as a share of the point's length."""
    return float(3 * (width + 16) * 2.0**-24 * axes**0.5)


def _with_rest(along: Array, sizes: Floats, width: int) -> Array:
    """Append to the coordinates an upper bound on the length of the part outside the axes."""
    rest = sizes * (1 + _slack(width, along.shape[1])) - np.einsum("ij,ij->i", along, along)
    return np.column_stack([along, np.sqrt(rest.clip(0)).astype(along.dtype)])
