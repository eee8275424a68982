import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamclf import BoostingClassifier, NetworkClassifier, TreeClassifier


def expected_failures(estimator):
    if isinstance(estimator, TreeClassifier):
        reason = "Weights cannot change a pure leaf: the check needs min_weight_fraction_leaf."
        return {"check_class_weight_classifiers": reason}
    reason = "A row of weight 3 is in one mini-batch, where three copies are in several."
    if isinstance(estimator, BoostingClassifier):
        reason = "LightGBM counts rows for its bins and its least leaf."
    return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
@parametrize_with_checks(
    [
        TreeClassifier(),
        BoostingClassifier(trees=10, learning_rate=0.5, min_leaf=2, workers=1),
        NetworkClassifier(hidden=16, epochs=8, learning_rate=0.02, workers=1),
    ],
    expected_failed_checks=expected_failures,
    xfail_strict=True,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
