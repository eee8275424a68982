"""The job's history, as JSON, as a table for the terminal, and as one page with charts."""

from collections.abc import Iterator
from datetime import date
from html import escape

from .commands import Result
from .models import Models
from .settings import Settings
from .steps import STEPS, TRAINING

# Each figure's heading, the part of a day's status that holds it, and its key there.
_FIGURES = (
    ("AUC", "quality", "auc"),
    ("Log loss", "quality", "log_loss"),
    ("Accuracy", "quality", "accuracy"),
    ("False alarms", "quality", "false_alarm"),
    ("Misses", "quality", "miss"),
    ("Score drift", "drift", "score_shift"),
    ("Drifted columns", "drift", "drifted_columns"),
)
_COLOURS = {"published": "#2b7a4b", "held back": "#b26a00", "withdrawn": "#7048a8"}
_FAILED = "#c0392b"
_STYLE = """
body { font: 14px/1.4 system-ui, sans-serif; color: #222; max-width: 1240px; margin: 2em auto;
  padding: 0 1em }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(360px, 1fr)); gap: 1em }
figure { margin: 0 } figcaption { font-weight: 600 } svg text { font-size: 11px; fill: #555 }
.days { overflow-x: auto } table { border-collapse: collapse; width: 100%; margin-top: 1.5em }
th, td { text-align: left; vertical-align: top; padding: .3em .6em; border-top: 1px solid #ddd }
td { white-space: nowrap } td:last-child { white-space: normal; min-width: 20em }
"""


def read(settings: Settings) -> Result:
    models = Models(settings.models)
    history, in_use = models.history(), models.in_use(date.max)
    published = {day for day in models.days("published") if models.is_model(f"published/{day}")}
    days = []
    for day in sorted(history.keys() | published):
        records = history.get(day, {})
        doubt = records.get("labels", {}).get("doubt") if settings.check_labels else None
        if records.keys() == {"labels"} and not doubt and day not in published:
            continue  # The day was only trained on.
        steps = {name: records[name] for name in STEPS if name in records}
        errors = {name: step["error"] for name, step in steps.items() if "error" in step}
        reasons = (steps.get(name, {}).get("held_back") for name in ("gate", "publish"))
        reason = next(filter(None, reasons), None)
        candidate: str | None
        if day in published or steps.get("publish") == {}:
            is_withdrawn = "withdrawn" in records or (in_use is not None and day > in_use)
            candidate = "withdrawn" if is_withdrawn and day != in_use else "published"
        else:
            candidate = "held back" if reason else "failed" if errors.keys() & {*TRAINING} else None
        scored = records.get("scored", {})
        days.append(
            {
                "day": str(day),
                "candidate": candidate,
                "reason": reason if candidate == "held back" else None,
                "against": steps.get("gate", {}).get("against"),
                "scored_by": scored.get("model"),
                **{key: scored.get(key) for key in ("model_checksum", "rows", "drift")},
                "quality": records.get("quality"),
                "label_doubt": doubt,
                "errors": errors,
            }
        )
    return {"latest": in_use and str(in_use), "days": days}


def as_text(status: Result) -> str:
    if not status["days"]:
        return "The job has not run yet."
    *table, _ = zip(*_rows(status["days"]), strict=True)
    widths = [max(map(len, column)) for column in table]
    lines = [_headline(status), ""]
    for *cells, notes in _rows(status["days"]):
        lines.append("  ".join(map(str.ljust, cells, widths)).rstrip())
        if notes and len(lines) > 3:
            lines.append("    " + "".join(c if c.isprintable() else " " for c in notes))
    return "\n".join(lines)


