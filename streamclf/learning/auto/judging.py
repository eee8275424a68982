"""Measures the candidate models of `--model auto` on held-out rows, and chooses among them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.scoring.quality import wilson
from streamclf.summaries.score_bins import BinGrid, ScoreBins

_NEGLIGIBLE = 0.002  # log losses count as equal if they differ by under this share of the best
_TUNED_VALUES = 3  # allows for tuning on held-out rows: each value lowers their total loss by ~1
_CLEAR_GAIN = 2  # a model's log loss must beat the baseline's by this many standard errors


@dataclass(frozen=True)
class HeldOut:
    """The held-out rows. `logs` is always a model's (rows, classes) log probabilities for them."""

    y: Array
    weights: Floats  # each row's weight, divided by its class's sampling rate
    kappa: Floats  # each class's weight under --class-weight
    groups: Array  # each row's group number; standard errors allow for correlation within a group

    @property
    def loss_weights(self) -> Floats:
        return self.weights * self.kappa[self.y]

    def losses(self, logs: Array) -> Floats:
        return -logs[np.arange(len(self.y)), self.y].astype(float)

    def loss(self, logs: Array) -> float:
        """The log loss under the class weights, which is what the models minimise."""
        return self._mean(self.losses(logs), self.loss_weights)[0]

    def _mean(self, values: Floats, weights: Floats) -> tuple[float, float]:
        """The weighted mean and its standard error."""
        shares = weights / (weights.sum() or 1)
        mean = float(shares @ values)
        return mean, float(np.linalg.norm(np.bincount(self.groups, shares * (values - mean))))

    def is_as_good(self, logs: Array, best: Array, errors: float = 1, slack: float = 0) -> bool:
        """Whether the loss of `logs` is within `errors` standard errors of that of `best`."""
        gap, error = self._mean(self.losses(logs) - self.losses(best), self.loss_weights)
        return gap <= slack + max(errors * error, _NEGLIGIBLE * self.loss(best))

    def choose(self, candidates: Mapping[str, Array]) -> str:
        """Return the first (cheapest) candidate whose loss is within sampling error of the best."""
        best = min(candidates, key=lambda name: self.loss(candidates[name]))
        slack = _TUNED_VALUES / len(self.y) if best == "blend" else 0
        as_good = (
            self.is_as_good(logs, candidates[best], 1, slack) for logs in candidates.values()
        )
        return next(name for name, is_good in zip(candidates, as_good, strict=True) if is_good)

    def beats(self, logs: Array, prior: Floats) -> bool:
        """Whether the model clearly beats always predicting `prior`, the log class shares."""
        right = (logs.argmax(axis=1) == self.y).astype(float)
        gain, error = self._mean(right - (self.y == prior.argmax()), self.loss_weights)
        constant, slack = np.broadcast_to(prior, logs.shape), _TUNED_VALUES / len(self.y)
        return gain > 3 * error or not self.is_as_good(constant, logs, _CLEAR_GAIN, slack)

    def figures(self, logs: Array, prior: Floats, positive: int | None, fitted: int) -> Json:
        """Return the `held_out` metrics of a fit's result. One fold's model saw `fitted` rows.

        As in `evaluate`, class weights do not count here.
        """
        y, w = self.y, self.weights
        accuracy, error = self._mean((logs.argmax(axis=1) == y).astype(float), w)
        rows = accuracy * (1 - accuracy) / error**2 if error > 1e-9 else self.groups.max() + 1
        # The folds' models share most of their rows, so their errors are not independent. This is
        # the correction of Nadeau and Bengio (2003).
        rows /= 1 + len(y) / fitted
        low, high = wilson(accuracy, rows, rows)
        figures = {
            "rows": len(y),
            "log_loss": self._mean(self.losses(logs), w)[0],
            "baseline_log_loss": self._mean(-prior[y], w)[0],
            "accuracy": accuracy,
            "accuracy_low": low,
            "accuracy_high": high,
            "baseline_accuracy": np.bincount(y, w).max() / w.sum(),
        }
        if positive is not None:
            margins = (logs[:, positive] - logs[:, 1 - positive]).astype(float)
            bins = ScoreBins.of(margins, y == positive, w, BinGrid(len(y) + 1))
            figures["auc"] = bins.auc.value if bins.has_both_classes else None
            precision = bins.average_precision.value if bins.has_both_classes else None
            figures["average_precision"] = precision
        return figures
