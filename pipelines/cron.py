"""Run the daily job for today, or for the given days in order, and exit as streamclf does."""

import argparse
import json
import sys
import time
import traceback
from collections.abc import Collection, Iterator
from datetime import UTC, date, datetime
from pathlib import Path

if __package__:
    from . import status
    from .commands import INTERRUPTED, USAGE, Result, StepError
    from .settings import EXAMPLE, Settings, SettingsError
    from .steps import STEPS, TRAINING, rollback
else:  # run as a file, with pipelines/ on the path
    from pipelines import status
    from pipelines.commands import INTERRUPTED, USAGE, Result, StepError
    from pipelines.settings import EXAMPLE, Settings, SettingsError
    from pipelines.steps import STEPS, TRAINING, rollback


def run_step(name: str, settings: Settings, day: date) -> Result:
    for _ in range(settings.retries):
        try:
            return STEPS[name](settings, day)
        except StepError as error:
            if not error.is_passing:
                raise
            print(f"{day} {name}: {error}\nRetry in {settings.retry_seconds} s", file=sys.stderr)
            time.sleep(settings.retry_seconds)
    return STEPS[name](settings, day)


def run_day(
    settings: Settings, day: date, names: Collection[str] = STEPS
) -> Iterator[tuple[str, Result | StepError]]:
    """Yield each step's result or error. A failure skips only the later steps of training."""
    has_failed = False
    for name in STEPS:
        if name not in names or (has_failed and name in TRAINING):
            continue
        outcome: Result | StepError
        try:
            outcome = run_step(name, settings, day)
        except StepError as error:
            outcome = error
        except Exception:  # Even a bug in training must not stop the scoring.
            outcome = StepError(traceback.format_exc(), 1)
        has_failed |= isinstance(outcome, StepError)
        yield name, outcome


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.example:
        print(EXAMPLE.read_text(), end="")
        return 0
    if (options.json or options.html) and not options.status:
        parser.error("--json and --html go with --status.")
    if options.days and (options.status or options.rollback is not False):
        parser.error("--status takes no day, and --rollback takes one, after it.")
    try:
        settings = Settings.load()
        if options.status:
            _show_status(settings, options.json, options.html)
        elif options.rollback is not False:
            print(json.dumps({"step": "rollback", **rollback(settings, options.rollback)}))
        else:
            days = sorted(options.days) or [datetime.now(UTC).date()]
            return _run(settings, days, [options.step] if options.step else STEPS)
    except SettingsError as error:
        parser.error(str(error))
    except StepError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("streamclf-daily", description=__doc__)
    parser.add_argument("days", nargs="*", type=date.fromisoformat, metavar="YYYY-MM-DD")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--step", choices=STEPS, help="run this step alone")
    action.add_argument("--example", action="store_true", help="print settings to start from")
    action.add_argument("--status", action="store_true", help="show what happened on each day")
    action.add_argument(
        "--rollback",
        nargs="?",
        default=False,
        type=date.fromisoformat,
        metavar="DAY",
        help="score with that day's published model [the one before the present]",
    )
    parser.add_argument("--json", action="store_true", help="print the status as JSON")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the status as a page")
    return parser


def _run(settings: Settings, days: list[date], names: Collection[str]) -> int:
    """Return the exit code of the first step that failed."""
    code = 0
    for day in days:
        for name, outcome in run_day(settings, day, names):
            if not isinstance(outcome, StepError):
                print(json.dumps({"day": str(day), "step": name, **outcome}), flush=True)
                continue
            print(f"{day} {name}: {outcome}", file=sys.stderr)
            if outcome.exit_code == INTERRUPTED:
                return INTERRUPTED
            code = code or outcome.exit_code
    return code


def _show_status(settings: Settings, as_json: bool, page: Path | None) -> None:
    found = status.read(settings)
    if page:
        try:
            page.write_text(status.as_page(found), encoding="utf-8")
        except OSError as error:
            raise StepError(f"--html cannot be written: {error}", USAGE) from error
    print(json.dumps(found) if as_json else status.as_text(found))


if __name__ == "__main__":
    sys.exit(main())
