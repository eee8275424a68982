from dataclasses import dataclass

from streamclf.models.shared_options import EmbeddingOptions, PenaltyOptions


@dataclass(frozen=True, kw_only=True)
class LeastSquaresOptions(EmbeddingOptions, PenaltyOptions):
    """The options of least squares."""
