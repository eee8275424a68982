"""Classification for data that does not fit in memory.

The names exported here and the command line are the public interface; all else may change.
Each name is imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamclf.errors import (
    DataError,
    GateError,
    LimitError,
    StreamclfError,
    StreamclfWarning,
    TransientError,
    UsageError,
)
from streamclf.version import __version__

if TYPE_CHECKING:
    from streamclf.estimators.bayes import BayesClassifier
    from streamclf.estimators.gaussian import LDAClassifier, NaiveBayesClassifier, QDAClassifier
    from streamclf.estimators.knn import KNNClassifier
    from streamclf.estimators.least_squares import LeastSquaresClassifier
    from streamclf.estimators.loading import load
    from streamclf.estimators.logistic import LogisticClassifier
    from streamclf.estimators.network import NetworkClassifier
    from streamclf.estimators.tree import TreeClassifier
    from streamclf.jobs.dataset import Dataset, read
    from streamclf.jobs.result import Result

_HOMES = {
    "BayesClassifier": "estimators.bayes",
    "Dataset": "jobs.dataset",
    "KNNClassifier": "estimators.knn",
    "LDAClassifier": "estimators.gaussian",
    "LeastSquaresClassifier": "estimators.least_squares",
    "LogisticClassifier": "estimators.logistic",
    "NaiveBayesClassifier": "estimators.gaussian",
    "NetworkClassifier": "estimators.network",
    "QDAClassifier": "estimators.gaussian",
    "Result": "jobs.result",
    "TreeClassifier": "estimators.tree",
    "load": "estimators.loading",
    "read": "jobs.dataset",
}

__all__ = [
    "BayesClassifier",
    "DataError",
    "Dataset",
    "GateError",
    "KNNClassifier",
    "LDAClassifier",
    "LeastSquaresClassifier",
    "LimitError",
    "LogisticClassifier",
    "NaiveBayesClassifier",
    "NetworkClassifier",
    "QDAClassifier",
    "Result",
    "StreamclfError",
    "StreamclfWarning",
    "TransientError",
    "TreeClassifier",
    "UsageError",
    "__version__",
    "load",
    "read",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamclf' has no attribute {name!r}")
    return getattr(import_module(f"streamclf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
