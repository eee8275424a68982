"""An epoch as rounds: each worker trains a copy on a shuffle buffer, and the copies are averaged.

A shuffle buffer is filled from runs of consecutive rows. The more the data is sorted by class, the
more and shorter the runs that a buffer takes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.block import FeatureBlock
from streamclf.models.examples import Examples
from streamclf.models.losses import Loss
from streamclf.models.network.layers import Adam, Layers
from streamclf.models.sample import Holdout
from streamclf.models.training import Stream, Training

_STEPS_BETWEEN_SAMPLES = 8
_MOST_SPEED_UP = 4
_TILE_OUTPUTS = 1 << 18
_LEAST_WORKER_ROWS = 10_000  # with fewer, averaging loses more than a further worker gains
_RUNS_IN_MEMORY = 16
_RUNS = (2, 256)
_PIECE_ROWS = 2048


@dataclass(frozen=True)
class Objective:
    """The function that training minimises: (1/W) Σ wκ ℓ + λ‖weights‖²."""

    widths: tuple[int, ...]
    loss: Loss
    l2: float
    kappa: Floats  # divided by the mean of w, so that a mini-batch's mean estimates the whole

    def mean_loss(self, training: Training, parameters: Array, rows: Examples) -> float:
        """The mean loss of rows that the client holds. They are never sent to a cluster."""
        loss_sum = partial(self._loss_sum, parameters, rows)
        if training.job.distributed:
            return loss_sum(slice(None)) / len(rows)
        edges = np.linspace(0, len(rows), training.job.concurrency + 1).astype(int)
        spans = [slice(*pair) for pair in pairwise(edges)]
        return sum(training.job.map(loss_sum, spans, "Checking")) / len(rows)

    def constant_loss(self, outputs: Floats, rows: Examples) -> float:
        losses = losses_by_class(self.loss, outputs, len(self.kappa))
        return float(losses[rows.y] @ rows.weights(self.kappa)) / len(rows)

    def _loss_sum(self, parameters: Array, rows: Examples, span: slice) -> float:
        rows, layers, total = rows.take(span), Layers.of(self.widths, parameters), 0.0
        with np.errstate(all="ignore"):
            for tile in map(rows.take, _tiles(len(rows), self.loss)):
                losses = self.loss.value(layers.outputs(tile.x), tile.y)
                total += float(losses @ tile.weights(self.kappa))
        return total


def losses_by_class(loss: Loss, outputs: Floats, classes: int) -> Floats:
    """For each class, the loss of a row of that class that is given these outputs."""
    tiles = (np.arange(classes)[tile] for tile in _tiles(classes, loss))
    return np.concatenate([loss.value(np.tile(outputs, (len(y), 1)), y) for y in tiles])


def _tiles(rows: int, loss: Loss) -> Iterator[slice]:
    step = max(1, _TILE_OUTPUTS // loss.outputs)
    return (slice(start, start + step) for start in range(0, rows, step))


@dataclass(frozen=True)
class Trajectory:
    """The optimiser's state after some steps, with sums of the losses and parameters on the way."""

    adam: Adam
    rows: int
    loss_sum: float
    parameter_sum: Floats  # of `samples` points on the way
    samples: int

    def then(self, others: Sequence[Trajectory]) -> Trajectory:
        """This trajectory, continued by the average of several that began where it ended."""
        if not (rows := sum(each.rows for each in others)):
            return self
        return Trajectory(
            Adam.average([each.adam for each in others], [each.rows / rows for each in others]),
            self.rows + rows,
            self.loss_sum + sum(each.loss_sum for each in others),
            sum((each.parameter_sum for each in others), self.parameter_sum),
            self.samples + sum(each.samples for each in others),
        )

    @property
    def mean_loss(self) -> float:
        return self.loss_sum / self.rows

    @property
    def mean_parameters(self) -> Array:
        """The parameters averaged over the steps, which are less noisy than the last step's."""
        return (self.parameter_sum / self.samples).astype(np.float32)


@dataclass(frozen=True)
class Trainer:
    """The task of one worker in a round: train a copy of the network on one shuffle buffer."""

    objective: Objective
    holdout: Holdout
    rate: float
    batch_rows: int

    def train(
        self,
        start: Adam,
        rows: Sequence[int],
        seed: Sequence[int],
        group: int,
        streams: Sequence[Stream],
    ) -> Trajectory:
        adam, objective = start.copy(), self.objective
        layers = Layers.of(objective.widths, adam.parameters)
        gradient = Layers.of(objective.widths, np.empty_like(adam.parameters))
        seen, loss_sum, parameter_sum, samples = 0, 0.0, np.zeros(len(adam.parameters)), 0
        batches = mini_batches(streams, rows[group], self.holdout, self.batch_rows, [*seed, group])
        with np.errstate(all="ignore"):  # divergence is found from the result
            for step, batch in enumerate(batches):
                w = (batch.weights(objective.kappa) / len(batch)).astype(np.float32)
                loss = layers.differentiate(
                    batch.x, batch.y, w, objective.loss, objective.l2, gradient
                )
                adam.step(gradient.vector, self.rate)
                seen, loss_sum = seen + len(batch), loss_sum + loss * len(batch)
                if not step % _STEPS_BETWEEN_SAMPLES:
                    parameter_sum += adam.parameters
                    samples += 1
        return Trajectory(adam, seen, loss_sum, parameter_sum, samples)


