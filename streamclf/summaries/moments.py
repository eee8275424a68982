"""XᵀX and XᵀY of one group of rows, centred, in a form that merges exactly.

A row of weight w is written as u = [z, o, c] plus its levels. z is the numbers less an origin near
their mean, and 0 for a null; o is 1 where a nullable number is present; c is the one-hot class.
Lowering the origin by δ adds δ·o to z (δ·1 for a number with no nulls), which is linear in u. So
sums of products can be moved to any origin later. That is how two groups merge (as in Chan, Golub
and LeVeque), and how nulls are filled with a mean that was not known when they were read. The
one-hot levels are only counted, so they are not centred.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks import level_kernels as kernels
from streamclf.blocks.moment_tiles import add_moments
from streamclf.blocks.numbers import MANY_VALUES, Numbers
from streamclf.blocks.raw import (
    RawBlock,
    centre_in_place,
    class_sums,
    level_class_weights,
    ratio,
)
from streamclf.blocks.strips import HIGH, LOW
from streamclf.native.lanes import LANES, aligned, padded
from streamclf.summaries.columns import ColumnProfile

Cell = tuple[int, int]  # (fold, group of classes): the rows that share one `Moments`
# A tile is the buffer of rows that the kernel `add_moments` keeps in the CPU cache.
_WIDE = 1536  # with more numbers than this, a tile outgrows the cache and BLAS is used
_TILE_ROWS, _TILE_VALUES = 128, 1 << 19  # the least rows, and the most values, of a tile
_CELL_ROWS = 64  # the rows that a tile should hold per cell, to amortise writing its products


@dataclass(frozen=True)
class Moments:
    """The sums of products of one group of rows, with p numbers, L levels and k classes."""

    origin: Floats  # (p,)
    nullable: Array  # (q,) the sorted indices of the numbers that have nulls
    classes: Array  # (k,) sorted class numbers
    dense: Floats  # (p + q + k, p + q + k) Σ w u uᵀ
    cross: Floats  # (L, p + q + k) Σ w u over the rows that have each level
    pairs: Floats  # (L, L) Σ w over the rows that have both levels; upper triangle only

    @property
    def class_start(self) -> int:
        return len(self.origin) + len(self.nullable)

    def sums(self) -> Floats:
        """Σ w u."""
        return self.dense[self.class_start :].sum(axis=0)

    def observed(self) -> Floats:
        """For each number, the weight of the rows where it is present."""
        sums = self.sums()
        weights = np.full(len(self.origin), sums[self.class_start :].sum())
        weights[self.nullable] = sums[len(self.origin) : self.class_start]
        return weights

    def moved(self, origin: Floats, nullable: Array, classes: Array) -> Moments:
        """These moments about another origin, widened to the given nullable numbers and classes."""
        p, start = len(origin), len(origin) + len(nullable)
        shift = self.origin - origin
        presence = p + np.searchsorted(nullable, self.nullable)
        members = start + np.searchsorted(classes, self.classes)

        def move(rows: Floats) -> Floats:
            out = np.zeros((len(rows), start + len(classes)))
            out[:, :start] = rows[:, self.class_start :].sum(axis=1, keepdims=True)
            out[:, self.nullable] = out[:, presence] = rows[:, p : self.class_start]
            out[:, :p] *= shift
            out[:, :p] += rows[:, :p]
            out[:, members] = rows[:, self.class_start :]
            return out

        dense = move(move(self.dense).T)
        return Moments(origin, nullable, classes, dense, move(self.cross), self.pairs)

    def merge(self, other: Moments) -> Moments:
        frame = common_frame([self, other])
        first, second = self.moved(*frame), other.moved(*frame)
        np.add(first.dense, second.dense, out=first.dense)
        return Moments(*frame, first.dense, first.cross + second.cross, self.pairs + other.pairs)

    def renumbered(self, class_map: Array, level_map: Array, levels: int) -> Moments:
        """The same rows, where old class k is `class_map[k]` and old level l is `level_map[l]`."""
        classes = class_map[self.classes]
        order = np.concatenate([np.arange(self.class_start), self.class_start + classes.argsort()])
        cross, pairs = np.zeros((levels, len(order))), np.zeros((levels, levels))
        cross[level_map] = self.cross[:, order]
        # `pairs` stays triangular: categories keep their order, and a row has one level in each.
        pairs[np.ix_(level_map, level_map)] = self.pairs
        dense = self.dense[np.ix_(order, order)]
        return Moments(self.origin, self.nullable, np.sort(classes), dense, cross, pairs)


def common_frame(groups: Sequence[Moments]) -> tuple[Floats, Array, Array]:
    """The groups' overall mean, nullable numbers and classes."""
    origins = np.array([group.origin for group in groups])
    weights = np.array([group.observed() for group in groups])
    reference = origins[weights.argmax(axis=0), np.arange(origins.shape[1])]
    offsets = sum(group.sums()[: len(reference)] for group in groups)
    offsets = offsets + ((origins - reference) * weights).sum(axis=0)
    return (
        reference + ratio(offsets, weights.sum(axis=0)),
        np.unique(np.concatenate([group.nullable for group in groups])),
        np.unique(np.concatenate([group.classes for group in groups])),
    )


