"""The estimators' side of `evaluate`."""

from streamclf.estimators.base import Estimator


class Evaluating(Estimator):
    pass
