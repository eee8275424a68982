"""Training a network until its loss on held-out rows stops falling."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError, either
from streamclf.models.examples import Examples
from streamclf.models.losses import Loss, SquareLoss
from streamclf.models.network.layers import Adam, Layers, parameter_count
from streamclf.models.network.rounds import (
    EpochPlan,
    Objective,
    Trainer,
    collect_holdout,
    losses_by_class,
    narrow,
    runs_in_a_buffer,
)
from streamclf.models.options import NetworkOptions
from streamclf.models.sample import Holdout
from streamclf.models.training import Training

_MOST_HELD_OUT = 50_000
_MOST_EPOCHS = 10_000  # unless --epochs is given
_BATCH_ROWS = (8, 256)
_LEAST_STEPS = 32  # in an epoch, where the batch size allows
_BUFFER_BYTES = {True: 32 << 20, False: 256 << 20}  # by whether the rows are held in memory
_PATIENCE_EPOCHS, _PATIENCE_STEPS = (2, 10), 400
_PATIENCE_WORK = 5e9  # parameters times rows
# A task and the client each hold the parameters, moments, gradient, float64 sum and best so far.
_BYTES_A_PARAMETER = 80
_SMALLER_STEPS = "Lower --learning-rate or --l2, and leave out --no-standardize."


def require_room(training: Training, widths: tuple[int, ...], row_bytes: int = 0) -> int:
    """The bytes that a task needs for the network itself. It raises if they do not fit."""
    count, rows = parameter_count(widths), _BATCH_ROWS[1]
    needed = _BYTES_A_PARAMETER * count + 12 * rows * sum(widths[1:]) + 8 * rows * row_bytes
    remedy = either("Use fewer or narrower layers (--hidden).", training.passes.how_to_shrink)
    what = (
        f"For {widths[0]:,} features and {len(training.facts.classes):,} classes, a network of "
        f"{count:,} parameters"
    )
    training.job.require_memory(needed, what, remedy)
    return needed


def fit_network(
    training: Training, widths: tuple[int, ...], loss: Loss, l2: float, options: NetworkOptions
) -> tuple[Array, list[float], int]:
    """The best parameters, the loss after each epoch, and the number of held-out rows."""
    phi, rows = training.passes.encoder(), training.facts.rows
    x_bytes = 4 * (phi.dense_width + len(phi.layout.categorical))
    row_bytes = x_bytes + 60  # with its class, weight, key and place in the order
    needed = require_room(training, widths, row_bytes)
    objective = Objective(widths, loss, l2, training.facts.kappa * rows / training.facts.weight)
    room = (training.job.task_memory - needed) // 6 // row_bytes
    holdout = Holdout.plan(training.facts.class_rows, min(room, _MOST_HELD_OUT))
    evaluated = holdout.watching_rare_classes(training.facts.class_rows)
    needed += int(evaluated.shares @ training.facts.class_rows) * row_bytes
    batch_rows = int(np.clip(rows // _LEAST_STEPS, *_BATCH_ROWS))
    # A buffer draws on every shard, so on a cluster each worker comes to hold them all.
    spare = needed + _BUFFER_BYTES[True] + training.job.distributed * rows * row_bytes
    with training.passes.packed(narrow, x_bytes, spare) as in_memory:
        collect = partial(collect_holdout, evaluated, training.facts.class_rows / rows)
        held_out, sortedness = training.passes.reduce(collect, "Holding out").finish()
        if held_out and (evaluated.shares != holdout.shares).any():
            # A rare class keeps its share of the loss, however many of its rows are evaluated.
            scale = holdout.shares.max() / evaluated.shares[held_out.y]
            held_out = replace(held_out, w=held_out.weights() * scale)
        buffer_bytes = min((training.job.task_memory - needed) // 2, _BUFFER_BYTES[in_memory])
        buffer_rows = max(buffer_bytes // row_bytes, batch_rows)
        runs = runs_in_a_buffer(sortedness / rows, in_memory)
        trainer = Trainer(objective, holdout, options.learning_rate, batch_rows)
        plan = EpochPlan(training, trainer, buffer_rows, runs)
        patience = _patience(parameter_count(widths), rows, batch_rows)
        best, curve = _descend(training, objective, plan, held_out, patience, options.epochs)
    return best, curve, len(held_out) if held_out else 0


def _patience(parameters: int, rows: int, batch_rows: int) -> int:
    """The number of epochs over which a gain is measured, which is more if they are cheap."""
    affordable = np.clip(_PATIENCE_WORK / (parameters * rows), *_PATIENCE_EPOCHS)
    return math.ceil(max(affordable, _PATIENCE_STEPS * batch_rows / rows))


def _best_constant(weights: Floats, loss: Loss) -> tuple[Floats, float]:
    """The outputs that do best with no features, and their loss, given each class's weight."""
    shares = weights / weights.sum()
    if isinstance(loss, SquareLoss):
        outputs = shares @ loss.psi
    else:
        outputs = np.log(np.maximum(shares, 1e-12))
        outputs = np.diff(outputs) if loss.outputs == 1 else outputs
    return outputs, float(losses_by_class(loss, outputs, len(shares)) @ weights)


