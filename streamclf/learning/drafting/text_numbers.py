"""Finds a scan's text columns that hold numbers, by the rules that type a CSV file's columns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from streamclf.features import values
from streamclf.rows.scan import Scan
from streamclf.sources.contract import Batch, Column, Shard

if TYPE_CHECKING:
    from streamclf.features.column_types import ReadingCount

_NUMBER_LIKE = r"^[\pZ\p{Sc}(+−-]*[.,]?\d[\d.,'’\pZ]*([eE][+-]?\d+)?[\pZ\p{Sc})]*$"
_FIRST_ROWS = 2000


@dataclass(frozen=True)
class _Census:
    """Counts the values of some text columns, grouped by the formats in which they parse."""

    tallies: dict[str, list[ReadingCount]]  # by column, a count for each group of values
    not_digits: frozenset[str] = frozenset()  # the columns with a value that is not an integer

    def merge(self, other: _Census) -> _Census:
        tallies = {}
        for name in filter(other.tallies.__contains__, self.tallies):
            kinds: dict[object, ReadingCount] = {}
            for tally in [*self.tallies[name], *other.tallies[name]]:
                first = kinds.setdefault(tally[:2], tally._replace(rows=0))
                kinds[tally[:2]] = first._replace(rows=first.rows + tally.rows)
            tallies[name] = list(kinds.values())
        return _Census(tallies, self.not_digits | other.not_digits)


def decimal_marks(scan: Scan, columns: Sequence[Column]) -> dict[str, str]:
    """Return the decimal mark ("." or ",") of each text column that holds numbers.

    The first rows rule out most columns, and the other columns are read in full. A column of only
    integers stays text, since whoever wrote the data chose to store them that way.
    """
    names = [
        c.name
        for c in columns
        if values.is_string(c.type)
        and not (pa.types.is_dictionary(c.type) or c.is_category or c.is_text_key or c.is_blank)
    ]
    title = "Looking for numbers in text"
    if not names or not (shards := scan.shards(names, 16 * len(names))):
        return {}
    (names,) = scan.runtime.map(partial(_candidates, names), [shards[0]], title)
    if not names:
        return {}
    from streamclf.features.column_types import MARKS, choose

    found = scan.reduce(partial(_census, names), scan.shards(names, 16 * len(names)), title)
    marks = {}
    for name, choice in choose(found.tallies, separator=",").items():
        if choice.doubt:
            scan.catalog.warnings.append(f"Column {name!r} is read as text: it {choice.doubt}.")
        elif name in found.not_digits and choice.reading in MARKS:
            marks[name] = MARKS[choice.reading]
    return marks


def _candidates(names: Sequence[str], shard: Shard) -> list[str]:
    """Keep the columns whose first values mostly look like numbers, with no codes such as 007."""
    for batch in islice(shard.batches(), 1):
        table = batch.table.slice(0, _FIRST_ROWS)
        names = [name for name in names if _may_be_numbers(_texts(table, name))]
    return list(names)


def _may_be_numbers(texts: pa.Array) -> bool:
    found = texts.filter(pc.invert(pc.is_in(pc.utf8_lower(texts), pa.array(values.MISSING_WORDS))))
    numbers, codes = (
        pc.mean(pc.match_substring_regex(found, each)).as_py() for each in (_NUMBER_LIKE, r"^0\d+$")
    )
    return numbers is None or (numbers > 0.5 and not codes)


def _census(names: Sequence[str], shards: Iterable[Shard]) -> _Census:
    found = _Census({name: [] for name in names})
    for batch in chain.from_iterable(shard.batches() for shard in shards):
        found = found.merge(_of_batch(names, batch))
    return found


def _of_batch(names: Sequence[str], batch: Batch) -> _Census:
    from streamclf.features.column_types import connected, count_readings

    texts = {f"c{n}": _texts(batch.table, name) for n, name in enumerate(names)}
    with connected(pa.table(texts)) as database:
        found = count_readings(database, "FROM texts", list(texts))
    tallies = {
        name: [each._replace(place=batch.locate(each.first_row - 1)) for each in own]
        for name, own in zip(names, found.values(), strict=True)
    }
    digits = (pc.match_substring_regex(each, r"^-?\d+$") for each in texts.values())
    others = (name for name, own in zip(names, digits, strict=True) if own.false_count)
    return _Census(tallies, frozenset(others))


def _texts(table: pa.RecordBatch, name: str) -> pa.Array:
    return values.trimmed(values.decoded(table.column(name)))
