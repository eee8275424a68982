"""The neural network: a multilayer perceptron with ReLU units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.block import FeatureBlock
from streamclf.decisions.nearest import nearness
from streamclf.errors import DataError
from streamclf.models.contract import Predictor
from streamclf.models.losses import LogisticLoss, SquareLoss
from streamclf.models.network.fitting import fit_network, require_room
from streamclf.models.network.layers import Layers
from streamclf.models.options import NetworkOptions
from streamclf.models.training import Training
from streamclf.stored_keys import StoredKeys


@dataclass(frozen=True)
class Network(Predictor):
    """Minimises (1/W) Σ wκ ℓ(g(x), v) + λ Σ ‖weights‖² with early stopping. Biases have no λ."""

    widths: Sequence[int]  # of x, of each hidden layer, and of the outputs
    parameters: Array
    psi: Floats | None  # None for logistic loss
    l2: float
    curve: list[float]  # the loss after each epoch, on the held-out rows if there are any
    held_out_rows: int

    copies_in_use = 3
    stored_values = StoredKeys("widths l2 curve held_out_rows")
    stored_arrays = StoredKeys("parameters psi")

    @classmethod
    def plan(cls, training: Training, options: NetworkOptions) -> None:
        outputs = LogisticLoss(len(training.facts.classes)).outputs
        if options.is_square:
            outputs = training.plan_constellation(options.embedding).shape[1]
        require_room(training, (training.passes.width, *options.units, outputs))

    @classmethod
    def fit(cls, training: Training, options: NetworkOptions) -> Network:
        psi = training.constellation(options.embedding) if options.is_square else None
        loss = LogisticLoss(len(training.facts.classes)) if psi is None else SquareLoss(psi)
        widths = (training.passes.encoder().width, *options.units, loss.outputs)
        default_l2 = (0.5 if psi is None else 1) / training.facts.weight
        l2 = float(default_l2 if options.l2 is None else options.l2)
        parameters, curve, held_out_rows = fit_network(training, widths, loss, l2, options)
        return cls(widths, parameters, psi, l2, curve, held_out_rows)

    @cached_property
    def layers(self) -> Layers:
        """The layers in float64, so that a row's answer hardly depends on its batch."""
        return Layers.of(tuple(self.widths), self.parameters.astype(np.float64))

    def _outputs(self, x: FeatureBlock) -> Floats:
        with np.errstate(all="ignore"):
            outputs = self.layers.outputs(x)
        if not np.isfinite(outputs).all():
            raise DataError(
                "A row holds numbers so far beyond those of training that the network's outputs "
                "overflow. Mend such rows, or leave them out with --where."
            )
        return outputs

    def score(self, x: FeatureBlock) -> Floats:
        if self.psi is not None:
            return nearness(self._outputs(x), self.psi)
        return LogisticLoss(max(self.widths[-1], 2)).log_odds(self._outputs(x))

    @property
    def has_probabilities(self) -> bool:
        return self.psi is None

    @property
    def constellation(self) -> Floats | None:
        return self.psi

    def embed(self, x: FeatureBlock) -> Floats:
        return super().embed(x) if self.psi is None else self._outputs(x)

    def facts(self) -> Json:
        return {
            "loss": "logistic" if self.psi is None else "square",
            "hidden": list(self.widths[1:-1]),
            "parameters": len(self.parameters),
            "l2": self.l2,
            "epochs": len(self.curve),
            "best_epoch": int(np.argmin(self.curve)) + 1,
            "held_out_rows": self.held_out_rows,
            "loss_curve": self.curve,
        }
