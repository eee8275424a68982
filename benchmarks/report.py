"""Judge each target by the saved samples, and draw the table and the chart."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.answers import disagreement
from benchmarks.processes import Sample
from benchmarks.runs import RUNS
from benchmarks.targets import Target

Samples = Mapping[str, list[Sample]]
HEADER = ("Job", "streamclf", "Against", "Its figure", "Ratio (range)", "Target", "Result")


@dataclass(frozen=True)
class Verdict:
    target: Target
    result: str  # met, missed, measured, not run, or FAILED with the reason
    ours: list[Sample] | None = None
    theirs: list[Sample] | None = None

    @property
    def as_speedup(self) -> bool:
        return self.target.within is None

    @property
    def cut_short(self) -> bool:
        return any(sample.get("timed_out") for sample in self.theirs or ())

    @property
    def values(self) -> list[float]:
        """What the target bounds: our figures, or the ratio for each pair of samples."""
        ours = [sample[self.target.figure] for sample in self.ours or ()]
        if not self.theirs:
            return ours
        pairs = product(ours, (sample[self.target.figure] for sample in self.theirs))
        if self.target.behind is not None:
            return [theirs - our for our, theirs in pairs]
        return [theirs / our if self.as_speedup else our / theirs for our, theirs in pairs]


def judge(target: Target, samples: Samples, check_quality: bool = True) -> Verdict:
    peers = target.peers.split()
    if fault := _fault(target, samples, check_quality):  # even if the other side was not run
        return Verdict(target, f"FAILED: {fault}")
    if not all(samples.get(name) for name in [target.ours, *peers]):
        return Verdict(target, "not run")
    best = min(peers, key=lambda name: _middle(samples[name], target.figure), default="")
    ours, theirs = samples[target.ours], samples.get(best)
    value = median(Verdict(target, "", ours, theirs).values)
    if least := target.faster or target.over:
        met = value >= least
    elif (most := target.within or target.behind) is not None:
        met = value <= most
    else:
        return Verdict(target, "measured", ours, theirs)
    return Verdict(target, "met" if met else "missed", ours, theirs)


def _fault(target: Target, samples: Samples, check_quality: bool) -> str | None:
    """A time-out is a lower bound only for a peer that has no target to decide."""
    bounded = target.faster or target.within
    agree = {
        key: gap
        for key, gap in target.agree.items()
        if check_quality or key not in ("accuracy", "auc")
    }
    for name in [target.ours, *target.peers.split()]:
        for sample in samples.get(name, ()):
            if "failure" in sample:
                return f"{name} gave an error"
            if sample.get("timed_out"):
                if name == target.ours or bounded:
                    return f"{name} timed out"
                continue
            for key, least in RUNS[name].at_least.items() if check_quality else ():
                if not sample[key] >= least:
                    return f"{name} has {key} {sample[key]:.4f}, under {least:g}"
            for ours in samples.get(target.ours, ()) if name != target.ours else ():
                if difference := disagreement(ours, sample, agree):
                    return difference
    return None


def _middle(samples: list[Sample], figure: str) -> float:
    return median(sample[figure] for sample in samples)


def _amount(value: float, figure: str) -> str:
    if figure in ("tasks", "passes"):
        return f"{value:,.0f}"
    if figure in (
        "accuracy",
        "auc",
        "average_precision",
        "coverage",
        "log_loss",
        "objective",
        "partitions_visited",
        "recall_kept",
        "size_ratio",
    ):
        return f"{value:.4g}"
    if figure.endswith("_ms"):
        return f"{value:.3g} ms"
    if figure.endswith("bytes"):
        return f"{value / 1e9:.2f} GB" if value >= 999e6 else f"{value / 1e6:.3g} MB"
    return f"{value:.3g} s" if value < 999 else f"{value:,.0f} s"


def _side(samples: list[Sample] | None, figure: str) -> str:
    if not samples:
        return ""
    shown = [figure, "peak_bytes"] if figure == "seconds" else [figure]
    parts = [_amount(_middle(samples, key), key) for key in shown]
    # evaluate's own result has a recall too, by class.
    qualities = [key for key in ("recall", "accuracy") if isinstance(samples[0].get(key), float)]
    parts += [
        f"{key} {_middle(samples, key):.3f}"
        for key in qualities
        if figure not in (key, "peak_bytes")
    ]
    return ("stopped at " if samples[0].get("timed_out") else "") + ", ".join(parts)


def _ratio(verdict: Verdict) -> str:
    if not verdict.theirs:
        return ""
    values = verdict.values
    if verdict.target.behind is not None:
        return f"{-median(values):+.4f}"
    text = f"{median(values):.2f}×" + (" as fast" if verdict.as_speedup else " as much")
    spread = f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else ""
    return ("over " if verdict.cut_short else "") + text + spread


def _bound(target: Target) -> str:
    if target.behind is not None:
        return f"≥ {-target.behind:g}"
    value, sign = target.faster or target.over or target.within, "≤" if target.within else "≥"
    if value is None:
        return ""
    return f"{sign} {value:g}×" if target.peers else f"{sign} {_amount(value, target.figure)}"


def table(verdicts: list[Verdict]) -> str:
    rows = [HEADER, ("---",) * len(HEADER)]
    for verdict in verdicts:
        target = verdict.target
        ours, theirs = (_side(side, target.figure) for side in (verdict.ours, verdict.theirs))
        figures = (theirs, _ratio(verdict), _bound(target), verdict.result)
        rows.append((target.title, ours, target.against, *figures))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + "\n"


def chart(verdicts: list[Verdict], path: Path) -> None:
    """Our speed over each other program's, on a log scale, so that a loss points left."""
    from matplotlib.figure import Figure

    shown = [
        verdict
        for verdict in verdicts
        if verdict.theirs
        and verdict.target.behind is None
        and not any(w in verdict.target.peers for w in ("streamclf", "floor"))
    ]
    if not shown:
        return
    speeds = [median(v.values) ** (1 if v.as_speedup else -1) for v in shown]
    figure = Figure(figsize=(10, 0.8 + 0.28 * len(shown)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{v.target.title}: {v.target.against}" for v in shown]
    colours = ["#2a7ab0" if speed >= 1 else "#d0702a" for speed in speeds]
    bars = axes.barh(labels, [speed - 1 for speed in speeds], left=1, color=colours)
    texts = [f"{'> ' * v.cut_short}{speed:.2f}×" for v, speed in zip(shown, speeds, strict=True)]
    axes.bar_label(bars, texts, padding=3)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(1, *speeds) / 2, max(1, *speeds) * 2.5)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("speed of streamclf over the other's")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
