"""What a model made of labelled rows, and the sums from which every metric follows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from streamclf.arrays import Array, Floats

MAX_CONFUSION_CLASSES = 1000
CALIBRATION_EDGES = np.linspace(0, 1, 11)
_TINY = np.finfo(np.float64).eps  # a probability is kept this far from 0 and 1 in the log loss


@dataclass(frozen=True)
class Outcomes:
    """One entry a row."""

    truth: Array  # from K up, a class that the model does not know
    decided: Array  # -1 abstains
    weights: Floats
    margins: Floats | None = None  # of two classes, the positive one's score less the other's
    beliefs: Floats | None = None  # (n, 4): see `beliefs_of`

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


def beliefs_of(probabilities: Floats, truth: Array, positive: int | None) -> Floats:
    """Each row's log loss and Brier score, a forecast, and whether that came true.

    The forecast is the positive class's probability, or among more classes the likeliest one's.
    """
    rows, classes = np.arange(len(truth)), probabilities.shape[1]
    of_truth = np.where(truth < classes, probabilities[rows, np.minimum(truth, classes - 1)], 0)
    brier = np.einsum("ij,ij->i", probabilities, probabilities) - 2 * of_truth + 1
    named = probabilities.argmax(axis=1) if positive is None else positive
    loss, scale = -np.log(of_truth.clip(_TINY, 1 - _TINY)), 1 if positive is None else 0.5
    return np.column_stack([loss, scale * brier, probabilities[rows, named], truth == named])


@dataclass(frozen=True)
class OutcomeSums:
    """The true classes are the model's K, then `unknown_classes`. Sums are of weights."""

    unknown_classes: tuple[str, ...]
    actual: Floats  # (true classes, 5): rows, Σw, Σw², Σw where wrong, rows that abstained
    predicted: Floats  # (K, 2): Σw, Σw²
    confusion: Floats | None  # (true classes, K); None past MAX_CONFUSION_CLASSES
    calibration: Floats  # (bins, 6): rows, Σw, and Σw times each of the four beliefs

    @staticmethod
    def of(rows: Outcomes, classes: int, unknown_classes: Sequence[str] = ()) -> OutcomeSums:
        truth, decided, w = rows.truth, rows.decided, rows.weights
        count, column = classes + len(unknown_classes), decided.astype(np.int64) + 1
        actual = _sums(truth, count, [None, w, w * w, w * (truth != decided), decided < 0])
        predicted = _sums(column, classes + 1, [w, w * w])[1:]
        confusion = None
        if classes <= MAX_CONFUSION_CLASSES:
            cells = truth.astype(np.int64) * (classes + 1) + column
            confusion = _sums(cells, count * (classes + 1), [w]).reshape(count, -1)[:, 1:]
        calibration = np.zeros((len(CALIBRATION_EDGES) - 1, 6))
        if rows.beliefs is not None:
            bins = CALIBRATION_EDGES[1:-1].searchsorted(rows.beliefs[:, 2])
            calibration = _sums(bins, len(calibration), [None, w, *(rows.beliefs.T * w)])
        return OutcomeSums(tuple(unknown_classes), actual, predicted, confusion, calibration)

    @staticmethod
    def empty(classes: int) -> OutcomeSums:
        nothing = np.zeros(0, np.int64)
        return OutcomeSums.of(Outcomes(nothing, nothing, np.zeros(0)), classes)

    def over(self, unknown_classes: Sequence[str]) -> OutcomeSums:
        """The same sums with a row for each of these unknown classes, which include its own."""
        if tuple(unknown_classes) == self.unknown_classes:
            return self
        classes = len(self.predicted)
        numbers = {name: classes + index for index, name in enumerate(unknown_classes)}
        rows = [*range(classes), *(numbers[name] for name in self.unknown_classes)]

        def moved(sums: Floats) -> Floats:
            wider = np.zeros((classes + len(unknown_classes), sums.shape[1]))
            wider[rows] = sums
            return wider

        confusion = None if self.confusion is None else moved(self.confusion)
        return replace(
            self,
            unknown_classes=tuple(unknown_classes),
            actual=moved(self.actual),
            confusion=confusion,
        )

    def merge(self, other: OutcomeSums) -> OutcomeSums:
        unknown_classes = tuple(sorted({*self.unknown_classes, *other.unknown_classes}))
        a, b = self.over(unknown_classes), other.over(unknown_classes)
        return OutcomeSums(
            unknown_classes,
            a.actual + b.actual,
            a.predicted + b.predicted,
            None if a.confusion is None or b.confusion is None else a.confusion + b.confusion,
            a.calibration + b.calibration,
        )

    @property
    def rows(self) -> int:
        return int(self.actual[:, 0].sum())


def _sums(groups: Array, count: int, values: Sequence[Array | None]) -> Floats:
    return np.column_stack([np.bincount(groups, v, count) for v in values]).astype(np.float64)
