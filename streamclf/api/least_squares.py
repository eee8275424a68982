from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamclf.api.base import Path
from streamclf.api.classifier import Classifier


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
