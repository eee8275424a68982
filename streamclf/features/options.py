"""The options of φ."""

from dataclasses import dataclass
from typing import Literal

from streamclf.errors import UsageError
from streamclf.expressions.names import names
from streamclf.options import Options, check_choice, count, number, option, switch

TIME_PARTS = ("month", "weekday", "hour")
Names = tuple[str, ...]
# What a model wants in the slots of x, if it takes them: weighted entries, or plain counts.
SparseUse = Literal["weights", "counts"] | None


def _check_time_parts(flag: str, parts: Names) -> None:
    for part in parts:
        check_choice(flag, part, TIME_PARTS)


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(Options):
    """Which columns become features, and how."""

    features: Names | None = option(
        None, "A,B,X*", "Columns to use [every usable one].", parse=names, repeats=True
    )
    exclude: Names = option((), "A,B,X*", "Columns not to use.", parse=names, repeats=True)
    categorical: Names = option(
        (), "A,B", "Numeric columns that are categories.", parse=names, repeats=True
    )
    max_levels: int = count(1000, "Levels a column keeps; the rest are pooled [1000].")
    time_parts: Names = option(
        ("weekday", "hour"),
        "PARTS",
        "What a timestamp becomes, of month, weekday and hour [weekday,hour].",
        _check_time_parts,
        names,
    )
    hash: Names = option(
        (), "A,B", "Ids, or lists of tags, to hash into slots.", parse=names, repeats=True
    )
    text: Names = option(
        (), "A,B", "Text, whose words and pairs of words are hashed.", parse=names, repeats=True
    )
    hash_bits: int | None = count(None, "Hash into 2^N slots [20; fewer past 8 classes].", high=28)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hash_bits and not (self.hash or self.text):
            raise UsageError("--hash-bits applies only with --hash or --text.")

    @property
    def sparse_use(self) -> SparseUse:
        return None


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(ColumnOptions):
    standardize: bool = switch(True, "Leave numbers unscaled.")
    random_features: int | None = count(
        None, "least-squares, logistic: fit on N random RBF features."
    )
    bandwidth: float | None = number(None, "σ", "Their width [from a sample].", low=1e-100)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.random_features is None and self.bandwidth is not None:
            raise UsageError("--bandwidth applies only with --random-features N.")
        if self.random_features and (self.hash or self.text):
            raise UsageError("--random-features takes no hashed columns (--hash, --text).")


def is_table(embedding: object) -> bool:
    """Whether an embedding is the path of a table, rather than a built-in one or none."""
    if not isinstance(embedding, str):
        return embedding is not None
    takes_classes = embedding.partition(":")[0] in ("reduced-one-hot", "ordinal")
    return not (takes_classes or embedding in ("one-hot", "boolean"))
