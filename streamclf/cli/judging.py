"""`--require` and `--html`, which several commands share."""

from collections.abc import Callable, Sequence
from typing import Annotated

from typer import Option

from streamclf.errors import UsageError

_REQUIRE = "Exit 4 unless this holds of the JSON. May be repeated."
Require = Annotated[list[str] | None, Option(metavar="'KEY OP NUMBER'", help=_REQUIRE)]
Html = Annotated[str | None, Option(metavar="FILE", help="Write a page with tables and charts.")]


def page_writer(
    url: str | None, report: str | None, inputs: Sequence[str], outputs: Sequence[str] = ()
) -> Callable[[Callable[[], str]], None]:
    """Refuses a bad path now, before the work. The page is made only if it was asked for."""
    if url is None:
        return lambda make: None
    from streamclf.outputs.guards import resolve
    from streamclf.outputs.single_file import check_writable, write_file

    check_writable(url, inputs, outputs=outputs)
    if report is not None and str(resolve(report)) == str(resolve(url)):
        raise UsageError("--html and --report name the same file. Give each its own.")
    return lambda make: write_file(url, make().encode())
