"""The result of evaluate as tables, which the terminal and the page share."""

from collections.abc import Iterator, Mapping
from typing import Any

from streamclf.jobs.gates import failures_of
from streamclf.models.contract import ReportTable
from streamclf.report.terminal import print_facts, print_line, print_table
from streamclf.report.text import shown

Figures = Mapping[str, Any]
MOST_PRINTED_CLASSES = 12
_MOST_DRIFTED = 12
_RATES = ("accuracy", "baseline_accuracy", "balanced_error", "worst_class_error")
_NUMBERS = {
    "auc": "AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "brier": "Brier score",
    "calibration_error": "calibration error",
    "expected_cost": "expected cost",
    "baseline_cost": "baseline cost",
}


def percent(rate: float | None, low: float | None = None, high: float | None = None) -> str:
    if rate is None:
        return "-"
    return f"{rate:.2%}" + (
        f" ({100 * low:.2f} to {100 * high:.2f})" if high and low is not None else ""
    )


def _rate(figures: Figures, key: str, text: str | None = None) -> str:
    parts = [figures.get(key + ending) for ending in ("", "_low", "_high")]
    return percent(*(part if text is None or part is None else part[text] for part in parts))


def headline(result: Figures) -> dict[str, Any]:
    rates = [*_RATES, *(("false_alarm", "miss") if "miss" in result else ())]
    if any(kappa != 1 for kappa in result["class_weight"].values()):
        rates.append("weighted_error")
    return {
        "rows": result["rows"],
        **{key.replace("_", " "): _rate(result, key) for key in rates},
        **{name: shown(result[key]) for key, name in _NUMBERS.items() if key in result},
        "positive class": result.get("positive"),
        "abstained": result["abstained"] or None,
        "dropped": result["dropped"],
        "unseen": result["unseen"],
    }


def class_table(result: Figures) -> ReportTable:
    keys = ("class_errors", "precision", "recall")
    rows = [
        (text, count, *(_rate(result, key, text) for key in keys))
        for text, count in result["class_counts"].items()
    ]
    return ReportTable("Classes, with 95% intervals", ("class", "rows", "error", *keys[1:]), rows)


def confusion_table(result: Figures) -> ReportTable:
    texts, matrix = list(result["class_counts"]), result["confusion"]
    if len(texts) <= MOST_PRINTED_CLASSES:
        rows = [(text, *row) for text, row in zip(texts, matrix, strict=True)]
        return ReportTable("Confusion: true class down, predicted across", ("", *texts), rows)
    mistakes = [
        (texts[true], texts[called], count)
        for true, row in enumerate(matrix)
        for called, count in enumerate(row)
        if count and true != called
    ]
    mistakes.sort(key=lambda mistake: -mistake[2])
    return ReportTable("The commonest mistakes", ("true", "predicted", "rows"), mistakes[:10])


def slice_table(result: Figures) -> ReportTable:
    rates = ("accuracy", *(("false_alarm", "miss") if "miss" in result else ("balanced_error",)))
    numbers = [key for key in ("auc", "log_loss", "expected_cost") if key in result]
    rows = [
        (name, each["rows"], *(_rate(each, key) for key in rates), *(each[key] for key in numbers))
        for name, each in result["slices"].items()
    ]
    names = [key.replace("_", " ") for key in rates] + [_NUMBERS[key] for key in numbers]
    return ReportTable(f"By {result['by']}", (result["by"], "rows", *names), rows)


def drift_table(drift: Figures) -> ReportTable:
    def size(figures: Figures) -> float:
        shares = figures["null_shift"] + figures.get("unseen_share", 0)
        return float((figures.get("mean_shift") or 0) + 5 * shares)

    columns = sorted(drift["columns"].items(), key=lambda item: -size(item[1]))
    rows = [
        (
            name,
            *(each.get(key) for key in ("mean", "training_mean", "mean_shift")),
            *(percent(each.get(k)) for k in ("null_share", "training_null_share", "unseen_share")),
        )
        for name, each in columns[:_MOST_DRIFTED]
    ]
    header = ("column", "mean", "in training", "shift", "nulls", "in training", "unseen")
    return ReportTable("The features that have moved most", header, rows)


def gate_tables(result: Figures) -> Iterator[ReportTable]:
    if result.get("gates"):
        rows = [
            (gate["require"], "passed" if gate["passed"] else f"FAILED: {failures_of(gate)}")
            for gate in result["gates"]
        ]
        yield ReportTable("Gates", ("require", "outcome"), rows)


def print_drift(result: Figures) -> None:
    """What predict has to say when a gate has failed."""
    print_line(f"A gate failed on {result['rows']:,} rows, so this run published nothing.")
    for table in [drift_table(result["drift"]), *gate_tables(result)]:
        print_table(table.title, table.header, table.rows)


def print_evaluation(result: Figures) -> None:
    print_facts(headline(result))
    tables = [class_table(result)]
    tables += [confusion_table(result)] if result["confusion"] else []
    tables += [slice_table(result)] if "slices" in result else []
    for table in [*tables, *gate_tables(result)]:
        if table.rows:
            print_table(table.title, table.header, table.rows)
