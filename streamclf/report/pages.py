"""Results as one self-contained page, or as a fragment for a notebook.

matplotlib and Jinja2 are loaded only when a page is made.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamclf.fitted.model import FittedModel
from streamclf.jobs.show import describe
from streamclf.models.contract import ReportTable
from streamclf.report import evaluation
from streamclf.report.evaluation import Figures, percent
from streamclf.report.models import decision_facts, files_table
from streamclf.report.terminal import shown
from streamclf.results import Result
from streamclf.version import __version__

_MOST_MATRIX_CLASSES, _MOST_CHART_ROWS, _MOST_COEFFICIENTS = 40, 40, 15
_RARE = 0.1  # a positive class under this share gets logarithmic axes
_ENDS = ("", "_low", "_high")


@dataclass(frozen=True)
class Card:
    """A chart, a table, or the rows of a shaded matrix, under a title."""

    title: str
    chart: str | None = None
    table: ReportTable | None = None
    matrix: Sequence[tuple[str, Sequence[tuple[Any, float]]]] = ()
    note: str = ""
    wide: bool = False


def render(title: str, facts: Figures, cards: Iterable[Card], result: Figures, whole: bool) -> str:
    """Make a whole page or, for a notebook, a fragment. `result` gives the warnings and gates."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("streamclf.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["shown"] = shown
    return templates.get_template("page.html" if whole else "report.html").render(
        title=title,
        facts={name: value for name, value in facts.items() if value not in (None, {}, [])},
        cards=list(cards),
        warnings=result.get("warnings", []),
        gates=[
            (gate["passed"], *row)
            for table in evaluation.gate_tables(result)
            for gate, row in zip(result["gates"], table.rows, strict=True)
        ],
        version=__version__,
    )


def evaluation_page(result: Figures, model: FittedModel | None = None, whole: bool = True) -> str:
    cards = [Card(each.title, table=each, wide=True) for each in evaluation.gain_tables(result)]
    cards += _evaluation_cards(result)
    if model is not None:
        cards += _model_charts(model, describe(model))
    cards += _evaluation_tables(result)
    label = f" on {result['label']}" if result["label"] else ""
    title = f"Evaluation of {result.get('model', 'stored predictions')}{label}"
    return render(title, evaluation.headline(result), cards, result, whole)


def comparison_page(result: Figures, whole: bool = True) -> str:
    from streamclf.report import charts

    ranking, (floor, _) = result["ranking"], result["bayes_risk_asymptotic"] or (None, None)
    marks = [("baseline", result["baseline_error"])]
    marks += [] if floor is None else [("Bayes risk, low end", floor)]
    rates = [(entry["error"], *entry["interval"]) for entry in ranking]
    chart = charts.intervals([entry["model"] for entry in ranking], rates, "error", marks)
    note = evaluation.ASYMPTOTIC if result["bayes_risk_asymptotic"] else ""
    table = evaluation.ranking_table(result)
    cards = [Card(table.title, table=table, wide=True), Card("Ranking", chart, note=note)]
    if (key := result.get("rank_by", "error")) != "error":
        found = {entry["model"]: entry[key] for entry in ranking if entry[key] is not None}
        bars = charts.bars(list(found), list(found.values()), evaluation.key_name(key))
        cards[1:] = [Card("Ranking", bars), replace(cards[1], title="Error")]
    for entry in ranking:
        for card in _tuning(entry["fit"]):
            cards.append(replace(card, title=f"{card.title} for {entry['model']}"))
    return render(
        "Comparison of models", evaluation.comparison_headline(result), cards, result, whole
    )


def model_page(result: Figures, model: FittedModel, whole: bool = True) -> str:
    facts = {key.replace("_", " "): value for key, value in model.facts().items()}
    facts = {name: value for name, value in facts.items() if not isinstance(value, list | dict)}
    facts |= {"label": result["label"], "where": result["where"]}
    facts |= decision_facts(result["decision"])
    classes = [
        (text, rows, percent(rows / result["rows"]), result["class_weight"][text])
        for text, rows in result["class_counts"].items()
    ]
    tables = [ReportTable("Classes", ("class", "rows", "share", "class weight"), classes)]
    tables += [ReportTable(**table) for table in result["tables"]]
    tables += [files_table(result)] if result["files"] else []
    # A notebook shows this unasked, so it never starts a search for neighbours.
    drawn = _model_charts(model, result, whole or not model.predictor.block_rows, whole)
    cards = [*drawn, *map(_table_card, tables)]
    return render(f"Model: {result['model']}", facts, cards, result, whole)


def _table_card(table: ReportTable, note: str = "") -> Card:
    return Card(table.title, table=table, note=note, wide=len(table.header) > 4)


