"""The steps that hash ids, lists of tags (--hash) and the words of texts (--text) into slots."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, read_only
from streamclf.blocks.sparse import Sparse
from streamclf.features import forms, values
from streamclf.features.steps import hashing_kernels
from streamclf.features.steps.hashing_kernels import ALONE, GAP, LETTER, MARK
from streamclf.features.steps.step import ColumnTypeError, Locate, SparseStep, require_type
from streamclf.features.values import Spellings
from streamclf.stored_keys import StoredKeys

_BITS = (12, 20)  # the least and the most hash bits by default
_PARAMETER_BITS = 23  # by default, slots × classes is at most 2 to this power, if `_BITS` allows
_NULL = pa.scalar(b"\xff", pa.large_binary())  # hashed in place of a null; not valid UTF-8
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_LIST_VIEWS = (pa.ListViewType, pa.LargeListViewType)
UNIT, COUNTS = "unit", "counts"  # word weights: 1 + ln(count) scaled to norm 1, or plain counts
_ASCII, _LAST_POINT = 0x7F, 0x20000  # code points from 0x20000 on are treated as ideographs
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


def default_bits(classes: int) -> int:
    return int(np.clip(_PARAMETER_BITS - (max(classes, 2) - 1).bit_length(), *_BITS))


@dataclass(frozen=True)
class HashingStep(SparseStep):
    """A step that hashes a column. All of a model's hashed columns share the same 2^bits slots."""

    bits: int = 0  # 0 until the classes are counted, since the default depends on them

    @property
    def width(self) -> int:
        return 1 << self.bits

    @property
    def seed(self) -> int:
        digest = hashlib.blake2b(f"{self.kind} {self.column}".encode(), digest_size=8).digest()
        return int.from_bytes(digest, "little", signed=True)


@dataclass(frozen=True)
class Hashed(HashingStep):
    """Hashes each value, or each item of a list, by its text. A null counts as a value."""

    spellings: Spellings = ()  # how folder names write a value, such as 00501 for 501
    form: forms.Form | None = None  # how its values were written in training

    kind = "hash"
    stored_values = StoredKeys("column bits").or_else(spellings=(), form=None)
    use = "hashed"

    @property
    def column_spellings(self) -> Mapping[str, Spellings]:
        return {self.column: self.spellings}

    def with_spellings(self, spellings: Mapping[str, Spellings]) -> Hashed:
        known = dict(spellings.get(self.column, ())) | dict(self.spellings)
        return replace(self, spellings=tuple(sorted(known.items())))

    def with_forms(self, by_column: Mapping[str, forms.Form]) -> Hashed:
        return replace(self, form=by_column[self.column])

    @staticmethod
    def takes(kind: pa.DataType) -> bool:
        item = item_type(kind)
        return values.is_discrete(item) or pa.types.is_null(item)

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterable[str]:
        kind = type_of(self.column)
        require_type(self.column, kind, self.takes, "values or their lists", where)
        if self.form == "text" and values.is_number(item_type(kind)):
            raise ColumnTypeError(
                f"Column {self.column!r} holds {kind}{where}, but the model hashed text that "
                "numbers cannot stand for, such as 007 or A12. Store it as text, spelled as it "
                "was in training.",
                self.column,
            )
        return []

    def entries(self, table: pa.RecordBatch, locate: Locate) -> Sparse:
        column = table.column(self.column)
        if isinstance(column.type, _LISTS):
            counts = column.value_lengths().fill_null(0).to_numpy()
            slots = self._slots(column.flatten())
            if (missing := values.is_missing(column)) is not None:
                slots = np.insert(slots, counts.cumsum()[missing], self._slots(pa.nulls(1))[0])
                counts = counts + missing
        else:
            counts, slots = np.ones(len(column), np.int64), self._slots(column)
        return Sparse.of(counts, slots, np.ones(len(slots), np.float32), self.width)

    def _slots(self, array: pa.Array) -> Array:
        distinct, indices = values.factorise(array)
        texts = forms.texts_in(self.form, distinct, self.column, self.spellings)
        texts = texts.cast(pa.large_binary()).fill_null(_NULL)
        slots = np.empty(len(texts), np.int32)
        hashing_kernels.hash_texts(*bytes_of(texts), self.seed, self.width, slots)
        return slots.take(indices)


def item_type(kind: pa.DataType) -> pa.DataType:
    """The type of a list's items, or any other type as it is."""
    return kind.value_type if isinstance(kind, _LISTS + _LIST_VIEWS) else kind


def items_of(column: pa.Array) -> pa.Array:
    return values.decoded(column.flatten() if isinstance(column.type, _LISTS) else column)


def bytes_of(texts: pa.Array) -> tuple[Array, Array]:
    """The bytes of a `large_string` array that has no nulls, and where each string starts."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return read_only(np.frombuffer(data or b"", np.uint8)), read_only(starts)


@dataclass(frozen=True)
class Text(HashingStep):
    """Hashes a text's case-folded words, and its pairs of adjacent words.

    A repeated word gets a sparse entry each time, so its count is known under any weighting.
    """

    weighting: str = UNIT
    folds_case: bool = True  # false in models stored in format version 2, which only lower the case

    kind = "text"
    stored_values = StoredKeys("column bits weighting").or_else(folds_case=False)
    use = "hashed words"

    @property
    def row_values(self) -> int:
        return 16

    @staticmethod
    def takes(kind: pa.DataType) -> bool:
        return values.is_string(kind) or pa.types.is_null(kind)

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterable[str]:
        require_type(self.column, type_of(self.column), self.takes, "text", where)
        return []

    def entries(self, table: pa.RecordBatch, locate: Locate) -> Sparse:
        texts = values.decoded(table.column(self.column)).cast(values.TEXT).fill_null("")
        is_ascii = pc.all(pc.string_is_ascii(texts)).as_py()
        # NFKD makes words equal that differ only in how accents or character widths are encoded.
        texts = texts if is_ascii else pc.utf8_normalize(texts, "NFKD")
        # ASCII goes through `utf8_lower` too: `ascii_lower` gives wrong offsets for a cast slice.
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
    """Fold the case of texts that are in Unicode NFKD, and remove invisible characters."""
    # Going through upper case unites the letters that share a capital, such as the two sigmas.
    texts = pc.utf8_lower(pc.utf8_upper(texts))
    texts = pc.replace_substring_regex(texts, _INVISIBLE, "")
    return pc.replace_substring(pc.replace_substring(texts, "i\u0307", "i"), "ß", "ss")


@cache
def _character_kinds(last: int) -> Array:
    """Each code point's role in word splitting, up to `last`. Unassigned ones count as letters."""
    by_category = {"L": LETTER, "N": LETTER, "Cn": LETTER, "Pc": LETTER, "M": MARK, "So": ALONE}
    categories = (unicodedata.category(chr(point)) for point in range(last + 1))
    kinds = np.array([by_category.get(c, by_category.get(c[0], GAP)) for c in categories], np.uint8)
    for first, final in (*_WITHOUT_SPACES, (0x1F000, 0x1FAFF)):  # the last range is emoji
        script = kinds[first : final + 1]
        script[script == LETTER] = ALONE
    return kinds
