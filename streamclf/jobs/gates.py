"""`--require`: conditions on the numbers of a result."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamclf.arrays import Json
from streamclf.errors import GateError, UsageError, listing, suggestion
from streamclf.results import Result, plain

_SIGNS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
# The last sign separates the key from the number, since a class may be named <=50K.
_FORM = re.compile(r"(.*?)\s*(<=|>=|==|!=|<|>)\s*([^<>=!\s]+)", re.DOTALL)
_ABSENT = object()
_MOST_FAILURES = 8


@dataclass(frozen=True)
class Gate:
    """One condition of `--require`, such as `accuracy >= 0.9`."""

    text: str
    key: str
    sign: str
    limit: float

    @staticmethod
    def parse(text: str) -> Gate:
        match = _FORM.fullmatch(text.strip()) if isinstance(text, str) else None
        try:
            if match and match[1] and math.isfinite(limit := float(match[3])):
                return Gate(match[0], match[1], match[2], limit)
        except ValueError:
            pass
        raise UsageError(
            f"--require is a key, one of {' '.join(_SIGNS)} and a number, as in "
            f"'accuracy >= 0.9'. {text!r} is not."
        )

    def holds(self, value: Any) -> bool:
        return isinstance(value, int | float) and _SIGNS[self.sign](value, self.limit)


@dataclass(frozen=True)
class Gates:
    gates: tuple[Gate, ...]
    blank: Json

    @staticmethod
    def parse(texts: Sequence[str] | str, blank: Json, of_slice: Json | None = None) -> Gates:
        """Parse the conditions. Each key must be in `blank` or `of_slice`, results of no rows."""
        gates = tuple(map(Gate.parse, [texts] if isinstance(texts, str) else texts))
        blank = plain(blank) if gates else {}
        for gate in gates:
            if not (_is_figure(_find(blank, gate.key)) or _in_a_slice(gate.key, of_slice)):
                raise _unknown_key(gate.key, blank)
        return Gates(gates, blank)

    def applied(self, result: Result) -> Json:
        """The key `gates` for that result. Each must hold overall and in every slice."""
        if not self.gates:
            return {}
        verdicts = []
        for gate in self.gates:
            value = _find(result, gate.key)
            # A count by reason or by column is left out of a result when it is 0.
            value = _find(self.blank, gate.key) if value is _ABSENT else value
            found: list[tuple[str | None, Any]] = [(None, None if value is _ABSENT else value)]
            found += [(name, _find(s, gate.key)) for name, s in result.get("slices", {}).items()]
            failures = [
                {"slice": name, "value": value}
                for name, value in found
                if value is not _ABSENT and not gate.holds(value)
            ]
            verdicts.append({"require": gate.text, "passed": not failures, "failures": failures})
        return {"gates": verdicts}


def passed(result: Mapping[str, Any]) -> bool:
    return all(gate["passed"] for gate in result.get("gates", []))


def enforce(result: Result) -> Result:
    """Return the result, or raise a `GateError` if one of its conditions failed."""
    if passed(result):
        return result
    failed = [gate for gate in result.gates if not gate["passed"]]
    lines = [f"--require {gate['require']!r} failed: {failures_of(gate)}." for gate in failed]
    error = GateError("\n".join(lines))
    error.result = result
    raise error


def failures_of(gate: Json) -> str:
    places = [
        ("null" if failure["value"] is None else f"{failure['value']:.6g}")
        + (" overall" if failure["slice"] is None else f" in slice {failure['slice']!r}")
        for failure in gate["failures"]
    ]
    rest = len(places) - _MOST_FAILURES
    return ", ".join(places[:_MOST_FAILURES]) + (f" and {rest:,} more" if rest > 0 else "")


def _find(value: Any, path: str) -> Any:
    """The value at a dotted path, in which a name may have dots of its own."""
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, Mapping):
        return _ABSENT
    if path in value:
        return value[path]
    if path.lower() in ("true", "false") and path.lower() in value:
        return value[path.lower()]
    for dot in re.finditer(r"\.", path):
        found = _find(value.get(path[: dot.start()]), path[dot.end() :])
        if found is not _ABSENT:
            return found
    return _ABSENT


def _is_figure(value: Any) -> bool:
    return value is None or type(value) in (int, float)


def _in_a_slice(key: str, of_slice: Json | None) -> bool:
    if of_slice is None or not key.startswith("slices."):
        return False
    tails = [key[dot.end() :] for dot in re.finditer(r"\.", key)][1:]
    return any(_is_figure(_find(plain(of_slice), tail)) for tail in tails)


def _paths(value: Any, prefix: str = "") -> Iterator[str]:
    for name, item in value.items():
        if _is_figure(item):
            yield prefix + name
        elif isinstance(item, Mapping):
            yield from _paths(item, f"{prefix}{name}.")


def _unknown_key(key: str, blank: Json) -> UsageError:
    known = sorted(_paths(blank), key=lambda path: path.count("."))
    below = [path for path in known if path.startswith(f"{key}.")]
    hint = f"Choose from {listing(below)}." if below else suggestion(key, known)
    needs = {
        "log_loss brier calibration_error": "a model with probabilities",
        "auc average_precision false_alarm false_alarm_low false_alarm_high miss miss_low "
        "miss_high alerts alert_share": "a model of two classes",
        "expected_cost baseline_cost": "--costs",
        "top_accuracy top_accuracy_low top_accuracy_high": "--top",
        "against": "--against",
        "importance": "--importance, and a column's name after it",
        "coverage coverage_low coverage_high mean_set_size": "sets, from decide --coverage",
        "slices": "--by, and a key after the slice's name",
    }
    head = key.split(".")[0]
    for keys, need in needs.items():
        if head in keys.split() and "accuracy" in blank and head not in blank:
            hint = f"It needs {need}."
    if key.startswith("against.") and "against" in blank:
        hint += " AUC needs the same two classes in both models, and log loss their probabilities."
    return UsageError(f"--require names {key!r}, which is not a number of this result. {hint}")
