"""Statistics of the training rows, with which new rows are compared to detect drift."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.raw import ratio
from streamclf.blocks.sparse import Sparse
from streamclf.summaries.columns import ColumnProfile
from streamclf.summaries.quantiles import CELLS as DECILE_CELLS
from streamclf.summaries.quantiles import Deciles, cell_weights, cells_of

# Each hashed or sparse column is summarised in 4 lines of 32 bins. Three lines are histograms: of
# slot % 32, of 32 equal ranges of slots, and of log₂ of each row's sum of absolute values. The last
# line has three totals: the weight of all ROWS, of EMPTY rows, and of entries in UNSEEN slots.
LINES, CELLS = 4, 32
ROWS, EMPTY, UNSEEN = range(3)
_MOST_BITS = 1 << 20


@dataclass(frozen=True)
class UnweightedProfile:
    """Column statistics of a weighted fit's rows that ignore the weights, as new rows have none.

    They are estimated from samples. Each sampled row counts as c = all rows / sampled rows.
    """

    totals: Floats  # (2,) Σ c and Σ c² over the sampled rows
    observed: Floats  # (p,) for each of p numbers, the rows in which it is not null
    mean: Floats
    squares: Floats  # (p,) Σ c (value - mean)²
    level_rows: Floats  # (levels,) the rows that have each level
    cells: Floats  # (p + 1, 10) the rows in each decile bin of each number, then of the score

    @staticmethod
    def of(
        numbers: Floats, codes: Array, levels: int, edges: Floats, rows: float
    ) -> UnweightedProfile:
        """Estimate for `rows` rows from a sample. The last column of `numbers` is the score."""
        count, own = rows / max(len(numbers), 1), numbers[:, :-1]
        observed = (~np.isnan(own)).sum(axis=0)
        mean = ratio(np.nansum(own, axis=0), observed)
        counts = np.full(len(numbers), count)
        return UnweightedProfile(
            np.array([counts.sum(), counts @ counts]),
            count * observed,
            mean,
            count * np.nansum((own - mean) ** 2, axis=0),
            count * np.bincount(codes[codes >= 0], minlength=levels).astype(np.float64),
            cell_weights(cells_of(numbers, edges), DECILE_CELLS + 1, counts)[:, :DECILE_CELLS],
        )

    @staticmethod
    def of_profile(profile: ColumnProfile, deciles: Deciles, rows: int) -> UnweightedProfile:
        """The profile of rows whose weights were all equal."""
        scale = rows / profile.total
        return UnweightedProfile(
            np.array([rows, rows**2 / max(deciles.rows.max(), 1)]),
            scale * profile.observed,
            profile.mean,
            scale * profile.squares,
            scale * profile.level_weights.sum(axis=1),
            scale * deciles.weights,
        )

    def plus(
        self, old: UnweightedProfile, level_map: Array, same_edges: Array
    ) -> UnweightedProfile:
        """Merge with `old`. Its decile counts are added only for the numbers with `same_edges`."""
        observed, gap = self.observed + old.observed, old.mean - self.mean
        old_share = ratio(old.observed, observed)
        return UnweightedProfile(
            self.totals + old.totals,
            observed,
            self.mean + old_share * gap,
            self.squares + old.squares + self.observed * old_share * gap**2,
            self.level_rows + np.bincount(level_map, old.level_rows, len(self.level_rows)),
            self.cells + old.cells * same_edges[:, None],
        )

    @property
    def sampled_rows(self) -> float:
        """The effective sample size, (Σw)² / Σw²."""
        return float(self.totals[0] ** 2 / self.totals[1])

    def as_profile(self, weighted: ColumnProfile) -> ColumnProfile:
        """A copy of `weighted` that holds the unweighted statistics, with all rows in one class."""
        return replace(
            weighted,
            class_totals=self.totals[:1],
            observed=self.observed,
            mean=self.mean,
            squares=self.squares,
            level_weights=self.level_rows[:, None],
        )

    def as_deciles(self, weighted: Deciles) -> Deciles:
        squares = self.cells.sum(axis=1) * (self.totals[1] / self.totals[0])
        return replace(weighted, weights=self.cells, squares=squares)


@dataclass(frozen=True)
class SlotUsage:
    """Which slots a sample of training rows uses in each of S hashed or sparse columns."""

    seen: Array  # (S, bits / 8) bitmaps, in which bit (slot % bits) is set for each slot in use
    cells: Floats  # (2, S, LINES, CELLS) histograms with the rows' weights, then with equal weights
    squares: Floats  # (2,) the sum of the squared row weights, for the same two weightings

    @staticmethod
    def of(block: Sparse, columns: int, w: Floats, earlier: SlotUsage | None) -> SlotUsage:
        """Add a block's slot usage to `earlier`. `w` is (2, n): row weights, and equal weights.

        A slot that only one row uses counts as unseen, to estimate how often new rows use new
        slots.
        """
        bits = min(_MOST_BITS, 8 * -(-block.width // 8))
        places = block.origins.astype(np.int64) * bits + block.slots % bits
        pairs = np.sort(places * len(block) + np.repeat(np.arange(len(block)), block.counts))
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]  # `np.unique` hashes, which is far slower
        used, rows = np.unique(pairs // len(block), return_counts=True)
        seen = np.unpackbits(earlier.seen) if earlier else np.zeros(columns * bits, np.uint8)
        seen[used[rows > 1]] = 1
        shared = np.packbits(seen).reshape(columns, -1)
        seen[used] = 1
        return SlotUsage(
            np.packbits(seen).reshape(columns, -1),
            np.array([slot_cells(block, shared, own) for own in w])
            + (earlier.cells if earlier else 0),
            (w**2).sum(axis=1) + (earlier.squares if earlier else 0),
        )


def slot_cells(block: Sparse, seen: Array, w: Floats) -> Floats:
    """The (S, LINES, CELLS) histograms. Each column splits a row's weight among its entries."""
    columns, slots, origins = len(seen), block.slots.astype(np.int64), block.origins.astype(int)
    owners = np.repeat(np.arange(len(block)), block.counts) * columns + origins
    counts = np.bincount(owners, minlength=len(block) * columns)
    shares = w[owners // columns] / counts[owners]
    sums = np.bincount(owners, np.abs(block.values), len(counts))
    sizes = (np.log2(sums.clip(1e-30)).round() + CELLS // 2).clip(0, CELLS - 1).astype(int)
    bit = slots % (8 * seen.shape[1])
    is_unseen = (seen[origins, bit >> 3] >> (7 - (bit & 7))) & 1 == 0
    cells = np.zeros((columns, LINES, CELLS))
    for line, places in enumerate([slots % CELLS, slots * CELLS // block.width, sizes[owners]]):
        by_cell = np.bincount(origins * CELLS + places, shares, columns * CELLS)
        cells[:, line] = by_cell.reshape(columns, CELLS)
    cells[:, -1, ROWS] = w.sum()
    cells[:, -1, EMPTY] = w @ (counts.reshape(-1, columns) == 0)
    cells[:, -1, UNSEEN] = np.bincount(origins, shares * is_unseen, columns)
    return cells