@dataclass(frozen=True)
class Grouping:
    """How rows are divided into cells, each of one fold and one group of classes."""

    numbers: int
    levels: int
    class_groups: Array  # (K,) the group of each class, counted from 0
    folds: int

    @property
    def groups(self) -> int:
        return int(self.class_groups.max()) + 1

    @property
    def nbytes(self) -> int:
        """The size of a summary in which every cell has rows, before any null indicators."""
        widths = self.numbers + np.bincount(self.class_groups).astype(np.float64)
        return int(8 * self.folds * (widths**2 + widths * self.levels + self.levels**2).sum())

    @property
    def peak_bytes(self) -> int:
        """A task's peak memory: a merge holds three summaries and two more copies of a cell."""
        return 3 * self.nbytes + 2 * self.nbytes // (self.folds * self.groups)


@dataclass(frozen=True)
class GroupedMoments:
    """Moments by cell (fold and class group), so classes can be reweighted and folds held out."""

    cells: Mapping[Cell, Moments]
    low: Floats
    high: Floats

    def merge(self, other: GroupedMoments) -> GroupedMoments:
        cells = dict(self.cells)
        for cell, moments in other.cells.items():
            cells[cell] = cells[cell].merge(moments) if cell in cells else moments
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return GroupedMoments(dict(sorted(cells.items())), low, high)

    def profile(self) -> ColumnProfile:
        mean, nullable, classes = common_frame(list(self.cells.values()))
        p, levels = len(mean), len(next(iter(self.cells.values())).pairs)
        observed, squares = np.zeros(p), np.zeros(p)
        totals, offsets = np.zeros(len(classes)), np.zeros((len(classes), p))
        level_weights = np.zeros((levels, len(classes)))
        for cell in self.cells.values():
            moved = cell.moved(mean, cell.nullable, cell.classes)
            start = moved.class_start
            observed += moved.observed()
            squares += moved.dense.diagonal()[:p]
            totals[cell.classes] += moved.dense.diagonal()[start:]
            offsets[cell.classes] += moved.dense[start:, :p]
            level_weights[:, cell.classes] += moved.cross[:, start:]
        return ColumnProfile(
            totals, observed, mean, squares, self.low, self.high, nullable, offsets, level_weights
        )

    def renumbered(self, class_map: Array, level_map: Array, grouping: Grouping) -> GroupedMoments:
        """These moments, renumbered for a later fit that may have more classes and levels."""
        result = GroupedMoments({}, self.low, self.high)
        for (fold, _), old in self.cells.items():
            moments = old.renumbered(class_map, level_map, grouping.levels)
            cell = (fold, int(grouping.class_groups[moments.classes[0]]))
            result = result.merge(GroupedMoments({cell: moments}, self.low, self.high))
        return result


