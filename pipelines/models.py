"""The folder `models`, on a disk or an object store.

days/DAY holds that day's work, published/DAY a model that passed its gate, and history/DAY a small
JSON record of each step. published/latest is the model in use.
"""

import fcntl
import json
import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from .commands import UNUSABLE, Result, StepError, store_faults
from .days import days_named

_MANIFEST = "manifest.json"
_UNREACHABLE = "The models cannot be read or written"
History = dict[date, dict[str, Result]]


class Models:
    """Names are paths within the folder. A model is whole once it has its manifest."""

    def __init__(self, url: str) -> None:
        with store_faults(_UNREACHABLE):
            self.store, self.root = fsspec.url_to_fs(
                url.rstrip("/"), skip_instance_cache=True, use_listings_cache=False
            )
        self._url, self.is_local = url.rstrip("/"), isinstance(self.store, LocalFileSystem)

    def url(self, name: str) -> str:
        return f"{self._url}/{name}"

    @store_faults(_UNREACHABLE)
    def exists(self, name: str) -> bool:
        return bool(self.store.exists(f"{self.root}/{name}"))

    def is_model(self, name: str) -> bool:
        return self.exists(f"{name}/{_MANIFEST}")

    def read(self, name: str) -> Result:
        with store_faults(_UNREACHABLE):
            path = f"{self.root}/{name}"
            return json.loads(self.store.cat_file(path)) if self.exists(name) else {}

    def write(self, name: str, value: Result) -> None:
        self._put(f"{self.root}/{name}", json.dumps(value).encode())

    @store_faults(_UNREACHABLE)
    def remove(self, name: str) -> None:
        if self.is_model(name):  # A half-deleted model must not look whole.
            self.store.rm_file(f"{self.root}/{name}/{_MANIFEST}")
        if self.exists(name):
            self.store.rm(f"{self.root}/{name}", recursive=True)

    @store_faults(_UNREACHABLE)
    def copy(self, model: str, to: str) -> None:
        """Copy the arrays, then swap the manifest, and then remove what an older model left."""
        source, target = f"{self.root}/{model}", f"{self.root}/{to}"
        names = {path.removeprefix(source) for path in self.store.find(source)}
        names = {name for name in names if "/." not in name}
        for name in names - {f"/{_MANIFEST}"}:
            self._make_parent(target + name)
            self.store.cp_file(source + name, target + name)
        self._put(f"{target}/{_MANIFEST}", self.store.cat_file(f"{source}/{_MANIFEST}"))
        for path in self.store.find(target):
            if path.removeprefix(target) not in names:
                self.store.rm_file(path)

    @store_faults(_UNREACHABLE)
    def days(self, folder: str) -> list[date]:
        paths = self.store.ls(f"{self.root}/{folder}", detail=False) if self.exists(folder) else []
        return days_named(posixpath.basename(path.rstrip("/")) for path in paths)

    def record(self, day: date, name: str) -> Result:
        return self.read(f"history/{day}/{name}.json")

    def set_record(self, day: date, name: str, value: Result | None) -> None:
        if value is None:
            self.remove(f"history/{day}/{name}.json")
        else:
            self.write(f"history/{day}/{name}.json", value)

    @store_faults(_UNREACHABLE)
    def history(self, name: str = "*") -> History:
        """Each day's records by name, oldest day first."""
        found: History = {}
        paths = sorted(
            path
            for path in self.store.find(f"{self.root}/history")
            if Path(path).match(f"{name}.json")
        )
        texts = self.store.cat_ranges(paths, None, None, on_error="raise") if paths else []
        for path, text in zip(map(Path, paths), texts, strict=True):
            for day in days_named([path.parent.name]):
                found.setdefault(day, {})[path.stem] = json.loads(text)
        return found

    def newest_trained(self, last: date) -> date | None:
        days = (day for day in reversed(self.days("days")) if day <= last)
        return next((day for day in days if self.is_model(f"days/{day}/trained")), None)

    def latest(self) -> date | None:
        """The day that `latest` names."""
        link = Path(self.root, "published", "latest")
        if not self.is_local:
            name = self.read("published/latest.json").get("day")
        else:
            name = link.resolve().name if os.path.lexists(link) else None
        if name and not days_named([name]):
            message = f"{link} must be a link to a day's folder beside it. Remove it, and run "
            raise StepError(message + "`streamclf-daily --rollback DAY`.", UNUSABLE)
        return date.fromisoformat(name) if name else None

    def in_use(self, day: date) -> date | None:
        """The day of the model that scores `day`: `latest`, or for a backfill an earlier one."""
        latest = self.latest()
        for each in reversed(self.days("published")):
            if each > min(day, latest or day) or not self.is_model(f"published/{each}"):
                continue
            if each == latest or not self.record(each, "withdrawn"):
                return each
        return None

    @store_faults(_UNREACHABLE)
    def point_latest(self, day: date) -> None:
        """The models that `latest` has been moved back over are withdrawn, also from backfills."""
        back_to = min(day, self.latest() or day)
        for each in self.days("published"):
            if each > back_to and each != day:
                self.set_record(each, "withdrawn", {"for": str(back_to)})
        self.set_record(day, "withdrawn", None)
        if self.is_local:
            link = Path(self.root, "published", ".latest")
            link.unlink(missing_ok=True)
            link.symlink_to(str(day))
            link.replace(link.with_name("latest"))
        else:  # A store has no links.
            self.copy(f"published/{day}", "published/latest")
            self.write("published/latest.json", {"day": str(day)})

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """On a disk, jobs take turns to change published/."""
        if not self.is_local:
            yield
            return
        with store_faults(_UNREACHABLE):
            self._make_parent(path := f"{self.root}/published/.lock")
            with open(path, "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield

    @store_faults(_UNREACHABLE)
    def _put(self, path: str, content: bytes) -> None:
        self._make_parent(path)
        if self.is_local:  # A kill must not leave half a file.
            staged = Path(path).with_name(f".{uuid.uuid4().hex}")
            staged.write_bytes(content)
            staged.replace(path)
        else:
            self.store.pipe_file(path, content)

    def _make_parent(self, path: str) -> None:
        if self.is_local:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
