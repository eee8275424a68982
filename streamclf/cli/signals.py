"""Ctrl-C and SIGTERM end a command within seconds, whatever its tasks are doing."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOPPED = "Stopped. No output is half written."
_GRACE_SECONDS = 5.0


@contextmanager
def interruptible() -> Iterator[None]:
    """A signal raises `KeyboardInterrupt(number)`, so that the job can stop in order.

    A task inside a long kernel cannot be stopped. After a grace period, or on a second signal,
    the process ends at once, which outputs survive as they survive `kill -9`.
    """
    timers: list[threading.Timer] = []

    def interrupt(number: int, frame: Any) -> None:
        if timers:
            _end_now(number)
        timers.append(threading.Timer(_GRACE_SECONDS, _end_now, [number]))
        timers[0].start()
        raise KeyboardInterrupt(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if is_main else []
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for timer in timers:
            timer.cancel()


def _end_now(number: int) -> None:
    try:
        # A progress bar hides the cursor.
        said = f"{STOPPED} The same command resumes from any work that was saved.\n"
        os.write(2, b"\x1b[?25h\n" * os.isatty(2) + said.encode())
    finally:
        os._exit(128 + number)
