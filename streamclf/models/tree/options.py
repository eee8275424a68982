"""The options of the classification tree."""

from dataclasses import dataclass

from streamclf.models.shared_options import LossOptions
from streamclf.options import count


@dataclass(frozen=True, kw_only=True)
class TreeOptions(LossOptions):
    # To scikit-learn's users None means no limit, so it must not become the default unnoticed.
    max_depth: int = count(10, "Levels of splits [10].", none_is_default=False, high=100)
    min_leaf: int = count(1, "The least rows in a leaf [1].", high=10**15)
