"""Kernels that hash UTF-8 text to slots. Stored models depend on their exact results.

A token is a whole text or one word. Its hash is 64-bit FNV-1a over its bytes, started from its
column's seed, and then mixed by the SplitMix64 finaliser, `_mixed`. A word pair's hash is
`_mixed`(first word's hash · FNV's prime + second word's hash). The slot is the hash modulo `width`,
the number of slots, a power of 2. Text i is `data[offsets[i] : offsets[i + 1]]`, as in Arrow.
"""

from typing import Any

import numpy as np

from streamclf.arrays import Array
from streamclf.native.function import native

# Kinds of character: a separator, part of a word, a word by itself, and a combining mark.
GAP, LETTER, ALONE, MARK = range(4)
_PRIME = np.uint64(0x100000001B3)


def _mixed(state: Any) -> Any:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@native
def hash_texts(data: Array, offsets: Array, signed_seed: int, width: int, slots: Array) -> None:
    """Hash each text as a single token, and write the slot of text i to `slots[i]`."""
    seed, mask = np.uint64(signed_seed), np.uint64(width - 1)
    for row in range(len(slots)):
        state = seed
        for at in range(offsets[row], offsets[row + 1]):
            state = (state ^ np.uint64(data[at])) * _PRIME
        slots[row] = _mixed(state) & mask


@native
def hash_words(
    data: Array,
    offsets: Array,
    kinds: Array,
    signed_seed: int,
    width: int,
    counts: Array,
    slots: Array,
) -> int:
    """Hash each word and each pair of adjacent words into `slots`, and return the number written.

    `counts[i]` gets the number written for text i. `kinds[c]` is GAP, LETTER, ALONE or MARK for
    code point c, and the last entry of `kinds` applies to all higher code points. `slots` must have
    room for two entries for each byte of text.
    """
    end, seed, mask = 0, np.uint64(signed_seed), np.uint64(width - 1)
    for row in range(len(counts)):
        at, stop, first = offsets[row], offsets[row + 1], end
        word, state, previous = GAP, seed, seed
        while at <= stop:  # the end of the text counts as a separator, to finish the last word
            size: Any = 1
            kind: Any = GAP
            if at < stop:
                point: Any = np.int64(data[at])
                if point >= 0xC0:
                    size = min(2 + (point >= 0xE0) + (point >= 0xF0), stop - at)
                    point &= np.int64(0x7F >> size)
                    for following in range(at + 1, at + size):
                        point = point << 6 | np.int64(data[following] & 0x3F)
                kind = np.int64(kinds[min(point, len(kinds) - 1)])
            if kind != MARK and not (kind == LETTER and word == LETTER):
                if word != GAP:
                    state = _mixed(state)
                    if end > first:
                        slots[end] = _mixed(previous * _PRIME + state) & mask
                        end += 1
                    slots[end] = state & mask
                    previous, end = state, end + 1
                word, state = kind, seed
            if word != GAP:
                for each in range(at, at + size):
                    state = (state ^ np.uint64(data[each])) * _PRIME
            at += size
        counts[row] = end - first
    return end


@native
def fill_unit_weights(starts: Array, slots: Array, zeros: Array, values: Array) -> None:
    """Weight a slot that occurs c times in one row by 1 + ln c, then scale each row to norm 1.

    Row i's tokens have the slots `slots[starts[i] : starts[i + 1]]`. Each token's entry in `values`
    gets 1/c of its slot's weight. `zeros` is scratch space, with a 0 for each slot.
    """
    for row in range(len(starts) - 1):
        squares = 0.0
        for entry in range(starts[row], starts[row + 1]):
            zeros[slots[entry]] += 1
        for entry in range(starts[row], starts[row + 1]):
            count = zeros[slots[entry]]
            share = 1.0 if count == 1 else (1 + np.log(count)) / count
            values[entry] = share
            squares += share * share * count
        for entry in range(starts[row], starts[row + 1]):
            values[entry] /= np.sqrt(squares)
            zeros[slots[entry]] = 0
