"""Decides from a column's texts whether it holds numbers, times, booleans or text.

A `Reading` is one way to parse a text, as a DuckDB expression. A text "fits" the readings that can
parse it. `count_readings` counts a column's values by the readings that they fit, and `choose`
gives the column the first reading that all its values fit.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from streamclf.features.values import MISSING_WORDS

OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_MISSING = f"(lower({{v}}) IN {(*MISSING_WORDS, '#value!', '#ref!', '#num!')} OR {{v}} = '\\N')"
_MISFIT_SHARE = 0.05  # up to this share of unparsable values is reported as likely mistakes


class Reading(NamedTuple):
    holds: str  # the word for such values in messages, such as "numbers" or "dates"
    sql: str  # SQL that parses the placeholder `{v}`, and gives null if the text does not fit

    def of(self, text: str) -> str:
        return self.sql.replace("{v}", text)

    def checked(self, text: str) -> str:
        """SQL that parses `text`, and fails on a value that neither fits nor means null."""
        if self == TEXT:
            return text
        misfit = f"CASE WHEN NOT {_MISSING.replace('{v}', text)} THEN error('{MISFIT}') END"
        return f"coalesce({self.of(text)}, {misfit})"


def _matching(pattern: str, value: str, text: str = "{v}") -> str:
    return f"CASE WHEN regexp_full_match({text}, '{pattern}') THEN {value} END"


def _number(text: str) -> str:
    """SQL that parses a number with a decimal point, such as 1234.5 or $1,234.50."""
    bare = rf"regexp_replace(replace({text}, '−', '-'), '\pZ*\p{{Sc}}\pZ*', '')"
    bare = rf"regexp_replace({bare}, '^\((.*)\)$', '-\1')"  # Accountants write -5 as (5).
    digits = rf"try_cast(regexp_replace({bare}, '[,''’\pZ]', '', 'g') AS DOUBLE)"
    grouped = _matching(r"[+-]?(\d*|[1-9]\d{0,2}([,''’\pZ]\d{3})+)(\.\d*)?", digits, bare)
    plain = f"CASE WHEN NOT contains({text}, '_') THEN try_cast({text} AS DOUBLE) END"
    return f"coalesce({plain}, {grouped})"


def _local_times(order: str, marks: str) -> list[Reading]:
    """Two readings of dates such as 31/01/2024. The second also allows a time of day."""
    date = rf"\d\d?(/\d\d?/\d\d|[{marks}]\d\d?[{marks}]\d{{4}})"
    days = [f"{order}/%y", f"{order}/%Y"]
    clocks = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
    moments = [day + clock for day in days for clock in clocks]
    parse = "try_strptime(translate({v}, '.-', '//'), "
    return [
        Reading("dates", _matching(date, f"{parse}{days})::DATE")),
        Reading("times", _matching(f"{date}( .*)?", f"{parse}{moments})")),
    ]


def _iso(holds: str, clock: str, kind: str) -> Reading:
    date = r"\d{4}[-/]\d\d?[-/]\d\d?"
    return Reading(holds, _matching(date + clock, f"try_cast({{v}} AS {kind})"))


MISFIT = "A value does not fit its column"
TEXT = Reading("text", "{v}")
BLANK = Reading("nulls", "NULL")
INTEGER = Reading(
    "numbers", "CASE WHEN try_cast({v} AS BIGINT)::VARCHAR = {v} THEN try_cast({v} AS BIGINT) END"
)
CODE = Reading("numbers", _matching(r"\d+|-[1-9]\d*", "{v}"))  # integers of any length, as text
POINT = Reading("numbers", _number("{v}"))
COMMA = Reading("numbers", _number("translate({v}, '.,', ',.')"))
MARKS = {INTEGER: ".", POINT: ".", COMMA: ","}  # the decimal mark of each reading of numbers
_DAY_FIRST, _MONTH_FIRST = _local_times("%d/%m", "-/."), _local_times("%m/%d", "-/")
_NAMED_MONTHS = ["%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"]
_READINGS = [
    INTEGER,
    CODE,
    POINT,
    COMMA,
    Reading("booleans", "CASE lower({v}) WHEN 'true' THEN true WHEN 'false' THEN false END"),
    _iso("dates", "", "DATE"),
    _iso("times", r"([T ][\d:.]+)?", "TIMESTAMP"),
    _iso("times", r"[T ][\d:.]+(Z| UTC|[+-][\d:]+)", "TIMESTAMPTZ"),
    *_DAY_FIRST,
    *_MONTH_FIRST,
    Reading("dates", f"try_strptime({{v}}, {_NAMED_MONTHS})::DATE"),
]


class ReadingCount(NamedTuple):
    """A count of the rows whose values in one column fit the same set of readings."""

    fits: frozenset[Reading]
    is_ambiguous: bool  # whether two readings parse them differently, as for 1,234 or 01/02/2024
    rows: int
    first_row: int  # counted from 1
    example: str
    place: str | None = None  # describes where the first row is, if its number is not enough


class Choice(NamedTuple):
    reading: Reading
    doubt: str | None = None  # why a column that looks like numbers or times is left as text


def count_readings(
    database: duckdb.DuckDBPyConnection, rows: str, columns: Sequence[str]
) -> dict[str, list[ReadingCount]]:
    """Count each text column's non-null values by the readings they fit. `rows` is a query."""
    tallies: dict[str, list[ReadingCount]] = {column: [] for column in columns}
    if not columns:
        return tallies
    bits = [f"(({each.of('v')}) IS NOT NULL)::INT * {1 << n}" for n, each in enumerate(_READINGS)]
    rivals = ((POINT, COMMA), (_DAY_FIRST[1], _MONTH_FIRST[1]))
    differ = " OR ".join(f"{one.of('v')} <> {other.of('v')}" for one, other in rivals)
    # Bit n of the CASE says that the value fits `_READINGS[n]`. Its first two branches only save
    # time: an integer fits the first four readings (15), and a text such as 1.25 only POINT (4).
    query = f"""
        SELECT name,
            CASE WHEN {INTEGER.of("v")} IS NOT NULL THEN 15
                WHEN regexp_full_match(v, '-?\\d+\\.(\\d\\d?|\\d{{4,}})') THEN 4
                ELSE {" + ".join(bits)} + CASE WHEN {differ} THEN {1 << len(bits)} ELSE 0 END END,
            count(*), min(n), arg_min(v, n)
        FROM (SELECT n, unnest({list(columns)}) AS name, unnest([{", ".join(columns)}]) AS v
            FROM (SELECT row_number() OVER () AS n, * FROM ({rows})))
        WHERE NOT {_MISSING.replace("{v}", "v")} GROUP BY ALL ORDER BY 4"""
    for column, mask, *found in database.execute(query).fetchall():
        fits = frozenset(each for n, each in enumerate(_READINGS) if mask >> n & 1)
        tallies[column].append(ReadingCount(fits, bool(mask >> len(bits)), *found))
    return tallies


