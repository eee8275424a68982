"""Reads results of `evaluate`, and says whether labels are sound and a candidate is good enough."""

import math
import statistics
from collections.abc import Iterator, Mapping
from datetime import date

from .commands import Result

_FIGURES = {"auc": "AUC", "log_loss": "log loss", "accuracy": "accuracy"}
_CLEARLY = 3  # standard errors, so that a sound day is doubted about once in 700
_NEARBY_DAYS = 6
_SHARE_FACTOR = 4
_LEAST_ROWS = 10  # Fewer rows of a class can be absent by chance.


def skill(figures: Result) -> float:
    """How many standard errors the model is better than guessing. It is 0 if that is unknown."""
    counts, rows = list(figures["class_counts"].values()), figures["rows"]
    if not rows or max(counts) == rows:
        return 0
    if figures.get("auc") is not None:  # the Mann-Whitney test
        return float(figures["auc"] - 0.5) / math.sqrt((rows + 1) / (12 * counts[0] * counts[1]))
    predicted = map(sum, zip(*figures["confusion"], strict=True))
    chance = sum(a * b for a, b in zip(counts, predicted, strict=False)) / rows**2
    spread = math.sqrt(chance * (1 - chance) / rows)
    return float(figures["accuracy"] - chance) / spread if spread else 0


def label_doubt(day: date, checks: Mapping[date, Result]) -> Result:
    """`doubt` says what is wrong with a day's labels, if anything, and `missing` if they are due.

    Each check holds a day's `class_counts`, and the published model's `skill` on it. Shares are set
    beside those of the nearest days, so a change that lasts is accepted after a few days.
    """
    counts, found = checks[day]["class_counts"], checks[day]["skill"]
    if not (rows := sum(counts.values())):
        return {"doubt": "no row has a label", "missing": True}
    if found < -_CLEARLY:
        return {"doubt": "the published model does worse than guessing, as if they were swapped"}
    others = sorted(checks.keys() - {day}, key=lambda other: abs(other - day))
    known = [checks[other]["class_counts"] for other in others]
    known = [each for each in known if each.keys() == counts.keys() and all(each.values())]
    if len(counts) == 2 and known:
        for name, count in counts.items():
            usual = [rows * each[name] / sum(each.values()) for each in known[:_NEARBY_DAYS]]
            low, high = statistics.median_low(usual), statistics.median_high(usual)
            is_scarce = count < low / _SHARE_FACTOR and low >= _LEAST_ROWS * (2 if count else 1)
            is_noise = count > _SHARE_FACTOR * max(high, _LEAST_ROWS) and found < _CLEARLY
            if is_scarce or is_noise:
                doubt = f"{count:,} rows are {name!r}, where about {low:,.0f} are usual"
                return {"doubt": doubt, "missing": not count}
    return {"doubt": None}


def reasons_to_hold(by_day: Mapping[date, Result], tolerance: float) -> Iterator[str]:
    """Why a candidate must not be published, given its evaluation on each held-out day.

    Each day can refuse it alone, so bad labels on one of them cannot let a bad candidate in.
    """
    if not any(map(_beats_baseline, by_day.values())):
        yield "It does not beat the baseline of guessing by the classes' shares."
    gains = {day: result["against"] for day, result in by_day.items() if "against" in result}
    had = [f for f in _FIGURES if all(g.get(f"{f}_gain") is not None for g in gains.values())]
    for day, result in by_day.items():
        if skill(result) < -_CLEARLY:
            yield f"It does worse than guessing on {day}."
    if not gains:
        return
    # Accuracy moves with each day's threshold, so it counts only where there is no other figure.
    for figure in had[:-1] or had:
        loss = -statistics.mean(gain[f"{figure}_gain"] for gain in gains.values())
        clear = [day for day, gain in gains.items() if gain[f"{figure}_gain_high"] < -tolerance]
        if clear or (figure == had[0] and loss > tolerance):
            loss = -gains[clear[0]][f"{figure}_gain"] if clear else loss
            yield (
                f"Its {_FIGURES[figure]} is {loss:.3g} worse than the published model's on "
                f"{clear[0] if clear else 'the held-out days'}, and the tolerance is {tolerance}."
            )


def _beats_baseline(figures: Result) -> bool:
    if skill(figures) > 2:
        return True
    if "auc" in figures or figures.get("log_loss") is None:
        return False
    # Among many classes, a model can have good probabilities and always answer the commonest.
    shares = [count / figures["rows"] for count in figures["class_counts"].values() if count]
    return bool(figures["log_loss"] < -0.98 * sum(share * math.log(share) for share in shares))
