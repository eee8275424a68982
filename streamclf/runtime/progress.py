"""The interface through which a job reports its progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Reports nothing. `report.progress.TerminalProgress` overrides it to print."""

    @contextmanager
    def stage(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        """Yields a function, safe on any thread, that is told each amount of work done."""
        yield lambda amount: None

    def tell(self, message: str) -> None:
        """Report a message at once, without waiting for the job's result."""
