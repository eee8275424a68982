"""Rewrites ids and category values as their column wrote them in training, so that they match.

A column's "form" is how it wrote its values. The id 7 may come later as 7.0 or as the text "7.0",
and a boolean as 1 or "True". Each gets the text that it would have had in training. Models stored
in format versions 1 and 2 recorded no form, and use the value's text as it is.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array
from streamclf.errors import DataError, listing
from streamclf.expressions.comparisons import as_float64
from streamclf.expressions.widths import restored
from streamclf.features import values
from streamclf.features.values import TEXT, Spellings

# "number" is integers and decimals, "digits" is text of whole numbers, and "text" is all the rest.
Form = Literal["number", "float32", "float64", "boolean", "digits", "text", "time"]

_WHOLE = r"(0|-?[1-9][0-9]*)(?:\.0)?"
_FLAG = r"(?i:true|false)"
PLAIN = re.compile(f"{_WHOLE}|{_FLAG}")  # matches an integer or a boolean written as text
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?)?$"
_COMBINING = r"[\pM\x{1160}-\x{11FF}]"  # accents, and the later parts of a Hangul syllable
_FLOATS = {"float32": pa.float32(), "float64": pa.float64()}
_FLAGS = (("false", "0"), ("true", "1"))


def form_of(kind: pa.DataType) -> Form:
    """The form of a column of this type. `form_of_texts` refines it for text."""
    kind = values.value_type(kind)
    if pa.types.is_floating(kind):
        return "float64" if pa.types.is_float64(kind) else "float32"
    if pa.types.is_boolean(kind):
        return "boolean"
    if values.is_date_or_timestamp(kind):
        return "time"
    return "number" if values.is_number(kind) else "text"


def form_of_texts(texts: pa.Array) -> Form:
    """The texts' form: "boolean" if all are true or false, "digits" if all integers, or "text"."""
    texts = texts.drop_null().cast(TEXT)
    texts = texts.filter(pc.not_equal(texts, ""))
    if len(texts) and not _are(texts, _FLAG).false_count:
        return "boolean"
    return "text" if _are(texts, _WHOLE).false_count else "digits"


def texts_in(form: Form | None, found: pa.Array, column: str, spellings: Spellings) -> pa.Array:
    """The text that each value would have had in a column of that form."""
    is_text = values.is_string(found.type)
    if form is None or form == "time" or not (is_text or values.is_number(found.type)):
        return values.as_spelled(found, spellings)
    if is_text and form == "text":
        return _composed(values.texts_of(found))
    if is_text and form == "digits":
        return pc.replace_substring_regex(_composed(found.cast(TEXT)), f"^{_WHOLE}$", r"\1")
    texts = _of_texts(found, form, column) if is_text else _of_numbers(found, form, column)
    if form == "boolean":
        texts = values.replace_texts(texts, tuple((digit, word) for word, digit in _FLAGS))
    return values.replace_texts(texts, spellings)


class TextLevels:
    """Matches values to a text column's levels by numeric value: 7 matches the level "007"."""

    def __init__(self, column: str, levels: Sequence[str | None]) -> None:
        self._column = column
        self._levels = pa.array(list(dict.fromkeys(levels)), TEXT).drop_null()
        self._are_plain = len(self._levels) and not _are(self._levels, PLAIN.pattern).false_count

    def match(self, texts: pa.Array, indices: Array, were_numbers: bool) -> pa.Array:
        """Replace each text that equals a level as a number by it. Row i has `texts[indices[i]]`.

        `were_numbers` says that the batch's column is numeric. A text column is matched like this
        only if every level is an integer or a boolean, as "250" and "250.0" may be different codes.
        """
        if not (were_numbers or self._are_plain):
            return texts
        wanted = texts
        if not were_numbers:
            is_new = pc.and_(pc.invert(pc.is_in(texts, self._levels)), _are(texts, PLAIN.pattern))
            if not is_new.true_count:
                return texts
            wanted = _of_texts(_only(is_new, texts), "number", None)
        known = _of_texts(self._levels, "number", None)
        counts = known.value_counts()
        shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        if len(shared) and (unclear := pc.is_in(wanted, shared).take(indices)).true_count:
            number = wanted.take(indices).filter(unclear)[0]
            meant = self._levels.filter(pc.equal(known, number)).to_pylist()
            raise DataError(
                f"Column {self._column!r} holds {number}, which could be any of the texts "
                f"{listing(map(repr, meant))} that it held in training. Store it as text, spelled "
                "as it was then."
            )
        return pc.coalesce(self._levels.take(pc.index_in(wanted, known)), texts)


def _of_numbers(found: pa.Array, form: Form, column: str | None) -> pa.Array:
    """The numbers' texts in `form`. Given `column`, raises for floats too big to be exact ids."""
    if pa.types.is_boolean(found.type):
        found = found.cast(pa.int8())
    if column and pa.types.is_floating(found.type) and form not in ("float32", form_of(found.type)):
        _refuse_rounded(found, column)
    if form in _FLOATS and form != form_of(found.type) and found.type != pa.float32():
        found = as_float64(found).cast(_FLOATS[form], safe=False)
    return values.texts_of(restored(found))


def _refuse_rounded(floats: pa.Array, column: str) -> None:
    numbers = floats.to_numpy(zero_copy_only=False)
    limit = 2 ** (np.finfo(numbers.dtype).nmant + 1)
    if len(large := numbers[np.isfinite(numbers) & (np.abs(numbers) >= limit)]):
        raise DataError(
            f"Column {column!r} holds {large[0]} as a {numbers.dtype}, which rounds whole numbers "
            f"from {limit:,} on, so it cannot be matched with the values of training. Write the "
            "column again from its source as integers (in pandas, Int64 keeps nulls)."
        )


def _of_texts(found: pa.Array, form: Form, column: str | None) -> pa.Array:
    """The texts, with each number or boolean rewritten as that form would write it."""
    found = found.cast(TEXT)
    texts = values.replace_texts(pc.utf8_lower(pc.utf8_trim_whitespace(found)), _FLAGS)
    is_number = pc.match_substring_regex(texts, _NUMBER)
    if form not in _FLOATS:  # integers of any length stay exact
        is_integer = _are(texts, r"[+-]?\d+")
        integers = pc.replace_substring_regex(texts, r"^(?:\+|(-))?0*(\d+)$", r"\1\2")
        found = pc.if_else(is_integer, integers, found)
        is_number = pc.and_not(is_number, is_integer)
    floats = _only(is_number, texts).cast(pa.float64())
    return pc.coalesce(_of_numbers(floats, form, column), _composed(found))


def _composed(texts: pa.Array) -> pa.Array:
    """The texts in Unicode NFC, so both encodings of é match. Arrow's kernel cannot do this."""
    if not pc.string_is_ascii(texts).false_count:
        return texts
    marked = pc.match_substring_regex(texts, _COMBINING).fill_null(False)
    composed = [unicodedata.normalize("NFC", text) for text in texts.filter(marked).to_pylist()]
    return pc.replace_with_mask(texts, marked, pa.array(composed, TEXT)) if composed else texts


def _are(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def _only(chosen: pa.Array, texts: pa.Array) -> pa.Array:
    return pc.if_else(chosen, texts, pa.scalar(None, TEXT))
