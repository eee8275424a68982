"""Parses text into terms, by recursive descent. Numbers stay exact, as decimals."""

import re
from decimal import Context, Decimal, DecimalException, Inexact, Subnormal
from typing import NamedTuple

from streamclf.errors import UsageError, suggestion
from streamclf.expressions import conditions as c
from streamclf.expressions import terms as t
from streamclf.expressions.comparisons import Literal
from streamclf.expressions.operations import FUNCTIONS, OF_SEVERAL

MOST_CHARACTERS = 1_000_000
MOST_NESTING = 50
_MOST_DIGITS = 308  # float64's range; it also keeps exact arithmetic on a literal cheap

_TOKEN = re.compile(
    rf"""(?P<number>(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{{1,9}})?(?![\w.]))
    |(?P<name>{t.NAME})
    |(?P<odd_name>`(?:[^`]|``)++`)
    |(?P<text>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")
    |(?P<sign>[=!<>]=|<>|\*\*|//|\w+|\S)""",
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
    **dict.fromkeys(("**", "^"), "There are no powers: write a * a, or sqrt(a)."),
    "//": "Write floor(a / b).",
}
_EXACT = Context(_MOST_DIGITS // 2, Emin=-100, Emax=100, traps=[Inexact, Subnormal])
_FOLDED = {"+": _EXACT.add, "-": _EXACT.subtract, "*": _EXACT.multiply}


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_term(text: str, is_condition: bool) -> t.Term:
    if len(text) > MOST_CHARACTERS:
        raise UsageError(
            f"The expression has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. "
            "Store the condition in the data as a column, and test that."
        )
    if re.search("[\ud800-\udfff]", text):
        raise UsageError(f"The expression {text[:80]!r} is not valid Unicode. Write it in UTF-8.")
    return _Parser(text).whole(is_condition)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [_Token(str(m.lastgroup), m[0], m.start()) for m in _TOKEN.finditer(text)]
        self.tokens.append(_Token("end", "", len(text)))
        self.at = 0

    @property
    def next(self) -> _Token:
        return self.tokens[self.at]

    def whole(self, is_condition: bool) -> t.Term:
        term = self.joined("or", 0)
        if self.next.kind != "end":
            raise self.fault("a comparison, 'and', 'or' or the end")
        return self.condition(term) if is_condition else term

    def condition(self, term: t.Term) -> c.Condition:
        if isinstance(term, t.Value) and not isinstance(term.literal, bool):
            raise self.fault("a comparison")
        return c.as_condition(term)

    def joined(self, word: str, depth: int) -> t.Term:
        parts: list[c.Condition] = []
        while True:
            term = self.joined("and", depth) if word == "or" else self.test(depth)
            if not parts and self.next.text != word:
                return term
            parts.append(self.condition(term))
            if not self.take(word):
                return c.Junction.of(word, parts)

    def deeper(self, depth: int) -> int:
        if depth >= MOST_NESTING:
            raise self.fault(f"at most {MOST_NESTING} levels of nesting", "Use fewer brackets.")
        return depth + 1

    def test(self, depth: int) -> t.Term:
        if self.take("not"):
            return c.Negation(self.condition(self.test(self.deeper(depth))))
        left = self.arithmetic("+-", depth)
        if self.next.text in _MIRRORED:
            return self.chain(left, depth)
        if isinstance(left, t.Value) or self.next.text not in ("is", "in", "not"):
            return left
        test: c.Condition
        if self.take("is"):
            negated = self.take("not")
            self.expect("None")
            test = c.IsNull(left)
        else:
            negated = self.take("not")
            self.expect("in")
            test = c.Membership(left, self.values())
        return c.Negation(test) if negated else test

    def chain(self, left: t.Term, depth: int) -> c.Condition:
        parts: list[c.Condition] = []
        while (op := self.next.text) in _MIRRORED:
            self.at += 1
            right = self.arithmetic("+-", depth)
            if isinstance(left, t.Value) and isinstance(right, t.Value):
                self.at -= 1
                raise self.fault("a column on one side", "Quotes make text; `backticks` a name.")
            if isinstance(right, t.Value):
                parts.append(c.Comparison(left, op, right.literal))
            elif isinstance(left, t.Value):
                parts.append(c.Comparison(right, _MIRRORED[op], left.literal))
            else:
                parts.append(c.RowComparison(left, op, right))
            if len(parts) > 1 and any(isinstance(term, c.Condition) for term in left.walk()):
                # The middle term is written out twice, so nesting would double the text each time.
                raise self.fault("no condition amid two comparisons", "Join them with 'and'.")
            left = right
        return c.Junction.of("and", parts)

    def arithmetic(self, among: str, depth: int) -> t.Term:
        operands: list[t.Term] = []
        signs: list[str] = []
        while True:
            operands.append(self.arithmetic("*/%", depth) if among == "+-" else self.signed(depth))
            if len(signs) == 1 and (value := _folded(operands[0], signs[0], operands[1])):
                operands, signs = [value], []
            if self.next.text not in tuple(among):
                chain = t.Sum if among == "+-" else t.Product
                return chain(tuple(operands), "".join(signs)) if signs else operands[0]
            signs.append(self.next.text)
            self.at += 1

    def signed(self, depth: int) -> t.Term:
        if self.take("-"):
            term = self.signed(self.deeper(depth))
            if isinstance(term, t.Value) and isinstance(term.literal, Decimal):
                return t.Value(term.literal.copy_negate())
            return t.Negative(term)
        if self.take("("):
            term = self.joined("or", self.deeper(depth))
            self.expect(")")
            return term
        kind, text, _ = self.next
        if kind == "name" and text not in t.KEYWORDS and self.tokens[self.at + 1].text == "(":
            return self.call(text, self.deeper(depth))
        if kind == "odd_name" or (kind == "name" and text not in t.KEYWORDS):
            self.at += 1
            return t.Column(text if kind == "name" else text[1:-1].replace("``", "`"))
        return t.Value(self.literal("a column or a value"))

    def call(self, name: str, depth: int) -> t.Call:
        if name not in FUNCTIONS:
            raise self.fault("a function", suggestion(name, FUNCTIONS))
        self.at += 2
        arguments = [self.joined("or", depth)]
        while name in OF_SEVERAL and self.take(","):
            arguments.append(self.joined("or", depth))
        if name in OF_SEVERAL and len(arguments) < 2:
            raise self.fault("','", f"{name} picks among two or more values of the same row.")
        self.expect(")")
        return t.Call(name, tuple(arguments))

    def values(self) -> tuple[Literal, ...]:
        closing = ")" if self.next.text == "(" else "]"
        self.expect("(" if closing == ")" else "[")
        values = []
        while not self.take(closing):
            values.append(self.literal("a number, text in quotes, True or False"))
            if self.next.text != closing and not self.take(","):
                raise self.fault(f"',' or {closing!r}")
        return tuple(values)

    def literal(self, expected: str) -> Literal:
        sign = self.next.text if self.next.text in ("+", "-") else ""
        self.at += bool(sign and self.tokens[self.at + 1].kind == "number")
        kind, text, _ = self.next
        value: Literal
        if date := re.match(r"\d{4}-\d\d-\d\d(?![\d.])", self.text[self.next.position :][:11]):
            raise self.fault(expected, f"A date needs quotes: '{date[0]}'.")
        if kind == "number":
            value = Decimal(sign + text)
            if len(text) > _MOST_DIGITS or abs(value.adjusted()) > _MOST_DIGITS:
                raise self.fault(
                    "a number", f"Keep it between 1e-{_MOST_DIGITS} and 1e{_MOST_DIGITS}."
                )
        elif kind == "text":
            value = re.sub(r"""\\([\\'"])""", r"\1", text[1:-1])
        elif text in t.BOOLEANS:
            value = t.BOOLEANS[text]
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
        if text not in t.KEYWORDS and text.lower() in t.KEYWORDS:
            remedy = remedy or f"Write {text.lower()!r} in lower case."
        remedy = remedy or _REMEDIES.get(text.lower(), _EXAMPLE)
        start = max(0, position - 60)
        shown = ("…" if start else "") + self.text[start : position + 60]
        shown += "…" if position + 60 < len(self.text) else ""
        found = "the end" if kind == "end" else repr(text[:40])
        return UsageError(
            f"Cannot parse {shown!r}: expected {expected} at character {position + 1}, "
            f"and found {found}. {remedy}"
        )


def _folded(left: t.Term, sign: str, right: t.Term) -> t.Value | None:
    """Two literal numbers combined into one where that is exact, so it can rule out files."""
    numbers = [term.literal for term in (left, right) if isinstance(term, t.Value)]
    exact = [number for number in numbers if isinstance(number, Decimal)]
    try:
        return t.Value(_FOLDED[sign](*exact)) if len(exact) == 2 and sign in _FOLDED else None
    except DecimalException:
        return None
