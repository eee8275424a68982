"""The options that choose the feature columns, and how they are encoded and scaled."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from streamclf.errors import UsageError
from streamclf.expressions.names import names
from streamclf.options import Options, check_choice, count, number, option, switch

TIME_PARTS = ("month", "weekday", "hour")
CROSS_BINS = 16  # the bins of a number in a cross, unless --bins is given
Names = tuple[str, ...]
# The sparse features that a model takes: weighted entries, plain counts, or None for none.
# "hashed" means weighted entries from hashed columns only, with sparse vectors made dense.
SparseUse = Literal["weights", "counts", "hashed"] | None


def _check_time_parts(flag: str, parts: Names) -> None:
    for part in parts:
        check_choice(flag, part, TIME_PARTS)


def as_strings(given: Any) -> Any:
    """Make a tuple of strings from a string, an iterable, or a mapping of names to expressions."""
    if isinstance(given, Mapping):
        return tuple(f"`{name}` = {text}" for name, text in given.items())
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def definition(text: Any) -> tuple[str, str]:
    """The name and the expression in one --derive."""
    form = r"\s*(?:`([^`]+)`|([^\W\d][\w.]*))\s*=(?!=)\s*(\S.*)"
    if not (match := isinstance(text, str) and re.fullmatch(form, text, re.DOTALL)):
        raise UsageError(
            f"--derive is NAME = EXPRESSION, as in 'log_amount = log1p(amount)'. {text!r} is not."
        )
    return match[1] or match[2], match[3]


def crosses(texts: Names) -> list[Names]:
    """Parse --cross texts such as a:b,c:d:e. A name in backticks may hold colons and commas."""
    found: dict[frozenset[str], Names] = {}
    for text in texts:
        listed = re.findall(r"(?:`[^`]*`|[^,])+", text) if isinstance(text, str) else []
        for cross in listed or [""]:
            tokens = [token.strip() for token in re.findall(r"(?:`[^`]*`|[^:])+", cross)]
            parts = tuple(t[1:-1] if re.fullmatch(r"(?s)`.*`", t) else t for t in tokens)
            if not len(parts) == len(set(parts)) > 1:
                raise UsageError(
                    f"--cross is two or more different columns, as in channel:device. {text!r} "
                    "is not."
                )
            found.setdefault(frozenset(parts), parts)
    return list(found.values())


def _check_derive(_: str, texts: Names) -> None:
    for text in texts:
        definition(text)


def _check_cross(_: str, texts: Names) -> None:
    crosses(texts)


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
    derive: Names = option(
        (), "'NAME = EXPR'", "Add a computed column.", _check_derive, as_strings, repeats=True
    )
    bins: int | None = count(None, "Also cut each number into N quantile bins.", low=2, high=1000)
    cross: Names = option(
        (),
        "A:B",
        "Add these columns' combination as a category.",
        _check_cross,
        as_strings,
        repeats=True,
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
        """The kind of sparse features that the model takes, or None if it takes none."""
        return None

    @property
    def scale_free(self) -> bool:
        """Whether the model depends only on the order of each number's values, as trees do."""
        return False


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(ColumnOptions):
    """The column options, and those for scaling and for random features."""

    standardize: bool = switch(True, "Leave numbers unscaled.")
    random_features: int | None = count(
        None, "least-squares, logistic: fit on N random RBF features."
    )
    bandwidth: float | None = number(
        None, "WIDTH", "The width of --random-features [from a sample].", low=1e-100
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.random_features is None and self.bandwidth is not None:
            raise UsageError("--bandwidth applies only with --random-features N.")
        if self.random_features and (self.hash or self.text):
            raise UsageError("--random-features takes no hashed columns (--hash, --text).")


def is_table(embedding: object) -> bool:
    """Whether --embedding gives a table of class vectors, rather than a built-in name or None."""
    if not isinstance(embedding, str):
        return embedding is not None
    takes_classes = embedding.partition(":")[0] in ("reduced-one-hot", "ordinal")
    return not (takes_classes or embedding in ("one-hot", "boolean"))
