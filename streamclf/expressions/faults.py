"""Counts of the rows in which a value could not be computed, and became null."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

# By the expression's text, the failing part's text and the cause.
Faults = Counter[tuple[str, str, str]]
# Filters run deep inside the readers, whose batches may not survive them to carry a count.
_counts: ContextVar[Faults | None] = ContextVar("faults", default=None)


@contextmanager
def counting_faults() -> Iterator[Faults]:
    """Gathers those of this thread's evaluations, apart from any outer count."""
    counts: Faults = Counter()
    token = _counts.set(counts)
    try:
        yield counts
    finally:
        _counts.reset(token)


def record(whole: str, by_part: Mapping[tuple[str, str], int]) -> None:
    if (counts := _counts.get()) is not None:
        counts.update({(whole, *key): rows for key, rows in by_part.items()})


def fault_warnings(counts: Mapping[tuple[str, str, str], int]) -> Iterator[str]:
    for (whole, part, cause), rows in sorted(counts.items()):
        within = "" if part == whole else f", in {whole[:200]!r},"
        yield f"{part[:200]!r}{within} is null in {rows:,} row{'s' * (rows != 1)}: {cause}."
