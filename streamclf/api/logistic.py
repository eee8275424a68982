from dataclasses import dataclass

from streamclf.api.classifier import Classifier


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
