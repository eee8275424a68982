"""A feature block that is encoded only as far as its user needs."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from streamclf.arrays import Floats
from streamclf.features.block import FeatureBlock
from streamclf.features.encoder import Encoder
from streamclf.summaries.raw import RawBlock, tile_like

_TILE_VALUES = 100_000  # as float64, within one core's cache
_NEAR_ZERO = 64  # deviations; centring after the product then costs under two digits of sixteen


class PendingBlock(FeatureBlock):
    """`dense` is made on first use. Xθ does without it, by moving the scaling into θ."""

    _encoder: Encoder
    _raw: RawBlock

    def __init__(self, encoder: Encoder, raw: RawBlock) -> None:
        vars(self).update(_encoder=encoder, _raw=raw, codes=raw.codes, levels=encoder.levels)

    @cached_property
    def dense(self) -> Floats:
        return self._encoder.encode(self._raw).dense

    def __len__(self) -> int:
        return len(self._raw)

    def dot(self, theta: Floats) -> Floats:
        phi, numbers, p = self._encoder, self._raw.numbers, len(self._encoder.fill)
        shift = phi.rest - phi.fill * phi.gain
        if not p or np.abs(shift).max() > _NEAR_ZERO:
            return super().dot(theta)
        scaled = (theta[:p] * phi.gain[:, None]).T.copy()
        product = np.empty((theta.shape[1], len(self)))
        step = max(_TILE_VALUES // p, 256)
        room = tile_like(numbers[:, :step], p)
        for start in range(0, len(self), step):
            tile = room[:, : len(self) - start]
            tile[:] = numbers[:, start : start + step]
            if len(self._raw.nullable):
                np.copyto(tile, phi.fill[:, None], where=np.isnan(tile))
            np.matmul(scaled, tile, out=product[:, start : start + step])
        product += (shift @ theta[:p])[:, None]
        if len(phi.nullable):
            product += theta[p : phi.dense_width].T @ np.isnan(numbers[phi.nullable])
        return self.with_levels(product.T, theta[phi.dense_width :])


def encode_for_scoring(encoder: Encoder, raw: RawBlock) -> FeatureBlock:
    return encoder.encode(raw) if encoder.random_features else PendingBlock(encoder, raw)
