"""The contest of `--model auto`: try models on a sample, and return the best one's settings."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np

from streamclf.arrays import Array, Json
from streamclf.errors import BudgetError, LimitError, StreamclfError
from streamclf.features.labels.classes import class_weights
from streamclf.features.layout import Layout
from streamclf.features.steps.hashing import Text
from streamclf.fitted.settings import FitSettings
from streamclf.learning.auto.columns import reported_uses, uses_for
from streamclf.learning.auto.judging import HeldOut
from streamclf.learning.auto.look import Look, look_at, task_memory, with_uses
from streamclf.learning.auto.sample import CLASS, GROUP
from streamclf.learning.auto.splits import UNUSED, split
from streamclf.learning.auto.trials import Arena, Entry, Trial
from streamclf.learning.auto.weighing import blend_weights, blended
from streamclf.learning.drafting.layout import draft_features
from streamclf.learning.sampling import with_edges, with_forms
from streamclf.learning.services import Workspace
from streamclf.learning.survey import no_features
from streamclf.models.boosting.members import TreeMember, round_cost
from streamclf.results import plain
from streamclf.rows.scan import Scan

_CHOICE = "choice"  # the name under which an interrupted job finds the contest's outcome
_LEAST_COSTLY_WIDTH, _MOST_ONE_PASS_WIDTH = 500, 2500  # solving time grows with the cube
_C_FIRST, _C_STEP, _C_POWERS = 0.2, 4, range(-4, 7)  # scikit-learn's C is 0.2 · 4^power
_PATH_ROWS = 600  # this many held-out rows are enough to choose C
_TOLERANCE = 1e-5
_MOST_TREE_CLASSES = 100
_MOST_TUNED_CLASSES = 300  # above this, logistic is tried only on columns that LDA cannot take
_CHEAP_ROUND = 2.5  # above this `round_cost`, a few quick trees must first show a gain
_SCOUT = TreeMember(is_random=False, pace=4, rounds=30)
_MORE_ROUNDS = 1.15  # the final fit has more rows than a trial, so it gets more trees
_LEAST_WEIGHT = 0.05


def choose(scan: Scan, settings: FitSettings, workspace: Workspace) -> FitSettings:
    """Run the contest. Return the best model's settings, with its tuning in their `choices`."""
    if (found := workspace.store.find(_CHOICE)) is not None:
        outcome = json.loads(found.load()["json"].tobytes())
    else:
        outcome = plain(_Contest(scan, settings, look_at(scan, settings)).run())
        text = json.dumps(outcome).encode()
        workspace.store.save(_CHOICE, {"json": np.frombuffer(text, np.uint8)})
    workspace.log.warn_all(outcome["warnings"])
    return FitSettings.from_json(outcome["settings"])


