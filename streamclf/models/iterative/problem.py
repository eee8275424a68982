"""Sets up a fit by passes: its memory, its checkpoints, and each minimisation that it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.block import ColumnSubset
from streamclf.errors import DataError
from streamclf.models.examples import Examples
from streamclf.models.iterative.blocks import DiagonalPlan
from streamclf.models.iterative.curvature import (
    DIAGONAL_COPIES,
    LEAST_HISTORY,
    TASK_COPIES,
    Planner,
    Preconditioner,
)
from streamclf.models.iterative.descent import Descent, OutOfPassesError
from streamclf.models.iterative.moments import measure_features
from streamclf.models.iterative.objective import (
    CurvaturePlan,
    EmpiricalLoss,
    LossDerivatives,
    Penalty,
)
from streamclf.models.losses import Loss
from streamclf.models.options import PenaltyOptions
from streamclf.models.parts import Checkpoint
from streamclf.models.training import S, Training

Stage = tuple[float, int]  # λ, and the fold that is held out or else -1
# The Newton decrement at which a fit ends, as a share of the null loss; and as a share of one
# row's loss, so that a level with few rows among many is fitted as well as the others.
_TOLERANCE, _ROW_TOLERANCE = 1e-12, 1e-6
# Under this λ·W, a rough preconditioner can mistake a flat valley for its end.
_SLIGHT_L2 = 1e-3
_SOLVER_COPIES = 12  # of a point, that are alive during a step
_MODEL_COPIES = 4  # of θ, as it is made whole and stored
# Caching the rows costs a pass and much memory, so large ones wait until the fit proves long.
_SMALL_ROWS_BYTES = 256_000_000
_SHORT_FIT_PASSES = 8


@dataclass
class Journal:
    """How far a fit has come: what its progress shows, and what a later run resumes from."""

    checkpoint: Checkpoint
    passes: int = 0  # in all
    stage: Stage | None = None
    stage_passes: int = 0
    point: Floats | None = None  # the best of this stage, or else of the one before
    value: float | None = None
    # Of each finished stage that held a fold out: that fold's loss, and whether it converged.
    judged: dict[Stage, tuple[float, bool]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (saved := self.checkpoint.load()) is not None:
            l2, fold, passes, stage_passes = saved["progress"].tolist()
            self.passes, self.stage_passes = int(passes), int(stage_passes)
            self.stage, self.point = (l2, int(fold)), saved["point"]
            self.judged = {(a, int(b)): (c, bool(d)) for a, b, c, d in saved["judged"].tolist()}

    def begin(self, stage: Stage) -> Floats | None:
        """The point that an earlier run had reached in this stage, if any."""
        if stage == self.stage:
            # That point is measured again, which is not counted twice.
            self.passes, self.stage_passes = self.passes - 1, self.stage_passes - 1
            return self.point
        self.stage, self.stage_passes, self.value = stage, 0, None
        return None

    def next_title(self) -> str:
        assert self.stage is not None
        self.passes, self.stage_passes = self.passes + 1, self.stage_passes + 1
        l2, fold = self.stage
        what = "Fitting" if fold < 0 else f"Trying --l2 {l2:.2g} on fold {fold + 1}"
        loss = "" if self.value is None else f", loss {self.value:.7g}"
        return f"{what}, pass {self.stage_passes}{loss}"

    def reached(self, point: Floats, value: float) -> None:
        assert self.stage is not None
        self.point, self.value = point, value
        progress = np.array([*self.stage, self.passes, self.stage_passes], np.float64)
        judged = np.array([[*stage, *found] for stage, found in self.judged.items()], np.float64)
        self.checkpoint.save({"point": point, "progress": progress, "judged": judged})


def plan_solver(training: Training, options: PenaltyOptions, loss: Loss) -> None:
    """Refuse a fit whose model and solver cannot fit in memory."""
    passes, output_bytes = training.passes, 8 * loss.outputs
    _require(training, output_bytes * passes.width * _MODEL_COPIES / training.job.threads)
    least = _feature_bytes(training, options, loss) + output_bytes * DIAGONAL_COPIES
    _require(training, least * (passes.width - passes.slots))  # which slots occur is not known yet


def _feature_bytes(training: Training, options: PenaltyOptions, loss: Loss) -> float:
    """The bytes that each task needs for one feature, with its share of the solver's."""
    kept = 2 * LEAST_HISTORY + 2 * training.facts.folds * options.uses_folds
    return 8 * loss.outputs * (TASK_COPIES + (_SOLVER_COPIES + kept) / training.job.threads)


