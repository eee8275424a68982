"""Whom a job tells how far it has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Says nothing. The terminal's own is in `report`."""

    @contextmanager
    def stage(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        """Yields a function, safe on any thread, that is told each amount of work done."""
        yield lambda amount: None

    def tell(self, message: str) -> None:
        """Something that cannot wait for the result."""
