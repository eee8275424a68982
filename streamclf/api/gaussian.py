from dataclasses import dataclass

from streamclf.api.classifier import Classifier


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
