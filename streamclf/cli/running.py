"""What every command does around its job: signals, errors, exit codes and the result."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from streamclf.errors import RESUMES, DataError, LimitError, StreamclfError, UsageError
from streamclf.expressions.names import names

if TYPE_CHECKING:
    from streamclf.results import Result
    from streamclf.rows.selection import Selection
    from streamclf.runtime.progress import Progress
    from streamclf.runtime.runtime import RunOptions

_WHERE = "The rows to use, such as 'month <= 8'."
_NEW_WHERE = "The rows to use from the new files [the model's last filter]."
_VERSION = "A Delta table's version, or an Iceberg table's snapshot id [the current one]."
_LABELS = "Another table, whose columns the label and weight may read."
_ON = "The columns that match a row to its row in the labels' table."
_ENCODING = "The encoding of CSV and JSON Lines, such as cp1252 or utf-16 [utf-8]."
_ALONG = "The dimensions of a cube whose cells are rows [the model's, or the label's]."
_QUIET = "Print only warnings, errors and --json."
_SCHEDULER = "threads (the default), processes, or a scheduler's address."
_WORKERS = "Threads or processes [all cores]; on a cluster, how many to await."
_MEMORY = "The memory for each process, such as 2GB [four fifths of what there is]."
STOPPED = "Stopped. No output is half written."
_GRACE_SECONDS = 5.0


@dataclass(frozen=True)
class RowFlags:
    """The flags that choose rows from DATA."""

    where: Annotated[str | None, Option("--where", metavar="EXPR", help=_WHERE)] = None
    table_version: Annotated[int | None, Option(metavar="N", help=_VERSION)] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help=_ENCODING)] = None
    rows_along: Annotated[list[str] | None, Option(metavar="DIM[,DIM]", help=_ALONG)] = None

    def select(self, paths: Sequence[str]) -> "Selection":
        from streamclf.rows.selection import Selection

        rows = Selection.of_paths(paths, self.where, self.table_version, self.encoding)
        return replace(rows, rows_along=names(self.rows_along))


@dataclass(frozen=True)
class LabelledRowFlags(RowFlags):
    """The flags that choose rows from DATA, and join labels to them."""

    labels: Annotated[str | None, Option(metavar="TABLE", help=_LABELS)] = None
    on: Annotated[list[str] | None, Option(metavar="KEY[,KEY]", help=_ON)] = None

    def select(self, paths: Sequence[str]) -> "Selection":
        flags = RowFlags(encoding=self.encoding)
        table = None if self.labels is None else flags.select([self.labels])
        return super().select(paths).with_labels(table, names(self.on))

    @property
    def files(self) -> list[str]:
        return [self.labels] if self.labels else []


@dataclass(frozen=True)
class NewRowFlags(LabelledRowFlags):
    where: Annotated[str | None, Option("--where", metavar="EXPR", help=_NEW_WHERE)] = None


@dataclass(frozen=True)
class ReportFlags:
    """The flags of every command."""

    as_json: Annotated[bool, Option("--json", help="Print the result as one line of JSON.")] = False
    report: Annotated[str | None, Option(metavar="FILE", help="Write that JSON to a file.")] = None
    quiet: Annotated[bool, Option("--quiet", "-q", help=_QUIET)] = False

    def progress(self) -> "Progress":
        from streamclf.report.progress import TerminalProgress
        from streamclf.runtime.progress import Progress

        return Progress() if self.quiet else TerminalProgress()

    def finish(self, result: "Result", print_result: Callable[..., None]) -> None:
        """Print the warnings and then the result, so that the JSON is the last thing printed."""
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


@dataclass(frozen=True)
class RunFlags(ReportFlags):
    """The flags of a command that reads data."""

    scheduler: Annotated[str | None, Option(metavar="WHICH", help=_SCHEDULER)] = None
    workers: Annotated[int | None, Option(metavar="N", help=_WORKERS)] = None
    memory_limit: Annotated[str | None, Option(metavar="SIZE", help=_MEMORY)] = None

    def options(self) -> "RunOptions":
        from streamclf.runtime.runtime import RunOptions

        return RunOptions(self.scheduler, self.workers, self.memory_limit, self.progress())


@contextmanager
def running(
    run: ReportFlags, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> Iterator[None]:
    """Turn errors and signals into a message and an exit code, and check `--report` first.

    `inputs` and `outputs` are the job's paths, which the report must not replace.
    """
    try:
        with interruptible():
            _import_libraries()
            if run.report is not None:
                from streamclf.outputs.single_file import check_writable

                check_writable(run.report, inputs, outputs=outputs)
            yield
    except StreamclfError as error:
        say(f"Error: {error}")
        raise typer.Exit(error.exit_code) from None
    except MemoryError:
        say("Error: the machine ran out of memory. Give a lower --memory-limit or fewer --workers.")
        raise typer.Exit(LimitError.exit_code) from None
    except KeyboardInterrupt as interrupt:
        saved = RESUMES in getattr(interrupt, "__notes__", ())
        say(f"{STOPPED} {RESUMES if saved else 'The same command runs the job again.'}")
        raise typer.Exit(128 + (interrupt.args or [signal.SIGINT])[0]) from None


def page_writer(
    url: str | None, report: str | None, inputs: Sequence[str], outputs: Sequence[str] = ()
) -> Callable[[Callable[[], str]], None]:
    """Check the path of `--html` before the work, and return a function that writes the page."""
    if url is None:
        return lambda make: None
    from streamclf.outputs.guards import resolve
    from streamclf.outputs.single_file import check_writable, write_file

    check_writable(url, inputs, outputs=outputs)
    if report is not None and str(resolve(report)) == str(resolve(url)):
        raise UsageError("--html and --report name the same file. Give each its own.")
    return lambda make: write_file(url, make().encode())


def say(message: str) -> None:
    """Print to standard error, without secrets or control characters."""
    from streamclf.report.terminal import printable
    from streamclf.stores.redaction import redact

    print("\n".join(map(printable, redact(message).split("\n"))), file=sys.stderr, flush=True)


@contextmanager
def _printing() -> Iterator[None]:
    """Ignore a reader that leaves early, as `head` does, so that the exit code is the job's."""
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


def _import_libraries() -> None:
    """Import what every job needs, and then start the garbage collector that `main` stopped.

    pyarrow would load pandas at its first array, and Dask jinja2 for notebooks, in 0.4 s together.
    Each tries once and remembers the outcome, so the two are hidden only for that attempt.
    """
    if "pyarrow" not in sys.modules:
        sys.meta_path.insert(0, finder := _Unneeded())
        try:
            import_module("pyarrow").array([0]).to_numpy()
            import_module("streamclf.fitted.storing")
        finally:
            sys.meta_path.remove(finder)
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


class _Unneeded:
    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name in ("pandas", "jinja2"):
            raise ModuleNotFoundError(name)


class LeanLightGBM:
    """Hides scikit-learn and pandas while LightGBM is imported, which saves over a second.

    LightGBM loads them only for interfaces that no command uses.
    """

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        probing = sys.modules.get("lightgbm.compat")
        if name in ("sklearn", "pandas") and probing and not hasattr(probing, "PANDAS_INSTALLED"):
            raise ModuleNotFoundError(name)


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
        said = f"{STOPPED} The same command resumes from any work that was saved.\n"
        show_cursor = "\x1b[?25h\n" if os.isatty(2) else ""  # A progress bar hides it.
        os.write(2, (show_cursor + said).encode())
        if scratch := sys.modules.get("streamclf.sources.files.scratch"):
            scratch.remove_all()
    finally:
        os._exit(128 + number)
