"""The options of `compare` beside those of a fit."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from streamclf.errors import UsageError
from streamclf.options import Options, check_choice, option

# Each key of the ranking, with the sign that makes less better.
RANK_KEYS = {"error": 1, "balanced_error": 1, "log_loss": 1, "auc": -1, "average_precision": -1}


def _check_text(flag: str, value: Any) -> None:
    if not isinstance(value, str):
        raise UsageError(f"{flag} is a condition as text, such as 'month >= 10', not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class CompareOptions(Options):
    holdout: str | None = option(
        None, "EXPR", "Judge on the rows that this selects [a random fold].", _check_text
    )
    rank_by: str = option(
        "error",
        "KEY",
        f"What picks the best: {', '.join(RANK_KEYS)} [error].",
        partial(check_choice, choices=RANK_KEYS),
        none_is_default=False,
    )
