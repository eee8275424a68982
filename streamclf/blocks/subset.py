"""Some of the columns of X, numbered anew."""

from dataclasses import dataclass, field

import numpy as np

from streamclf.arrays import Array
from streamclf.blocks.block import Dense, FeatureBlock, OneHot


@dataclass(frozen=True)
class ColumnSubset:
    kept: Array  # (d,) bool
    _places: Array = field(init=False)  # (d,) each column's new number, or -1

    def __post_init__(self) -> None:
        places = np.where(self.kept, np.cumsum(self.kept, dtype=np.int32) - 1, np.int32(-1))
        object.__setattr__(self, "_places", places)

    def of(self, x: FeatureBlock) -> FeatureBlock:
        split, end = x.numbers.width, x.numbers.width + x.levels
        numbers, levels, slots = (
            int(np.count_nonzero(k)) for k in np.split(self.kept, [split, end])
        )
        dense = x.numbers if numbers == split else Dense(x.dense[:, self.kept[:split]])
        codes = x.codes
        if levels < x.levels:
            table = np.append(np.maximum(self._places[split:end] - numbers, -1), -1)
            codes = table.astype(np.int32).take(codes)
        sparse = None
        if x.sparse is not None and slots:
            sparse = x.sparse.renumbered(self._places[end:], numbers + levels, slots)
        return FeatureBlock(dense, OneHot(codes, levels), sparse)
