"""`--require` and `--html`, which several commands share."""

from typing import Annotated

from typer import Option

_REQUIRE = "Exit 4 unless this holds of the JSON. May be repeated."
Require = Annotated[list[str] | None, Option(metavar="'KEY OP NUMBER'", help=_REQUIRE)]
