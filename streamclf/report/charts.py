"""Charts as inline SVG. Labels stay text, and are never read as markup or mathematics."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.raw import RawBlock, ratio
from streamclf.decisions.nearest import nearness
from streamclf.fitted.model import FittedModel
from streamclf.report.evaluation import Figures
from streamclf.report.terminal import shown
from streamclf.scoring.scorer import Scorer

P = ParamSpec("P")
BLUE, ORANGE, GREY, INK = "#2563a8", "#d9701c", "#98a2ad", "#27313b"
_WIDTH, _HEIGHT, _ROW_HEIGHT = 5.0, 3.5, 0.18
_LONGEST_LABEL = 28
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9edf1",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
MAX_CLASSES = 60  # more could not be told apart
_SIDE, _SEARCHED_SIDE = 360, 120


@dataclass(frozen=True)
class RegionPlot:
    """The class that a model gives to each point of a plane."""

    axes: tuple[str, str]
    low: Floats  # (2,)
    high: Floats
    classes: Array  # (side, side), rows from the bottom up; -1 abstains
    marks: Floats  # (K, 2) a point that stands for each class


def decision_regions(model: FittedModel) -> RegionPlot | None:
    """Predict on a grid over the training range, if the model has exactly two numbers."""
    layout, profile = model.encoder.layout, model.profile
    if layout.numbers != 2 or layout.categorical or layout.slots or profile.constant.any():
        return None
    if len(model.classes) > MAX_CLASSES:
        return None
    marks = profile.mean + ratio(profile.class_offsets, profile.class_totals[:, None])
    reach = 3 * profile.deviation
    low = np.maximum(profile.low, marks.min(axis=0) - reach)
    high = np.minimum(profile.high, marks.max(axis=0) + reach)
    low, high = low - 0.04 * (high - low), high + 0.04 * (high - low)
    side = _SEARCHED_SIDE if model.predictor.block_rows else _SIDE
    scorer = Scorer(model.encoder, model.classes, model.predictor, model.policy)
    decided = []
    for points in np.array_split(_grid(low, high, side), 1 if model.predictor.block_rows else 128):
        raw = RawBlock.of(points, np.empty((0, len(points)), np.int32))
        decided.append(scorer.decide(model.predictor.score(model.encoder.encode(raw))))
    across, up = layout.number_names
    return RegionPlot((across, up), low, high, np.concatenate(decided).reshape(side, side), marks)


def voronoi_regions(model: FittedModel) -> RegionPlot | None:
    """The nearest representative to each ŷ, for an embedding in two dimensions."""
    psi = model.predictor.constellation
    if psi is None or psi.shape[1] != 2 or len(psi) > MAX_CLASSES:
        return None
    centre, reach = (psi.min(axis=0) + psi.max(axis=0)) / 2, 0.85 * np.ptp(psi, axis=0).max()
    low, high = centre - reach, centre + reach
    nearest = nearness(_grid(low, high, _SIDE), psi).argmax(axis=1)
    return RegionPlot(("ŷ₁", "ŷ₂"), low, high, nearest.reshape(_SIDE, _SIDE), psi)


def _grid(low: Floats, high: Floats, side: int) -> Floats:
    centres = low + (high - low) * (np.arange(side)[:, None] + 0.5) / side
    return np.column_stack([np.tile(centres[:, 0], side), np.repeat(centres[:, 1], side)])


def _chart(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, Markup]:
    """Turns a function that draws on axes into one that returns the picture."""

    @wraps(draw)
    def chart(*args: P.args, **kwargs: P.kwargs) -> Markup:
        style = _STYLE | {"svg.hashsalt": draw.__name__}
        with matplotlib.rc_context(style), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser picks the font
            figure, text = Figure((_WIDTH, _HEIGHT), layout="constrained"), io.StringIO()
            draw(figure.add_subplot(), *args, **kwargs)
            figure.savefig(text, format="svg", metadata=_NO_METADATA)
        # A page needs neither the prologue nor the namespaces, and has styles of its own.
        svg = text.getvalue()
        size = re.findall(r'viewBox="[^"]*"', svg)[0]
        body = svg[svg.index(">", svg.index("<svg")) + 1 :]
        body = re.sub(r"<style.*?</style>", "", body, count=1, flags=re.DOTALL)
        return Markup(f'<svg {size} role="img">{body}')

    return chart


def _label(name: Any) -> str:
    text = shown(name)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _in_percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(PercentFormatter(1))


def _one_row_each(axes: Axes, names: Sequence[Any]) -> None:
    axes.set_yticks(range(len(names)), [_label(name) for name in names])
    axes.set_ylim(max(len(names), 4) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    if isinstance(axes.figure, Figure):
        axes.figure.set_figheight(max(_HEIGHT, 0.7 + _ROW_HEIGHT * len(names)))


def _in_log_percent(axes: Axes, which: str, least: float) -> None:
    """Make an axis logarithmic, for rates that crowd near 0. It is linear below `least`."""
    least = 10.0 ** np.floor(np.log10(np.clip(least, 1e-6, 0.01)))
    getattr(axes, f"set_{which}scale")("symlog", linthresh=least, linscale=0.5)
    getattr(axes, f"{which}axis").set_major_formatter(lambda value, _: f"{100 * value:g}%")


def _operating_point(axes: Axes, across: float, up: float) -> None:
    where = f"operating point: {_rate(across)}, {_rate(up)}"
    axes.plot(across, up, "o", color=ORANGE, markersize=7, clip_on=False, zorder=5, label=where)


def _rate(rate: float) -> str:
    return f"{100 * rate:.2g}%" if 0 < rate < 0.01 else f"{rate:.1%}"


@_chart
def error_curve(axes: Axes, result: Figures, rare: bool) -> None:
    false_alarm, miss = result["error_curve"].values()
    _in_percent(axes.xaxis, axes.yaxis)
    if rare:
        curve = result["precision_recall_curve"]
        false_alarm, miss = [0, *curve["false_alarm"]], 1 - np.array([0, *curve["recall"]])
        _in_log_percent(axes, "x", curve["precision"][-1] / 10)
    guesses = np.linspace(0, 1, 100) ** 4
    axes.plot(guesses, 1 - guesses, color=GREY, linestyle=":", label="guessing")
    axes.plot(false_alarm, miss, color=BLUE, label="any threshold")
    _operating_point(axes, result["false_alarm"], result["miss"])
    axes.set(xlabel="false alarm", ylabel="miss", xlim=(0, 1), ylim=(0, 1))
    axes.legend(loc="lower left" if rare else "upper right")


@_chart
def precision_recall(axes: Axes, curve: Json, recall: float, precision: float | None) -> None:
    axes.axhline(curve["precision"][-1], color=GREY, linestyle=":", label="guessing")
    axes.plot(curve["recall"], curve["precision"], ".-", ms=2, color=BLUE, label="any threshold")
    if precision is not None:
        _operating_point(axes, recall, precision)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1))
    _in_percent(axes.xaxis, axes.yaxis)
    axes.legend()


@_chart
def calibration(axes: Axes, bins: Sequence[Json], forecast: str, rare: bool) -> None:
    predicted, observed, rows = (
        np.array([each[key] for each in bins]) for key in ("predicted", "observed", "rows")
    )
    _in_percent(axes.xaxis, axes.yaxis)
    if rare:
        for which in "xy":
            _in_log_percent(axes, which, max(predicted.min(), 1 / rows.max()))
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    axes.plot(predicted, observed, color=BLUE, linewidth=1)
    axes.scatter(predicted, observed, 8 + 60 * rows / rows.max(), BLUE, clip_on=False, zorder=5)
    axes.set(xlabel=forecast, ylabel="how often it came true", xlim=(0, 1), ylim=(0, 1))


@_chart
def intervals(
    axes: Axes,
    names: Sequence[str],
    rates: Sequence[Sequence[float | None]],
    title: str,
    marks: Sequence[tuple[str, float]] = (),
) -> None:
    """Each rate is a value, a low end and a high end. `marks` are named vertical lines."""
    value, low, high = np.array(rates, float).T
    axes.hlines(range(len(names)), low, high, color=BLUE, linewidth=2, alpha=0.45)
    axes.plot(value, range(len(names)), "o", color=BLUE, markersize=5, clip_on=False)
    for (name, mark), colour in zip(marks, (GREY, ORANGE), strict=False):
        axes.axvline(mark, color=colour, linestyle="--", linewidth=1.2, label=name)
    if marks:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)
    axes.set_xlabel(title)
    axes.set_xlim(left=0)
    _in_percent(axes.xaxis)
    _one_row_each(axes, names)


@_chart
def tuning_curve(axes: Axes, curve: Sequence[Json], key: str, chosen: float) -> None:
    measure, name = "loss" if key == "l2" else "error", "λ" if key == "l2" else key
    tried, found = np.array([(point[key], point[measure]) for point in curve], float).T
    axes.plot(tried, found, ".-", color=BLUE)
    axes.axvline(chosen, color=ORANGE, linestyle="--", label=f"{name} = {chosen:.3g}")
    axes.set(xlabel=name, ylabel=f"held-out {measure}")
    if key == "l2":
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        _in_percent(axes.yaxis)
    axes.legend()


@_chart
def bars(axes: Axes, names: Sequence[str], values: Sequence[float], title: str) -> None:
    axes.barh(range(len(names)), values, 0.7, color=[BLUE if v > 0 else ORANGE for v in values])
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_xlabel(title)
    _one_row_each(axes, names)


@_chart
def regions(axes: Axes, plane: RegionPlot, texts: Sequence[str], to_scale: bool) -> None:
    palettes = ["tab10"] if len(texts) <= 10 else ["tab20", "tab20b", "tab20c"]
    maps = [matplotlib.colormaps[name] for name in palettes]
    colours = np.concatenate([each(np.arange(each.N))[:, :3] for each in maps])[: len(texts)]
    pale = np.vstack([0.62 + 0.38 * colours, np.ones(3)])  # white, last, for an abstention
    (left, bottom), (right, top) = plane.low, plane.high
    axes.imshow(
        pale[plane.classes],
        origin="lower",
        extent=(left, right, bottom, top),
        aspect="equal" if to_scale else "auto",
        interpolation="none",
    )
    across, up = plane.marks.T
    axes.scatter(across, up, s=36, c=colours, edgecolors=INK, linewidths=0.7)
    for text, mark in zip(texts, plane.marks, strict=True):
        axes.annotate(_label(text), mark, xytext=(5, 4), textcoords="offset points")
    axes.set(xlabel=_label(plane.axes[0]), ylabel=_label(plane.axes[1]))
    axes.grid(False)
