import math
import operator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamclf import NaiveBayesClassifier, StreamclfWarning, UsageError
from streamclf.expressions.expression import counting_faults, parse_value

N, NAN, INF = None, math.nan, math.inf
LATE = datetime(2024, 3, 1, 23, 30, tzinfo=UTC)
TOKYO = pa.array([LATE, N], pa.timestamp("ns", "Asia/Tokyo"))


def evaluate(text, **columns):
    """The values, and the number of faults."""
    table, expression = pa.record_batch(columns), parse_value(text)
    kind = expression.check({field.name: field.type for field in table.schema})
    with counting_faults() as faults:
        result = expression.evaluate(table)
    assert result.type == kind
    assert expression.evaluate(table.slice(1)).to_pylist() == result.to_pylist()[1:]
    return result.to_pylist(), faults.total()


SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "%": operator.mod}
INTEGERS = {
    pa.int8(): [-128, -7, 0, 3, 127],
    pa.int64(): [-(2**63), -(2**53) - 1, -1, 0, 10, 2**32, 2**63 - 1],
    pa.uint64(): [0, 7, 2**63, 2**64 - 1],
    pa.decimal128(20): [-5, 2**60 + 1],
}


@pytest.mark.parametrize("sign", SIGNS)
def test_integers_are_exact_or_null(sign):
    for first, second in product(INTEGERS, repeat=2):
        a, b = zip(*product(INTEGERS[first], INTEGERS[second]), strict=True)
        exact = [SIGNS[sign](x, y) if y or sign != "%" else INF for x, y in zip(a, b, strict=True)]
        expected = [value if -(2**63) <= value < 2**63 else N for value in exact]
        found = evaluate(f"a {sign} b", a=pa.array([*a, N], first), b=pa.array([*b, 0], second))
        assert found == ([*expected, N], expected.count(N))


@pytest.mark.parametrize(
    ("text", "x", "expected", "faults"),
    [
        ("1 + 2 * x - 6 / x", [3, 0, N], [5.0, N, N], 1),
        ("0 < 1 / x < 1", [2, 0], [True, N], 1),
        ("x / 0", [0, INF, NAN], [N, N, N], 2),
        ("x * x", [1e200, INF], [N, INF], 1),
        ("-x % 2.5", [1, N], [1.5, N], 0),
        ("x * 2", [Decimal("0.10"), N], [0.2, N], 0),
        ("(x > 1) + (x > 2)", [1, 3, N], [0, 2, N], 0),
        ("abs(x)", [-3, 2, N], [3, 2, N], 0),
        ("log(x)", [1, 0, -1, N, NAN], [0, N, N, N, N], 2),
        ("log1p(x)", [0, -1], [0, N], 1),
        ("sqrt(x)", pa.array([4, -1]).dictionary_encode(), [2, N], 1),
        ("floor(x)", [-1.5, 2.5, N], [-2, 2, N], 0),
        ("floor(x)", [2**60 + 1], [2**60 + 1], 0),
        ("min(x, 2, 5)", pa.array([1, 3, N], pa.int8()), [1, 2, N], 0),
        ("max(x, 1.5)", [1, 3, N], [1.5, 3, N], 0),
        ("coalesce(x, 1 / x, 0)", [NAN, 2, N], [0, 2, 0], 0),
        ("coalesce(x, 'none')", ["a", N], ["a", "none"], 0),
        ("nulls(x)", pa.array([[N], [1, NAN, N], N, [], [N], [2]])[1:], [2, N, 0, 1, 0], 0),
        ("coalesce(x, 7)", pa.nulls(2), [7, 7], 0),
        ("log(x) + length(lower(x))", pa.nulls(2), [N, N], 0),
        ("length(x)", ["né", "", N], [2, 0, N], 0),
        ("length(x)", [[1, 2], N], [2, N], 0),
        ("lower(x)", pa.array(["ÀB", N], pa.string_view()), ["àb", N], 0),
        ("date(x)", TOKYO, [date(2024, 3, 2), N], 0),
        ("date(x)", [datetime(1969, 12, 31, 23)], [date(1969, 12, 31)], 0),
        ("try_date(x)", ["2024-03-01T23:00-05:00", "2024-02-30", N], [date(2024, 3, 1), N, N], 1),
        ("timestamp(x)", ["2024-03-02 00:30+01", "2024-03-01T23:30", ""], [LATE, LATE, N], 1),
        ("timestamp(x)", [LATE.timestamp(), 1e18, N], [LATE, N, N], 1),
        ("x - date(x)", TOKYO, [8.5 * 3600, N], 0),
        ("x - '2024-03-02T08:29:59.999999999'", TOKYO, [pytest.approx(1e-9), N], 0),
        ("x - timestamp('2024-03-01')", TOKYO, [23.5 * 3600, N], 0),
        ("'2024-03-03' - x", [date(2024, 3, 1)], [2 * 86_400], 0),
        ("min(x, '2024-03-01T09:00')", TOKYO, [LATE.replace(hour=0, minute=0), N], 0),
        ("x / 60", [timedelta(hours=2), N], [120, N], 0),
    ],
)
def test_values_and_faults(text, x, expected, faults):
    assert evaluate(text, x=x if isinstance(x, pa.Array) else pa.array(x)) == (expected, faults)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n + s", "column 's' holds string. Arithmetic takes numbers"),
        ("log(s)", "Arithmetic takes numbers"),
        ("t + t", "one time less another"),
        ("t - z", "Only one has a time zone"),
        ("t - 'soon'", "ISO text"),
        ("coalesce(n, 'none')", "only numbers, only text"),
        ("lower(n)", "lower takes text"),
        ("length(n)", "text or a list"),
        ("date(n)", r"date\(timestamp"),
        ("n + 1 and n > 1", "Only a boolean"),
    ],
)
def test_a_mismatch_is_found_from_the_types_alone(text, message):
    types = {"n": pa.int8(), "s": pa.string(), "t": pa.timestamp("s"), "z": TOKYO.type}
    with pytest.raises(UsageError, match=message):
        parse_value(text).check(types)


