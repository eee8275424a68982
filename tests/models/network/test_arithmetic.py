import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamclf.blocks.block import FeatureBlock
from streamclf.models.examples import Examples
from streamclf.models.losses import LogisticLoss, SquareLoss
from streamclf.models.network.layers import Adam, Layers, parameter_count
from streamclf.models.network.rounds import deal, mini_batches, narrow
from streamclf.models.sample import Holdout

PSI = np.array([[0, 1.0], [2, -1], [-1, 0.5]])


@pytest.mark.parametrize("hidden", [(5,), (4, 3)])
@pytest.mark.parametrize(
    ("loss", "classes"), [(LogisticLoss(2), 2), (LogisticLoss(3), 3), (SquareLoss(PSI), 3)]
)
def test_gradients_match_finite_differences(hidden, loss, classes):
    random = np.random.default_rng(0)
    codes = np.array([random.integers(-1, 2, 30), random.integers(2, 5, 30)], np.int32)
    x = FeatureBlock.of(random.normal(size=(30, 3)), codes, 5)
    y, w, l2 = random.integers(0, classes, 30), random.random(30), 0.3
    widths = (8, *hidden, loss.outputs)
    point = random.normal(size=parameter_count(widths))

    def objective(vector):
        layers, values = Layers.of(widths, vector), x.to_dense()
        for weights, biases in zip(layers.weights, layers.biases, strict=True):
            outputs = values @ weights + biases
            values = np.maximum(outputs, 0)
        return w @ loss.value(outputs, y) + l2 * sum((each**2).sum() for each in layers.weights)

    gradient = Layers.of(widths, np.full_like(point, np.nan))
    Layers.of(widths, point).differentiate(x, y, w, loss, l2, gradient)
    steps = 1e-6 * np.eye(len(point))
    expected = [(objective(point + step) - objective(point - step)) / 2e-6 for step in steps]
    assert_allclose(gradient.vector, expected, atol=1e-6)


def test_adam_follows_its_textbook_form():
    gradients = np.random.default_rng(1).normal(size=(100, 4)) * [1, 1e-8, 1e3, 0]
    adam, point, mean, square = Adam.at(np.ones(4)), np.ones(4), 0, 0
    for step, gradient in enumerate(gradients, 1):
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        point -= 0.01 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        adam.step(gradient.copy(), 0.01)
    assert_allclose(adam.parameters, point, rtol=1e-10)


@pytest.mark.parametrize(("runs", "buffers"), [(1, 1), (7, 7), (40, 4), (43, 6)])
def test_every_run_is_dealt_once_and_every_buffer_spans_the_data(runs, buffers):
    dealt = deal(runs, buffers, np.random.default_rng(2))
    assert sorted(run for buffer in dealt for run in buffer) == list(range(runs))
    for buffer in dealt:
        assert [run // buffers for run in buffer][: runs // buffers] == list(range(runs // buffers))


def test_mini_batches_hold_every_row_once_and_stay_in_float32():
    """Float64 would double both the time of a step and the memory that the plan counts on."""
    x = narrow(FeatureBlock.of(np.arange(100.0)[:, None]))
    rows = Examples(x, np.zeros(100, np.int32), None, np.arange(100, dtype=np.uint64))
    streams = [lambda: iter([rows.take(slice(30))]), lambda: iter([rows.take(slice(30, 100))])]
    batches = list(mini_batches(streams, 100, Holdout(np.zeros(1)), 16, [0]))
    assert {batch.x.dense.dtype for batch in batches} == {np.dtype(np.float32)}
    values = Examples.join(batches).x.dense[:, 0].tolist()
    assert values != sorted(values) == list(range(100))