def _evaluation_cards(result: Figures) -> Iterator[Card]:
    from streamclf.report import charts

    texts = list(result["class_counts"])
    if result["confusion"] and len(texts) <= _MOST_MATRIX_CLASSES:
        matrix = [
            (text, [(count, count / (sum(row) or 1)) for count in row])
            for text, row in zip(texts, result["confusion"], strict=True)
        ]
        note = "True class down, predicted across. The shade is the share of the true class."
        yield Card("Confusion matrix", matrix=matrix, note=note, wide=len(texts) > 8)
    positive = evaluation.positive_text(result) if "positive" in result else None
    rare = positive is not None and result["class_counts"][positive] < _RARE * result["rows"]
    if "error_curve" in result:
        point = (result[key][positive] for key in ("recall", "precision"))
        chart = charts.precision_recall(result["precision_recall_curve"], *point)
        yield Card("Precision against recall", chart)
        yield Card("False alarm against miss", charts.error_curve(result, rare))
    if "calibration" in result:
        named = f"probability given to the {'likeliest' if positive is None else 'positive'} class"
        chart = charts.calibration(result["calibration_quantiles"], named, rare)
        yield Card("Calibration", chart, note="A dot is a tenth of the rows, or less in the tail.")
    if "importance" in result:
        names = list(result["importance"])[:_MOST_COEFFICIENTS]
        rises = [result["importance"][name] or 0 for name in names]
        chart = charts.bars(names, rises, f"rise in {evaluation.loss_name(result)}")
        yield Card("Importance", chart, note="When the column takes other rows' values.")
    if len(texts) > 2:
        rates = {t: [result[f"class_errors{end}"][t] for end in _ENDS] for t in texts}
        yield _worst_rates("Error by class", rates, "error", result["error"])
    if "slices" in result and positive is not None and result["alerts"]:
        slices, title = result["slices"].items(), f"Precision by {result['by']}"
        rates = {n: [each[f"precision{end}"][positive] for end in _ENDS] for n, each in slices}
        yield _worst_rates(title, rates, "precision", result["precision"][positive], rising=True)
    if "slices" in result:
        for key in ("false_alarm", "miss") if "miss" in result else ("error",):
            rates = {n: [each[key + end] for end in _ENDS] for n, each in result["slices"].items()}
            name = key.replace("_", " ")
            yield _worst_rates(f"{name.capitalize()} by {result['by']}", rates, name, result[key])


def _worst_rates(
    title: str, rates: Mapping[str, Any], name: str, overall: float | None, rising: bool = False
) -> Card:
    """Chart rates by name, or the worst if they are many. With `rising`, more is better."""
    from streamclf.report import charts

    names, note = list(rates), "With 95% intervals."
    if len(names) > _MOST_CHART_ROWS:
        names.sort(key=lambda n: (rates[n][2] or 1) if rising else -(rates[n][1] or 0))
        names, how = names[:_MOST_CHART_ROWS], "end lowest" if rising else "start highest"
        note = f"The {len(names)} of {len(rates):,} whose 95% intervals {how}."
    marks = [] if overall is None else [("all rows", overall)]
    return Card(title, charts.intervals(names, [rates[n] for n in names], name, marks), note=note)


def _evaluation_tables(result: Figures) -> Iterator[Card]:
    if result["confusion"] and len(result["classes"]) > evaluation.MOST_PRINTED_CLASSES:
        yield _table_card(evaluation.confusion_table(result))
    if "slices" in result:
        yield _table_card(evaluation.slice_table(result))
    yield _table_card(evaluation.class_table(result))
    if "drift" in result:
        note = "A mean's shift is in training deviations."
        yield _table_card(evaluation.drift_table(result["drift"]), note)


def _tuning(facts: Figures) -> Iterator[Card]:
    from streamclf.report import charts

    for key, title in (("l2", "Choice of λ"), ("k", "Choice of k")):
        if facts.get(f"{key}_curve"):
            yield Card(title, charts.tuning_curve(facts[f"{key}_curve"], key, facts[key]))


def _model_charts(
    model: FittedModel, described: Figures, regions: bool = True, plain_embedding: bool = False
) -> Iterator[Card]:
    from streamclf.report import charts

    texts = model.classes.texts
    yield from _tuning(described)
    if "coefficients" in described:
        yield _coefficient_card(described)
    if regions and (plane := charts.decision_regions(model)):
        note = "Dots are the class means." + (" White abstains." if model.policy.abstains else "")
        yield Card("Decision regions", charts.regions(plane, texts, False), note=note)
    if (plain_embedding or len(texts) > 2) and (plane := charts.voronoi_regions(model)):
        note = "Each prediction ŷ is nearest to the class whose dot lies in its cell."
        chart = charts.regions(plane, texts, True)
        yield Card("Voronoi diagram of the embedding", chart, note=note)


def _coefficient_card(described: Figures) -> Card:
    from streamclf.report import charts

    names, outputs = list(described["coefficients"]), described["outputs"]
    theta = np.array(list(described["coefficients"].values()), float)
    if len(outputs) == 2 and outputs == list(described["class_counts"]):
        theta, outputs = theta[:, 1:] - theta[:, :1], outputs[1:]
    largest = np.argsort(-np.abs(theta), axis=None, kind="stable")[:_MOST_COEFFICIENTS]
    pairs = [divmod(index, len(outputs)) for index in largest.tolist()]
    if len(outputs) == 1:
        labels, title = [names[j] for j, _ in pairs], f"weight towards {shown(outputs[0])[:30]}"
    else:
        labels, title = [f"{outputs[k][:12]} ← {names[j]}" for j, k in pairs], "weight"
    scale = "standardised" if described["settings"]["standardize"] else "on their own scale"
    chart = charts.bars(labels, theta.ravel()[largest].tolist(), title)
    return Card("Largest coefficients", chart, note=f"Numbers are {scale}.")


class DisplayedResult(Result):
    """A result that a notebook shows as tables and charts."""

    def _repr_html_(self) -> str:
        if self._command == "evaluate":
            return evaluation_page(self, whole=False)
        if self._command == "compare":
            return comparison_page(self, whole=False)
        facts = {k.replace("_", " "): v for k, v in self.items() if not isinstance(v, list | dict)}
        counts = list(self.get("class_counts", {}).items())
        cards = [_table_card(ReportTable("Classes", ("class", "rows"), counts))] if counts else []
        return render(f"Result of {self._command}", facts, cards, self, whole=False)


def displayed(result: Result) -> Result:
    return DisplayedResult(result._command, result)
