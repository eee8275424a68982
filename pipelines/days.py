"""The days of the data and of the scores, as arguments for a command."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import date, timedelta
from functools import cached_property
from pathlib import PurePosixPath

import fsspec

from .commands import PASSING_FAULT, StepError, store_faults, streamclf
from .settings import Settings

ONE_DAY = timedelta(1)
_UNLISTED = "The data cannot be listed"


def days_named(names: Iterable[str]) -> list[date]:
    """The names that are dates, in order."""
    days = set()
    for name in names:
        with suppress(ValueError):
            days.add(date.fromisoformat(name))
    return sorted(days)


def span(first: date, last: date) -> list[date]:
    return [first + timedelta(n) for n in range((last - first).days + 1)]


class Days:
    """A folder with a partition a day, or a table with a column of dates or times."""

    def __init__(self, settings: Settings, url: str) -> None:
        self.settings, self.url, self.key = settings, url, settings.partition_key
        self.column = "`" + self.key.replace("`", "``") + "`"

    @cached_property
    def is_table(self) -> bool:
        name = self.url.rstrip("/")
        if name.startswith("iceberg://") or name.endswith((".metadata.json", ".delta")):
            return True
        with store_faults(_UNLISTED):
            store, root = fsspec.url_to_fs(name, skip_instance_cache=True)
            return bool(
                store.exists(f"{root}/_delta_log") or store.glob(f"{root}/metadata/*.metadata.json")
            )

    @cached_property
    def partitions(self) -> list[date]:
        """The days whose folder holds a visible file."""
        with store_faults(_UNLISTED):
            store, root = fsspec.url_to_fs(self.url.rstrip("/"), skip_instance_cache=True)
            # A deeper glob would take a partition that cannot be listed for an empty one.
            folders = store.glob(f"{root}/{self.key}=*")
            held = {PurePosixPath(folder): store.ls(folder, detail=False) for folder in folders}
        return days_named(
            folder.name.rpartition("=")[2]
            for folder, paths in held.items()
            if any(p.parent == folder and p.name[0] not in "._" for p in map(PurePosixPath, paths))
        )

    def path(self, day: date) -> str:
        return f"{self.url.rstrip('/')}/{self.key}={day}"

    def has(self, first: date, last: date) -> bool:
        """Whether any of these days has arrived."""
        if not self.is_table:
            return any(first <= day <= last for day in self.partitions)
        probe = ["--where", self._between(first, last), "--exclude", "*"]
        return bool(streamclf(self.settings, "inspect", self.url, *probe)["rows"])

    def late(self, day: date) -> StepError:
        return StepError(f"There is no {self.key}={day} yet.", PASSING_FAULT)

    def of(self, day: date, where: str | None = None) -> list[str]:
        return self.between(day, day, where)

    def between(
        self, first: date, last: date, where: str | None = None, but: Collection[date] = ()
    ) -> list[str]:
        """The arguments that give a command those days' rows."""
        if not self.is_table:
            days = [day for day in self.partitions if first <= day <= last and day not in but]
            if not days:
                raise self.late(last)
            return [*map(self.path, days), *(["--where", where] if where else [])]
        conditions = [self._between(first, last), *([f"({where})"] if where else [])]
        for start in sorted(day for day in but if day - ONE_DAY not in but):
            end = start
            while end + ONE_DAY in but:
                end += ONE_DAY
            conditions.append(f"not ({self._between(start, end)})")
        return [self.url, "--where", " and ".join(conditions)]

    def _between(self, first: date, last: date) -> str:
        """It suits a column of dates, of timestamps or of ISO text."""
        start = [f"{self.column} >= '{first}'"] if first > date.min else []
        end = [f"{self.column} < '{last + ONE_DAY}'"] if last < date.max else []
        return " and ".join(start + end)