def as_page(status: Result) -> str:
    days = status["days"]
    headings, *rows = _rows(days)
    body = [
        f"<tr><td>{day}<td style='color: {_COLOURS.get(candidate, _FAILED)}'>{candidate}"
        + "".join(f"<td>{escape(cell)}" for cell in cells)
        for day, candidate, *cells in reversed(rows)
    ]
    legend = (
        f"<span style='color: {colour}'>&#9632; {name}</span>"
        for name, colour in (_COLOURS | {"failed": _FAILED}).items()
    )
    return "\n".join(
        [
            "<!doctype html><html lang='en'><meta charset='utf-8'><title>Daily job</title>",
            f"<meta name='viewport' content='width=device-width'><style>{_STYLE}</style>",
            f"<h1>Daily job</h1><p>{_headline(status)} A day's quality appears once its labels",
            f"are whole.<p>Under each chart, the day's candidate: {' '.join(legend)}",
            f"<div class='charts'>{''.join(_chart(days, *each) for each in _present(days))}</div>",
            f"<div class='days'><table><tr>{''.join(f'<th>{name}' for name in headings)}",
            *body,
            "</table></div></html>",
        ]
    )


def _headline(status: Result) -> str:
    latest = status["latest"]
    return f"The model in use is that of {latest}." if latest else "No model is published."


def _value(day: Result, part: str, key: str) -> float | None:
    return (day[part] or {}).get(key)


def _present(days: list[Result]) -> list[tuple[str, str, str]]:
    return [each for each in _FIGURES if any(_value(day, *each[1:]) is not None for day in days)]


def _rows(days: list[Result]) -> Iterator[list[str]]:
    """The headings, and then the cells of each day."""
    figures = _present(days)
    yield ["Day", "Candidate", "Scored by", "Rows", *(each[0] for each in figures), "Notes"]
    for day in days:
        notes = [day["reason"], day["label_doubt"] and f"Labels in doubt: {day['label_doubt']}."]
        notes += [f"{step}: {error}" for step, error in day["errors"].items()]
        numbers = [day["rows"], *(_value(day, *each[1:]) for each in figures)]
        yield [
            *(day[key] or "" for key in ("day", "candidate", "scored_by")),
            *("" if n is None else f"{n:,}" if isinstance(n, int) else f"{n:.3f}" for n in numbers),
            " ".join(filter(None, notes)),
        ]


def _chart(days: list[Result], title: str, part: str, key: str) -> str:
    """A line over the calendar, which breaks where a day has no figure."""
    numbers = [date.fromisoformat(day["day"]).toordinal() for day in days]
    values = [_value(day, part, key) for day in days]
    known = [value for value in values if value is not None]
    low = 0 if part == "drift" else min(known)
    high = max(known) if max(known) > low else low + 1
    step = 340 / (numbers[-1] - numbers[0] + 1)
    marks, line, previous = [], "", None
    for level in (low, (low + high) / 2, high):
        y = 120 - 110 * (level - low) / (high - low)
        marks.append(f"<path d='M50 {y:.0f}H390' stroke='#ddd'/>")
        marks.append(f"<text x='45' y='{y + 4:.0f}' text-anchor='end'>{level:.3g}</text>")
    for day, number, value in zip(days, numbers, values, strict=True):
        x = 50 + step * (number - numbers[0] + 0.5)
        if day["candidate"]:
            colour = _COLOURS.get(day["candidate"], _FAILED)
            marks.append(
                f"<path d='M{x:.1f} 130v7' stroke='{colour}' stroke-width='{0.8 * step:.1f}'/>"
            )
        if value is not None:
            y = 120 - 110 * (value - low) / (high - low)
            line += f"{'L' if previous == number - 1 else 'M'}{x:.1f} {y:.1f}"
            previous = number
            marks.append(
                f"<circle cx='{x:.1f}' cy='{y:.1f}' r='2.5' fill='#2563a8'>"
                f"<title>{day['day']}: {value:.4g}</title></circle>"
            )
    return (
        f"<figure><figcaption>{title}</figcaption>"
        f"<svg viewBox='0 0 400 160' role='img' aria-label='{title} by day'>{''.join(marks)}"
        f"<path d='{line}' fill='none' stroke='#2563a8'/>"
        f"<text x='50' y='152'>{days[0]['day']}</text>"
        f"<text x='390' y='152' text-anchor='end'>{days[-1]['day']}</text></svg></figure>"
    )
