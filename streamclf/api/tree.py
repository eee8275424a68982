from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamclf.api.base import Path
from streamclf.api.classifier import Classifier


@dataclass(kw_only=True, eq=False, repr=False)
class TreeClassifier(Classifier):
    """A classification tree, grown a level at a time from histograms of at most 256 bins a number.

    Each split most lowers Σ wᵢ κ(vᵢ) ℓ. Where no number has more distinct values than bins, that
    is scikit-learn's tree with `criterion="log_loss"`, or `"gini"` for square loss on one-hot.
    Categories split as sets, and each split learns where nulls go.

    Parameters
    ----------
    max_depth : the levels of splits, from 1 to 100.
    min_leaf : the least number of rows in a leaf, whatever their weights.
    loss : "logistic" or "square"; None is square if there is an embedding, and else logistic.
    embedding : ψ for square loss, as `--embedding` takes it, or a mapping from class to vector.

    After a fit, `depth_` and `leaves_` give the size of the tree.
    """

    max_depth: int = 10
    min_leaf: int = 1
    loss: str | None = None
    embedding: Path | Mapping[Any, Any] | None = None

    _name = "tree"
