"""Probabilities fitted to scores: a softmax of an affine map of them, by Newton's method.

The targets are Platt's: a row of a class with n rows among K classes counts (n + 1)/(n + K) for
its class and 1/(n + K) for each other. No target is 0, so the optimum is finite on any data.
With two classes this is Platt scaling of s₁ - s₀.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError
from streamclf.summaries.scores import ArraySums, ScoredRows, ScoreSample

# A few extreme scores would flatten the whole fit, so a gap below a row's best score is compressed
# once it exceeds a distance called the reach.
_LEAST_REACH = 50.0
_REACH_QUARTILES = 10  # times the upper quartile of the gaps below a row's best score
_LARGEST_SCORE = 1e100
_MOST_MIXED_CLASSES = 16  # the Hessian of a full map has K⁴ entries
_ROWS_FOR_A_COEFFICIENT = 10
_TILE_VALUES = 1 << 17
_MOST_EVALUATIONS = 200
_TOLERANCE = 1e-13  # of the mean loss, as Newton's method predicts its fall
_LAST_STEP = 1e-9  # from here one more step meets the tolerance, and needs no pass to check it


@dataclass(frozen=True)
class Calibration:
    """Class k's log odds are coefficients[k] · (its inputs, 1).

    The inputs are the standardised scores: all of them, or with two columns only its own.
    """

    coefficients: Floats  # (K, K + 1) or (K, 2)
    centre: Floats  # (K,)
    spread: Floats  # (K,)
    reach: float  # a score farther than this below its row's best is compressed
    class_totals: Floats  # (K,) of the rows that it was fitted on
    clips: bool = False  # in formats 1 and 2, all such scores are tied at the reach

    @property
    def method(self) -> str:
        return "platt" if len(self.centre) == 2 else "softmax"

    @property
    def mixes(self) -> bool:
        """Whether each class's log odds depend on all the scores, and not only on its own."""
        return self.coefficients.shape[1] > 2

    def log_probabilities(self, scores: Floats) -> Floats:
        return self._from_inputs(self._inputs(scores))

    def terms(self, class_rows: Array, rows: ScoredRows) -> ArraySums:
        """The loss, its gradient and its Hessian, each summed over the rows."""
        size = self.coefficients.size
        total = ArraySums((np.zeros(()), np.zeros(size), np.zeros((size, size))))
        step = max(_TILE_VALUES // size, 256)
        for start in range(0, len(rows), step):
            tile = slice(start, start + step)
            terms = self._terms(class_rows, rows.scores[tile], rows.y[tile], rows.weights[tile])
            total = total.merge(terms)
        return total

    def _terms(self, class_rows: Array, scores: Floats, y: Array, w: Floats) -> ArraySums:
        (classes, width), inputs = self.coefficients.shape, self._inputs(scores)
        log_p = self._from_inputs(inputs)
        p = np.exp(log_p)
        targets = ((y[:, None] == np.arange(classes)) * class_rows + 1) / (
            class_rows[y, None] + classes
        )
        z = np.ones((classes, width, len(y)))
        z[:, :-1] = inputs.T if self.mixes else inputs.T[:, None]
        gradient = z @ ((p - targets).T * w)[:, :, None]
        weighted = z * (p.T * np.sqrt(w))[:, None]
        flat = weighted.reshape(classes * width, -1)
        hessian = -(flat @ flat.T).reshape(classes, width, classes, width)
        own = np.arange(classes)
        hessian[own, :, own, :] = (z * ((p * (1 - p)).T * w)[:, None]) @ z.transpose(0, 2, 1)
        loss = -w @ (targets * log_p).sum(axis=1)
        return ArraySums((loss, gradient.ravel(), hessian.reshape(classes * width, -1)))

    def _inputs(self, scores: Floats) -> Floats:
        return (_relative(scores, self.reach, self.clips) - self.centre) / self.spread

    def _from_inputs(self, inputs: Floats) -> Floats:
        slopes, intercepts = self.coefficients[:, :-1], self.coefficients[:, -1]
        odds = (inputs @ slopes.T if self.mixes else inputs * slopes[:, 0]) + intercepts
        odds -= odds.max(axis=1, keepdims=True)
        return odds - np.log(np.exp(odds).sum(axis=1, keepdims=True))


def _gaps(scores: Floats) -> Floats:
    finite = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)
    return finite.max(axis=1, keepdims=True) - finite


