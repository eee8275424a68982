"""What a sample of a column's values looks like, where that calls for another use of it."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Floats

_ISO_TIME = r"^\s*\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?)?\s*$"
_OTHER_TIME = r"^\s*(\d\d?[/.-]\d\d?[/.-]\d{4}|\d{4}/\d\d?/\d\d?)([ ,T]+\d\d?:\d\d.*)?$"
_WORDS = r"\S\s+\S+\s+\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uid|key|code|zip|zipcode|sku))$|[a-z]I[dD]$|^(?i:id_)")
_TIME_NAME = re.compile(r"(?i)time|date|epoch|year|month|week|day|hour|(?:^|[\W_])(?:ts|dt|ds|at)$")
_MANY = 100  # distinct values
_TAIL_SHARE = 0.8  # of the variance, in the hundredth of the rows that lie farthest out


def _share(texts: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(texts, pattern)).as_py() or 0.0


def is_iso_time(texts: pa.Array) -> bool:
    return _share(texts, _ISO_TIME) > 0.9


def is_other_time(texts: pa.Array) -> bool:
    return _share(texts, _OTHER_TIME) > 0.9


def is_prose(texts: pa.Array) -> bool:
    """Names of several words, such as a town's, repeat more."""
    distinct = pc.count_distinct(texts).as_py()
    return distinct >= max(_MANY / 2, 0.3 * len(texts)) and _share(texts, _WORDS) > 0.4


def is_id(column: str, integers: Floats) -> bool:
    """By its name, or since its many values are 64-bit hashes or lie far from 0 for their range."""
    found = np.unique(integers)
    if _ID_NAME.search(column):
        return len(found) > 2
    if len(found) < _MANY or _TIME_NAME.search(column):
        return False
    span = found[-1] - found[0]
    return bool(found[0] > max(10 * span, 1e5) or span > 2.0**60)


def has_heavy_tail(numbers: Floats) -> bool:
    if len(numbers) < 500 or not np.isfinite(numbers).all():
        return False
    ordered = np.sort(numbers / (np.abs(numbers).max() or 1))
    squares = np.sort((ordered - ordered[len(ordered) // 2]) ** 2)
    is_varied = np.count_nonzero(np.diff(ordered)) >= _MANY / 2
    return bool(is_varied and squares[-len(squares) // 100 :].sum() > _TAIL_SHARE * squares.sum())