class EpochPlan:
    """Divides an epoch into rounds, with one shuffle buffer for each worker in each round."""

    def __init__(self, training: Training, trainer: Trainer, buffer_rows: int, runs: int) -> None:
        self._training, rows = training, training.facts.rows
        self._workers = int(np.clip(rows // _LEAST_WORKER_ROWS, 1, training.job.concurrency))
        # Each of n workers takes 1/n of the steps, and their average has 1/√n of the noise.
        faster = min(math.sqrt(self._workers), _MOST_SPEED_UP)
        self._trainer = replace(trainer, rate=trainer.rate * faster)
        rounds = -(-rows // (buffer_rows * self._workers))
        longest = rows if rounds * self._workers == 1 else rows // (rounds * self._workers * runs)
        self._run_rows = np.array(training.passes.shard_rows(max(longest, 1)))
        self._buffers = min(rounds * self._workers, len(self._run_rows))

    def run(self, adam: Adam, epoch: int) -> Trajectory:
        training = self._training
        random = np.random.default_rng([training.facts.seed, epoch])
        buffers = deal(len(self._run_rows), self._buffers, random)
        trajectory = Trajectory(adam, 0, 0.0, np.zeros(len(adam.parameters)), 0)
        for first in range(0, len(buffers), self._workers):
            groups = buffers[first : first + self._workers]
            rows = [int(self._run_rows[group].sum()) for group in groups]
            seed = [training.facts.seed, epoch, first]
            work = partial(self._trainer.train, trajectory.adam, rows, seed)
            trajectories = training.passes.round(work, groups, "Training")
            with np.errstate(all="ignore"):
                trajectory = trajectory.then(trajectories)
        return trajectory


@dataclass(frozen=True)
class HoldoutRows:
    """The held-out rows of some shards, and a measure of how far those are sorted by class."""

    held_out: list[Examples]
    # This sums, over pieces of rows, the χ² of their class counts beyond what chance would give.
    # Divided by the rows, it is about 0 if the classes are mixed and K - 1 if they are sorted.
    sortedness: float

    def merge(self, other: HoldoutRows) -> HoldoutRows:
        return HoldoutRows(self.held_out + other.held_out, self.sortedness + other.sortedness)

    def finish(self) -> tuple[Examples | None, float]:
        return Examples.join(self.held_out) if self.held_out else None, self.sortedness


def collect_holdout(
    holdout: Holdout, class_shares: Floats, batches: Iterator[Examples]
) -> HoldoutRows:
    held_out, sortedness = [], 0.0
    for batch in batches:
        if len(rows := np.flatnonzero(holdout.takes(batch))):
            held_out.append(batch.take(rows))
        for piece in np.array_split(batch.y, -(-len(batch) // _PIECE_ROWS)):
            expected = len(piece) * class_shares
            gaps = np.bincount(piece, minlength=len(expected)) - expected
            sortedness += float((gaps**2 / expected).sum()) - (len(expected) - 1)
    return HoldoutRows([Examples.join(held_out)] if held_out else [], sortedness)


def narrow(x: FeatureBlock) -> FeatureBlock:
    """x in float32, with each row in one piece."""
    with np.errstate(over="ignore"):  # an infinity shows as divergence
        return x.with_dense(np.ascontiguousarray(x.dense, np.float32))


def runs_in_a_buffer(sortedness: float, held: bool) -> int:
    """The runs in a buffer. Short runs are slow to read, so only sorted or held rows get many."""
    wanted = math.ceil(16 * math.sqrt(max(sortedness, 0)))
    return int(np.clip(max(wanted, _RUNS_IN_MEMORY * held), *_RUNS))


def deal(runs: int, buffers: int, random: np.random.Generator) -> list[list[int]]:
    """Assign runs to buffers at random, so that each buffer has runs from all over the data."""
    strata = -(-runs // buffers)
    table = random.permuted(np.arange(strata * buffers).reshape(strata, buffers), axis=1)
    return [column[column < runs].tolist() for column in table.T]


def mini_batches(
    streams: Sequence[Stream], rows: int, holdout: Holdout, size: int, seed: Sequence[int]
) -> Iterator[Examples]:
    """The streams' rows that are not held out, shuffled, in batches of even size."""
    # One stream is open at a time, since each holds a reader's pages.
    buffer = Examples.gather((batch for stream in streams for batch in stream()), rows, np.float32)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(~holdout.takes(buffer)))
    if len(order):
        yield from map(buffer.take, np.array_split(order, -(-len(order) // size)))
