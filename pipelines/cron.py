"""Run the daily job for today, or for the given days in order, and exit as streamclf does."""

import argparse
import json
import sys
import time
from datetime import UTC, date, datetime

if __package__:
    from .settings import EXAMPLE, Settings, SettingsError
    from .steps import STEPS, Result, StepError
else:  # run as a file, with pipelines/ on the path
    from pipelines.settings import EXAMPLE, Settings, SettingsError
    from pipelines.steps import STEPS, Result, StepError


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


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("streamclf-daily", description=__doc__)
    parser.add_argument("days", nargs="*", type=date.fromisoformat, metavar="YYYY-MM-DD")
    parser.add_argument("--step", choices=STEPS, help="run this step alone")
    parser.add_argument("--example", action="store_true", help="print settings to start from")
    options = parser.parse_args(arguments)
    if options.example:
        print(EXAMPLE.read_text(), end="")
        return 0
    try:
        settings = Settings.load()
    except SettingsError as error:
        parser.error(str(error))
    for day in sorted(options.days) or [datetime.now(UTC).date()]:
        for name in [options.step] if options.step else STEPS:
            try:
                result = run_step(name, settings, day)
            except StepError as error:
                print(f"{day} {name}: {error}", file=sys.stderr)
                return error.exit_code
            print(json.dumps({"day": str(day), "step": name, **result}), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
