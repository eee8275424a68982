import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from streamclf import LeastSquaresClassifier
from streamclf.decisions.nearest import first_largest
from tests.tables import mixed_frame, phi


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_the_product_is_that_of_the_encoded_rows(standardize, offset):
    train, new = mixed_frame(), mixed_frame(70_001, seed=1)
    for frame in (train, new):
        frame["b"] += offset
    new.loc[::9, "a"] = np.nan  # which training never was
    ours = LeastSquaresClassifier(exclude="w", standardize=standardize).fit(train, "y")
    encoder = ours._model.encoder
    raw = encoder.layout.extract(pa.table(new).combine_chunks().to_batches()[0], str)[0]
    theta = np.random.default_rng(0).normal(size=(encoder.width, 3))
    expected = phi(train, new, standardize=standardize) @ theta
    assert_allclose(
        encoder.encode(raw, deferred=True).dot(theta),
        expected,
        rtol=1e-9,
        atol=1e-11 + offset * 1e-16,
    )


def test_ties_go_to_the_first_class():
    scores = np.asfortranarray(np.random.default_rng(0).integers(0, 3, (7000, 5)), float)
    assert (first_largest(scores) == scores.argmax(axis=1)).all()
