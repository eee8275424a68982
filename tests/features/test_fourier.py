import numpy as np
from numpy.testing import assert_allclose
from sklearn.datasets import make_circles
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.preprocessing import scale

from streamclf import LeastSquaresClassifier, load
from streamclf.blocks.block import FeatureBlock
from streamclf.features.steps.fourier import RandomFeatures

X, Y = make_circles(400, noise=0.05, factor=0.5, random_state=0)


def lifted(estimator, x):
    phi = estimator._model.encoder
    return phi.random_features.transform(
        FeatureBlock.of((x - phi.scaling.fill) * phi.scaling.gain)
    ).dense


def test_mean_products_approach_the_rbf_kernel():
    z = RandomFeatures.draw(2, 40_000, 0.7, seed=0).transform(FeatureBlock.of(X[:30])).dense
    assert_allclose(z @ z.T / 40_000, rbf_kernel(X[:30], gamma=1 / (2 * 0.7**2)), atol=0.03)


def test_least_squares_stays_exact_and_learns_a_circle(tmp_path):
    ours = LeastSquaresClassifier(random_features=50).fit(X, Y)
    expected = Ridge().fit(lifted(ours, X), np.eye(2)[Y]).predict(lifted(ours, X))
    ours.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict_embedded(X), expected, atol=1e-8)
    assert (ours.predict(X) == Y).mean() > 0.98
    distances = euclidean_distances(scale(X))[np.triu_indices(len(X), 1)]
    assert_allclose(ours.result_.bandwidth, np.median(distances) / 2**0.5)


def test_an_update_keeps_phi():
    ours = LeastSquaresClassifier(random_features=50, bandwidth=1.0).fit(X[:100], Y[:100])
    z = lifted(ours, X)
    ours.partial_fit(X[100:], Y[100:])
    assert_allclose(ours.predict_embedded(X), Ridge().fit(z, np.eye(2)[Y]).predict(z), atol=1e-8)
