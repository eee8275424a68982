"""Finds the levels of a column whose distinct values are too many or too long to hold.

One pass counts 8-byte hashes ("digests") of the values, which shows whether the column is a row id.
If it is not, a second pass fetches the texts of the commonest values. The resulting levels are the
same as if every value had been held and counted.
"""

from __future__ import annotations

import hashlib
import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats
from streamclf.errors import LimitError, byte_size
from streamclf.features import values
from streamclf.features.steps.levels import Categorical, ValueCounter, frequencies, level_order
from streamclf.features.steps.step import Locate, Surveyor
from streamclf.summaries.tally import Tally, Unlisted

_COPIES = 8  # how many copies of a tally may be held while it is merged or stored
_MORE_ROOM = "Or raise --memory-limit, or use fewer --workers."

# A function that makes one pass over the data and returns the merged summary of all the tasks.
# Its argument is a factory of `Surveyor`s, each of which summarises the batches of one task.
Pass = Callable[[Callable[[], Surveyor]], Any]


def recount(step: Categorical, max_levels: int, task_bytes: int, one_pass: Pass) -> Tally:
    """Count a column's values in up to two passes, keeping only those that may become levels."""
    room = task_bytes // _COPIES
    digests: Tally = one_pass(partial(ValueCounter, step, room, _digest_array))
    if digests.crowded:
        raise LimitError(
            f"Column {step.column!r} has too many distinct values to count in the "
            f"{byte_size(task_bytes)} that a task may use. Leave it out, or group its values "
            f"first. {_MORE_ROOM}"
        )
    listed: list[str | None] = []
    order = digests.values.to_numpy().argsort()
    keys, shares = digests.values.to_numpy()[order], frequencies(digests)[order]
    if not digests.overflowed and not step.is_identifier(digests, max_levels):
        # Fetch one value more than `max_levels`, to learn whether an "(other)" level is needed.
        empty = _Shortlist(step.column, max_levels + 1, room, {})
        listed = list(one_pass(partial(_Shortlister, step, keys, shares, empty)).shares)
    texts = pa.array(listed, values.TEXT)
    places = order[keys.searchsorted(_digests(texts))]
    rows, weights = digests.rows[places], digests.weights[places]
    unlisted = Unlisted(
        len(keys) - len(places),
        int(digests.rows.sum() - rows.sum()),
        float(digests.weights.sum() - weights.sum()),
    )
    return replace(digests, values=texts, rows=rows, weights=weights, unlisted=unlisted)


def _digests(texts: pa.Array) -> Array:
    digests = (
        bytes(8) if text is None else hashlib.blake2b(text, digest_size=8).digest()
        for text in texts.cast(pa.large_binary()).to_pylist()
    )
    return np.frombuffer(b"".join(digests), np.uint64)


def _digest_array(texts: pa.Array) -> pa.Array:
    return pa.array(_digests(texts))


@dataclass(frozen=True)
class _Shortlist:
    """The commonest values found so far, each with its share of the total row weight."""

    column: str
    size: int  # how many values are wanted
    room: int  # the limit on the total length of the kept values, in characters
    shares: Mapping[str | None, float]

    def merge(self, other: _Shortlist) -> _Shortlist:
        shares = {**self.shares, **other.shares}
        # Ties are broken in numeric order if every value is a number, and else in text order.
        # Which applies is known only at the end, so the top values in both orders are kept. One
        # non-numeric value, if there is any, is kept as well, to record that text order applies.
        word = next(filter(_is_word, shares), None)
        kept: set[str | None] = set() if word is None else {word}
        for numeric in {False, word is None}:
            ranked = (((-shares[t], level_order(t, numeric)), t) for t in shares)
            kept.update(text for _, text in heapq.nsmallest(self.size, ranked))
        if (size := sum(len(text or "") for text in kept)) > self.room:
            raise LimitError(
                f"The commonest values of column {self.column!r} take over {byte_size(size)}, too "
                "much for a model to hold as levels. Leave it out (--exclude), or lower "
                f"--max-levels. {_MORE_ROOM}"
            )
        return replace(self, shares={text: shares[text] for text in shares if text in kept})


def _is_word(text: str | None) -> bool:
    return text is not None and values.number_of(text) is None


class _Shortlister:
    """Collects, in the second pass, the texts of the values whose digests were commonest."""

    def __init__(self, step: Categorical, keys: Array, shares: Floats, empty: _Shortlist) -> None:
        self._step, self._keys, self._shares, self._found = step, keys, shares, empty
        self._least = np.sort(shares)[-empty.size :].min()

    def add(self, table: pa.RecordBatch, weights: Floats | None, locate: Locate) -> None:
        texts, indices = self._step.texts(table)
        texts = texts.take(np.unique(indices))
        places = self._keys.searchsorted(_digests(texts)).clip(max=len(self._keys) - 1)
        shares = dict(zip(texts.to_pylist(), self._shares[places].tolist(), strict=True))
        word = next(filter(_is_word, shares), None)
        common = {t: share for t, share in shares.items() if share >= self._least or t == word}
        self._found = self._found.merge(replace(self._found, shares=common))

    def finish(self) -> _Shortlist:
        return self._found
