"""Progress on standard error: bars on a terminal, and plain lines in a log."""

import math
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from streamclf.report.terminal import printable
from streamclf.runtime.progress import Progress

_LOG_SECONDS = 5.0


class _PassProgress:
    def __init__(self, total: int, unit: str) -> None:
        self.total, self.unit, self.done = total, unit, 0
        self.start = time.monotonic()
        self.lock = threading.Lock()

    def __str__(self) -> str:
        seconds = max(time.monotonic() - self.start, 1e-6)
        rate, share = self.done / seconds, self.done / self.total if self.total else 1
        left = timedelta(seconds=round((self.total - self.done) / rate)) if rate else "?"
        ending = f"{seconds:.1f} s" if self.done >= self.total else f"{left} left"
        speed = f"{rate:,.{0 if rate >= 100 else 1}f} {self.unit}/s"
        return f"{share:.0%} of {self.total:,} {self.unit}, {speed}, {ending}"


class TerminalProgress(Progress):
    def __init__(self) -> None:
        self._logged: dict[str, float] = {}  # when each kind of stage last got a line

    @contextmanager
    def stage(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        meter = _PassProgress(total, unit)
        with (_bar if sys.stderr.isatty() else self._log)(title, meter) as update:

            def advance(amount: int) -> None:
                with meter.lock:
                    meter.done += amount
                    update()

            yield advance

    def tell(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)

    @contextmanager
    def _log(self, title: str, meter: _PassProgress) -> Iterator[Callable[[], None]]:
        """A line every few seconds, and one at the end, unless many such passes come quickly."""
        kind = re.sub(r"[\d.,]+", "", title)

        def log(if_silent_since: float) -> None:
            if time.monotonic() - if_silent_since > _LOG_SECONDS:
                self._logged[kind] = time.monotonic()
                self.tell(f"{title}: {meter}")

        def update() -> None:
            if meter.done < meter.total:
                log(max(meter.start, self._logged.get(kind, meter.start)))

        yield update
        log(min(meter.start, self._logged.get(kind, -math.inf)))


@contextmanager
def _bar(title: str, meter: _PassProgress) -> Iterator[Callable[[], None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description:<18}", markup=False),
        progress.BarColumn(20),
        progress.TextColumn("{task.fields[meter]}", markup=False),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:
        task = bars.add_task(title, total=meter.total, meter=meter)
        yield lambda: bars.update(task, completed=meter.done)
