"""The class that each model's estimator extends with its own parameters."""

from streamclf.estimators.deciding import Deciding
from streamclf.estimators.evaluating import Evaluating


class Classifier(Evaluating, Deciding):
    pass