def _descend(
    training: Training,
    objective: Objective,
    plan: EpochPlan,
    held_out: Examples | None,
    patience: int,
    epochs: int | None,
) -> tuple[Array, list[float]]:
    """Run epochs until the loss settles. Returns the best parameters and each epoch's loss."""
    weights = training.facts.kappa * training.facts.class_totals / training.facts.weight
    constant, constant_loss = _best_constant(weights, objective.loss)
    best = Layers.initial(objective.widths, constant, training.facts.seed).vector
    baseline = objective.constant_loss(constant, held_out) if held_out else constant_loss
    adam, curve = Adam.at(best), list[float]()
    while len(curve) < (epochs or _MOST_EPOCHS) and not _has_settled(curve, patience, baseline):
        with training.passes.stage(f"Epoch {len(curve) + 1}"):
            run = plan.run(adam, len(curve) + 1)
            adam, mean = run.adam, run.mean_parameters
            loss = objective.mean_loss(training, mean, held_out) if held_out else run.mean_loss
        if not all(np.isfinite(values).all() for values in (loss, mean, adam.second)):
            raise DataError(
                f"The network diverged: its numbers overflowed in epoch {len(curve) + 1}. "
                + _SMALLER_STEPS
            )
        best = mean if loss < min(curve, default=math.inf) else best
        curve.append(loss)
    if min(curve) > 1.5 * max(baseline, constant_loss) + 1e-6:
        raise DataError(
            f"The network diverged: its loss began at {baseline:.4g}, and after no epoch was it "
            f"below {min(curve):.4g}. {_SMALLER_STEPS}"
        )
    floor = _least_constant_loss(objective, held_out) if held_out else constant_loss
    if min(curve) >= 0.999 * floor:
        training.job.warn(
            f"The network does hardly better than a constant: its loss is {min(curve):.4g}, and a "
            f"constant's {floor:.4g}. Either the features say nothing of the label, or "
            f"--learning-rate or --l2 (here {objective.l2:.3g}) is too high."
        )
    if not _has_settled(curve, patience, baseline):
        if epochs is None:
            raise DataError(
                f"The network's loss was still falling after {len(curve):,} epochs. Raise "
                "--learning-rate, or give --epochs to accept an unfinished fit."
            )
        training.job.warn(
            f"The network reached --epochs {epochs} before its loss had stopped falling. More "
            "epochs, or a higher --learning-rate, may fit better."
        )
    return best, curve


def _has_settled(curve: list[float], patience: int, baseline: float) -> bool:
    """Whether the last epochs gained little, compared with the whole gain and the loss left."""
    if len(curve) <= patience:
        return False
    least = min(curve)
    little = max(min(0.01 * (baseline - least), 0.03 * least), 2e-4 * baseline)
    return min(curve[:-patience]) - least <= little


def _least_constant_loss(objective: Objective, rows: Examples) -> float:
    """The least loss of any constant on these rows, which may beat training's best constant."""
    weights = np.bincount(rows.y, rows.weights(objective.kappa), len(objective.kappa)) / len(rows)
    return _best_constant(weights, objective.loss)[1] if weights.any() else 0.0
