"""Prints the results of fit, update, decide, show, inspect and predict."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from streamclf.errors import byte_size, listing
from streamclf.features.values import text_of
from streamclf.models.contract import ReportTable
from streamclf.report.terminal import print_facts, print_line, print_table
from streamclf.results import Result
from streamclf.stores.redaction import redact

_MOST_OUTPUTS = 10
# Keys that are printed in a form of their own, or only as JSON.
_NOT_FACTS = {"classes", "class_counts", "warnings", "seconds", "reused", "left_out", "checksum"}
_MOST_COLUMNS = 12
_NOT_DECISION_FACTS = {"classes", "class_counts", "costs", "warnings", "seconds", "reused"}
_SHARES = {"alert_share", "precision", "recall", "false_alarm", "miss"}
_IN_WORDS = {
    "least-squares": "least squares",
    "lda": "linear discriminant analysis",
    "logistic": "logistic regression",
    "boosting": "boosted trees",
    "blend": "a blend of a linear model and boosted trees",
}
_LAST = ("guarantee", "assumes")


def _short_facts(result: Result) -> dict[str, Any]:
    """The keys whose values fit on a line."""
    return {
        key.replace("_", " "): value
        for key, value in result.items()
        if key not in _NOT_FACTS
        and (key in ("dropped", "unseen", "table_versions") or not isinstance(value, list | dict))
        and (value or key != "table_versions")
    }


def _print_classes(result: Result, title: str = "Classes") -> None:
    counts, total = result["class_counts"], max(result["rows"], 1)
    rows = [(name, count, f"{count / total:.1%}") for name, count in counts.items()]
    print_table(ReportTable(title, ("class", "rows", "share"), rows))


def _print_ending(result: Result, what: str, url: str) -> None:
    print()
    if result.get("reused"):
        print_line(f"{redact(url)} already holds {what} of this job; nothing was done.")
    elif result.get("new_files") == 0 and not result.passes:
        print_line(f"There was nothing new; {redact(url)} holds the model as it was.")
    else:
        print_line(f"Wrote {what} to {redact(url)} in {result.seconds:.1f} s.")


def _print_choice(result: Result) -> None:
    """What --model auto chose, and how good it was on held-out rows."""
    if "held_out" not in result:
        return
    held, model = result.held_out, result.model
    best = result.candidates[0]["model"]
    why = "it did best" if best == model else f"it is cheaper than {best}, and as good within noise"
    print_line(f"Chose {_IN_WORDS.get(model, model)}{f': {why}' if result.candidates[1:] else ''}.")
    interval = f"{held['accuracy_low']:.1%} to {held['accuracy_high']:.1%}"
    rows = [
        ("accuracy", f"{held['accuracy']:.1%} ({interval})", f"{held['baseline_accuracy']:.1%}"),
        ("log loss", f"{held['log_loss']:.4f}", f"{held['baseline_log_loss']:.4f}"),
    ]
    if held.get("auc") is not None:
        share = result.class_counts[text_of(result.positive)] / result.rows
        rows.append(("AUC", f"{held['auc']:.3f}", "0.500"))
        rows.append(("average precision", f"{held['average_precision']:.3f}", f"{share:.3f}"))
    print_table(
        ReportTable(
            f"On {held['rows']:,} held-out rows ({held['how']})",
            ("figure", "this model", "baseline (no features)"),
            rows,
        )
    )
    tried = [(each["model"], f"{each['log_loss']:.4f}") for each in result.candidates]
    print_table(ReportTable("Candidates", ("model", "log loss"), tried))
    by_use = defaultdict(list)
    for name, use in result.column_uses.items():
        by_use[use].append(name)
    uses = [(use, listing(names, _MOST_COLUMNS // 2)) for use, names in by_use.items()]
    uses += [("left out", f"{name!r}: {why}") for name, why in result.get("left_out", {}).items()]
    print_table(ReportTable("Columns", ("use", "columns"), uses))
    print()


def print_fit(result: Result, url: str) -> None:
    if "new_rows" not in result:
        _print_choice(result)
    print_facts(_short_facts(result))
    _print_classes(result)
    _print_ending(result, "the model", url)


def print_predict(result: Result, url: str) -> None:
    print_facts(
        {name: value for name, value in _short_facts(result).items() if value or name == "rows"}
    )
    _print_classes(result, "Predictions")
    _print_ending(result, "the predictions", url)


def print_export(result: Result, url: str) -> None:
    facts = ("outputs", "checked_rows", "largest_gap")
    print_facts({key.replace("_", " "): result.get(key) for key in facts})
    inputs = [(i["name"], i["type"], i["shape"], i["null"] or '""') for i in result.inputs]
    print_table(ReportTable("Inputs", ("name", "type", "shape", "null"), inputs))
    _print_ending(result, f"a graph of {byte_size(result.bytes)}", url)


def print_show(result: Result) -> None:
    _print_choice(result)
    weighted = any(kappa != 1 for kappa in result.class_weight.values())
    embedding = result.settings["options"].get("embedding")
    print_facts(
        _short_facts(result)
        | {
            "columns": result.columns,
            "weight": result.settings["weight"],
            "class weight": result.class_weight if weighted else None,
            "embedding": embedding if isinstance(embedding, str) else embedding and "a table",
        }
        | decision_facts(result.decision)
    )
    print_costs(result.decision)
    _print_classes(result)
    if "coefficients" in result:
        _print_coefficients(result)
    for table in result.tables:
        print_table(ReportTable(**table), most=2000)
    if result.files:
        print_table(files_table(result), most=12)


def files_table(result: Mapping[str, Any]) -> ReportTable:
    files = [(f["path"], f["end_row"] - f["first_row"], f["where"]) for f in result["files"]]
    return ReportTable("Fitted on", ("file", "rows in it", "filter"), files)


def _print_coefficients(result: Result) -> None:
    by_size = sorted(result.coefficients.items(), key=lambda item: -max(map(abs, item[1])))
    rows = [("(constant)", result.intercept), *by_size]
    scale = "standardised numbers" if result.settings["standardize"] else "the columns' own scale"
    cut = f", for the first {_MOST_OUTPUTS} outputs" if len(result.outputs) > _MOST_OUTPUTS else ""
    title = f"Coefficients, largest first, on {scale}{cut}"
    cells = [(name, *values[:_MOST_OUTPUTS]) for name, values in rows]
    print_table(ReportTable(title, ("feature", *result.outputs[:_MOST_OUTPUTS]), cells))


def print_inspect(result: Result) -> None:
    print_facts(
        {
            "rows": result.rows,
            "dropped": result.get("dropped"),
            "files": f"{result.files:,} ({byte_size(result.bytes)})",
            "shards": result.shards,
            "features": f"{result.features:,}, and one for each number that has nulls",
            "memory": f"about {byte_size(result.memory_bytes)} a process for least squares",
        }
    )
    rows = [(n, c["type"], c["use"], c["features"]) for n, c in result.columns.items()]
    print_table(ReportTable("Columns", ("column", "type", "use", "features"), rows), most=200)
    if "class_counts" in result:
        _print_classes(result)
    print()
    print_line("To fit a model on these columns:")
    print_line(f"  {result.suggested_command}")


def decision_facts(decision: Mapping[str, Any]) -> dict[str, Any]:
    """Return the facts of a decision rule that fit on a line, with its guarantee last."""
    keys = sorted(
        (key for key in decision if key not in _NOT_DECISION_FACTS), key=_LAST.__contains__
    )
    return {key.replace("_", " "): _fact(key, decision[key]) for key in keys}


def _fact(key: str, value: Any) -> Any:
    return f"{100 * value:.4g}%" if key in _SHARES and value is not None else value


def print_costs(decision: Mapping[str, Any]) -> None:
    if costs := decision.get("costs"):
        names = list(costs)[:_MOST_COLUMNS]
        cut = f" (the first {_MOST_COLUMNS})" if len(costs) > _MOST_COLUMNS else ""
        rows = [(true, *(row[name] for name in names)) for true, row in costs.items()]
        print_table(ReportTable(f"Cost of each prediction{cut}", ("true class", *names), rows))


def print_decide(result: Result, url: str) -> None:
    unread = () if result.rows else ("rows", "passes")
    print_facts({name: fact for name, fact in decision_facts(result).items() if name not in unread})
    print_costs(result)
    _print_ending(result, "the model", url)
