"""Counts of the rows in which a value could not be computed, and became null."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True)
class WithFaults:
    """A task's summary, and the faults that it met."""

    summary: Any
    faults: Faults

    @staticmethod
    def of(summarise: Callable[[Any], Any], item: Any) -> WithFaults:
        with counting_faults() as faults:
            return WithFaults(summarise(item), faults)

    def merge(self, other: WithFaults) -> WithFaults:
        return WithFaults(self.summary.merge(other.summary), self.faults + other.faults)


def record(whole: str, by_part: Mapping[tuple[str, str], int]) -> None:
    if (counts := _counts.get()) is not None:
        counts.update({(whole, *key): rows for key, rows in by_part.items()})


def fault_warnings(counts: Faults, counted: bool = True) -> Iterator[str]:
    for (whole, part, cause), rows in sorted(counts.items()):
        within = "" if part == whole else f", in {whole[:200]!r},"
        many = f"{rows:,} row{'s' * (rows != 1)}" if counted else "some rows"
        yield f"{part[:200]!r}{within} is null in {many}: {cause}."
