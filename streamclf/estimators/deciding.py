"""The estimators' side of `decide`."""

from streamclf.estimators.base import Estimator


class Deciding(Estimator):
    pass
