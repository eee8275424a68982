"""The options of the models, which `--help` reads without loading any model. k-NN has its own."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from streamclf.errors import UsageError
from streamclf.options import (
    ModelOptions,
    check_count,
    choice,
    count,
    number,
    number_or_word,
    option,
    switch,
)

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


@dataclass(frozen=True, kw_only=True)
class LeastSquaresOptions(EmbeddingOptions, PenaltyOptions):
    """The options of least squares."""


@dataclass(frozen=True, kw_only=True)
class LogisticOptions(PenaltyOptions):
    def warnings(self, given: Collection[str]) -> Iterator[str]:
        if self.l2 == 0 and self.tol is not None:
            yield "--tol has no effect at --l2 0: only the last digits show if a best fit exists."


@dataclass(frozen=True, kw_only=True)
class ShrinkageOptions(ModelOptions):
    shrinkage: float | str = number(
        "auto", "S|auto", "Shrinks the covariance, from 0 to 1 [auto].", high=1, auto=True
    )


class NaiveBayesOptions(ModelOptions):
    """Naive Bayes has no options of its own."""


@dataclass(frozen=True, kw_only=True)
class TreeOptions(LossOptions):
    # To scikit-learn's users None means no limit, so it must not become the default unnoticed.
    max_depth: int = count(10, "Levels of splits [10].", none_is_default=False, high=100)
    min_leaf: int = count(1, "The least rows in a leaf [1].", high=10**15)


@dataclass(frozen=True, kw_only=True)
class BoostingOptions(ModelOptions):
    trees: int | None = count(None, "The most rounds; it stops early [1000].", high=10**6)
    leaves: int = count(
        31, "The most leaves in a tree [31].", none_is_default=False, low=2, high=4096
    )
    learning_rate: float = number(0.1, "RATE", "Each tree's share [0.1].", low=1e-6, high=1)
    min_leaf: int | None = count(
        None, "The least rows in a leaf [20; fewer under 200 rows].", high=10**9
    )
    sample_rows: int | None = count(
        None, "The rows that trees are grown on at a time [what fits].", low=100, high=2**31 - 1
    )

    @property
    def uses_groups(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class BlendOptions(ModelOptions):
    """A contest tunes a blend, so it has no options but those for holding rows out."""

    @property
    def uses_folds(self) -> bool:
        return True


def _check_layers(flag: str, hidden: Any) -> None:
    if not isinstance(hidden, Integral | list | tuple) or (
        isinstance(hidden, Sequence) and not hidden
    ):
        raise UsageError(
            f"{flag} gives the units of one or more layers, such as 100 or (100, 50), not "
            f"{hidden!r}."
        )
    for units in hidden if isinstance(hidden, Sequence) else [hidden]:
        check_count(f"Each layer of {flag}", units, 1, 10**9)


def _parse_layers(text: str) -> list[Any]:
    return [number_or_word(units) for units in text.split(",")]


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(LossOptions):
    hidden: Sequence[int] | int = option(
        (100,), "N,M", "Units by layer [100].", _check_layers, _parse_layers
    )
    l2: float | None = number(None, "X", "The penalty on the weights.")
    epochs: int | None = count(None, "The most passes [until the loss levels off].")
    learning_rate: float = number(0.001, "RATE", "Adam's step size [0.001].", low=1e-12)

    @property
    def units(self) -> tuple[int, ...]:
        return tuple(self.hidden) if isinstance(self.hidden, Sequence) else (self.hidden,)
