"""The step that hashes a column's case-folded words, and its pairs of adjacent words."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array
from streamclf.blocks.sparse import Sparse
from streamclf.features import values
from streamclf.features.steps.hashing import HashingStep, bytes_of
from streamclf.features.steps.raw_builder import Locate
from streamclf.features.steps.step import require_type
from streamclf.stored_keys import StoredKeys

UNIT, COUNTS = "unit", "counts"
_ASCII, _LAST_POINT = 0x7F, 0x20000  # from the last on, there are only ideographs
# Soft hyphens, joiners, marks of direction, variation selectors and the Arabic stretching stroke.
_INVISIBLE = (
    "[\u00ad\u034f\u061c\u0640\u180b-\u180f\u200c-\u200f\u202a-\u202e\u2060-\u206f"
    "\ufe00-\ufe0f\ufeff\U000e0000-\U000e0fff]"
)
# Scripts that put no spaces between words. Each of their characters is a word.
_WITHOUT_SPACES = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3000, 0x312F),  # kana, Bopomofo
    (0x31A0, 0x9FFF),  # ideographs
    (0xF900, 0xFAFF),
    (_LAST_POINT, _LAST_POINT),
)


@dataclass(frozen=True)
class Text(HashingStep):
    """Every occurrence is an entry, so that the counts can be had back from any weighting."""

    weighting: str = UNIT
    folds_case: bool = True  # models of format 2 only lower it

    kind = "text"
    stored_values = StoredKeys("column bits weighting").or_else(folds_case=False)
    use = "hashed words"

    @property
    def row_values(self) -> int:
        return 16

    @staticmethod
    def takes(kind: pa.DataType) -> bool:
        return values.is_string(kind) or pa.types.is_null(kind)

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterator[str]:
        require_type(self.column, type_of(self.column), self.takes, "text", where)
        yield from ()

    def entries(self, table: pa.RecordBatch, locate: Locate) -> Sparse:
        from streamclf.features.steps import hashing_kernels

        texts = values.decoded(table.column(self.column)).cast(values.TEXT).fill_null("")
        is_ascii = pc.all(pc.string_is_ascii(texts)).as_py()
        # Decomposed, so that the ways to encode one accent or one width are one word.
        # Arrow's `ascii_lower` gives wrong offsets for the cast of a slice.
        texts = texts if is_ascii else pc.utf8_normalize(texts, "NFKD")
        texts = _folded(texts) if self.folds_case and not is_ascii else pc.utf8_lower(texts)
        data, offsets = bytes_of(texts)
        counts = np.empty(len(texts), np.int64)
        room = np.empty(2 * (offsets[-1] - offsets[0]), np.int32)
        kinds = _character_kinds(_ASCII if is_ascii else _LAST_POINT)
        end = hashing_kernels.hash_words(data, offsets, kinds, self.seed, self.width, counts, room)
        block = Sparse.of(counts, room[:end].copy(), np.ones(end, np.float32), self.width)
        if self.weighting == UNIT:
            zeros = np.zeros(self.width, np.int32)
            hashing_kernels.fill_unit_weights(block.starts, block.slots, zeros, block.values)
        return block


def _folded(texts: pa.Array) -> pa.Array:
    """Decomposed texts in the one case that all their cases share, without invisible signs."""
    # The way through capitals joins the letters that share one, such as the two sigmas.
    texts = pc.utf8_lower(pc.utf8_upper(texts))
    texts = pc.replace_substring_regex(texts, _INVISIBLE, "")
    return pc.replace_substring(pc.replace_substring(texts, "i\u0307", "i"), "ß", "ss")


@cache
def _character_kinds(last: int) -> Array:
    """By code point. One that Unicode has yet to assign is taken for a letter."""
    from streamclf.features.steps.hashing_kernels import ALONE, GAP, LETTER, MARK

    by_category = {"L": LETTER, "N": LETTER, "Cn": LETTER, "Pc": LETTER, "M": MARK, "So": ALONE}
    categories = (unicodedata.category(chr(point)) for point in range(last + 1))
    kinds = np.array([by_category.get(c, by_category.get(c[0], GAP)) for c in categories], np.uint8)
    for first, final in (*_WITHOUT_SPACES, (0x1F000, 0x1FAFF)):  # and emoji, old and new
        script = kinds[first : final + 1]
        script[script == LETTER] = ALONE
    return kinds
