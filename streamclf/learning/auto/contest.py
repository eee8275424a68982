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
from streamclf.learning.auto.overview import (
    DataOverview,
    check_room_for_scores,
    overview_of,
    task_memory,
    with_uses,
)
from streamclf.learning.auto.sample import CLASS, GROUP
from streamclf.learning.auto.splits import UNUSED, split
from streamclf.learning.auto.trials import Trial, TrialConfig, TrialRunner
from streamclf.learning.auto.weighing import blend_weights, blended
from streamclf.learning.drafting.layout import draft_features
from streamclf.learning.sampling import with_edges, with_forms
from streamclf.learning.services import Workspace
from streamclf.learning.survey import no_features
from streamclf.models.boosting.members import TreeMember, round_cost
from streamclf.results import plain
from streamclf.rows.scan import Scan
from streamclf.sources.sizes import release_unused_memory

_CHOICE = "choice"  # the name under which an interrupted job finds the contest's outcome
_LEAST_COSTLY_WIDTH, _MOST_ONE_PASS_WIDTH = 500, 2500  # numeric features; a solve costs their cube
_C_FIRST, _C_STEP, _C_POWERS = 0.2, 4, range(-4, 7)  # scikit-learn's C is 0.2 · 4^power
_ROWS_TO_CHOOSE_C = 600  # the "first folds" are the fewest that hold out this many rows
_TOLERANCE = 1e-5
_MOST_TREE_CLASSES = 100
_MOST_TUNED_CLASSES = 300  # with more classes, logistic regression is skipped if LDA can be tried
_CHEAP_ROUND = 2.5  # if a boosting round costs more (`round_cost`), `_QUICK_TREES` is tried first
_QUICK_TREES = TreeMember(is_random=False, pace=4, rounds=30)
_MORE_ROUNDS = 1.15  # the final fit has more rows than a trial, so it gets more trees
_LEAST_WEIGHT = 0.05  # the smallest weight that a model may have in a blend


def choose(scan: Scan, settings: FitSettings, workspace: Workspace) -> FitSettings:
    """Run the contest. Return the best model's settings, with its tuning in their `choices`."""
    if (found := workspace.store.find(_CHOICE)) is not None:
        outcome = json.loads(found.load()["json"].tobytes())
    else:
        outcome = plain(_Contest(scan, settings, overview_of(scan, settings)).run())
        text = json.dumps(outcome).encode()
        workspace.store.save(_CHOICE, {"json": np.frombuffer(text, np.uint8)})
    workspace.log.warn_all(outcome["warnings"])
    return FitSettings.from_json(outcome["settings"])


