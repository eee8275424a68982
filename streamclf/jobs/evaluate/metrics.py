"""The figures of an evaluation, from its sums. A figure that has no meaning is NaN, so null."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.features.classes import Classes
from streamclf.features.values import is_number, number_of
from streamclf.summaries.intervals import share, wilson
from streamclf.summaries.outcomes import CALIBRATION_EDGES, OutcomeSums
from streamclf.summaries.raw import ratio


def _with_interval(name: str, rate: Any, weight: Any, squares: Any) -> Json:
    low, high = wilson(rate, weight, squares)
    return {name: rate, f"{name}_low": low, f"{name}_high": high}


@dataclass(frozen=True)
class Metrics:
    """What the sums are judged by."""

    classes: Classes
    kappa: Floats | None  # None balances the classes of the rows at hand
    costs: Floats | None
    weighted: bool
    has_probabilities: bool

    def figures(self, sums: OutcomeSums) -> Json:
        rows, weight, squares, wrong, abstained = sums.actual.T
        total, errors = weight.sum(), share(wrong, weight)
        present, texts = errors[weight > 0], [*self.classes.texts, *sums.unknown_classes]
        known = len(self.classes)
        kappa = self._kappa(weight)
        figures = {
            "rows": sums.rows,
            **({"weight": total} if self.weighted else {}),
            **_with_interval(
                "accuracy", share((weight - wrong).sum(), total), total, squares.sum()
            ),
            **_with_interval("error", share(wrong.sum(), total), total, squares.sum()),
            "baseline_accuracy": share(weight.max(), total),
            "balanced_error": share(present.sum(), len(present)),
            "worst_class_error": present.max() if len(present) else None,
            "weighted_error": share(kappa @ wrong, total),
            "abstained": int(abstained.sum()),
            "unknown_class_rows": int(rows[known:].sum()),
            **self._two_classes(errors, weight, squares),
            **self._costs(sums),
            **(_beliefs(sums.calibration) if self.has_probabilities else {}),
            "classes": [*self.classes.to_json(), *map(self._value, sums.unknown_classes)],
            "confusion": self._confusion(sums),
        }
        by_class = {
            "class_counts": rows.astype(np.int64),
            "class_abstained": abstained.astype(np.int64),
            "class_weight": kappa,
            **_by_class(sums),
        }
        return figures | {
            key: dict(zip(texts, v.tolist(), strict=True)) for key, v in by_class.items()
        }

    def _value(self, unknown_class: str) -> Any:
        """A number, where the model's classes are numbers too."""
        number = number_of(unknown_class) if is_number(self.classes.values.type) else None
        if number is None or not math.isfinite(number):
            return unknown_class
        return int(number) if number == int(number) else float(number)

    def _kappa(self, weight: Floats) -> Floats:
        if self.kappa is None:
            return ratio(weight.sum(), np.count_nonzero(weight) * weight)
        return np.pad(self.kappa, (0, len(weight) - len(self.kappa)), constant_values=1)

    def _two_classes(self, errors: Floats, weight: Floats, squares: Floats) -> Json:
        if (positive := self.classes.positive) is None:
            return {}
        figures: Json = {}
        for name, k in (("false_alarm", 1 - positive), ("miss", positive)):
            figures |= _with_interval(name, errors[k], weight[k], squares[k])
        return figures | {"auc": None, "average_precision": None}

    def _confusion(self, sums: OutcomeSums) -> Array | None:
        if sums.confusion is None:
            return None
        square = np.pad(sums.confusion, ((0, 0), (0, len(sums.unknown_classes))))
        return square if self.weighted else square.astype(np.int64)

    def _costs(self, sums: OutcomeSums) -> Json:
        """An abstention costs the row's worst mistake; an unknown class, the worst of all."""
        if self.costs is None or sums.confusion is None:
            return {}
        weight, more = sums.actual[:, 1], ((0, len(sums.unknown_classes)), (0, 0))
        costs = np.pad(self.costs, more, constant_values=self.costs.max())
        abstained = np.where(sums.actual[:, 4] > 0, weight - sums.confusion.sum(axis=1), 0)
        paid = (sums.confusion * costs).sum() + abstained @ costs.max(axis=1)
        return {
            "expected_cost": share(paid, weight.sum()),
            "baseline_cost": share((weight @ costs).min(), weight.sum()),
        }


def _by_class(sums: OutcomeSums) -> dict[str, Floats]:
    _, weight, squares, wrong, _ = sums.actual.T
    called, called_squares = np.pad(sums.predicted, ((0, len(sums.unknown_classes)), (0, 0))).T
    right = weight - wrong
    return {
        **_with_interval("class_errors", share(wrong, weight), weight, squares),
        **_with_interval("precision", share(right, called).clip(0, 1), called, called_squares),
        **_with_interval("recall", share(right, weight), weight, squares),
        "f1": share(2 * right, weight + called).clip(0, 1),
    }


def _beliefs(calibration: Floats) -> Json:
    rows, weight, loss, brier, forecast, came_true = calibration.T
    columns = {
        "low": CALIBRATION_EDGES[:-1].round(6),
        "high": CALIBRATION_EDGES[1:].round(6),
        "rows": rows.astype(np.int64),
        "predicted": share(forecast, weight),
        "observed": share(came_true, weight),
    }
    return {
        "log_loss": share(loss.sum(), weight.sum()),
        "brier": share(brier.sum(), weight.sum()),
        "calibration_error": share(np.abs(forecast - came_true).sum(), weight.sum()),
        "calibration": [{key: v[b] for key, v in columns.items()} for b in range(len(rows))],
    }
