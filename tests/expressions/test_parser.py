import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamclf.errors import UsageError
from streamclf.expressions.expression import parse


@pytest.mark.parametrize(
    ("text", "canonical", "columns"),
    [
        ("a>1", "a > 1", ("a",)),
        ("  - 2.50<= a\n<b ", "a >= -2.50 and a < b", ("a", "b")),
        ("(a or b) and not(c)", "(a or b) and not c", ("a", "b", "c")),
        ("a or (b and (c and a))", "a or b and c and a", ("a", "b", "c")),
        ("not (a and b)", "not (a and b)", ("a", "b")),
        ('s not in ("it\'s", "`x`",)', "not s in ['it\\'s', '`x`']", ("s",)),
        ("p.q.r is not None", "not p.q.r is None", ("p.q.r",)),
        ("`air time`>1_000 or `in` or `a``b`", "`air time` > 1000 or `in` or `a``b`", None),
        ("class == true and µ != 1e3", "class == True and µ != 1E+3", ("class", "µ")),
        (r"path == 'C:\new'", r"path == 'C:\\new'", ("path",)),
        ("True", "True", ()),
        ("a-1>-b*(c+2)", "a - 1 > -b * (c + 2)", ("a", "b", "c")),
        ("(a - (b - c)) / 2 in [-1, +2]", "(a - (b - c)) / 2 in [-1, 2]", ("a", "b", "c")),
        ("a > 60 * 60 - 0.5", "a > 3599.5", ("a",)),
        ("(a>1)+(b or c)==2", "(a > 1) + (b or c) == 2", ("a", "b", "c")),
        ("min(min,date(date))is None", "min(min, date(date)) is None", ("min", "date")),
    ],
)
def test_canonical_text_parses_back(text, canonical, columns):
    expression = parse(text)
    assert (expression.text, expression.canonical) == (text, canonical)
    assert expression.columns == (("air time", "in", "a`b") if columns is None else columns)
    assert parse(canonical).root == expression.root
    assert pickle.loads(pickle.dumps(expression)) == parse(canonical)  # noqa: S301


def test_joining_keeps_each_side_whole():
    assert (parse("a or b") & parse("c > 1")).canonical == "(a or b) and c > 1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "character 1, and found the end"),
        ("month = 3", "character 7.*Write =="),
        ("a > 1 & b", "Write 'and'"),
        ("a > 1 AND b", "'and' in lower case"),
        ("a == None", "is None"),
        ("a in [1, None]", "is None"),
        ("air time > 3", "character 5.*`air time`"),
        ("a ** 2 > 2", "no powers"),
        ("LOG(a) > 2", "Did you mean 'log'"),
        ("a > max(a)", "two or more values of the same row"),
        ("log(a, 2) > 1", r"expected '\)'"),
        ("0 < (0 < a < 1) < 1", "Join them with 'and'"),
        pytest.param("-" * 9999 + "a", "levels of nesting", id="signs"),
        pytest.param("abs(" * 9999 + "a", "levels of nesting", id="calls"),
        ("s == 'open", "Close the quote"),
        ("'month' == 3", "a column on one side"),
        ("(a > 1", r"expected '\)'"),
        ("__import__('os').getcwd()", "expected a function"),
        ("a > 1e999999999", "Keep it between"),
        pytest.param("(" * 9999 + "a" + ")" * 9999, "levels of nesting", id="brackets"),
        pytest.param("not " * 9999 + "a", "levels of nesting", id="nots"),
        pytest.param("a or " * 300_000, "the limit is", id="long"),
        pytest.param("a > " + "9" * 50_000 + "x", "Cannot parse", id="digits"),
    ],
)
def test_a_fault_names_the_place_and_the_remedy(text, message):
    with pytest.raises(UsageError, match=message) as caught:
        parse(text)
    assert len(str(caught.value)) < 400


WORDS = ["a", "`", "'", "\\", " ", "1", ".", "e", "-", "<", "==", "(", ")", "[", "]", ",", "²", "٣"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from([*WORDS, " in ", " not ", " or ", "a<1", "+", "*", "abs(a)", "a-1"]),
        max_size=7,
    ).map("".join)
)
def test_any_text_parses_back_or_is_refused(text):
    try:
        expression = parse(text)
    except UsageError:
        return
    assert parse(expression.canonical).root == expression.root
