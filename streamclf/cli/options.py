"""The arguments and flags that several commands share."""

from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    list[str],
    Argument(metavar="DATA...", help="Parquet files, folders, globs, Zarr groups, tables or URLs."),
]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model's folder.")]
ModelOut = Annotated[str, Option("--output", "-o", metavar="MODEL", help="The folder to write.")]

Where = Annotated[
    str | None, Option("--where", metavar="EXPR", help="The rows to use, such as 'month <= 8'.")
]
_VERSION = "A Delta table's version, or an Iceberg table's snapshot id [the current one]."
TableVersion = Annotated[int | None, Option("--table-version", metavar="N", help=_VERSION)]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace another job's output.")]

_LABEL = "A column, or a condition such as 'delay > 15'."
Label = Annotated[str, Option("--label", metavar="LABEL", help=_LABEL)]
MaybeLabel = Annotated[str | None, Option("--label", metavar="LABEL", help=_LABEL)]
Weight = Annotated[str | None, Option(metavar="COL", help="A column of row weights.")]
