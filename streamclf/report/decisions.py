"""A decision rule, for a person to read."""

from collections.abc import Mapping
from typing import Any

from streamclf.report.terminal import print_facts, print_line, print_table
from streamclf.results import Result
from streamclf.stores.redaction import redact

_MOST_COLUMNS = 12
_APART = {"classes", "class_counts", "costs", "warnings", "seconds", "reused"}
_SHARES = {"alert_share", "precision", "recall", "false_alarm", "miss"}
_LAST = ("guarantee", "assumes")


def decision_facts(decision: Mapping[str, Any]) -> dict[str, Any]:
    """What fits on a line."""
    keys = sorted((key for key in decision if key not in _APART), key=_LAST.__contains__)
    return {key.replace("_", " "): _fact(key, decision[key]) for key in keys}


def _fact(key: str, value: Any) -> Any:
    return f"{100 * value:.4g}%" if key in _SHARES and value is not None else value


def print_costs(decision: Mapping[str, Any]) -> None:
    if costs := decision.get("costs"):
        names = list(costs)[:_MOST_COLUMNS]
        cut = f" (the first {_MOST_COLUMNS})" if len(costs) > _MOST_COLUMNS else ""
        rows = [(true, *(row[name] for name in names)) for true, row in costs.items()]
        print_table(f"Cost of each prediction{cut}", ("true class", *names), rows)


def print_decide(result: Result, url: str) -> None:
    unread = () if result.rows else ("rows", "passes")
    print_facts({name: fact for name, fact in decision_facts(result).items() if name not in unread})
    print_costs(result)
    print()
    if result.reused:
        print_line(f"{redact(url)} already holds the model of this job; nothing was done.")
    else:
        print_line(f"Wrote the model to {redact(url)} in {result.seconds:.1f} s.")
