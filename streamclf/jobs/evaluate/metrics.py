"""The figures and warnings of an evaluation. An undefined figure is NaN, or null in JSON."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.raw import ratio
from streamclf.errors import listing
from streamclf.features.labels.classes import Classes
from streamclf.features.values import is_number, number_of
from streamclf.scoring.quality import ranks_well, share, wilson
from streamclf.summaries.outcomes import CALIBRATION_EDGES, FINE_EDGES, OutcomeSums

# The edges of `calibration_quantiles`. The top tenth is cut finer, since a rare class's alerts lie
# there. With over two classes they are mirrored, since the bottom tenth holds the doubtful rows.
_QUANTILES = np.append(np.arange(1, 10) / 10, [0.95, 0.98, 0.99, 0.995, 0.999])


def _with_interval(name: str, rate: Any, weight: Any, squares: Any) -> Json:
    low, high = wilson(rate, weight, squares)
    return {name: rate, f"{name}_low": low, f"{name}_high": high}


@dataclass(frozen=True)
class Metrics:
    """Turns the sums of an evaluation into its figures, under the given class weights and costs."""

    classes: Classes
    kappa: Floats | None  # None balances the classes of the rows at hand
    costs: Floats | None
    weighted: bool
    has_probabilities: bool
    has_top: bool = False
    has_sets: bool = False

    def figures(self, sums: OutcomeSums) -> Json:
        rows, weight, squares, wrong, abstained, in_top, covered, members = sums.actual.T
        total, errors = weight.sum(), share(wrong, weight)
        present, texts = errors[weight > 0], [*self.classes.texts, *sums.unknown_classes]
        known = len(self.classes)
        kappa = self._kappa(weight)

        def overall(name: str, parts: Floats) -> Json:
            return _with_interval(name, share(parts.sum(), total), total, squares.sum())

        figures = {
            "rows": sums.rows,
            **({"weight": total} if self.weighted else {}),
            **overall("accuracy", weight - wrong),
            **overall("error", wrong),
            "baseline_accuracy": share(weight.max(), total),
            "balanced_error": share(present.sum(), len(present)),
            "worst_class_error": present.max() if len(present) else None,
            "weighted_error": share(kappa @ wrong, total),
            "abstained": int(abstained.sum()),
            "unknown_class_rows": int(rows[known:].sum()),
            **(overall("top_accuracy", in_top) if self.has_top else {}),
            **(overall("coverage", covered) if self.has_sets else {}),
            **({"mean_set_size": share(members.sum(), total)} if self.has_sets else {}),
            **self._two_classes(errors, sums),
            **self._costs(sums),
            **(_probability_figures(sums, self.classes.positive) if self.has_probabilities else {}),
            "classes": [*self.classes.to_json(), *map(self._value, sums.unknown_classes)],
            "confusion": self._confusion(sums),
        }
        by_class = {
            "class_counts": rows.astype(np.int64),
            "class_abstained": abstained.astype(np.int64),
            "class_weight": kappa,
            **_by_class(sums),
            **({"class_coverage": share(covered, weight)} if self.has_sets else {}),
        }
        return figures | {
            key: dict(zip(texts, v.tolist(), strict=True)) for key, v in by_class.items()
        }

    def _value(self, unknown_class: str) -> Any:
        """Return an unknown class as a number if the model's classes are numbers, else as text."""
        number = number_of(unknown_class) if is_number(self.classes.values.type) else None
        if number is None or not math.isfinite(number):
            return unknown_class
        return int(number) if number == int(number) else float(number)

    def _kappa(self, weight: Floats) -> Floats:
        if self.kappa is None:
            return ratio(weight.sum(), np.count_nonzero(weight) * weight)
        return np.pad(self.kappa, (0, len(weight) - len(self.kappa)), constant_values=1)

    def _two_classes(self, errors: Floats, sums: OutcomeSums) -> Json:
        if (positive := self.classes.positive) is None:
            return {}
        weight, squares = sums.actual.T[1:3]
        flagged, _, alerts = sums.predicted[positive]
        figures: Json = {"alerts": int(alerts), "alert_share": share(flagged, weight.sum())}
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
    weight, squares, wrong = sums.actual.T[1:4]
    called, called_squares, _ = np.pad(sums.predicted, ((0, len(sums.unknown_classes)), (0, 0))).T
    right = weight - wrong
    return {
        **_with_interval("class_errors", share(wrong, weight), weight, squares),
        **_with_interval("precision", share(right, called).clip(0, 1), called, called_squares),
        **_with_interval("recall", share(right, weight), weight, squares),
        "f1": share(2 * right, weight + called).clip(0, 1),
    }


