"""Which slots a sample of the training rows uses in each hashed or sparse column, and how."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.sparse import Sparse

# A column has four lines of cells: its entries by their slot's remainder and by their slot's range,
# its rows by the logarithm of their sum, and a last line for the cells named below.
LINES, CELLS = 4, 32
ROWS, EMPTY, UNSEEN = range(3)
_MOST_BITS = 1 << 20


@dataclass(frozen=True)
class SlotUsage:
    """Of S columns. It holds no value, only bits for slots and sums over rows."""

    seen: Array  # (S, bits / 8) a bit for each slot in use; slots past the last bit wrap round
    cells: Floats  # (2, S, LINES, CELLS) by the rows' weights, and with every row alike
    squares: Floats  # (2,) the sum of the squared weights

    @staticmethod
    def of(block: Sparse, columns: int, w: Floats, earlier: SlotUsage | None) -> SlotUsage:
        """`w` is (2, n). An entry is unseen if no other row has its slot, as a new row's may be."""
        bits = min(_MOST_BITS, 8 * -(-block.width // 8))
        places = block.origins.astype(np.int64) * bits + block.slots % bits
        pairs = np.unique(places * len(block) + np.repeat(np.arange(len(block)), block.counts))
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
    """(S, LINES, CELLS). In each column, a row's weight is shared equally among its entries."""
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
        cells[:, line] = np.bincount(origins * CELLS + places, shares, columns * CELLS).reshape(
            columns, CELLS
        )
    cells[:, -1, ROWS] = w.sum()
    cells[:, -1, EMPTY] = w @ (counts.reshape(-1, columns) == 0)
    cells[:, -1, UNSEEN] = np.bincount(origins, shares * is_unseen, columns)
    return cells
