"""The perceptron's arithmetic and its optimiser. Parameters and gradients each lie in a vector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamclf.arrays import Array
from streamclf.blocks import level_kernels as kernels
from streamclf.blocks.block import FeatureBlock
from streamclf.models.losses import Loss

_ACTIVATIONS = 1 << 20  # values of one layer that scoring holds at a time
_FIRST, _SECOND, _EPSILON = 0.9, 0.999, 1e-8
_FLUSH_STEPS = 64
_NEGLIGIBLE = 1e-25


def parameter_count(widths: tuple[int, ...]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))


@dataclass(frozen=True)
class Layers:
    """Each layer's weights and biases, as views of one vector that has all the weights first."""

    vector: Array
    weights: list[Array]  # (inputs, outputs)
    biases: list[Array]

    @staticmethod
    def of(widths: tuple[int, ...], vector: Array) -> Layers:
        shapes = list(pairwise(widths))
        sizes = [inputs * outputs for inputs, outputs in shapes] + list(widths[1:])
        pieces = np.split(vector, np.cumsum(sizes)[:-1])
        weights = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=False)]
        return Layers(vector, weights, pieces[len(shapes) :])

    @staticmethod
    def initial(widths: tuple[int, ...], constant: Array, seed: int) -> Layers:
        """Glorot-initialised hidden layers, and an output layer that gives `constant`."""
        layers = Layers.of(widths, np.zeros(parameter_count(widths), np.float32))
        random = np.random.default_rng(seed)
        for weights, biases in zip(layers.weights[:-1], layers.biases, strict=False):
            bound = np.sqrt(6 / sum(weights.shape))
            weights[:] = random.uniform(-bound, bound, weights.shape)
            biases[:] = random.uniform(-bound, bound, biases.shape)
        layers.biases[-1][:] = constant
        return layers

    @property
    def penalised(self) -> Array:
        return self.vector[: sum(weights.size for weights in self.weights)]

    def outputs(self, x: FeatureBlock) -> Array:
        step = max(1, _ACTIVATIONS // max(map(len, self.biases)))
        tiles = (x.take(slice(start, start + step)) for start in range(0, max(len(x), 1), step))
        return np.concatenate([self._forward(tile)[-1] for tile in tiles])

    def _forward(self, x: FeatureBlock) -> list[Array]:
        """The values of each hidden layer after its ReLU, and then the outputs."""
        values = [x.dot(self.weights[0])]
        values[0] += self.biases[0]
        for weights, biases in zip(self.weights[1:], self.biases[1:], strict=True):
            values.append(np.maximum(values[-1], 0, out=values[-1]) @ weights)
            values[-1] += biases
        return values

    def differentiate(
        self, x: FeatureBlock, y: Array, w: Array, loss: Loss, l2: float, gradient: Layers
    ) -> float:
        """Write the gradient of Σ wℓ + λ‖weights‖², and return Σ wℓ."""
        *hidden, outputs = self._forward(x)
        losses, slope = loss.value_and_gradient(outputs, y)
        slope *= w[:, None]
        for layer in range(len(hidden), 0, -1):
            np.matmul(hidden[layer - 1].T, slope, out=gradient.weights[layer])
            slope.sum(axis=0, out=gradient.biases[layer])
            slope = np.dot(slope, self.weights[layer].T)
            slope *= hidden[layer - 1] > 0
        slope.sum(axis=0, out=gradient.biases[0])
        _transpose_dot(x, slope, gradient.weights[0])
        gradient.penalised[:] += 2 * l2 * self.penalised
        return float(losses @ w)


def _transpose_dot(x: FeatureBlock, slope: Array, out: Array) -> None:
    """Write xᵀ · slope to `out`, in the precision of `out`."""
    split = x.dense.shape[1]
    np.matmul(x.dense.T, slope, out=out[:split])
    if x.levels:
        out[split:] = 0
        kernels.add_level_sums(x.codes, slope, out[split:])


@dataclass
class Adam:
    """The parameters of a network, with the optimiser's state for each of them."""

    parameters: Array
    # Decaying sums of the gradients and of their squares, not yet scaled to means.
    first: Array
    second: Array
    steps: int = 0

    @staticmethod
    def at(parameters: Array) -> Adam:
        return Adam(parameters, np.zeros_like(parameters), np.zeros_like(parameters))

    def copy(self) -> Adam:
        return Adam(self.parameters.copy(), self.first.copy(), self.second.copy(), self.steps)

    def step(self, gradient: Array, rate: float) -> None:
        """Move the parameters in place. The gradient is overwritten."""
        self.steps += 1
        self.first *= _FIRST
        self.first += gradient
        self.second *= _SECOND
        self.second += np.square(gradient, out=gradient)
        to_mean = (1 - _FIRST) / (1 - _FIRST**self.steps)
        to_root = math.sqrt((1 - _SECOND) / (1 - _SECOND**self.steps))
        move = np.sqrt(self.second, out=gradient)
        move += _EPSILON / to_root
        np.divide(self.first, move, out=move)
        move *= rate * to_mean / to_root
        self.parameters -= move
        if not self.steps % _FLUSH_STEPS:
            # An idle unit's numbers decay to subnormal floats, on which arithmetic is very slow.
            for values in (self.parameters, self.first, self.second):
                values *= np.abs(values) > _NEGLIGIBLE

    @staticmethod
    def average(states: Sequence[Adam], shares: Sequence[float]) -> Adam:
        """The weighted mean of the states that several workers reached."""

        def mean(name: str) -> Array:
            terms = (share * getattr(s, name) for s, share in zip(states, shares, strict=True))
            return sum(terms, np.zeros_like(states[0].parameters))

        return Adam(mean("parameters"), mean("first"), mean("second"), max(s.steps for s in states))
