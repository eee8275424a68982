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
    from streamclf.api.bayes import BayesClassifier
    from streamclf.api.dataset import Dataset, read
    from streamclf.api.gaussian import LDAClassifier, NaiveBayesClassifier, QDAClassifier
    from streamclf.api.knn import KNNClassifier
    from streamclf.api.least_squares import LeastSquaresClassifier
    from streamclf.api.loading import load
    from streamclf.api.logistic import LogisticClassifier
    from streamclf.api.network import NetworkClassifier
    from streamclf.api.tree import TreeClassifier
    from streamclf.results import Result

_HOMES = {
    "BayesClassifier": "api.bayes",
    "Dataset": "api.dataset",
    "KNNClassifier": "api.knn",
    "LDAClassifier": "api.gaussian",
    "LeastSquaresClassifier": "api.least_squares",
    "LogisticClassifier": "api.logistic",
    "NaiveBayesClassifier": "api.gaussian",
    "NetworkClassifier": "api.network",
    "QDAClassifier": "api.gaussian",
    "Result": "results",
    "TreeClassifier": "api.tree",
    "load": "api.loading",
    "read": "api.dataset",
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
