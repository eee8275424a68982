"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from streamclf.report.terminal import printable
from streamclf.runtime.progress import Progress

_LEAST_LOG_GAP, _MOST_LOG_GAP = 10.0, 60.0  # seconds
_LEAST_PERCENT, _LEAST_SECONDS = 10, 3.0  # before the time left is estimated


class _Meter:
    """How far one stage has come."""

    def __init__(self, total: int, unit: str) -> None:
        self.total, self.unit, self.done = total, unit, 0
        self._start = monotonic()
        self._seconds_at = [0.0]  # when each whole percent was reached

    def add(self, amount: int) -> None:
        self.done += amount
        percent = min(100 * self.done // max(self.total, 1), 100)
        self._seconds_at += [monotonic() - self._start] * (percent + 1 - len(self._seconds_at))

    def __str__(self) -> str:
        seconds = max(monotonic() - self._start, 1e-6)
        # Tasks differ in length and trees stop early, so only rows have a meaningful rate.
        if self.unit != "rows":
            return f"{self.done:,} of {self.total:,} {self.unit}, {seconds:.0f} s"
        percent, rate = len(self._seconds_at) - 1, self.done / seconds
        text = f"{percent}% of {self.total:,} rows, {rate:,.0f} rows/s"
        # The rate is steady if the first half of the rows so far took about half of the time.
        is_steady = 0.4 <= self._seconds_at[percent // 2] / seconds <= 0.6
        if is_steady and _LEAST_PERCENT <= percent < 100 and seconds >= _LEAST_SECONDS:
            left = timedelta(seconds=round((self.total - self.done) / rate))
            return f"{text}, about {left} left in this pass"
        return f"{text}, {seconds:.0f} s"


class TerminalProgress(Progress):
    def __init__(self) -> None:
        self._start = self._logged = monotonic()

    @contextmanager
    def stage(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        meter, lock = _Meter(total, unit), threading.Lock()
        with (_bar if sys.stderr.isatty() else self._log)(title, meter) as update:

            def advance(amount: int) -> None:
                with lock:
                    meter.add(amount)
                    update()

            yield advance

    def tell(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)

    @contextmanager
    def _log(self, title: str, meter: _Meter) -> Iterator[Callable[[], None]]:
        """Print no line for a quick job, and lines at growing gaps for a long one."""

        def update() -> None:
            gap = min(max((self._logged - self._start) / 2, _LEAST_LOG_GAP), _MOST_LOG_GAP)
            if monotonic() - self._logged >= gap:
                self._logged = monotonic()
                self.tell(f"{title}: {meter}")

        yield update


@contextmanager
def _bar(title: str, meter: _Meter) -> Iterator[Callable[[], None]]:
    """Show a bar that is erased when its stage ends."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description:<18}", markup=False),
        progress.BarColumn(20),
        progress.TextColumn("{task.fields[meter]}", markup=False),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=meter.total, meter=meter)
        yield lambda: bar.update(task, completed=meter.done)
