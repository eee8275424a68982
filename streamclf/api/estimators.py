"""An estimator for each kind of model, and `load`. The k-NN estimator is in `knn.py`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from streamclf.api.classifier import Classifier
from streamclf.api.inputs import Path
from streamclf.api.wording import estimator_class, python_errors
from streamclf.fitted.storing import load_model


@dataclass(kw_only=True, eq=False, repr=False)
class AutoClassifier(Classifier):
    """Chooses the use of each column and a model on a sample, and fits that on all the rows.

    It takes the cheapest of least squares, LDA, logistic regression, boosting and a blend whose
    held-out log loss is within noise of the best. The model always has probabilities.

    Parameters
    ----------
    holdout : a condition for the rows that judge the choice. By default they are the latest fifth
        if the data is partitioned by date, and else `folds` folds, which `group` keeps together.

    After a fit, `result_` has `model`, `candidates`, `held_out` and `column_uses`.
    """

    holdout: str | None = None
    folds: int | None = None
    group: str | None = None

    _name = "auto"


@dataclass(kw_only=True, eq=False, repr=False)
class BlendClassifier(AutoClassifier):
    """Logistic regression plus boosted trees of two shapes, weighted to suit held-out rows.

    Columns get their uses as in `AutoClassifier`, whose parameters it has.
    """

    _name = "blend"


@dataclass(kw_only=True, eq=False, repr=False)
class LeastSquaresClassifier(Classifier):
    """Regularised least squares on embedded classes, solved exactly from one pass of moments.

    Minimises (1/W) Σ wᵢ κ(vᵢ) ‖θᵀxᵢ + b - ψ(vᵢ)‖² + λ‖θ‖², with W = Σ wᵢ and x = φ(row), and
    predicts the class whose ψ is nearest. That is scikit-learn's `Ridge(alpha=λW)` on φ and ψ.

    Parameters
    ----------
    l2 : λ; None for 1/W, or "auto" to cross-validate over `folds`, which `group` keeps together.
    penalize_intercept : add λ‖b‖².
    max_passes, tol : end a fit by passes sooner; a warning says if it had not converged.
    embedding : ψ, as `--embedding` takes it, or a mapping from class to vector.
    random_features, bandwidth : fit on this many random Fourier features, of that RBF width.
    keep_summaries : store one for each partition, so that `update(sync=True)` reads only changes.

    After a fit, `coef_` is θᵀ (m, d), `intercept_` is b (m,) and `l2_` is the λ used.
    """

    l2: float | str | None = None
    penalize_intercept: bool = False
    max_passes: int | None = None
    tol: float | None = None
    embedding: Path | Mapping[Any, Any] = "one-hot"
    folds: int | None = None
    group: str | None = None
    random_features: int | None = None
    bandwidth: float | None = None
    keep_summaries: bool = False

    _name = "least-squares"

    def _probabilistic(self) -> bool:
        return False


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticClassifier(Classifier):
    """Regularised logistic regression, with a softmax for more than two classes.

    Minimises (1/W) Σ wᵢ κ(vᵢ) ℓ(θᵀxᵢ + b, vᵢ) + λ‖θ‖² for the log loss ℓ, with W = Σ wᵢ and
    x = φ(row). That is scikit-learn's `LogisticRegression(C=1/(2λW))` on φ. A fit that does not
    converge raises `DataError`, unless `max_passes` is given.

    Parameters
    ----------
    l2 : λ; None for 1/(2W), or "auto" to cross-validate over `folds`, which `group` keeps together.
    penalize_intercept : add λ‖b‖².
    max_passes, tol : end a fit by passes sooner; a warning says if it had not converged.
    random_features, bandwidth : fit on this many random Fourier features, of that RBF width.

    After a fit, `coef_` (K, d) and `intercept_` (K,) give the log odds, in one row for two
    classes, and `l2_` is the λ used.
    """

    l2: float | str | None = None
    penalize_intercept: bool = False
    max_passes: int | None = None
    tol: float | None = None
    folds: int | None = None
    group: str | None = None
    random_features: int | None = None
    bandwidth: float | None = None

    _name = "logistic"


@dataclass(kw_only=True, eq=False, repr=False)
class LDAClassifier(Classifier):
    """The Bayes rule for Gaussian classes that share a covariance, from one pass of moments.

    Σ is the covariance of x = φ(row) within classes, divided by the weight, with no -1. That is
    scikit-learn's `LinearDiscriminantAnalysis(solver="lsqr", shrinkage=s)` on φ.

    Parameters
    ----------
    shrinkage : s in Σ ← (1 - s)Σ + s·(tr Σ / d)·I; "auto" is 0 unless Σ is singular.
    keep_summaries : store one for each partition, so that `update(sync=True)` reads only changes.

    After a fit, `coef_` (K, d) and `intercept_` (K,) give the log odds, in one row for two
    classes, and `shrinkage_` is the s used.
    """

    shrinkage: float | str = "auto"
    keep_summaries: bool = False

    _name = "lda"


@dataclass(kw_only=True, eq=False, repr=False)
class QDAClassifier(Classifier):
    """The Bayes rule for Gaussian classes with a covariance each, from one pass of moments.

    Σₖ is the covariance of x = φ(row) in class k, divided by the weight, with no -1. That is
    scikit-learn's `QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=s)` on φ.

    Parameters
    ----------
    shrinkage : s in Σₖ ← (1 - s)Σₖ + s·(tr Σₖ / d)·I; "auto" is 0 unless some Σₖ is singular.
    keep_summaries : store one for each partition, so that `update(sync=True)` reads only changes.

    After a fit, `shrinkage_` is the s used.
    """

    shrinkage: float | str = "auto"
    keep_summaries: bool = False

    _name = "qda"


@dataclass(kw_only=True, eq=False, repr=False)
class NaiveBayesClassifier(Classifier):
    """The Bayes rule for columns that are independent within a class, from one pass of moments.

    Numbers are Gaussian, as in scikit-learn's `GaussianNB`. Categories, and whether a number is
    null, are counted with add-one smoothing, as in its `CategoricalNB`.
    """

    keep_summaries: bool = False

    _name = "naive-bayes"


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


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingClassifier(Classifier):
    """Gradient-boosted trees on log loss, for data of any size.

    Rows that fit in memory go to LightGBM as they are. Otherwise each stage scores all the rows,
    and LightGBM grows a few trees on a sample that favours the rows that are fitted worst.

    Parameters
    ----------
    trees : the most rounds, each with a tree a class, or one for two classes. The fit stops early
        on held-out rows. None is 1,000, or 100 where the rows are too few to hold any out.
    leaves : the most leaves in a tree.
    learning_rate : the share of each tree's Newton step that is taken.
    min_leaf : the least number of rows in a leaf. None is 20, or a tenth of fewer than 200 rows.
    sample_rows : the rows in a stage's sample; None is what the memory limit allows.
    group : a column whose values are each held out whole, or not at all.

    After a fit, `trees_`, `stages_` and `sample_rows_` say what was used.
    """

    trees: int | None = None
    leaves: int = 31
    learning_rate: float = 0.1
    min_leaf: int | None = None
    sample_rows: int | None = None
    group: str | None = None

    _name = "boosting"


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkClassifier(Classifier):
    """A multilayer perceptron with ReLU units, trained with Adam and stopped on held-out rows.

    Minimises (1/W) Σ wᵢ κ(vᵢ) ℓ(g(xᵢ), vᵢ) + λ Σ ‖weights‖², with W = Σ wᵢ and x = φ(row).
    The same `seed` gives the same network for the same data, workers and memory limit.

    Parameters
    ----------
    hidden : the units of each hidden layer.
    l2 : λ; None for 1/(2W) with logistic loss, and 1/W with square loss.
    loss : "logistic" or "square"; None is square if there is an embedding, and else logistic.
    embedding : ψ for square loss, as `--embedding` takes it, or a mapping from class to vector.
    epochs : the most passes over the rows. None goes on until the loss levels off.
    learning_rate : Adam's step size.

    After a fit, `loss_curve_` has the loss of each of the `epochs_` on the `held_out_rows_`, or on
    the training rows if they were too few to hold any out. The network is that of `best_epoch_`.
    """

    hidden: Sequence[int] | int = (100,)
    l2: float | None = None
    loss: str | None = None
    embedding: Path | Mapping[Any, Any] | None = None
    epochs: int | None = None
    learning_rate: float = 0.001

    _name = "network"


@python_errors
def load(path: Path) -> Classifier:
    """The fitted estimator in a folder that `save` or the command line wrote."""
    model = load_model(os.fspath(path))
    kind = estimator_class(model.settings.model)
    stored = vars(model.settings) | dict(model.settings.options)
    lists = ("exclude", "categorical", "derive", "cross", "hash", "text")
    stored |= {name: stored[name] or None for name in lists}
    estimator: Classifier = kind(
        **{item.name: stored[item.name] for item in fields(kind) if item.name in stored}
    )
    estimator._adopt(model)
    return estimator
