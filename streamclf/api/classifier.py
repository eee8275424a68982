"""The class that each model's estimator extends with its own parameters."""

from streamclf.api.deciding import DecideMixin
from streamclf.api.evaluating import EvaluateMixin


class Classifier(EvaluateMixin, DecideMixin):
    pass
