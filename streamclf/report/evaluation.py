"""The results of evaluate and compare as tables, which the terminal and the pages share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streamclf.jobs.gates import failures_of
from streamclf.models.contract import ReportTable
from streamclf.report.terminal import MOST_ROWS, print_facts, print_line, print_table, shown
from streamclf.stores.redaction import redact

Figures = Mapping[str, Any]
MOST_PRINTED_CLASSES = 12
_MOST_DRIFTED, _MOST_PATHS = 12, 3
_GAINS = {"auc": "AUC", "log_loss": "log loss", "accuracy": "accuracy"}
_RATES = ("accuracy", "baseline_accuracy", "balanced_error", "worst_class_error")
_NUMBERS = {
    "auc": "AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "brier": "Brier score",
    "calibration_error": "calibration error",
    "mean_set_size": "mean set size",
    "expected_cost": "expected cost",
    "baseline_cost": "baseline cost",
}
ASYMPTOTIC = (
    "The low end of the Bayes risk is Cover and Hart's bound from the 1-NN error. It is "
    "asymptotic, and can be far off in many dimensions."
)


def percent(rate: float | None, low: float | None = None, high: float | None = None) -> str:
    if rate is None:
        return "-"
    interval = f" ({100 * low:.2f} to {100 * high:.2f})" if high and low is not None else ""
    return f"{rate:.2%}{interval}"


def _rate(figures: Figures, key: str, text: str | None = None) -> str:
    """Format a rate with its interval. `text` picks a class, for a rate that is by class."""
    parts = [figures.get(key + ending) for ending in ("", "_low", "_high")]
    return percent(*(part if text is None or part is None else part[text] for part in parts))


def positive_text(result: Figures) -> str:
    return list(result["class_counts"])[result["classes"].index(result["positive"])]


def _alerts(figures: Figures, positive: str) -> dict[str, str]:
    return {
        "alerts": f"{figures['alerts']:,} ({percent(figures['alert_share'])})",
        **{key: _rate(figures, key, positive) for key in ("precision", "recall")},
    }


def _model_name(named: Figures) -> str:
    return str(named["model"]) + (f" at {named['model_path']}" if named["model_path"] else "")


def _paths(paths: Sequence[str]) -> list[str]:
    more = len(paths) - _MOST_PATHS
    return [*paths[:_MOST_PATHS], *([f"and {more:,} more"] if more > 0 else [])]


def headline(result: Figures) -> dict[str, Any]:
    rates = [*_RATES, *(key for key in ("false_alarm", "miss", "coverage") if key in result)]
    if any(kappa != 1 for kappa in result["class_weight"].values()):
        rates.append("weighted_error")
    top = result.get("top")
    return {
        "model": _model_name(result) if "model" in result else None,
        "against": _model_name(result["against"]) if "against" in result else None,
        "data": _paths(result["data"]),
        "labels": _paths(result.get("labels", [])),
        "where": result["where"],
        "label": result["label"],
        "rows": result["rows"],
        **{key.replace("_", " "): _rate(result, key) for key in rates},
        **({f"top {top} accuracy": _rate(result, "top_accuracy")} if top else {}),
        **(_alerts(result, positive_text(result)) if "alerts" in result else {}),
        **{name: shown(result[key]) for key, name in _NUMBERS.items() if key in result},
        "positive class": result.get("positive"),
        "abstained": result["abstained"] or None,
        **{key_name(key): result.get(key) for key in ("matched_rows", "unmatched_labels")},
        "dropped": result["dropped"],
        "unseen": result.get("unseen"),
    }


def class_table(result: Figures) -> ReportTable:
    keys = ["class_errors", "precision", "recall"]
    keys += ["class_coverage"] if "coverage" in result else []
    counts, title = result["class_counts"], "Classes, with 95% intervals"
    texts = list(counts)
    if len(texts) > MOST_ROWS:  # Sorting by the error itself would put tiny classes first.
        texts.sort(key=lambda text: -(result["class_errors_low"][text] or 0) - bool(counts[text]))
        title += ": those whose errors are surely highest come first"
    rows = [(text, counts[text], *(_rate(result, key, text) for key in keys)) for text in texts]
    names = [key.removeprefix("class_") for key in keys[1:]]
    return ReportTable(title, ("class", "rows", "error", *names), rows)


def _gain(against: Figures, key: str) -> str:
    gain, low, high = (against[f"{key}_gain{end}"] for end in ("", "_low", "_high"))
    return "-" if None in (gain, low, high) else f"{gain:+.3g} ({low:+.3g} to {high:+.3g})"


def _verdict(against: Figures, key: str) -> str:
    low, high = against[f"{key}_gain_low"], against[f"{key}_gain_high"]
    if low is None or high is None:
        return "-"
    return "better" if low > 0 else "worse" if high < 0 else "no clear difference"


def gain_tables(result: Figures) -> Iterator[ReportTable]:
    """The gains of `--against`, overall and in each slice."""
    if not (against := result.get("against")):
        return
    names = {key: name for key, name in _GAINS.items() if key in against}
    yield ReportTable(
        "Gains over the other model, with paired 95% intervals",
        ("", "this model", "the other", "gain", "this model is"),
        [
            (name, result[key], against[key], _gain(against, key), _verdict(against, key))
            for key, name in names.items()
        ],
    )
    if "slices" in result:
        rows = [
            (name, *(_gain(each["against"], key) for key in names))
            for name, each in result["slices"].items()
        ]
        yield ReportTable(f"Gains by {result['by']}", (result["by"], *names.values()), rows)


def importance_table(result: Figures) -> ReportTable:
    title = "Importance: the rise in loss when a column takes other rows' values"
    return ReportTable(title, ("column", loss_name(result)), list(result["importance"].items()))


def loss_name(result: Figures) -> str:
    return "log loss" if "log_loss" in result else "square loss"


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
    positive = positive_text(result) if "alerts" in result else None
    rates = ["accuracy", "balanced_error"] if positive is None else ["accuracy", "false_alarm"]
    rates += [key for key in ("top_accuracy", "coverage") if key in result]
    numbers = [key for key in ("auc", "log_loss", "expected_cost") if key in result]

    def cells(figures: Figures) -> dict[str, Any]:
        return {
            "rows": figures["rows"],
            **({} if positive is None else _alerts(figures, positive)),
            **{key.replace("_", " "): _rate(figures, key) for key in rates},
            **{_NUMBERS[key]: figures[key] for key in numbers},
        }

    rows = [(name, *cells(each).values()) for name, each in result["slices"].items()]
    return ReportTable(f"By {result['by']}", (result["by"], *cells(result)), rows)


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
    """Print the drift and the gates of a predict job whose gate failed."""
    print_line(f"A gate failed on {result['rows']:,} rows, so this run published nothing.")
    for table in [drift_table(result["drift"]), *gate_tables(result)]:
        print_table(table)


def print_evaluation(result: Figures) -> None:
    print_facts(headline(result))
    tables = [class_table(result)]
    tables += [confusion_table(result)] if result["confusion"] else []
    tables += [slice_table(result)] if "slices" in result else []
    tables += [importance_table(result)] if "importance" in result else []
    for table in [*tables, *gain_tables(result), *gate_tables(result)]:
        if table.rows:
            print_table(table)


def key_name(key: str) -> str:
    return "AUC" if key == "auc" else key.replace("_", " ")


def comparison_headline(result: Figures) -> dict[str, Any]:
    facts = {
        "best": result["best"],
        "ranked by": key_name(result.get("rank_by", "error")),
        "held out": result.get("holdout"),
        "rows fitted": result["fit_rows"],
        "rows held out": result["held_out_rows"],
        "baseline error": percent(result["baseline_error"]),
        "dropped": result["dropped"],
    }
    if result["bayes_risk_asymptotic"]:
        low, high = result["bayes_risk_asymptotic"]
        facts["1-NN error"] = percent(result["nn_error"])
        facts["Bayes risk"] = ("at most" if low is None else f"{low:.2%} to") + f" {high:.2%}"
    return facts


def ranking_table(result: Figures) -> ReportTable:
    keys = ("log_loss", "auc", "average_precision")
    numbers = [key for key in keys if any(e.get(key) is not None for e in result["ranking"])]
    rows = [
        (
            entry["model"],
            percent(entry["error"], *entry["interval"]),
            percent(entry["balanced_error"]),
            *(entry[key] for key in numbers),
            {key: entry["fit"][key] for key in ("l2", "k", "shrinkage") if key in entry["fit"]},
        )
        for entry in result["ranking"]
    ]
    title = "On the held-out rows, with 95% intervals that hold for all the models at once"
    header = ("model", "error", "balanced error", *map(key_name, numbers), "fitted with")
    return ReportTable(title, header, rows)


def print_comparison(result: Figures, url: str | None) -> None:
    print_facts(comparison_headline(result))
    print_table(ranking_table(result))
    if result["bayes_risk_asymptotic"]:
        print()
        print_line(ASYMPTOTIC)
    if url is not None:
        print()
        verb = "already holds" if result["reused"] else "now holds"
        print_line(f"{redact(url)} {verb} {result['best']}, fitted on all {result['rows']:,} rows.")
