from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamclf.api.base import Path
from streamclf.api.classifier import Classifier


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkClassifier(Classifier):
    """A multilayer perceptron with ReLU units, trained with Adam and stopped on held-out rows.

    Minimises (1/W) Σ wᵢ κ(vᵢ) ℓ(g(xᵢ), vᵢ) + λ Σ ‖weights‖², with W = Σ wᵢ and x = φ(row).
    The same `seed` gives the same network for the same data, workers and memory limit.

    Parameters
    ----------
    hidden : the units of each hidden layer.
    l2 : λ; None for 1/(2W) with logistic loss, and 1/W with square loss.
    loss : "logistic" or "square"; None is square if there is an embedding, and else logistic.
    embedding : ψ for square loss, as `--embedding` takes it, or a mapping from class to vector.
    epochs : the most passes over the rows. None goes on until the loss levels off.
    learning_rate : Adam's step size.

    After a fit, `loss_curve_` has the loss of each of the `epochs_` on the `held_out_rows_`, or on
    the training rows if they were too few to hold any out. The network is that of `best_epoch_`.
    """

    hidden: Sequence[int] | int = (100,)
    l2: float | None = None
    loss: str | None = None
    embedding: Path | Mapping[Any, Any] | None = None
    epochs: int | None = None
    learning_rate: float = 0.001

    _name = "network"