def _reach(scores: Floats) -> float:
    gaps = _gaps(scores)
    gaps = gaps[(gaps > 0) & (gaps < _LARGEST_SCORE / 2)]
    usual = float(np.quantile(gaps, 0.75, method="lower")) if len(gaps) else 0
    return max(_REACH_QUARTILES * usual, _LEAST_REACH)


def _relative(scores: Floats, reach: float, clips: bool = False) -> Floats:
    """The scores less their row's mean. Gaps past the reach keep their order, within twice it."""
    gaps = _gaps(scores)
    below = -np.minimum(gaps, reach)
    if not clips:
        below -= reach * (1 - reach / np.maximum(gaps, reach))
    return below - below.mean(axis=1, keepdims=True)


def hessian_bytes(classes: int) -> int:
    return 8 * (classes * (classes + 1 if classes <= _MOST_MIXED_CLASSES else 2)) ** 2


def solve(sample: ScoreSample, terms_of_all: Callable[[Calibration], ArraySums]) -> Calibration:
    """Fit the sample first, so that few passes over all the rows are left to make."""
    rows = sample.reweighted_rows()
    on_sample = partial(Calibration.terms, class_rows=sample.class_rows, rows=rows)
    fitted = _newton(_flat(sample, _reach(rows.scores)), on_sample)
    return fitted if sample.is_whole else _newton(fitted, terms_of_all)


def _flat(sample: ScoreSample, reach: float) -> Calibration:
    """The calibration that ignores the scores."""
    classes, relative = len(sample.class_rows), _relative(sample.rows.scores, reach)
    enough = sample.class_rows.sum() >= _ROWS_FOR_A_COEFFICIENT * classes**2
    mixes = 2 < classes <= _MOST_MIXED_CLASSES and enough
    coefficients = np.zeros((classes, classes + 1 if mixes else 2))
    coefficients[:, -1] = np.log(sample.class_totals / sample.class_totals.sum())
    centre, spread = relative.mean(axis=0), relative.std(axis=0)
    size = np.abs(relative).max()
    spread[spread <= 1e-10 * size] = np.inf  # a constant score, but for rounding
    return Calibration(coefficients, centre, spread, reach, sample.class_totals)


def _newton(start: Calibration, terms_at: Callable[[Calibration], ArraySums]) -> Calibration:
    best, least, total = start, np.inf, start.class_totals.sum()
    step, gain = np.zeros_like(start.coefficients), 0.0
    for _ in range(_MOST_EVALUATIONS):
        trial = replace(best, coefficients=best.coefficients + step)
        loss, gradient, hessian = (term / total for term in terms_at(trial).arrays)
        if not loss <= least - 1e-4 * gain + _TOLERANCE:
            step, gain = step / 2, gain / 2
            continue
        # Adding a constant to every class's odds changes nothing, so the Hessian is singular.
        direction = -np.linalg.pinv(hessian, 1e-13, hermitian=True) @ gradient
        best, least, gain = trial, float(loss), float(-gradient @ direction)
        step = direction.reshape(step.shape)
        if gain <= _TOLERANCE:
            return best
        if gain <= _LAST_STEP and np.abs(step).max() < 1e-2:
            return replace(best, coefficients=best.coefficients + step)
    raise DataError(
        f"The calibration did not converge in {_MOST_EVALUATIONS} steps. Look for extreme rows or "
        "weights in the data, and leave them out with --where."
    )
