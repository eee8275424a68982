"""From text to conditions, by recursive descent. Numbers stay exact, as decimals."""

import re
from decimal import Decimal
from typing import NamedTuple

from streamclf.errors import UsageError
from streamclf.expressions import conditions as c
from streamclf.expressions.comparisons import Literal

MOST_CHARACTERS = 1_000_000
MOST_NESTING = 50
_MOST_DIGITS = 308  # float64's range; it also keeps exact arithmetic on a literal cheap

_TOKEN = re.compile(
    rf"""(?P<number>[-+]?\s*+(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{{1,9}})?(?![\w.]))
    |(?P<name>{c.NAME})
    |(?P<odd_name>`(?:[^`]|``)++`)
    |(?P<text>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")
    |(?P<sign>[=!<>]=|<>|\w+|\S)""",
    re.VERBOSE | re.DOTALL,
)
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", ">": "<", "<=": ">=", ">=": "<="}
_EXAMPLE = "An example: month <= 8 and origin in ['JFK', 'LGA'] and `air time` is not None."
_REMEDIES = {
    "=": "Write == to compare.",
    "<>": "Write != for 'not equal'.",
    "&": "Write 'and'.",
    "|": "Write 'or'.",
    "none": "Test for nulls with 'is None' or 'is not None'.",
    "null": "Test for nulls with 'is None' or 'is not None'.",
    **dict.fromkeys("!~", "Write 'not'."),
    **dict.fromkeys("'\"`", "Close the quote."),
    **dict.fromkeys("+-*/%", "There is no arithmetic. If it is part of a name, use `backticks`."),
}


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


class _Name(NamedTuple):
    name: str


def parse_condition(text: str) -> c.Condition:
    if len(text) > MOST_CHARACTERS:
        raise UsageError(
            f"The expression has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. "
            "Store the condition in the data as a column, and test that."
        )
    if re.search("[\ud800-\udfff]", text):
        raise UsageError(f"The expression {text[:80]!r} is not valid Unicode. Write it in UTF-8.")
    return _Parser(text).whole()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [_Token(str(m.lastgroup), m[0], m.start()) for m in _TOKEN.finditer(text)]
        self.tokens.append(_Token("end", "", len(text)))
        self.at = 0

    @property
    def next(self) -> _Token:
        return self.tokens[self.at]

    def whole(self) -> c.Condition:
        condition = self.either(0)
        if self.next.kind != "end":
            raise self.fault("a comparison, 'and', 'or' or the end")
        return condition

    def either(self, depth: int) -> c.Condition:
        parts = [self.both(depth)]
        while self.take("or"):
            parts.append(self.both(depth))
        return c.Junction.of("or", parts)

    def both(self, depth: int) -> c.Condition:
        parts = [self.term(depth)]
        while self.take("and"):
            parts.append(self.term(depth))
        return c.Junction.of("and", parts)

    def term(self, depth: int) -> c.Condition:
        if depth > MOST_NESTING:
            raise self.fault(f"at most {MOST_NESTING} levels of nesting", "Use fewer brackets.")
        if self.take("not"):
            return c.Negation(self.term(depth + 1))
        if self.take("("):
            inner = self.either(depth + 1)
            self.expect(")")
            return inner
        left = self.operand()
        if self.next.text in _MIRRORED:
            return self.chain(left)
        if isinstance(left, _Name):
            return self.test_of(left.name)
        if isinstance(left, bool):
            return c.Constant(left)
        raise self.fault("a comparison")

    def test_of(self, name: str) -> c.Condition:
        test: c.Condition
        if self.take("is"):
            negated = self.take("not")
            self.expect("None")
            test = c.IsNull(name)
        elif self.next.text in ("in", "not"):
            negated = self.take("not")
            self.expect("in")
            test = c.Membership(name, self.values())
        else:
            return c.Flag(name)
        return c.Negation(test) if negated else test

    def chain(self, left: _Name | Literal) -> c.Condition:
        parts: list[c.Condition] = []
        while (op := self.next.text) in _MIRRORED:
            self.at += 1
            right = self.operand()
            if isinstance(left, _Name) and isinstance(right, _Name):
                parts.append(c.ColumnComparison(left.name, op, right.name))
            elif isinstance(left, _Name) and not isinstance(right, _Name):
                parts.append(c.Comparison(left.name, op, right))
            elif isinstance(right, _Name) and not isinstance(left, _Name):
                parts.append(c.Comparison(right.name, _MIRRORED[op], left))
            else:
                self.at -= 1
                raise self.fault("a column on one side", "Quotes make text; `backticks` a name.")
            left = right
        return c.Junction.of("and", parts)

    def values(self) -> tuple[Literal, ...]:
        closing = ")" if self.next.text == "(" else "]"
        self.expect("(" if closing == ")" else "[")
        values = []
        while not self.take(closing):
            values.append(self.literal("a number, text in quotes, True or False"))
            if self.next.text != closing and not self.take(","):
                raise self.fault(f"',' or {closing!r}")
        return tuple(values)

    def operand(self) -> _Name | Literal:
        kind, text, _ = self.next
        if kind == "odd_name" or (kind == "name" and text not in c.KEYWORDS):
            self.at += 1
            return _Name(text if kind == "name" else text[1:-1].replace("``", "`"))
        return self.literal("a column or a value")

    def literal(self, expected: str) -> Literal:
        kind, text, _ = self.next
        value: Literal
        if kind == "number":
            value = Decimal("".join(text.split()))
            if len(text) > _MOST_DIGITS or abs(value.adjusted()) > _MOST_DIGITS:
                raise self.fault(
                    "a number", f"Keep it between 1e-{_MOST_DIGITS} and 1e{_MOST_DIGITS}."
                )
        elif kind == "text":
            value = re.sub(r"""\\([\\'"])""", r"\1", text[1:-1])
        elif text in c.BOOLEANS:
            value = c.BOOLEANS[text]
        else:
            raise self.fault(expected)
        self.at += 1
        return value

    def take(self, text: str) -> bool:
        found = self.next.text == text
        self.at += found
        return found

    def expect(self, text: str) -> None:
        if not self.take(text):
            raise self.fault(repr(text))

    def fault(self, expected: str, remedy: str | None = None) -> UsageError:
        kind, text, position = self.next
        if text not in c.KEYWORDS and text.lower() in c.KEYWORDS:
            remedy = remedy or f"Write {text.lower()!r} in lower case."
        remedy = remedy or _REMEDIES.get(text[0] if kind == "number" else text.lower(), _EXAMPLE)
        start = max(0, position - 60)
        shown = "…" * (start > 0) + self.text[start : position + 60]
        shown += "…" * (position + 60 < len(self.text))
        found = "the end" if kind == "end" else repr(text[:40])
        return UsageError(
            f"Cannot parse {shown!r}: expected {expected} at character {position + 1}, "
            f"and found {found}. {remedy}"
        )