def _probability_figures(sums: OutcomeSums, positive: int | None) -> Json:
    _, weight, loss, brier, forecast, came_true = sums.calibration.T
    figures = {
        "log_loss": share(loss.sum(), weight.sum()),
        "brier": share(brier.sum(), weight.sum()),
        "calibration_error": share(np.abs(forecast - came_true).sum(), weight.sum()),
        "calibration": _bins(sums.calibration, CALIBRATION_EDGES.round(6)),
    }
    if (fine := sums.fine_calibration) is not None:
        # A fine bin goes to the quantile that its middle row is in.
        filled = np.flatnonzero(fine[:, 0])
        middles = (fine[filled, 0].cumsum() - fine[filled, 0] / 2) / sums.rows
        quantiles = 1 - _QUANTILES[::-1] if positive is None else _QUANTILES
        starts = np.append(0, filled[1:][np.diff(quantiles.searchsorted(middles)) > 0])
        edges = np.append(FINE_EDGES[starts], 1)
        figures["calibration_quantiles"] = _bins(np.add.reduceat(fine, starts), edges)
    return figures


def _bins(sums: Floats, edges: Floats) -> list[Json]:
    rows, weight, _, _, forecast, came_true = sums.T
    columns = {
        "low": edges[:-1],
        "high": edges[1:],
        "rows": rows.astype(np.int64),
        "predicted": share(forecast, weight),
        "observed": share(came_true, weight),
    }
    return [{key: v[b] for key, v in columns.items()} for b in range(len(rows))]


def unknown_class_warnings(classes: Classes, report: Mapping[str, Any]) -> Iterator[str]:
    if report["unknown_classes"]:
        yield (
            f"{report['unknown_class_rows']:,} rows count as errors, because the model never saw "
            f"their class: {listing(report['unknown_classes'])}. "
            f"Its classes are {listing(classes.texts)}."
        )


def warnings_of(classes: Classes, has_rule: bool, report: Json) -> Iterator[str]:
    """`has_rule` says that class weights or a decision rule may have shaped the predictions."""
    yield from unknown_class_warnings(classes, report)
    if empty := [name for name, each in report.get("slices", {}).items() if not each["rows"]]:
        yield (
            f"No row has a label where {report['by']!r} is {listing(empty)}, so those slices' "
            "figures are null, which fails a gate. Leave such rows out with --where."
        )
    if report.get("training_rows"):
        yield (
            f"{report['training_rows']:,} of the {report['rows']:,} rows were training rows, so "
            "these figures flatter the model. Evaluate on other files, or with another --where."
        )
    if verdict := _no_better_than_baseline(has_rule, report):
        counts = list(report["class_counts"].values())
        if not ranks_well(report, counts, counts):
            yield f"The model is no better than the baseline: {verdict}."
        elif report.get("auc") is not None:
            yield (
                f"The model ranks well (AUC {report['auc']:.2f}), but its rule makes little of "
                f"that: {verdict}. Set a threshold with `decide`, as by --min-precision, "
                "--max-alerts or --costs."
            )
        else:
            yield (
                f"The model's probabilities tell much, but its rule makes little of them: "
                f"{verdict}. Choose another with `decide`, such as --costs or --priors uniform."
            )


def _no_better_than_baseline(has_rule: bool, report: Json) -> str | None:
    """Say how the model fails to beat a constant answer, or return None if it does beat it.

    Class weights and rules give up accuracy on purpose, so such a model is also judged by recall.
    """
    present = [text for text, rows in report["class_counts"].items() if rows]
    if len(present) < 2:
        return None
    if "expected_cost" in report:
        cost, baseline = report["expected_cost"], report["baseline_cost"]
        costly = f"it costs {cost:.4g} a row, and always giving one answer costs {baseline:.4g}"
        return costly if cost >= baseline else None
    if report["accuracy_low"] > report["baseline_accuracy"]:
        return None
    if has_rule:
        margins = [report["recall"][text] - report["recall_low"][text] for text in present]
        if sum(report["recall"][text] for text in present) - np.linalg.norm(margins) > 1:
            return None
    return (
        f"its accuracy is {report['accuracy']:.2%} ({report['accuracy_low']:.2%} to "
        f"{report['accuracy_high']:.2%}), and always naming the commonest class gives "
        f"{report['baseline_accuracy']:.2%}"
    )
