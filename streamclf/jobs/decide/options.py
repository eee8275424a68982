"""The options of `decide`."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

from streamclf.errors import UsageError
from streamclf.options import ByClass, Options, by_class, number, number_or_word, option, switch

DEFAULT_CONFIDENCE = 0.95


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
        "α", "Hold false alarms under α, with a guarantee (two classes; needs DATA).", "0.05 for 5%"
    )
    confidence: float | None = _share("C", "Of that guarantee [0.95].", "0.95 for 95%")
    positive: Any = option(None, "CLASS", "The class that is an alarm [the model's].")
    calibrate: bool = switch(False, "Fit probabilities to the scores (needs DATA), with any rule.")
    abstain_below: float | None = number(
        None, "P", "Predict null where the best class is less likely than P; 0 ends this.", high=1
    )
    label: str | None = option(None, "LABEL", "In DATA [the fit's].")
    weight: str | None = option(None, "COL", "A column of row weights.")

    @property
    def rules(self) -> list[str]:
        """The flags of the rules that are asked for."""
        asked = {
            "--costs": self.costs is not None,
            "--priors": self.priors is not None,
            "--error-weights": self.error_weights is not None,
            "--minimax": self.minimax,
            "--max-false-alarm": self.max_false_alarm is not None,
        }
        return [flag for flag, given in asked.items() if given]

    @property
    def reading(self) -> list[str]:
        """The flags that need data."""
        fitted = [flag for flag in self.rules if flag in ("--minimax", "--max-false-alarm")]
        return fitted + ["--calibrate"] * bool(self.calibrate)

    def check(self, has_data: bool) -> None:
        if not (self.rules or self.calibrate or self.abstain_below is not None):
            raise UsageError(
                "Give a rule: --costs, --priors, --error-weights, --minimax, --max-false-alarm, "
                "--calibrate or --abstain-below."
            )
        if len(self.rules) > 1 and self.rules != ["--costs", "--priors"]:
            raise UsageError(
                f"{' and '.join(self.rules)} are different rules. Give one; only --priors may "
                "join --costs."
            )
        if self.reading and not has_data:
            raise UsageError(f"{self.reading[0]} needs labelled DATA that was not in the fit.")
        for flag, value in (("--label", self.label), ("--weight", self.weight)):
            if value is not None and not has_data:
                raise UsageError(f"{flag} applies only to DATA, and none is given. Leave it out.")
        for flag, given in (("--confidence", self.confidence), ("--positive", self.positive)):
            if given is not None and self.max_false_alarm is None:
                raise UsageError(f"{flag} applies only with --max-false-alarm. Leave it out.")
        if self.weight is not None and self.max_false_alarm is not None:
            raise UsageError(
                "--max-false-alarm counts each row once, and its guarantee does not hold for "
                "weighted rows. Leave --weight out."
            )
