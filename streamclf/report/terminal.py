"""Prints values and tables as plain text, never as markup or control characters.

Rich is imported late, since a job that prints JSON has no use for it.
"""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamclf.models.contract import ReportTable

MOST_ROWS = 40
_PIPE_WIDTH = 160


def printable(text: str) -> str:
    """Spell out control characters, so that data cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shown(value: Any) -> str:
    """Format a value for a person to read."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(shown, value))
    if isinstance(value, dict):
        return ", ".join(f"{printable(key)}: {shown(item)}" for key, item in value.items())
    return printable(str(value))


def _print(table: Any) -> None:
    """Print a Rich table without the padding that it leaves at the ends of lines."""
    from rich.console import Console

    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    console = Console(highlight=False, markup=False, width=width)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_line(text: str) -> None:
    print(shown(text))


def print_facts(facts: Mapping[str, Any]) -> None:
    """Names and values, less those that are empty."""
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in facts.items():
        if value is not None and value not in ({}, []):
            table.add_row(Text(shown(name)), Text(shown(value)))
    _print(table)


def print_table(contents: "ReportTable", most: int = MOST_ROWS) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    every = list(contents.rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(contents.header):
        numeric = any(type(row[index]) in (int, float) for row in every)
        table.add_column(Text(shown(name)), justify="right" if numeric else "left", overflow="fold")
    for row in every[:most]:
        table.add_row(*(Text(shown(cell)) for cell in row))
    print()
    print_line(contents.title)
    _print(table)
    if len(every) > most:
        print_line(f"... and {len(every) - most:,} more; --json has them all.")
