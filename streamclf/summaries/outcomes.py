"""A model's predictions for labelled rows, and the sums from which all metrics are computed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from streamclf.arrays import Array, Floats

MAX_CONFUSION_CLASSES = 1000
CALIBRATION_EDGES = np.linspace(0, 1, 11)
# Calibration bins of equal width in log odds, so narrow near 0 and 1; later merged into quantiles.
FINE_EDGES = np.concatenate([[0], 1 / (1 + np.exp(-np.linspace(-24, 24, 3073))), [1]])
_TINY = np.finfo(np.float64).eps  # a probability is kept this far from 0 and 1 in the log loss


@dataclass(frozen=True)
class Outcomes:
    """The results of a model of K classes on n labelled rows, with one entry for each row."""

    truth: Array  # the true class; K or more for one that the model does not know
    decided: Array  # the predicted class; -1 where the model abstains
    weights: Floats
    margins: Floats | None = None  # with two classes: positive score - negative score
    # (n, 4): log loss, Brier score, one class's probability, and 1 if that is the true class.
    soft_metrics: Floats | None = None
    # (n, 3): 1 if the true class is in the top k, 1 if it is in the prediction set, the set's size.
    lists: Array | None = None
    # (n, 4), against a second model: this model's gain in accuracy (1, 0 or -1), its reduction in
    # log loss, the mean squared gap between their log probabilities, and the second model's margin.
    paired: Floats | None = None
    keys: Array | None = None  # a hash of each row, used to sample rows

    def __len__(self) -> int:
        return len(self.truth)

    def _columns(self) -> list[Array | None]:
        return [getattr(self, item.name) for item in fields(self)]

    def take(self, rows: Array) -> Outcomes:
        return Outcomes(*(None if c is None else c[rows] for c in self._columns()))  # type: ignore[arg-type]

    @staticmethod
    def join(parts: Sequence[Outcomes]) -> Outcomes:
        columns = zip(*(part._columns() for part in parts), strict=True)
        return Outcomes(*(None if c[0] is None else np.concatenate(c) for c in columns))  # type: ignore[arg-type]


def log_losses(probabilities: Floats, truth: Array) -> Floats:
    return -clipped_logs(of_truth(probabilities, truth))


def clipped_logs(probabilities: Floats) -> Floats:
    return np.log(probabilities.clip(_TINY, 1 - _TINY))


def of_truth(by_class: Array, truth: Array) -> Array:
    """Each row's entry for its true class; 0 for a class that the model does not know."""
    classes = by_class.shape[1]
    return by_class[np.arange(len(truth)), np.minimum(truth, classes - 1)] * (truth < classes)


def soft_metrics_of(probabilities: Floats, truth: Array, positive: int | None) -> Floats:
    """`Outcomes.soft_metrics`, for the `positive` class or else each row's most probable class."""
    squares = np.einsum("ij,ij->i", probabilities, probabilities)
    brier = (squares - 2 * of_truth(probabilities, truth) + 1) * (1 if positive is None else 0.5)
    named = probabilities.argmax(axis=1) if positive is None else positive
    forecast = probabilities[np.arange(len(truth)), named]
    return np.column_stack([log_losses(probabilities, truth), brier, forecast, truth == named])


@dataclass(frozen=True)
class OutcomeSums:
    """Outcomes summed with row weights w. The true classes are the model's K, then unknown ones."""

    unknown_classes: tuple[str, ...]  # labels in the data that the model does not know
    # (true classes, 8): the row count, Σw, Σw², Σw of wrong rows, the count of abstentions, and
    # the weighted sums of the three columns of `Outcomes.lists`.
    actual: Floats
    predicted: Floats  # (K, 3) by predicted class: Σw, Σw² and the row count
    confusion: Floats | None  # (true classes, K); None past MAX_CONFUSION_CLASSES
    # (probability bins, 6): the row count, Σw, and the 4 weighted sums of `Outcomes.soft_metrics`.
    calibration: Floats
    fine_calibration: Floats | None = None  # as `calibration`, in the bins of `FINE_EDGES`

    @staticmethod
    def of(
        rows: Outcomes, classes: int, unknown_classes: Sequence[str] = (), fine: bool = False
    ) -> OutcomeSums:
        truth, decided, w = rows.truth, rows.decided, rows.weights
        count, column = classes + len(unknown_classes), decided.astype(np.int64) + 1
        actual = np.zeros((count, 8))
        actual[:, :5] = _sums(truth, count, [None, w, w * w, w * (truth != decided), decided < 0])
        if rows.lists is not None:
            actual[:, 5:] = _sums(truth, count, rows.lists.T * w)
        predicted = _sums(column, classes + 1, [w, w * w, None])[1:]
        confusion = None
        if classes <= MAX_CONFUSION_CLASSES:
            cells = truth.astype(np.int64) * (classes + 1) + column
            confusion = _sums(cells, count * (classes + 1), [w]).reshape(count, -1)[:, 1:]
        calibration = _calibration(rows, CALIBRATION_EDGES)
        finely = _calibration(rows, FINE_EDGES) if fine and rows.soft_metrics is not None else None
        return OutcomeSums(
            tuple(unknown_classes), actual, predicted, confusion, calibration, finely
        )

    @staticmethod
    def empty(classes: int) -> OutcomeSums:
        nothing = np.zeros(0, np.int64)
        return OutcomeSums.of(Outcomes(nothing, nothing, np.zeros(0)), classes)

    def over(self, unknown_classes: Sequence[str]) -> OutcomeSums:
        """The same sums, widened to `unknown_classes`, which must include the current ones."""
        if tuple(unknown_classes) == self.unknown_classes:
            return self
        classes = len(self.predicted)
        numbers = {name: classes + index for index, name in enumerate(unknown_classes)}
        rows = [*range(classes), *(numbers[name] for name in self.unknown_classes)]

        def moved(sums: Floats) -> Floats:
            wider = np.zeros((classes + len(unknown_classes), sums.shape[1]))
            wider[rows] = sums
            return wider

        unknown, actual = tuple(unknown_classes), moved(self.actual)
        confusion = None if self.confusion is None else moved(self.confusion)
        return replace(self, unknown_classes=unknown, actual=actual, confusion=confusion)

    def merge(self, other: OutcomeSums) -> OutcomeSums:
        unknown_classes = tuple(sorted({*self.unknown_classes, *other.unknown_classes}))
        a, b = self.over(unknown_classes), other.over(unknown_classes)
        return OutcomeSums(
            unknown_classes,
            a.actual + b.actual,
            a.predicted + b.predicted,
            _added(a.confusion, b.confusion),
            a.calibration + b.calibration,
            _added(a.fine_calibration, b.fine_calibration),
        )

    @property
    def rows(self) -> int:
        return int(self.actual[:, 0].sum())


def _added(one: Floats | None, other: Floats | None) -> Floats | None:
    return None if one is None or other is None else one + other


def _calibration(rows: Outcomes, edges: Floats) -> Floats:
    if rows.soft_metrics is None:
        return np.zeros((len(edges) - 1, 6))
    bins, w = edges[1:-1].searchsorted(rows.soft_metrics[:, 2]), rows.weights
    return _sums(bins, len(edges) - 1, [None, w, *(rows.soft_metrics.T * w)])


def _sums(groups: Array, count: int, values: Iterable[Array | None]) -> Floats:
    return np.column_stack([np.bincount(groups, v, count) for v in values]).astype(np.float64)