def test_every_command_counts_the_faults_of_its_filter_and_label(cli):
    n = np.arange(400)
    table = pa.table({"n": n, "d": n % 4, "e": n % 5, "x": np.sin(n)})
    pq.write_table(table, "data.parquet", row_group_size=50)
    where, label = ("--where", "not n / d < 20 and n < 20 * 10"), ("--label", "floor(4 / e) % 2")
    passing = (n % 4 > 0) & (n >= 20 * (n % 4)) & (n < 200)
    unlabelled = int((passing & (n % 5 == 0)).sum())

    def counted(*arguments):
        result = cli(*arguments, "data.parquet", *where, "--json").json
        return result, [w.split(" is null in ")[1][:7] for w in result["warnings"] if "by 0" in w]

    both = [f"{unlabelled} rows", "50 rows"]  # row groups from n = 200 on are not read
    fit, warned = counted("fit", *label, "--features", "x", "-o", "m")
    assert (fit["classes"], fit["rows"]) == ([0, 1], passing.sum() - unlabelled)
    assert (warned, fit["dropped"]) == (both, {"null_label": unlabelled})
    assert counted("inspect", *label)[1] == counted("evaluate", "m", "--by", "d")[1] == both
    assert counted("decide", "m", "--calibrate", "-o", "calibrated")[1] == both
    assert counted("predict", "m", "-o", "out")[1] == ["50 rows"]


def test_a_label_that_provides_for_nulls_keeps_their_rows():
    table = pa.table({"x": [1.0, 2, 3, 4], "delay": [N, 30, 5, N]})
    fitted = NaiveBayesClassifier().fit(table, "coalesce(delay, 0) > 15")
    assert fitted.result_.class_counts == {"false": 3, "true": 1}
    with pytest.warns(StreamclfWarning, match="2 rows have no label"):
        NaiveBayesClassifier().fit(table, "delay / 60 > 0.25")