class _Contest:
    """Compares candidate models. A trial fits one configuration, and scores one held-out fold."""

    def __init__(self, scan: Scan, settings: FitSettings, data: DataOverview) -> None:
        assert data.target is not None
        assert data.classes is not None
        self._scan, self._settings, self._data = scan, settings, data
        self._target, self._classes, sample = data.target, data.classes, data.sample
        self._names = settings.candidates()
        if self._names == ["blend"] and len(self._classes) > _MOST_TUNED_CLASSES:
            raise LimitError(
                f"A blend takes at most {_MOST_TUNED_CLASSES} classes, and there are "
                f"{len(self._classes):,}. Leave out --model, or merge the rare classes."
            )
        check_room_for_scores(scan.runtime, len(sample.table), len(self._classes))
        self._kappa = class_weights(settings.class_weight, data.classes, data.class_totals)
        totals = self._kappa * data.class_totals
        self._prior = np.log(np.maximum(totals / totals.sum(), 1e-15))
        self._splits = split(sample, settings, scan.catalog.files, data.file_rows)
        memory, self._at_once = task_memory(scan.runtime)
        self._runner = TrialRunner.of(sample, self._splits.folds, data.classes, self._kappa, memory)
        sizes = np.cumsum([np.sum(self._splits.folds == fold) for fold in self._splits.used])
        self._first_folds = self._splits.used[: 1 + int(sizes.searchsorted(_ROWS_TO_CHOOSE_C))]
        self._behind: dict[str, float] = {}  # how far a dropped model's loss is above logistic's
        self._layouts: dict[str, Layout] = {}
        self._configs: dict[Hashable, TrialConfig] = {}  # by model name, ("C", power) or TreeMember
        self._trials: dict[tuple[Hashable, int], Trial] = {}  # by key of `_configs`, and fold
        self._failed: dict[str, StreamclfError] = {}
        self._scores: dict[str, Array] = {}  # each candidate's held-out log probabilities
        self._tunings: dict[str, Json] = {}

    def run(self) -> Json:
        folds, own_options = self._splits.used, bool(self._settings.options)
        is_blended = "blend" in self._names
        tuned = {"logistic", "boosting", "blend"} if is_blended else set()
        if "logistic" in self._names and "l2" not in self._settings.options:
            tuned.add("logistic")
        untuned = [n for n in self._names if n not in tuned and self._register_untuned(n)]
        if "logistic" in tuned and "lda" in untuned and len(self._classes) > _MOST_TUNED_CLASSES:
            tuned.remove("logistic")
            self._failed["logistic"] = LimitError(f"{len(self._classes):,} classes make it slow.")
        c_key = self._choose_c() if "logistic" in tuned else None
        if c_key:
            untuned = [name for name in untuned if not self._falls_behind(name, c_key)]
        self._run([*untuned, *([c_key] if c_key else [])], folds)
        for name in untuned:
            if name not in self._failed:
                found = [self._trials[name, fold].sharpness for fold in folds]
                sharpness = {"sharpness": np.median(found)} if all(found) else {}
                self._add(name, self._held_scores(name, folds), sharpness)
        if c_key and "logistic" not in self._failed:
            self._add("logistic", self._held_scores(c_key, folds), {"C": self._c_at(c_key[1])})
        if is_blended and not own_options and (members := self._tree_members()):
            self._add_trees(members)
        return self._outcome()

    def _own_settings(self, model: str, tuning: Json | None = None) -> FitSettings:
        """Return one model's settings, with each column read in a way that the model supports."""
        settings = replace(self._settings, model=model, holdout=None)
        is_alone = "logistic" not in self._names and "blend" not in self._names
        settings = with_uses(settings, uses_for(settings, self._data.uses, is_alone))
        return replace(settings, choices=settings.choices | {"tuning": tuning or {}})

    def _layout(self, model: str) -> Layout:
        if model not in self._layouts:
            settings, sample = self._own_settings(model), self._runner.scan()
            skipped = [settings.id_column] if settings.id_column else []
            layout, left_out = draft_features(self._scan, self._target, settings, skipped)
            if not layout.columns and model in ("logistic", self._names[-1]):
                raise no_features(self._scan, self._target, left_out)
            layout = with_edges(sample, None, with_forms(sample, layout), settings.bins)
            self._layouts[model] = layout
        return self._layouts[model]

    def _register(
        self, key: Hashable, model: str, tuning: Json | None = None, **options: float
    ) -> None:
        settings = self._own_settings(model, tuning)
        own = {name: value for name, value in settings.options.items() if name != "id"}
        settings = replace(settings, options=options | own, keep_summaries=False)
        self._runner, layout = self._runner.with_packed_numbers(self._layout(model))
        self._configs[key] = TrialConfig(
            replace(settings, choices={"tuning": tuning or {}}), layout
        )

    def _register_untuned(self, model: str) -> bool:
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
        self._register(model, model, {"contest": True} if model == "boosting" else None)
        return True

    def _run(self, keys: Sequence[Hashable], folds: Sequence[int]) -> None:
        """Run the trials that have not run yet, as many at once as memory allows."""
        todo = [(key, fold) for key in keys for fold in folds if (key, fold) not in self._trials]
        wave = self._at_once or len(todo) or 1
        for some in (todo[start : start + wave] for start in range(0, len(todo), wave)):
            some = [pair for pair in some if self._model(pair[0]) not in self._failed]
            names = ", ".join(dict.fromkeys(self._model(key) for key, _ in some))
            items = [(self._configs[key], fold) for key, fold in some]
            release_unused_memory(self._runner.memory)
            trials = self._scan.runtime.map(self._runner, items, f"Trying {names}")
            for pair, trial in zip(some, trials, strict=True):
                if isinstance(trial, Trial):
                    self._trials[pair] = trial
                else:
                    self._failed.setdefault(self._model(pair[0]), _without_advice(trial))

    def _model(self, key: Hashable) -> str:
        return self._configs[key].settings.model

    def _held_out(self, folds: Sequence[int]) -> HeldOut:
        sample = self._data.sample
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
        """Return logistic regression's C for this power, divided by the mean row weight."""
        return _C_FIRST * float(_C_STEP) ** power / self._data.sample.weights.mean()

    def _choose_c(self) -> tuple[str, int] | None:
        """Tune logistic's C on the first folds. Return ("C", best power), or None on failure."""
        folds = self._first_folds
        held, losses = self._held_out(folds), dict[int, float]()
        # Text features are scaled to a norm of 1 in each row, so they need a weaker penalty.
        best = 2 if any(isinstance(step, Text) for step in self._layout("logistic").sparse) else 0
        untried = [best - 1, best]
        while untried:
            for power in untried:
                self._register(("C", power), "logistic", {"C": self._c_at(power)}, tol=_TOLERANCE)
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
        """Whether to drop a model with many features, as it fails or clearly loses to logistic."""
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
        if cost > _CHEAP_ROUND and self._scores and not is_asked and not self._quick_trees_help():
            return []
        pace = float(np.clip(math.sqrt(cost), 1, 2))
        return [TreeMember(is_random, pace=pace) for is_random in (False, True)]

    def _quick_trees_help(self) -> bool:
        """Whether a few trees, alone or blended in, beat the best linear model on one fold."""
        folds = self._splits.used[:1]
        self._register(_QUICK_TREES, "boosting", {"trees": [asdict(_QUICK_TREES)]})
        self._run([_QUICK_TREES], folds)
        if "boosting" in self._failed:
            return False
        held = self._held_out(folds)
        linear = min((scores[: len(held.y)] for scores in self._scores.values()), key=held.loss)
        members = np.array([linear, self._held_scores(_QUICK_TREES, folds)], float)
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
            self._register(member, "boosting", {"trees": [asdict(member)]})
        self._run(members[::-1], folds)  # start the slower trials first, so threads end together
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
        if self._names == ["blend"]:  # --model blend always keeps both logistic and trees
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
        # Drop --folds if the winner ignores it. Keep --group, or its column would become a feature.
        settings = replace(settings, folds=settings.without_unused_folds().folds)
        if winner == "logistic":
            settings = replace(settings, options={"tol": _TOLERANCE / 10, **settings.options})
        losses = {name: held.loss(own) for name, own in scores.items()}
        if "logistic" in losses:
            losses |= {name: losses["logistic"] + gap for name, gap in self._behind.items()}
        ranking = sorted(losses, key=lambda name: losses[name])
        shares = self._data.class_totals / self._data.class_totals.sum()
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


def _without_advice(error: StreamclfError) -> StreamclfError:
    """Drop the options that a memory error suggests, as they would change the models tried."""
    if isinstance(error, BudgetError):
        return LimitError(f"{error.args[0]}, which is more than --memory-limit leaves.")
    return error


def _no_better(figures: Mapping[str, float]) -> str:
    return (
        "The model is not clearly better than the baseline, which ignores the features: on "
        f"{figures['rows']:,} held-out rows its log loss is {figures['log_loss']:.4g}, against "
        f"{figures['baseline_log_loss']:.4g}. Give more rows, or more telling columns."
    )
