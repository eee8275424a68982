"""The options of `decide`."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

from streamclf.errors import UsageError
from streamclf.options import ByClass, Options, by_class, number, number_or_word, option, switch

DEFAULT_CONFIDENCE = 0.95
_CONFIDENT = ("--max-false-alarm", "--min-precision", "--min-recall", "--max-alerts")
_RULES = ("--costs", "--priors", "--error-weights", "--minimax", *_CONFIDENT, "--threshold")


def _check_share(example: str, flag: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1 and 1 - float(value) < 1):
        raise UsageError(f"{flag} must lie strictly between 0 and 1, as {example}, not {value!r}.")


def _share(metavar: str, help: str, example: str) -> Any:
    return option(None, metavar, help, partial(_check_share, example), number_or_word)


@dataclass(frozen=True, kw_only=True)
class DecideOptions(Options):
    costs: Any = option(
        None, "FILE", "Least expected cost: a table, true class down the side, predicted across."
    )
    priors: ByClass = option(
        None,
        "uniform|A=0.9,B=0.1",
        "The Bayes rule under these class shares. It may join --costs.",
        parse=partial(by_class, flag="--priors", word="uniform"),
    )
    error_weights: ByClass = option(
        None,
        "balanced|A=1,B=4",
        "Least weighted sum of the classes' error rates.",
        parse=partial(by_class, flag="--error-weights", word="balanced"),
    )
    minimax: bool = switch(False, "Least error rate of the worst class (needs DATA).")
    max_false_alarm: float | None = _share(
        "R", "Hold false alarms under R, with a guarantee (two classes; needs DATA).", "0.05 for 5%"
    )
    min_precision: float | None = _share(
        "P", "Hold precision over P, with a guarantee (two classes; needs DATA).", "0.3 for 30%"
    )
    min_recall: float | None = _share(
        "R", "Hold recall over R, with a guarantee (two classes; needs DATA).", "0.9 for 90%"
    )
    max_alerts: float | None = _share(
        "R",
        "Flag at most the share R of rows, with a guarantee (two classes; needs DATA, no labels).",
        "0.004 for 200 rows in 50,000",
    )
    confidence: float | None = _share("C", "The confidence of a guarantee [0.95].", "0.95 for 95%")
    threshold: float | None = _share(
        "P", "Flag where the positive class's probability is above P.", "0.2 for 20%"
    )
    positive: Any = option(None, "CLASS", "The class that is an alarm [the model's].")
    calibrate: bool = switch(False, "Fit probabilities to the scores (needs DATA), with any rule.")
    abstain_below: float | None = number(
        None, "P", "Predict null where the best class is less likely than P; 0 ends this.", high=1
    )
    coverage: float | None = _share(
        "C",
        "Add sets that hold the true class with probability C (needs DATA), with any rule.",
        "0.9 for 90%",
    )
    per_class: bool = switch(False, "Give that coverage to every class.")
    label: str | None = option(None, "LABEL", "DATA's label [the fit's].")
    weight: str | None = option(None, "COL", "A column of row weights.")

    @property
    def rules(self) -> list[str]:
        """The flags of the rules that are asked for."""
        values = vars(self) | {"minimax": self.minimax or None}
        return [flag for flag in _RULES if values[flag[2:].replace("-", "_")] is not None]

    @property
    def thresholds(self) -> list[str]:
        """The flags of the rules asked for that set a threshold between two classes."""
        return [flag for flag in self.rules if flag in (*_CONFIDENT, "--threshold")]

    @property
    def guarantees(self) -> list[str]:
        confident = [flag for flag in self.rules if flag in _CONFIDENT]
        return confident if self.coverage is None else [*confident, "--coverage"]

    @property
    def needing_data(self) -> list[str]:
        """The flags that need data."""
        fitted = {"--minimax": self.minimax, "--calibrate": self.calibrate}
        return self.guarantees + [flag for flag, given in fitted.items() if given]

    @property
    def needs_labels(self) -> bool:
        return any(flag != "--max-alerts" for flag in self.needing_data)

    def check(self, has_data: bool) -> None:
        if self.per_class and self.coverage is None:
            raise UsageError("--per-class applies only with --coverage. Give that too.")
        if not (self.rules or self.needing_data or self.abstain_below is not None):
            raise UsageError(
                "Give a rule: --min-precision, --min-recall, --max-alerts, --max-false-alarm, "
                "--threshold, --costs, --priors, --error-weights, --minimax, --coverage, "
                "--calibrate or --abstain-below."
            )
        if len(self.rules) > 1 and self.rules != ["--costs", "--priors"]:
            raise UsageError(
                f"{' and '.join(self.rules)} are different rules. Give one; only --priors may "
                "join --costs."
            )
        if self.needing_data and not has_data:
            labelled = "labelled " if self.needs_labels else ""
            raise UsageError(
                f"{self.needing_data[0]} needs {labelled}DATA that was not in the fit."
            )
        for flag, value in (("--label", self.label), ("--weight", self.weight)):
            if value is not None and not has_data:
                raise UsageError(f"{flag} applies only to DATA, and none is given. Leave it out.")
        for flag, given, owners in (
            ("--confidence", self.confidence, _CONFIDENT),
            ("--positive", self.positive, (*_CONFIDENT, "--threshold")),
        ):
            if given is not None and not set(owners) & set(self.rules):
                raise UsageError(
                    f"{flag} applies only with {', '.join(owners[:-1])} or {owners[-1]}. "
                    "Leave it out."
                )
        if self.weight is not None and self.guarantees:
            raise UsageError(
                f"{self.guarantees[0]} counts each row once, and its guarantee does not hold for "
                "weighted rows. Leave --weight out."
            )
