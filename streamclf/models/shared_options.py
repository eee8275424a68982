"""The options that several models have."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamclf.errors import UsageError
from streamclf.options import ModelOptions, choice, count, number, option, switch

_CODINGS = (
    "How the classes are coded as targets: one-hot, reduced-one-hot[:CLASS], boolean, "
    "ordinal:A,B,C or a table file. A column of vector embeddings needs no option."
)


@dataclass(frozen=True, kw_only=True)
class PenaltyOptions(ModelOptions):
    l2: float | str | None = number(
        None, "X|auto", "The ridge penalty; more gives a simpler model.", auto=True
    )
    penalize_intercept: bool = switch(False, "Penalise the constant feature too.")
    max_passes: int | None = count(None, "Stop an iterative fit here, and save it as it stands.")
    tol: float | None = number(
        None,
        "T",
        "End an iterative fit once its loss can fall only by this share.",
        low=1e-15,
        high=1,
    )

    @property
    def uses_folds(self) -> bool:
        return self.l2 == "auto"


@dataclass(frozen=True, kw_only=True)
class EmbeddingOptions(ModelOptions):
    embedding: str | Mapping[Any, Any] | None = option(None, "CODING", _CODINGS)


@dataclass(frozen=True, kw_only=True)
class LossOptions(EmbeddingOptions):
    loss: str | None = choice(
        None, "The loss [logistic; square with --embedding].", ("logistic", "square")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss == "logistic" and self.embedding is not None:
            raise UsageError(
                "--embedding applies to --loss square, and --loss logistic was given. Leave one "
                "of them out."
            )

    @property
    def is_square(self) -> bool:
        return self.loss == "square" or self.embedding is not None
