import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from streamclf.errors import DataError, UsageError
from streamclf.expressions.expression import parse
from tests.expressions.random_conditions import random_condition, random_table

T, F, N = True, False, None
BIG = 2**53
NAN, INF = float("nan"), float("inf")
NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)
MONEY = [Decimal("0.10"), Decimal("-2.55"), None]


def evaluate(text, **columns):
    table = pa.record_batch(columns)
    expression = parse(text)
    expression.check({field.name: field.type for field in table.schema})
    result = expression.evaluate(table).to_pylist()
    assert expression.mask(table.slice(1)).tolist() == [each is True for each in result[1:]]
    return result


@pytest.mark.parametrize("encode", [False, True], ids=["plain", "dictionary"])
@pytest.mark.parametrize(
    ("text", "values", "kind", "expected"),
    [
        (f"x == {BIG + 1}", [BIG, BIG + 1, N], pa.int64(), [F, T, N]),
        (f"x > {BIG}.5", [BIG, BIG + 1], pa.int64(), [F, T]),
        (f"x in [{2**64 - 1}, -1]", [2**64 - 1, 2**64 - 2], pa.uint64(), [T, F]),
        ("x >= 1.5", [1, 2], pa.int8(), [F, T]),
        ("x <= -1.5", [-1, -2], pa.int8(), [F, T]),
        ("x != 1.5", [1, N], pa.int8(), [T, N]),
        ("x < 1000", [127, N], pa.int8(), [T, N]),
        ("x > -1", [0, N], pa.uint8(), [T, N]),
        ("x in [1.0, 2.5]", [1, 2, N], pa.int32(), [T, F, N]),
        ("x not in []", [1, N], pa.int32(), [T, N]),
        ("x == 0.1", [0.1, 0.2, NAN], pa.float32(), [T, F, N]),
        ("x > 0.1", [0.1, 0.2], pa.float32(), [F, T]),
        ("x in [0.1, 0]", [0.1, -0.0, 1, NAN], pa.float32(), [T, T, F, N]),
        ("x > 1e300", [INF, 1e38], pa.float32(), [T, F]),
        ("x < 1e-300", [0, 1e-38], pa.float32(), [T, F]),
        ("x <= 0.3", [0.3, 0.31, NAN], pa.float16(), [T, F, N]),
        ("x >= 2049", [2048, 2050], pa.float16(), [F, T]),
        ("x != 1", [NAN, 2], pa.float64(), [N, T]),
        ("x is None", [NAN, N, 2], pa.float64(), [T, T, F]),
        ("x == 0.1", MONEY, pa.decimal128(5, 2), [T, F, N]),
        ("x < -2.549", MONEY, pa.decimal256(50, 2), [F, T, N]),
        ("x in [-2.55, 1e30]", MONEY, pa.decimal128(5, 2), [F, T, N]),
        ("x < 'b'", ["a", "é", N], pa.large_string(), [T, F, N]),
        ("x not in ['a']", ["a", "b", N], pa.string(), [F, T, N]),
        ("x == 'a'", [b"a", b"\xff"], pa.binary(), [T, F]),
        ("x", [T, F, N], pa.bool_(), [T, F, N]),
        ("x == False", [T, F, N], pa.bool_(), [F, T, N]),
        ("x >= '2024-03-01'", [date(2024, 2, 29), date(2024, 3, 1)], pa.date32(), [F, T]),
        ("x < '2024-03-01T00:01'", [date(2024, 3, 1), date(2024, 3, 2)], pa.date64(), [T, F]),
        ("x == '2024-03-01 07:00'", [NOON, N], pa.timestamp("s", "America/New_York"), [T, N]),
        ("x == '2024-03-01 17:30'", [NOON], pa.timestamp("ms", "+05:30"), [T]),
        ("x in ['2024-03-01T13:00+01:00']", [NOON], pa.timestamp("us", "Asia/Tokyo"), [T]),
        ("x == '1970-01-01T00:00:00.000000001'", [0, 1], pa.timestamp("ns"), [F, T]),
        ("x < '9999-01-01'", [0, N], pa.timestamp("ns"), [T, N]),
        ("x > '17:30'", [time(17), time(18)], pa.time64("us"), [F, T]),
    ],
)
def test_a_literal_is_compared_exactly(text, values, kind, expected, encode):
    array = pa.array(np.float16(values)) if kind == pa.float16() else pa.array(values, kind)
    if encode:
        array = pa.DictionaryArray.from_arrays(pa.array(range(len(values)), pa.int8()), array)
    assert evaluate(text, x=array) == expected


