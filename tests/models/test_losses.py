from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from streamclf.models.losses import LogisticLoss, SquareLoss

PSI = np.array([[1.0, 0], [0, 2], [-1, -1]])
LOSSES = [(LogisticLoss(2), 2), (LogisticLoss(4), 4), (SquareLoss(PSI), 3)]


@pytest.mark.parametrize(("loss", "classes"), LOSSES)
def test_derivatives_equal_finite_differences(loss, classes):
    random = np.random.default_rng(0)
    z, y = 3 * random.normal(size=(40, loss.outputs)), random.integers(0, classes, 40)
    pairs, nudges = list(product(range(loss.outputs), repeat=2)), 1e-5 * np.eye(loss.outputs)
    for (a, b), curvature in zip(pairs, loss.curvature(z, pairs), strict=True):
        above, below = z + nudges[a], z - nudges[a]
        slope = (loss.value(above, y) - loss.value(below, y)) / 2e-5
        assert_allclose(loss.gradient(z, y)[:, a], slope, atol=1e-8)
        bend = (loss.gradient(above, y) - loss.gradient(below, y))[:, b] / 2e-5
        assert_allclose(curvature, bend, atol=1e-8)


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_loss_is_exact_far_out(classes):
    loss, y = LogisticLoss(classes), np.array([0, 1, 0, 1, 1])
    z = np.outer([-1e4, -1e4, 1e4, 1e4, 0.3], np.arange(1, loss.outputs + 1))
    before = z.copy()
    assert_allclose(loss.value(z, y), -log_softmax(loss.log_odds(z), axis=1)[np.arange(5), y])
    assert np.array_equal(z, before)


@pytest.mark.parametrize(("loss", "classes"), LOSSES)
def test_single_precision_stays_single(loss, classes):
    answers = loss.value_and_gradient(np.ones((classes, loss.outputs), "f4"), np.arange(classes))
    assert [answer.dtype for answer in answers] == [np.float32] * 2
