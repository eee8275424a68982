"""The tree and boosting see a column of any scale, and a rare value in it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamclf import BoostingClassifier, TreeClassifier, load
from streamclf.models.tree.cuts import choose_cuts

pytestmark = pytest.mark.filterwarnings("ignore:.*label away", "error::RuntimeWarning")
MODELS = [TreeClassifier(workers=1), BoostingClassifier(trees=15, workers=1)]
SCALES = {
    "tiny": lambda z: np.exp(z) * 1e-40,
    "subnormal": lambda z: z * 1e-315,
    "huge": lambda z: z * 1e300,
    "largest": lambda z: np.tanh(z) * 1.7e308,
    "many decades": lambda z: 10 ** (-100 + 25 * z),
    "adjacent": lambda z: 2.0**53 + 2 * (z > 0),
}


@pytest.mark.parametrize("model", MODELS, ids=["tree", "boosting"])
@pytest.mark.parametrize("scale", SCALES)
def test_any_scale_is_learnt(model, scale, tmp_path):
    z = np.random.default_rng(0).normal(size=1000)
    X = SCALES[scale](z)[:, None]
    model.fit(X, z > 0).save(tmp_path / "model")
    assert load(tmp_path / "model").score(X, z > 0) > 0.99


@pytest.mark.parametrize("model", MODELS, ids=["tree", "boosting"])
@pytest.mark.parametrize("value", [-999, 999, 0.25, np.nan])
def test_a_rare_value_among_many_is_learnt(model, value):
    X, y = np.random.default_rng(1).normal(size=(60_000, 1)), np.arange(60_000) % 1500 == 0
    X[y] = value
    assert_array_equal(model.fit(X, y).predict([[value], [-3], [0.251], [3]]), [1, 0, 0, 0])


@pytest.mark.parametrize("count", [0, 1, 254, 255, 5000])
def test_cuts_rise_and_stay_within_the_bins(count):
    random = np.random.default_rng(count)
    values = np.sort(random.standard_cauchy(count))
    cuts = choose_cuts(values, random.zipf(1.5, count), 254)
    assert (np.diff(cuts) > 0).all()
    used = len(set(np.searchsorted(cuts, values)))
    assert min(count, 200) <= used <= len(cuts) <= 254
