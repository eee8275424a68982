"""The result of compare as tables, which the terminal and the page share."""

from typing import Any

from streamclf.models.contract import ReportTable
from streamclf.report.evaluation import Figures, percent
from streamclf.report.terminal import print_facts, print_line, print_table
from streamclf.stores.redaction import redact

ASYMPTOTIC = (
    "The low end of the Bayes risk is Cover and Hart's bound from the 1-NN error. It is "
    "asymptotic, and can be far off in many dimensions."
)


def key_name(key: str) -> str:
    return "AUC" if key == "auc" else key.replace("_", " ")


def headline(result: Figures) -> dict[str, Any]:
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
    print_facts(headline(result))
    table = ranking_table(result)
    print_table(table.title, table.header, table.rows)
    if result["bayes_risk_asymptotic"]:
        print()
        print_line(ASYMPTOTIC)
    if url is not None:
        print()
        verb = "already holds" if result["reused"] else "now holds"
        print_line(f"{redact(url)} {verb} {result['best']}, fitted on all {result['rows']:,} rows.")
