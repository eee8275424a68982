"""The options that several commands share, and how their texts are read."""

from typing import Annotated

from typer import Argument, Option

from streamclf.errors import UsageError

Data = Annotated[
    list[str],
    Argument(metavar="DATA...", help="Parquet files, folders, globs, Zarr groups or fsspec URLs."),
]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model's folder.")]
ModelOut = Annotated[str, Option("--output", "-o", metavar="MODEL", help="The folder to write.")]

Where = Annotated[
    str | None, Option("--where", metavar="EXPR", help="The rows to use, such as 'month <= 8'.")
]
Scheduler = Annotated[
    str | None,
    Option(metavar="WHICH", help="threads (the default), processes, or a scheduler's address."),
]
Workers = Annotated[
    int | None,
    Option(metavar="N", help="Threads or processes [all cores]; on a cluster, how many to await."),
]
MemoryLimit = Annotated[str | None, Option(metavar="SIZE", help="For each process, such as 2GB.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as one line of JSON.")]
Report = Annotated[str | None, Option(metavar="FILE", help="Write that JSON to a file too.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only warnings, errors and --json.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace another job's output.")]
Seed = Annotated[int, Option(metavar="N", help="For folds, samples and random starts.")]

_LABEL = "A column, or a condition such as 'delay > 15'."
Label = Annotated[str, Option("--label", metavar="LABEL", help=_LABEL)]
MaybeLabel = Annotated[str | None, Option("--label", metavar="LABEL", help=_LABEL)]
Names = list[str] | None
Features = Annotated[Names, Option(metavar="A,B,X*", help="Columns to use [every usable one].")]
Exclude = Annotated[Names, Option(metavar="A,B,X*", help="Columns not to use.")]
Categorical = Annotated[Names, Option(metavar="A,B", help="Numeric columns that are categories.")]
MaxLevels = Annotated[int, Option(metavar="N", help="Levels a column keeps; the rest are pooled.")]
TimeParts = Annotated[
    str, Option(metavar="PARTS", help="What a timestamp becomes, of month, weekday and hour.")
]
NoStandardize = Annotated[bool, Option("--no-standardize", help="Leave numbers unscaled.")]
Weight = Annotated[str | None, Option(metavar="COL", help="A column of row weights.")]
ClassWeight = Annotated[
    str | None, Option(metavar="balanced|A=1,B=4", help="Weights by class; 1 if not named.")
]
Positive = Annotated[
    str | None, Option(metavar="CLASS", help="The positive one of two classes [the last].")
]
Folds = Annotated[int | None, Option(metavar="N", help="Folds, where rows are held out [5].")]
Group = Annotated[str | None, Option(metavar="COL", help="Rows that share it share a fold.")]


def by_class(text: str | None, flag: str, word: str) -> str | dict[str, float] | None:
    """`a=1,b=4`, or the one word that may stand in its place."""
    if text is None or text == word:
        return text
    numbers: dict[str, float] = {}
    for entry in text.split(","):
        name, sign, number = entry.rpartition("=")
        if not sign or isinstance(value := number_or_word(number), str) or name in numbers:
            raise UsageError(
                f"{flag} is {word!r}, or a number for each class once, as in a=1,b=4. "
                f"{entry!r} is not."
            )
        numbers[name] = float(value)
    return numbers


def number_or_word(text: str) -> int | float | str:
    """A number where the text is one; the option's own check judges the rest."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text
