"""What an evaluation warns of."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamclf.arrays import Json
from streamclf.errors import listing
from streamclf.fitted.model import FittedModel
from streamclf.summaries.ranking import ranks_well


def unknown_class_warnings(model: FittedModel, report: Mapping[str, Any]) -> Iterator[str]:
    if report["unknown_classes"]:
        yield (
            f"{report['unknown_class_rows']:,} rows count as errors, because the model never saw "
            f"their class: {listing(report['unknown_classes'])}. "
            f"Its classes are {listing(model.classes.texts)}."
        )


def warnings_of(model: FittedModel, report: Json) -> Iterator[str]:
    yield from unknown_class_warnings(model, report)
    if empty := [name for name, each in report.get("slices", {}).items() if not each["rows"]]:
        yield (
            f"No row has a label where {report['by']!r} is {listing(empty)}, so those slices' "
            "figures are null, which fails a gate. Leave such rows out with --where."
        )
    if report["training_rows"]:
        yield (
            f"{report['training_rows']:,} of the {report['rows']:,} rows were training rows, so "
            "these figures flatter the model. Evaluate on other files, or with another --where."
        )
    if verdict := _no_better_than_baseline(model, report):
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


def _no_better_than_baseline(model: FittedModel, report: Json) -> str | None:
    """Judged by what the model aims at, since class weights and rules give accuracy away."""
    present = [text for text, rows in report["class_counts"].items() if rows]
    if len(present) < 2:
        return None
    if "expected_cost" in report:
        cost, baseline = report["expected_cost"], report["baseline_cost"]
        costly = f"it costs {cost:.4g} a row, and always giving one answer costs {baseline:.4g}"
        return costly if cost >= baseline else None
    if report["accuracy_low"] > report["baseline_accuracy"]:
        return None
    if np.ptp(model.kappa) > 0 or model.policy.name != "largest-score":
        margins = [report["recall"][text] - report["recall_low"][text] for text in present]
        if sum(report["recall"][text] for text in present) - np.linalg.norm(margins) > 1:
            return None
    return (
        f"its accuracy is {report['accuracy']:.2%} ({report['accuracy_low']:.2%} to "
        f"{report['accuracy_high']:.2%}), and always naming the commonest class gives "
        f"{report['baseline_accuracy']:.2%}"
    )