class _Contest:
    def __init__(self, scan: Scan, settings: FitSettings, look: Look) -> None:
        assert look.target is not None
        assert look.classes is not None
        self._scan, self._settings, self._look = scan, settings, look
        self._target, self._classes, sample = look.target, look.classes, look.sample
        self._names = settings.candidates()
        self._kappa = class_weights(settings.class_weight, look.classes, look.class_totals)
        totals = self._kappa * look.class_totals
        self._prior = np.log(np.maximum(totals / totals.sum(), 1e-15))
        self._splits = split(sample, settings, scan.catalog.files, look.file_rows)
        memory, self._at_once = task_memory(scan.runtime)
        self._arena = Arena.of(sample, self._splits.folds, look.classes, self._kappa, memory)
        sizes = np.cumsum([np.sum(self._splits.folds == fold) for fold in self._splits.used])
        self._first_folds = self._splits.used[: 1 + int(sizes.searchsorted(_PATH_ROWS))]
        self._behind: dict[str, float] = {}  # how far a dropped model's loss is above logistic's
        self._layouts: dict[str, Layout] = {}
        self._entries: dict[Hashable, Entry] = {}
        self._trials: dict[tuple[Hashable, int], Trial] = {}
        self._failed: dict[str, StreamclfError] = {}
        self._scores: dict[str, Array] = {}  # each candidate's held-out log probabilities
        self._tunings: dict[str, Json] = {}

    def run(self) -> Json:
        folds, own_options = self._splits.used, bool(self._settings.options)
        is_blended = "blend" in self._names
        tuned = {"logistic", "boosting", "blend"} if is_blended else set()
        if "logistic" in self._names and "l2" not in self._settings.options:
            tuned.add("logistic")
        plain_names = [n for n in self._names if n not in tuned and self._enter_plain(n)]
        if (
            "logistic" in tuned
            and "lda" in plain_names
            and len(self._classes) > _MOST_TUNED_CLASSES
        ):
            tuned.remove("logistic")
            self._failed["logistic"] = LimitError(f"{len(self._classes):,} classes make it slow.")
        path = self._choose_c() if "logistic" in tuned else None
        if path:
            plain_names = [name for name in plain_names if not self._falls_behind(name, path)]
        self._run([*plain_names, *([path] if path else [])], folds)
        for name in plain_names:
            if name not in self._failed:
                found = [self._trials[name, fold].sharpness for fold in folds]
                sharpness = {"sharpness": np.median(found)} if all(found) else {}
                self._add(name, self._held_scores(name, folds), sharpness)
        if path and "logistic" not in self._failed:
            self._add("logistic", self._held_scores(path, folds), {"C": self._c_at(path[1])})
        if is_blended and not own_options and (members := self._tree_members()):
            self._add_trees(members)
        return self._outcome()

    def _own_settings(self, model: str, tuning: Json | None = None) -> FitSettings:
        """The settings of one candidate, with the uses of the columns that it can take."""
        settings = replace(self._settings, model=model, holdout=None)
        is_alone = "logistic" not in self._names and "blend" not in self._names
        settings = with_uses(settings, uses_for(settings, self._look.uses, is_alone))
        return replace(settings, choices=settings.choices | {"tuning": tuning or {}})

    def _layout(self, model: str) -> Layout:
        if model not in self._layouts:
            settings, sample = self._own_settings(model), self._arena.scan()
            skipped = [settings.id_column] if settings.id_column else []
            layout, left_out = draft_features(self._scan, self._target, settings, skipped)
            if not layout.columns and model in ("logistic", self._names[-1]):
                raise no_features(self._scan, self._target, left_out)
            layout = with_edges(sample, None, with_forms(sample, layout), settings.bins)
            self._layouts[model] = layout
        return self._layouts[model]

    def _enter(
        self, key: Hashable, model: str, tuning: Json | None = None, **options: float
    ) -> None:
        settings = self._own_settings(model, tuning)
        own = {name: value for name, value in settings.options.items() if name != "id"}
        settings = replace(settings, options=options | own, keep_summaries=False)
        self._arena, layout = self._arena.with_packed_numbers(self._layout(model))
        self._entries[key] = Entry(replace(settings, choices={"tuning": tuning or {}}), layout)

    def _enter_plain(self, model: str) -> bool:
        """Add a candidate that needs no tuning. Return False if it has no features or too many."""
        layout = self._layout(model)
        if not layout.columns:
            return False
        if model in ("least-squares", "lda") and "logistic" in self._names:
            if layout.sparse:
                return False
            if layout.numbers > _MOST_ONE_PASS_WIDTH:
                self._failed[model] = LimitError(f"{layout.numbers:,} numbers make it too slow.")
                return False
        self._enter(model, model, {"contest": True} if model == "boosting" else None)
        return True

    def _run(self, keys: Sequence[Hashable], folds: Sequence[int]) -> None:
        """Run the trials that have not run yet, as many at once as memory allows."""
        todo = [(key, fold) for key in keys for fold in folds if (key, fold) not in self._trials]
        wave = self._at_once or len(todo) or 1
        for some in (todo[start : start + wave] for start in range(0, len(todo), wave)):
            some = [pair for pair in some if self._model(pair[0]) not in self._failed]
            names = ", ".join(dict.fromkeys(self._model(key) for key, _ in some))
            items = [(self._entries[key], fold) for key, fold in some]
            trials = self._scan.runtime.map(self._arena, items, f"Trying {names}")
            for pair, trial in zip(some, trials, strict=True):
                if isinstance(trial, Trial):
                    self._trials[pair] = trial
                else:
                    self._failed.setdefault(self._model(pair[0]), _without_options(trial))

    def _model(self, key: Hashable) -> str:
        return self._entries[key].settings.model

    def _held_out(self, folds: Sequence[int]) -> HeldOut:
        sample = self._look.sample
        rows = np.concatenate([np.flatnonzero(self._splits.folds == fold) for fold in folds])
        y, groups = sample.numbers(CLASS)[rows], np.arange(len(rows))
        if self._settings.group:
            groups = np.unique(sample.numbers(GROUP)[rows], return_inverse=True)[1]
        return HeldOut(y, sample.weights[rows] / sample.rates[y], self._kappa, groups)

    def _held_scores(self, key: Hashable, folds: Sequence[int]) -> Array:
        return np.concatenate([self._trials[key, fold].log_probabilities for fold in folds])

    def _add(self, name: str, scores: Array, tuning: Json) -> None:
        self._scores[name], self._tunings[name] = scores, tuning

    def _c_at(self, power: int) -> float:
        """The C at this position of the grid, divided by the mean row weight."""
        return _C_FIRST * float(_C_STEP) ** power / self._look.sample.weights.mean()

    def _choose_c(self) -> tuple[str, int] | None:
        """Search the grid of C on the first folds, and return the best logistic entry's key."""
        folds = self._first_folds
        held, losses = self._held_out(folds), dict[int, float]()
        # Words are scaled down to a norm of 1 for each row, so they need a weaker penalty.
        best = 2 if any(isinstance(step, Text) for step in self._layout("logistic").sparse) else 0
        untried = [best - 1, best]
        while untried:
            for power in untried:
                self._enter(("C", power), "logistic", {"C": self._c_at(power)}, tol=_TOLERANCE)
            self._run([("C", power) for power in untried], folds)
            if "logistic" in self._failed:
                return None
            losses |= {
                power: held.loss(self._held_scores(("C", power), folds)) for power in untried
            }
            best = min(losses, key=lambda power: (round(losses[power], 4), power))
            untried = [p for p in (best - 1, best + 1) if p in _C_POWERS and p not in losses]
        return "C", best

    def _falls_behind(self, name: str, logistic: Hashable) -> bool:
        """Whether a wide model is so far behind logistic on the first folds that it is dropped."""
        folds = self._first_folds
        if self._layout(name).numbers < _LEAST_COSTLY_WIDTH:
            return False
        self._run([name], folds)
        if name in self._failed:
            return True
        held, own, rival = (
            self._held_out(folds),
            *(self._held_scores(k, folds) for k in (name, logistic)),
        )
        if not held.is_as_good(own, rival, errors=3):
            self._behind[name] = held.loss(own) - held.loss(rival)
        return name in self._behind

    def _tree_members(self) -> list[TreeMember]:
        """The boosting configurations to try: none if trees would be useless or far too slow."""
        layout, classes = self._layout("boosting"), len(self._classes)
        is_asked = self._names == ["blend"]
        if not is_asked and all(isinstance(step, Text) for step in layout.steps):
            return []
        if not is_asked and classes > _MOST_TREE_CLASSES:
            self._failed["boosting"] = LimitError(f"{classes:,} classes make its trees too slow.")
            return []
        width = layout.numbers + len(layout.categorical) + len(layout.sparse) * classes
        cost = round_cost(len(self._splits.folds), width, classes)
        if cost > _CHEAP_ROUND and self._scores and not is_asked and not self._scout_gains():
            return []
        pace = float(np.clip(math.sqrt(cost), 1, 2))
        return [TreeMember(is_random, pace=pace) for is_random in (False, True)]

    def _scout_gains(self) -> bool:
        """Whether a few quick trees improve on the best linear model, on the first fold."""
        folds = self._splits.used[:1]
        self._enter(_SCOUT, "boosting", {"trees": [asdict(_SCOUT)]})
        self._run([_SCOUT], folds)
        if "boosting" in self._failed:
            return False
        held = self._held_out(folds)
        linear = min((scores[: len(held.y)] for scores in self._scores.values()), key=held.loss)
        members = np.array([linear, self._held_scores(_SCOUT, folds)], float)
        if held.loss(members[1]) < held.loss(linear):
            return True
        weights = blend_weights(members, self._prior, held.y, held.loss_weights, _LEAST_WEIGHT)
        return bool(weights[1]) and not held.is_as_good(
            linear, blended(members, self._prior, weights), errors=2
        )

    def _add_trees(self, members: Sequence[TreeMember]) -> None:
        """Add two candidates: boosted trees alone, and their blend with logistic regression."""
        folds = self._splits.used
        for member in members:
            self._enter(member, "boosting", {"trees": [asdict(member)]})
        self._run(members[::-1], folds)  # start the slower first, so threads end together
        if "boosting" in self._failed:
            return
        scores, tuned = [self._held_scores(member, folds) for member in members], []
        for member in members:
            rounds = _MORE_ROUNDS * np.mean([self._trials[member, fold].rounds for fold in folds])
            rows = len(self._splits.folds)
            tuned.append(asdict(replace(member, rounds=max(round(rounds), 1), rows=rows)))
        self._add("boosting", scores[0], {"trees": tuned[:1]})
        if "logistic" not in self._scores:
            return
        held, stacked = self._held_out(folds), np.array([self._scores["logistic"], *scores], float)
        weights = blend_weights(stacked, self._prior, held.y, held.loss_weights, _LEAST_WEIGHT)
        if self._names == ["blend"]:  # a blend that was asked for keeps a member of each kind
            weights[0] = weights[0] or _LEAST_WEIGHT
            weights[1] = weights[1] if weights[1:].any() else _LEAST_WEIGHT
        weights = weights.round(3)
        trees = [own | {"weight": w} for own, w in zip(tuned, weights[1:], strict=True) if w]
        together = blended(stacked, self._prior, weights)
        if trees and weights[0]:
            linear = self._tunings["logistic"] | {"linear": weights[0]}
            self._add("blend", together, linear | {"trees": trees})
        elif trees and not held.is_as_good(scores[0], together):
            self._add("boosting", together, {"trees": trees})

    def _outcome(self) -> Json:
        held = self._held_out(self._splits.used)
        scores = {name: self._scores[name] for name in self._names if name in self._scores}
        if not scores:
            raise next(iter(self._failed.values()))
        winner = held.choose(scores)
        settings = self._own_settings(winner, self._tunings[winner])
        # Only --folds is dropped if unused. Without --group, that column would become a feature.
        settings = replace(settings, folds=settings.without_unused_folds().folds)
        if winner == "logistic":
            settings = replace(settings, options={"tol": _TOLERANCE / 10, **settings.options})
        losses = {name: held.loss(own) for name, own in scores.items()}
        if "logistic" in losses:
            losses |= {name: losses["logistic"] + gap for name, gap in self._behind.items()}
        ranking = sorted(losses, key=lambda name: losses[name])
        shares = self._look.class_totals / self._look.class_totals.sum()
        fitted = np.count_nonzero(~np.isin(self._splits.folds, [self._splits.used[0], UNUSED]))
        figures = held.figures(scores[winner], np.log(shares), self._classes.positive, int(fitted))
        report = {
            "candidates": [{"model": name, "log_loss": losses[name]} for name in ranking],
            "failed": {name: str(error) for name, error in self._failed.items()},
            "held_out": figures | {"how": self._splits.how},
            "column_uses": reported_uses(self._layout(winner), settings.column_uses),
        }
        warnings = [] if held.beats(scores[winner], self._prior) else [_no_better(figures)]
        warnings += [f"{name} was not judged: {error}" for name, error in self._failed.items()]
        choices = settings.choices | {"report": report}
        return {"settings": replace(settings, choices=choices).to_json(), "warnings": warnings}


def _without_options(error: StreamclfError) -> StreamclfError:
    """Strip a memory error of its advice, since following it would change the candidates."""
    if isinstance(error, BudgetError):
        return LimitError(f"{error.args[0]}, which is more than --memory-limit leaves.")
    return error


def _no_better(figures: Mapping[str, float]) -> str:
    return (
        "The model is not clearly better than the baseline, which ignores the features: on "
        f"{figures['rows']:,} held-out rows its log loss is {figures['log_loss']:.4g}, against "
        f"{figures['baseline_log_loss']:.4g}. Give more rows, or more telling columns."
    )
