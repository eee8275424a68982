"""The fit: one stage on all the rows if they fit in memory, and else many stages on samples."""

from __future__ import annotations

import math
import uuid
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streamclf.arrays import Floats, Json
from streamclf.errors import DataError, UsageError, either
from streamclf.models.boosting.features import BoostingFeatures
from streamclf.models.boosting.forest import FOREST_KEYS, Forest
from streamclf.models.boosting.growing import LAYOUT_ROWS, Grower, parameters
from streamclf.models.boosting.sampling import SLACK, SampledRows, Sampler, release_scores
from streamclf.models.log_odds import NEVER
from streamclf.models.losses import LogisticLoss
from streamclf.models.options import BoostingOptions
from streamclf.models.parts import Checkpoint
from streamclf.models.sample import Holdout, too_rare
from streamclf.models.training import Training

_TREES, _TREES_UNJUDGED = 1000, 100  # the default's most, with and without held-out rows
_STAGE_TREES, _IDLE_STAGES = 20, 2
_PATIENCE = 3.0  # rounds without a gain, times the learning rate
_LEAST_ROUNDS = 2.0  # times the learning rate, where the held-out rows cannot speak for a class
_LEAST_GAIN = 1e-5  # of a constant's loss
_HELD_OUT_VALUES, _HELD_OUT_ROWS = 3_000_000, (2000, 100_000)
_FLOOR = 0.2  # of the mean gradient's size
_VALUES_A_THREAD = 400_000  # with fewer, LightGBM's threads mostly wait for each other
_LEAST_SAMPLE = 5000
_LIGHTGBM_BYTES = 130_000_000  # with the libraries that it imports


@dataclass(frozen=True)
class Boosted:
    forest: Forest
    stages: int = 0
    sample_rows: int = 0
    idle_stages: int = 0  # the last ones, which gained nothing
    is_finished: bool = False

    def save(self, checkpoint: Checkpoint) -> None:
        progress = np.array([self.stages, self.sample_rows, self.idle_stages, self.is_finished])
        checkpoint.save({**FOREST_KEYS.write(self.forest), "progress": progress})

    @staticmethod
    def load(checkpoint: Checkpoint) -> Boosted | None:
        if not (saved := checkpoint.load()):
            return None
        return Boosted(Forest(**FOREST_KEYS.read(saved)), *saved["progress"].tolist())