class MomentsBuilder:
    """Adds batches into the moments of each cell, in place.

    A stratum is one class within one fold. The strata of a cell have consecutive numbers.
    """

    def __init__(
        self, grouping: Grouping, before_marking: Callable[[int], None] = lambda count: None
    ) -> None:
        """`before_marking(n)` is called before memory is allocated for n null indicators."""
        self._grouping, self._before_marking = grouping, before_marking
        self._classes = np.argsort(grouping.class_groups, kind="stable")
        self._stratum_of = self._classes.argsort().astype(np.int32)
        sizes = np.tile(np.bincount(grouping.class_groups), grouping.folds)
        self._cells = len(sizes)
        self._stratum_cells = np.repeat(np.arange(self._cells), sizes)
        self._first_strata = np.concatenate([[0], sizes.cumsum()])
        self._stratum_levels = np.zeros((len(self._stratum_cells), grouping.levels))
        self._pairs = np.zeros((self._cells, grouping.levels, grouping.levels))
        self._low = self._high = np.full(grouping.numbers, np.nan)
        self._make_room(np.zeros(0, np.int64))

    def add(self, raw: RawBlock, y: Array, w: Floats | None, folds: Array | None) -> None:
        strata, codes = self._stratum_of.take(y), np.ascontiguousarray(raw.codes, np.int32)
        if folds is not None:
            strata += (folds * len(self._classes)).astype(np.int32)
        w = None if w is None else np.ascontiguousarray(w, np.float64)
        if raw.numbers.width <= _WIDE and (raw.numbers.are_many or codes.size >= MANY_VALUES):
            self._add_by_tiles(raw.numbers, codes, strata, w)
        else:
            self._add_by_blas(raw.numbers, codes, strata, w)
        for cell, rows in self._rows_by_cell(strata) if len(codes) else ():
            own = np.ascontiguousarray(codes[:, rows])
            weights = np.ones(own.shape[1]) if w is None else w[rows]
            kernels.add_pairs(own, weights, self._pairs[cell])
        self._low = np.fmin(self._low, raw.numbers.low)
        self._high = np.fmax(self._high, raw.numbers.high)
        self._recentre()

    def finish(self) -> GroupedMoments:
        groups = self._grouping.groups
        cells = {divmod(cell, groups): self._moments(cell) for cell in self._filled_cells()}
        return GroupedMoments(cells, self._low, self._high)

    def _add_by_tiles(
        self, numbers: Numbers, codes: Array, strata: Array, w: Floats | None
    ) -> None:
        start, count, weights = 0, len(strata), np.zeros(0) if w is None else w
        while start < count:
            width = self._origins.shape[1]
            wanted = max(_TILE_ROWS, min(_CELL_ROWS * self._cells, _TILE_VALUES // max(width, 1)))
            rows, measures = padded(min(wanted, count)), np.zeros((4, width))
            measures[LOW], measures[HIGH] = np.inf, -np.inf
            # Both buffers are padded, so that their slices map to different sets of the CPU cache.
            strip, tile = aligned(LANES, rows + LANES), aligned(width // LANES, rows + 1, LANES)
            sums = aligned(*self._stratum_sums.shape)  # per-batch sums lose less precision
            stop = add_moments(
                *(numbers.sources, count, np.arange(rows), strip, tile, measures, start),
                *(self._nullable, codes, strata, weights, self._stratum_cells),
                *(np.zeros(self._cells + 1, np.int64), np.zeros(rows)),
                *(self._origins, self._products, self._cross, sums, self._stratum_levels),
            )
            self._stratum_sums += sums
            if stop < count:
                self._mark(numbers.nullable)
            elif not start:
                numbers.note(measures[:, : numbers.width])
            start = stop

    def _add_by_blas(self, numbers: Numbers, codes: Array, strata: Array, w: Floats | None) -> None:
        values, p = numbers.matrix(), numbers.width
        self._mark(numbers.nullable)
        width = p + len(self._nullable)
        for cell, rows in self._rows_by_cell(strata):
            own, weights, u = self._strata(cell), None if w is None else w[rows], values[rows]
            missing = centre_in_place(u, self._origins[cell, :p], weights)
            if width > p:
                u = np.hstack([u, ~missing[:, self._nullable]])
            y, count = strata[rows] - own.start, own.stop - own.start
            self._stratum_sums[own, :width] += class_sums(u.T, y, weights, count)
            self._stratum_sums[own, -1] += np.bincount(y, weights, count)
            if len(codes):
                chosen, levels = np.ascontiguousarray(codes[:, rows]), self._grouping.levels
                weighted = np.multiply(u, 1 if weights is None else weights[:, None], order="C")
                kernels.add_level_sums(chosen, weighted, self._cross[cell])
                self._stratum_levels[own] += level_class_weights(
                    chosen, y, weights, levels, count
                ).T
            if weights is not None:
                u *= np.sqrt(weights)[:, None]
            self._products[cell, :width, :width] += u.T @ u

    def _rows_by_cell(self, strata: Array) -> Iterator[tuple[int, Array | slice]]:
        if self._cells == 1:
            yield 0, slice(None)
            return
        cells = self._stratum_cells.astype(np.min_scalar_type(self._cells)).take(strata)
        order, counts = np.argsort(cells, kind="stable"), np.bincount(cells)  # a radix sort
        ends = counts.cumsum()
        for cell in np.flatnonzero(counts).tolist():
            yield cell, order[ends[cell] - counts[cell] : ends[cell]]

    def _recentre(self) -> None:
        """Limit rounding error: re-centre a cell if an origin is over one σ from the mean."""
        p = self._grouping.numbers
        sums = np.add.reduceat(self._stratum_sums, self._first_strata[:-1])
        observed = np.repeat(sums[:, -1:], p, axis=1)
        observed[:, self._nullable] = sums[:, p : p + len(self._nullable)]
        offsets = ratio(sums[:, :p], observed)
        with np.errstate(over="ignore", invalid="ignore"):  # `require_squarable` reports overflow
            far = 2 * offsets * sums[:, :p] > self._products.diagonal(0, 1, 2)[:, :p]
            far &= np.abs(offsets) > np.spacing(np.abs(self._origins[:, :p]))
        for cell in np.flatnonzero(far.any(axis=1)).tolist():
            moments = self._moments(cell)
            self._set(cell, moments.moved(*common_frame([moments])))

    def _mark(self, nullable: Array) -> None:
        """Give each of the `nullable` numbers a column that is 1 where it is not null."""
        if not np.isin(nullable, self._nullable).all():
            nullable = np.union1d(self._nullable, nullable)
            self._before_marking(len(nullable))
            earlier = {cell: self._moments(cell) for cell in self._filled_cells()}
            self._make_room(nullable)
            for cell, moments in earlier.items():
                self._set(cell, moments.moved(moments.origin, nullable, moments.classes))

    def _make_room(self, nullable: Array) -> None:
        """Allocate zeroed sums for the numbers and their indicators, padded to multiples of 8."""
        cells, p = self._cells, self._grouping.numbers
        self._nullable, width = nullable, padded(p + len(nullable))
        self._origins = np.zeros((cells, width))
        self._origins[:, :p] = np.nan  # NaN until a value is seen
        self._products = aligned(cells, width, width)  # valid only on and below the diagonal
        self._cross = aligned(cells, self._grouping.levels, width)
        self._stratum_sums = np.zeros((len(self._stratum_cells), width + LANES))  # [:, -1] is Σ w

    def _strata(self, cell: int) -> slice:
        return slice(*self._first_strata[cell : cell + 2].tolist())

    def _filled_cells(self) -> list[int]:
        return np.unique(self._stratum_cells[self._stratum_sums[:, -1] > 0]).tolist()

    def _moments(self, cell: int) -> Moments:
        own, p = self._strata(cell), self._grouping.numbers
        width, sums = p + len(self._nullable), self._stratum_sums[own]
        dense = np.diag(np.concatenate([np.zeros(width), sums[:, -1]]))
        products, lower = self._products[cell, :width, :width], np.tri(width, dtype=bool)
        np.copyto(dense[:width, :width], products.T)
        np.copyto(dense[:width, :width], products, where=lower)
        dense[width:, :width], dense[:width, width:] = sums[:, :width], sums[:, :width].T
        cross = np.hstack([self._cross[cell, :, :width], self._stratum_levels[own].T])
        classes = self._classes.take(np.arange(own.start, own.stop), mode="wrap")
        origin = np.where(np.isnan(self._origins[cell, :p]), 0, self._origins[cell, :p])
        return Moments(origin, self._nullable, classes, dense, cross, self._pairs[cell])

    def _set(self, cell: int, moments: Moments) -> None:
        own, width = self._strata(cell), moments.class_start
        origin = np.where(moments.observed() > 0, moments.origin, np.nan)
        self._origins[cell, : len(origin)] = origin
        self._products[cell, :width, :width] = moments.dense[:width, :width]
        self._cross[cell, :, :width] = moments.cross[:, :width]
        self._stratum_sums[own, :width] = moments.dense[width:, :width]
        self._stratum_sums[own, -1] = moments.dense.diagonal()[width:]