def _require(training: Training, task_bytes: float) -> None:
    passes, classes = training.passes, len(training.facts.classes)
    what = f"A model of {passes.width:,} features and {classes:,} classes"
    training.job.require_memory(task_bytes, what, passes.how_to_shrink)


class SharedSetup:
    """What all the minimisations of one fit share: the features' moments, memory and passes."""

    def __init__(
        self,
        training: Training,
        options: PenaltyOptions,
        loss: Loss,
    ) -> None:
        self.training, self.options = training, options
        self.journal = Journal(training.job.checkpoint)
        facts, passes, job = training.facts, training.passes, training.job
        output_bytes = 8 * loss.outputs
        feature_bytes = _feature_bytes(training, options, loss)
        least = feature_bytes + output_bytes * DIAGONAL_COPIES
        scatter, phi = passes.scatter(), passes.encoder()
        if self.journal.passes:
            job.tell(f"Resuming after pass {self.journal.passes:,}")
        if scatter is None:  # cache now, so that only the next pass has to tokenise text
            passes.cache(int(least * phi.width + job.task_memory) // 2, output_bytes * phi.width)
        self.spread, self.used = measure_features(training, scatter), None
        if 2 * np.count_nonzero(used := self._occurring()) < phi.width:
            self.spread, self.used = self.spread.of(used), ColumnSubset(used)
        self.origin = np.zeros(1 + len(self.spread.mean))
        self.origin[: 1 + phi.dense_width] = np.append(1, -self.spread.centre)
        self._room = job.task_memory - feature_bytes * len(self.origin)
        widest = self.curvature(loss, facts.kappa * facts.class_totals / facts.weight)
        self._spare_bytes = int(feature_bytes * len(self.origin) + widest.task_bytes)
        _require(training, self._spare_bytes)
        row_bytes = 8 * (phi.dense_width + self.spread.entries)
        small = row_bytes * facts.rows <= _SMALL_ROWS_BYTES
        long = options.uses_folds or phi.random_features or not widest.joint
        self._passes_before_caching = 0 if small or long else _SHORT_FIT_PASSES
        self.is_wide = isinstance(widest.plan, DiagonalPlan)
        if self.is_wide:
            job.tell(
                f"With {phi.width:,} features, this fit goes by preconditioned passes. "
                "That changes the time, not the model."
            )

    def _occurring(self) -> Array:
        """A slot that no row fills keeps the weight 0, and needs no place in a point."""
        is_dense = np.arange(len(self.spread.extents)) < len(self.spread.centre)
        return is_dense | (self.spread.extents > 0)

    def curvature(self, loss: Loss, shares: Floats) -> Preconditioner:
        rows, threads = self.training.facts.rows, self.training.job.threads
        return Planner(self.spread, loss, shares, rows, threads).choose(self._room)

    def reduce(
        self, summarise: Callable[[Iterator[Examples]], S], title: str, summary_bytes: int = 0
    ) -> S:
        if not self._passes_before_caching:
            self.training.passes.cache(self._spare_bytes, summary_bytes)
        self._passes_before_caching -= 1
        return self.training.passes.reduce(summarise, title, summary_bytes)

    def point_of(self, theta: Floats, intercept: Floats) -> Floats:
        theta = theta[self.used.kept] if self.used else theta
        return np.vstack([intercept - self.origin[1:] @ theta, theta])

    def form_of(self, point: Floats) -> tuple[Floats, Floats]:
        """θ over all the features, and b."""
        theta = point[1:]
        if self.used:
            theta = np.zeros((len(self.used.kept), point.shape[1]))
            theta[self.used.kept] = point[1:]
        return theta, self.origin @ point

    def previous_form(self) -> tuple[Floats, Floats] | None:
        """θ and b of the model that an update starts from, in this fit's φ."""
        previous, old_phi = self.training.facts.previous, self.training.facts.previous_encoder
        if old_phi is None:
            return None
        return self.training.passes.encoder().translate(previous.theta, previous.intercept, old_phi)


@dataclass(frozen=True)
class Minimisation(ABC):
    """A loss to minimise over the training rows, all of them or with one fold held out."""

    rows: SharedSetup
    class_totals: Floats  # (K,) Σ w of the rows to learn from
    held_out: tuple[int, int] | None = None

    @property
    @abstractmethod
    def weighted(self) -> Array:
        """Marks the classes that take part."""

    @property
    @abstractmethod
    def loss(self) -> Loss: ...

    @property
    @abstractmethod
    def null_outputs(self) -> Floats:
        """The best intercepts alone."""

    @property
    def null_point(self) -> Floats:
        point = np.zeros((len(self.rows.origin), self.loss.outputs))
        point[0] = self.null_outputs
        return point

    def guess(self, l2: float) -> Floats | None:
        """A point to start from."""
        return None

    @property
    def shares(self) -> Floats:
        return self.rows.training.facts.kappa * self.class_totals / self.class_totals.sum()

    @property
    def risk(self) -> EmpiricalLoss:
        rows = self.rows
        factors = rows.training.facts.kappa * self.weighted / self.class_totals.sum()
        return EmpiricalLoss(self.loss, factors, rows.spread.centre, rows.used, self.held_out)

    @property
    @abstractmethod
    def null_loss(self) -> float:
        """The loss of the best model that has only intercepts."""

    @property
    def strict_tolerance(self) -> float:
        return self.null_loss * min(_TOLERANCE, _ROW_TOLERANCE / self.rows.training.facts.rows)

    def penalty(self, l2: float) -> Penalty:
        return Penalty(l2, self.rows.origin if self.rows.options.penalize_intercept else None)

    def descent(self, l2: float, guess: Floats | None = None) -> Descent:
        """Start a descent from a checkpoint, else from `guess`, else from `self.guess`."""
        rows, null = self.rows, self.null_point
        resumed = rows.journal.begin((l2, self.held_out[0] if self.held_out else -1))
        start = next((p for p in (resumed, guess) if p is not None and p.shape == null.shape), None)
        start = self.guess(l2) if start is None else start
        curvature = rows.curvature(self.loss, self.shares)
        if rows.options.l2 == 0 or l2 * rows.training.facts.weight < _SLIGHT_L2:
            curvature = curvature.successor or curvature
        return Descent(
            *(_Passes(rows, self.risk), curvature, self.penalty(l2)),
            guess=null if start is None else start,
            fallback=(null, self.null_loss),
        )

    def run(self, descent: Descent, l2: float, rough: float = 0) -> Floats:
        """Descend to `--tol`, or to `rough` if that is looser. Both are shares of the null loss."""
        spread, asked = self.rows.spread, max(self.rows.options.tol or 0, rough)
        if asked:
            rows = self.rows.training.facts.rows
            point = descent.run(asked * self.null_loss, spread.outlying_extents(rows))
        else:
            point = descent.run(self.strict_tolerance, spread.extents)
        self.require_convergence(descent, l2)
        return point

    def require_convergence(self, descent: Descent, l2: float) -> None:
        """Raise unless the descent converged, or stopped at `--max-passes` with a finite loss."""
        limited = self.rows.options.max_passes is not None
        if not (descent.converged or (limited and np.isfinite(descent.value))):
            raise DataError(
                f"The fit did not converge at --l2 {l2:.3g}: its loss of {descent.value:.6g} could "
                f"still fall by {abs(descent.decrement) / 2:.1g} or more. The classes may be all "
                "but separable, some columns all but equal, or the columns or weights of very "
                "different sizes. Give a larger --l2, or --l2 auto, and leave out "
                "--no-standardize. Or give --tol or --max-passes, to accept a rougher fit."
            )


@dataclass(frozen=True)
class _Passes:
    """Implements `Measurer`."""

    rows: SharedSetup
    risk: EmpiricalLoss

    @property
    def limited(self) -> bool:
        return self.rows.options.max_passes is not None

    def measure(self, point: Floats, plan: CurvaturePlan | None) -> LossDerivatives:
        journal = self.rows.journal
        if journal.stage_passes >= (self.rows.options.max_passes or np.inf):
            raise OutOfPassesError
        size = point.nbytes + (plan.nbytes if plan else 0)
        return self.rows.reduce(partial(self.risk.measure, point, plan), journal.next_title(), size)

    def reached(self, point: Floats, value: float) -> None:
        self.rows.journal.reached(point, value)


def conclude(rows: SharedSetup, descent: Descent) -> Json:
    """Warn if the fit did not converge, and return the keys that it adds to its result."""
    if not descent.converged:
        rows.training.job.warn(
            f"The fit stopped at pass {rows.journal.stage_passes:,} (--max-passes "
            f"{rows.options.max_passes:,}) with a loss of {descent.value:.6g}, before it had "
            "converged. The model is saved as it stood."
        )
    return {
        "solver": "newton" if descent.is_newton else "preconditioned passes",
        "solver_passes": rows.journal.passes,
        "converged": descent.converged,
    }