def test_views_narrow_decimals_lists_and_all_null_columns():
    assert evaluate("x in ['a']", x=pa.array(["a", "b", N], pa.string_view())) == [T, F, N]
    assert evaluate("x > 0", x=pa.array(MONEY, pa.decimal32(5, 2))) == [T, F, N]
    assert evaluate("x is not None", x=pa.array([[1], N])) == [T, F]
    for text in ("x > 1", "x != 'a'", "not x", "x in [1]", "x == y"):
        assert evaluate(text, x=pa.nulls(2), y=pa.array([1, 2])) == [N, N]
    assert evaluate("x is None", x=pa.nulls(2)) == [T, T]


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (pa.array([BIG + 1, 1, 1]), pa.array([float(BIG), 1.5, NAN]), [T, F, N]),
        (pa.array([2**63, 0], pa.uint64()), pa.array([2**63 - 1, -1]), [T, T]),
        (pa.array(MONEY), pa.array([0.1, -3, 0]), [F, T, N]),
        (pa.array([Decimal("1." + "0" * 30 + "1")]), pa.array([1]), [T]),
        (pa.array(["b", "a"]).dictionary_encode(), pa.array(["a", "a"], pa.string_view()), [T, F]),
        (pa.array([NOON], pa.timestamp("s", "Asia/Tokyo")), pa.array([NOON]), [F]),
        (pa.array([datetime(2024, 3, 1, 1)]), pa.array([date(2024, 3, 1)]), [T]),
    ],
)
def test_columns_are_compared_exactly(x, y, expected):
    assert evaluate("x > y", x=x, y=y) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n == '1'", "'n' holds int64.*without quotes"),
        ("s in [1]", "'s' holds string.*in quotes"),
        ("t > 2024", "ISO text"),
        ("t > 'yesterday'", "ISO text"),
        ("t > '2024-01-01T00:00Z'", "no time zone"),
        ("t > z", "with a zone"),
        ("n", "Only a boolean"),
        ("n < s", "'n' holds int64 and column 's' holds string"),
        ("v == 1", "is None"),
    ],
)
def test_a_mismatch_is_found_from_the_types_alone(text, message):
    types = {
        "n": pa.int64(),
        "s": pa.dictionary(pa.int8(), pa.string()),
        "t": pa.timestamp("us"),
        "z": pa.timestamp("us", "UTC"),
        "v": pa.list_(pa.int8()),
    }
    with pytest.raises(UsageError, match=message):
        parse(text).check(types)


def test_an_unknown_column_gets_a_suggestion():
    with pytest.raises(DataError, match="Did you mean 'month'"):
        parse("mont > 1").check({"month": pa.int8()})


def test_random_conditions_agree_with_duckdb():
    table = random_table(200, seed=0)
    connection = duckdb.connect()
    connection.register("given", table)
    connection.sql("create table t as select * replace (nullif(f, 'nan'::double) as f) from given")
    draw = random.Random(0)
    for _ in range(150):
        text = random_condition(draw)
        sql = text.replace("None", "null").replace("[", "(").replace("]", ")")
        expected = [row[0] for row in connection.sql(f"select {sql} from t").fetchall()]
        assert parse(text).evaluate(table.to_batches()[0]).to_pylist() == expected, text
