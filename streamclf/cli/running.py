"""What every command does around its job: signals, errors, exit codes and the result."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import typer

from streamclf.cli.signals import STOPPED, interruptible
from streamclf.errors import DataError, LimitError, StreamclfError

if TYPE_CHECKING:
    from streamclf.results import Result
    from streamclf.rows.selection import Selection
    from streamclf.runtime.runtime import RunOptions


@dataclass(frozen=True)
class Reporting:
    as_json: bool
    report: str | None
    quiet: bool

    def execution(
        self, scheduler: str | None, workers: int | None, memory_limit: str | None
    ) -> RunOptions:
        from streamclf.report.progress import TerminalProgress
        from streamclf.runtime.progress import Progress
        from streamclf.runtime.runtime import RunOptions

        progress = Progress() if self.quiet else TerminalProgress()
        return RunOptions(scheduler, workers, memory_limit, progress)

    def finish(self, result: Result, print_result: Callable[[Result], None]) -> None:
        """Warnings first, so that the JSON is the last thing printed."""
        for warning in result.warnings:
            say(f"Warning: {warning}")
        if self.report is not None:
            from streamclf.outputs.single_file import write_file

            write_file(self.report, (result.to_json() + "\n").encode())
        with _printing():
            if self.as_json:
                print(result.to_json())
            elif not self.quiet:
                print_result(result)


@contextmanager
def running(
    as_json: bool,
    report: str | None,
    quiet: bool,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> Iterator[Reporting]:
    """Turns our errors into a message and an exit code. `--report` must miss these paths."""
    try:
        with interruptible():
            _import_arrow_without_pandas()
            if report is not None:
                from streamclf.outputs.single_file import check_writable

                check_writable(report, inputs, outputs=outputs)
            yield Reporting(as_json, report, quiet)
    except StreamclfError as error:
        say(f"Error: {error}")
        raise typer.Exit(error.exit_code) from None
    except MemoryError:
        say("Error: the machine ran out of memory. Give a lower --memory-limit or fewer --workers.")
        raise typer.Exit(LimitError.exit_code) from None
    except KeyboardInterrupt as interrupt:
        say(STOPPED)
        raise typer.Exit(128 + (interrupt.args or [signal.SIGINT])[0]) from None


def dataset(paths: Sequence[str], where: str | None) -> Selection:
    from streamclf.rows.selection import Selection

    return Selection.of_paths(paths, where)


def say(message: str) -> None:
    from streamclf.report.text import printable
    from streamclf.stores.redaction import redact

    print("\n".join(map(printable, redact(message).split("\n"))), file=sys.stderr, flush=True)


@contextmanager
def _printing() -> Iterator[None]:
    """A reader that leaves early, as `head` does, does not change the job's exit code."""
    try:
        yield
        print(end="", flush=True)
    except (OSError, SystemExit) as error:  # Rich turns a broken pipe into an exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise DataError(
                f"The job is done, but its result cannot be printed: {error.strerror}. "
                "Send the standard output elsewhere."
            ) from error


def _import_arrow_without_pandas() -> None:
    """pyarrow imports pandas, if it can, at its first array: a third of a second for nothing.

    It looks once and remembers, so pandas is hidden for that one look.
    """
    if "pandas" in sys.modules or "pyarrow" in sys.modules:
        return
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        import pyarrow

        pyarrow.array([0]).to_numpy()
    finally:
        sys.meta_path.remove(finder)


class _NoPandas:
    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