def boost(
    training: Training,
    options: BoostingOptions,
    features: BoostingFeatures,
    kappa: Floats,
    extra: Json | None = None,
    stops_early: bool = True,
) -> Boosted:
    """Grow one forest. `extra` has further parameters for LightGBM."""
    facts, job = training.facts, training.job
    forest = Forest.constant(_base(kappa * facts.class_totals))
    wanted = int(np.clip(_HELD_OUT_VALUES // _row_values(features, forest), *_HELD_OUT_ROWS))
    holdout = Holdout.plan(facts.class_rows, wanted if stops_early and not facts.validation else 0)
    # Large groups may bring far more rows than planned.
    sampler = Sampler(features, forest, kappa, holdout, held_out=True, size=wanted * 5 // 4)
    fixed = _fixed_bytes(options, sampler, min(facts.rows // 9, wanted))
    what = f"LightGBM, with the held-out rows and {options.trees or _TREES:,} rounds of trees,"
    slots = ", --hash-bits" if features.of_slots else ""
    remedy = f"Use fewer --trees, --leaves{slots} or features."
    # One refusal covers all that follows, so that the limit which it names is enough.
    least = min(options.sample_rows or _LEAST_SAMPLE, facts.rows)
    needed = fixed + least * _row_bytes(training, sampler, 8)
    job.require_memory(
        math.ceil(needed / job.threads),
        f"{what} on a sample of {least:,} rows,",
        either("Lower --sample-rows.", remedy) if options.sample_rows else remedy,
    )
    job.hold(fixed, what, remedy)
    if (saved := Boosted.load(job.checkpoint)) and saved.is_finished:
        return saved
    held_out, dtype = _hold_out(training, sampler)
    size = _sample_rows(training, options, sampler, np.dtype(dtype).itemsize)
    sampler = replace(sampler, held_out=False, size=size, dtype=dtype, fit=uuid.uuid4().hex)
    too_few = too_rare(np.bincount(held_out.y, minlength=len(kappa))) if held_out else kappa < 0
    judged = held_out is not None and np.count_nonzero(~too_few) > 1
    trees = options.trees or (_TREES if judged else _TREES_UNJUDGED)
    least_rounds = math.ceil(_LEAST_ROUNDS / options.learning_rate) if kappa[too_few].any() else 0
    settings = parameters(options, len(kappa), facts.rows, facts.seed) | (extra or {})
    patience = math.ceil(np.clip(_PATIENCE / options.learning_rate, 10, 200))
    least_gain = _LEAST_GAIN * _loss(held_out, len(kappa))
    threads = int(np.clip(size * features.width // _VALUES_A_THREAD, 1, job.local_cores))
    grower = Grower(
        settings | {"num_threads": threads},
        features,
        patience,
        least_gain,
        least_rounds,
        bool(extra),
    )
    job.keep(_LIGHTGBM_BYTES)  # libraries are never unloaded
    if size >= facts.rows:
        done = _stage(training, sampler, grower, held_out, trees, Boosted(forest))
        cut_short = done.forest.rounds > trees - patience
    else:
        done = _in_stages(training, sampler, grower, held_out, trees)
        cut_short = not done.idle_stages
    if extra:  # a member's own ending says little about the whole model
        replace(done, is_finished=True).save(job.checkpoint)
    elif not done.forest.rounds:
        job.warn(
            "No tree did better than a constant, so every row gets the same class. Lower "
            "--min-leaf, or use features that say more of the label."
        )
    elif cut_short and judged and not options.trees:
        job.warn(f"The held-out loss was still falling at {trees:,} trees. More --trees may help.")
    return done


def _in_stages(
    training: Training, sampler: Sampler, grower: Grower, held_out: SampledRows | None, trees: int
) -> Boosted:
    job, done = training.job, Boosted(sampler.forest)
    if saved := Boosted.load(job.checkpoint):
        done = saved
        job.tell(f"Resuming after stage {done.stages}, with {done.forest.rounds:,} trees.")
    training.passes.cache(0, 0)
    scored = 0
    try:
        while (left := trees - done.stages * _STAGE_TREES) > 0 and done.idle_stages < _IDLE_STAGES:
            if held_out:
                scores = done.forest.scores(held_out.table.T, held_out.scores.T, scored).T
                held_out, scored = replace(held_out, scores=scores), done.forest.rounds
            aimed = _aimed(replace(sampler, forest=done.forest), held_out, training.facts.rows)
            done = _stage(training, aimed, grower, held_out, min(left, _STAGE_TREES), done)
            done.save(job.checkpoint)
    finally:
        release_scores(sampler.fit)
    if job.distributed:
        job.map(release_scores, [sampler.fit] * 2 * job.concurrency, "Tidying")
    return done


def _stage(
    training: Training,
    sampler: Sampler,
    grower: Grower,
    held_out: SampledRows | None,
    rounds: int,
    done: Boosted,
) -> Boosted:
    stage, loss = done.stages + 1, _loss(held_out, len(sampler.kappa))
    title = f"Stage {stage}, loss {loss:.5g}" if held_out else f"Stage {stage}"
    _return_free_memory()
    sample = training.passes.reduce(replace(sampler, stage=stage), title).cut()
    _return_free_memory()
    if not (rows := len(sample)):
        raise DataError("Every row fell in a held-out group. Give a --group with more values.")
    grower = replace(grower, least_rounds=grower.least_rounds - done.forest.rounds)
    with training.job.progress("Growing", rounds, "trees") as advance:
        grown = grower.grow(sample, held_out, loss, rounds, advance)
    idle = 0 if grown else done.idle_stages + 1
    return Boosted(done.forest.then(*grown), stage, max(rows, done.sample_rows), idle)


def _return_free_memory() -> None:
    """A pass and LightGBM allocate in different heaps, so neither can use what the other freed."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


def _aimed(sampler: Sampler, held_out: SampledRows | None, rows: int) -> Sampler:
    """The sampler with a cutoff that keeps about 1.1 times the rows that it wants.

    The cutoff is estimated on the held-out rows. With it, the tasks of a pass together hold little
    more than one sample.
    """
    if held_out is None:
        return replace(sampler, floor=_FLOOR / 2)
    gradients = replace(sampler, floor=0).sizes(held_out.scores, held_out.y, held_out.weights)
    floor = _FLOOR * gradients.sum() / held_out.weights.sum() + 1e-9
    sizes = gradients + floor * held_out.weights
    share, cutoff = 1.1 * sampler.size / (rows - len(sizes)), 0.0
    if share < 1:
        cutoff = sizes.mean() / share
        for _ in range(30):
            cutoff = np.minimum(sizes, cutoff).mean() / share
    return replace(sampler, floor=floor, cutoff=cutoff)


def _hold_out(training: Training, sampler: Sampler) -> tuple[SampledRows | None, type]:
    """The held-out rows, and the narrowest type that holds every row's values exactly."""
    if training.facts.validation:
        rows = training.facts.validation()
        features, unused = sampler.features.of(rows.x), np.ones(len(rows))
        scores, weights = sampler.forest.scores(features).T, rows.weights(sampler.kappa)
        return SampledRows(features.T.copy(), rows.y, weights, scores, unused, unused), np.float64
    if not sampler.holdout.shares.any():
        return None, np.float64
    sample = training.passes.reduce(sampler, "Holding out").cut()
    dtype = np.float32 if sample.fits_float32 else np.float64
    if not len(sample):
        training.job.warn("--group has too few values to hold any out, so nothing stops the fit.")
        return None, dtype
    rest = map(sample.column, ("y", "weights", "scores", "sizes", "priorities"))
    table = np.concatenate([piece.table for piece in sample.pieces], dtype=dtype)
    return SampledRows(table, *rest), dtype


def _sample_rows(
    training: Training, options: BoostingOptions, sampler: Sampler, value_bytes: int
) -> int:
    """The rows in a sample, whose memory is then set aside."""
    job, rows, width = training.job, training.facts.rows, sampler.features.width
    row_bytes = _row_bytes(training, sampler, value_bytes)
    affordable = max(job.task_memory * job.threads * 9 // 10 // row_bytes, _LEAST_SAMPLE)
    size = min(options.sample_rows or affordable, rows)
    remedy = "Lower --sample-rows." if options.sample_rows else "Use fewer features."
    job.hold(size * row_bytes, f"A sample of {size:,} rows of {width:,} features", remedy)
    return size


def _row_bytes(training: Training, sampler: Sampler, value_bytes: int) -> int:
    """The memory for one sampled row: its values (twice on a cluster), bins, scores and weight."""
    width = sampler.features.width
    table = SLACK * value_bytes * width * (2 if training.job.distributed else 1)
    return math.ceil(table + 2 * width + 120 + 56 * len(sampler.forest.base))


def _fixed_bytes(options: BoostingOptions, sampler: Sampler, held_out: int) -> int:
    width, forest = sampler.features.width, sampler.forest
    bins = 256 * sampler.features.numbers + int(sampler.features.level_counts.sum())
    histograms, binning = 16 * options.leaves * bins, 32 * width * LAYOUT_ROWS
    trees = 2 * 64 * options.leaves * len(forest.base) * (options.trees or _TREES)
    held = 16 * _row_values(sampler.features, forest) * held_out
    return _LIGHTGBM_BYTES + max(histograms, binning) + trees + held


def _row_values(features: BoostingFeatures, forest: Forest) -> int:
    return features.width + 4 * len(forest.base) + 4


def _base(weights: Floats) -> Floats:
    """The best constant scores, rounded so that no order of summing the weights can show."""
    if np.count_nonzero(weights) < 2:
        raise UsageError("Boosting needs two classes with a weight above 0. Check --class-weight.")
    with np.errstate(divide="ignore"):
        logs = np.maximum(np.log(weights / weights.sum()), NEVER)
    return (np.diff(logs) if len(logs) == 2 else logs).astype(np.float32).astype(np.float64)


def _loss(rows: SampledRows | None, classes: int) -> float:
    if rows is None:
        return 0.0
    return float(np.average(LogisticLoss(classes).value(rows.scores, rows.y), weights=rows.weights))