def choose(
    tallies: Mapping[str, Sequence[ReadingCount]], separator: str, not_text: Sequence[str] = ()
) -> dict[str, Choice]:
    """Choose each column's reading. The `not_text` columns held numbers or times in training."""
    fitting = {
        column: [each for each in _READINGS if all(each in tally.fits for tally in found)]
        for column, found in tallies.items()
    }
    # 1.234 and 1,234 are read with the decimal mark that the file's other columns show.
    marks = {fits[0] for fits in fitting.values() if fits in ([POINT], [COMMA])}
    choices = {}
    for column, found in tallies.items():
        fits = [each for each in fitting[column] if each != CODE or column not in not_text]
        unclear = next((tally for tally in found if tally.is_ambiguous), None)
        if not found:
            choices[column] = Choice(BLANK)
        elif not fits:
            choices[column] = Choice(TEXT, _describe_misfit(found, column in not_text))
        elif unclear and fits == [POINT, COMMA] and len(marks) == 1:
            choices[column] = Choice(next(iter(marks)))
        elif unclear and fits == [POINT, COMMA] and ("," in unclear.example or separator == ";"):
            doubt = "whose mark may set off decimals or thousands. Write no thousands separators"
            choices[column] = Choice(TEXT, f"{_cite(unclear)}, {doubt}, or a fourth decimal")
        elif unclear and _DAY_FIRST[1] in fits and _MONTH_FIRST[1] in fits:
            doubt = "and no date shows whether day or month comes first. Write them as 2024-01-31"
            choices[column] = Choice(TEXT, f"{_cite(unclear)}, {doubt}")
        else:
            choices[column] = Choice(TEXT if fits[0] == CODE else fits[0])
    return choices


def with_point_and_comma(texts: Sequence[str]) -> tuple[list[float | None], list[float | None]]:
    """The texts parsed with a decimal point, and with a decimal comma. None marks a failure."""
    query = f"SELECT {POINT.of('v')}, {COMMA.of('v')} FROM unnest(?::VARCHAR[]) AS texts(v)"
    with duckdb.connect(config=OFFLINE) as database:
        rows = database.execute(query, [texts]).fetchall()
    return [point for point, _ in rows], [comma for _, comma in rows]


def read_numbers(texts: pa.Array, mark: str) -> tuple[pa.Array, pa.Array]:
    """The texts parsed as numbers, and a mask of those that mean neither a number nor null."""
    value = (COMMA if mark == "," else POINT).of("v")
    query = f"""SELECT x, coalesce(x IS NULL AND NOT {_MISSING.replace("{v}", "v")}, false)
        FROM (SELECT v, {value} AS x FROM texts)"""
    with connected(pa.table({"v": texts})) as database:
        numbers, misfits = pa.table(database.sql(query)).columns
    return numbers.combine_chunks(), misfits.combine_chunks()


def connected(texts: pa.Table) -> duckdb.DuckDBPyConnection:
    """A connection for one thread, in which this table is named `texts`."""
    return _database().cursor().register("texts", texts)


@cache
def _database() -> duckdb.DuckDBPyConnection:
    # Sharing subexpressions would make DuckDB run the slow branches of a `Reading` on every value.
    settings: dict[str, Any] = {"threads": 1, "disabled_optimizers": "common_subexpressions"}
    return duckdb.connect(config=OFFLINE | settings)


def _describe_misfit(tallies: Sequence[ReadingCount], is_not_text: bool) -> str | None:
    """Describe the first value that the best reading cannot parse. None if the column is text."""
    fitting: dict[Reading, int] = defaultdict(int)
    for tally in tallies:
        for reading in tally.fits:
            fitting[reading] += tally.rows
    best = max(_READINGS, key=fitting.__getitem__)
    odd = [tally for tally in tallies if best not in tally.fits]
    strays = sum(tally.rows for tally in odd)
    more = f" (and {strays - 1:,} more like it)" if strays > 1 else ""
    if is_not_text:
        return f"{_cite(odd[0])}{more}, but held no text in training. Correct or empty such cells"
    if strays < fitting[best] and strays <= max(1, _MISFIT_SHARE * (strays + fitting[best])):
        return f"{_cite(odd[0])}{more}, among {best.holds}. Correct or empty such cells"
    return None


def _cite(tally: ReadingCount) -> str:
    return f"holds {tally.example[:60]!r} in {tally.place or f'data row {tally.first_row:,}'}"
