"""Leaves out the files of failed Spark jobs, by Spark's records of what it committed."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote

from streamclf.errors import DataError, listing
from streamclf.sources.files.refusals import has_folder
from streamclf.stores import file_operations as files
from streamclf.stores.file_operations import FolderCache
from streamclf.stores.locations import Location

_STREAM_LOG = "_spark_metadata"
_BATCH_MARK = re.compile(r"_(started|committed)_((?:vacuum)?\d+)")
_TRANSACTION = re.compile(r"-tid-(\d+)-")
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError)


@dataclass
class _CommitRecord:
    folder: Location
    commits: Callable[[str], bool | None]  # a path below the folder; None if it cannot tell
    unseen: set[str]  # the names of committed files


class CommitFilter:
    """Decides which files Spark committed, and gathers warnings about the others."""

    def __init__(self) -> None:
        self._left_out: set[str] = set()
        self._unrecorded: set[str] = set()
        self._batches: dict[str, list[_CommitRecord]] = {}  # by folder
        self._streams: dict[str, list[_CommitRecord]] = {}
        self._applying: dict[tuple[str, str, bool], list[_CommitRecord]] = {}

    def passes(
        self, file: Location, root: str, cache: FolderCache, named: Location | None = None
    ) -> bool:
        """Whether to read a file. The search began in `root`; `named` is a link that led to it."""
        key = str(file).rpartition("/")[0], root, file.name.startswith("part-")
        if key not in self._applying:
            self._applying[key] = list(self._records(file, root, cache))
        for record in self._applying[key]:
            path = file.path.removeprefix(record.folder.path).lstrip("/")
            path = unquote(path) if file.is_web else path
            record.unseen.discard(path.rpartition("/")[2])
            verdict = record.commits(path)
            if verdict is None:
                self._unrecorded.add(str(named or file))
            elif not verdict:
                self._left_out.add(str(named or file))
                return False
        return True

    def warnings(self, searched: Collection[str]) -> Iterator[str]:
        """Yield the warnings, and refuse a folder in `searched` that has lost committed files."""
        if self._left_out:
            yield (
                f"Left out, as Spark's record (_committed_* or {_STREAM_LOG}) says that they were "
                f"never committed or were replaced: {listing(sorted(self._left_out), 3)}."
            )
        if self._unrecorded:
            yield (
                "Read, though Spark's _committed_* files beside them do not mention them: "
                f"{listing(sorted(self._unrecorded), 3)}. Check that they repeat no rows."
            )
        for folder, records in (*self._batches.items(), *self._streams.items()):
            if records and records[0].unseen and folder in searched:
                lost = listing(sorted(records[0].unseen), 3)
                fault = f"Spark committed files to {folder} that are no longer there: {lost}."
                if self._batches.get(folder) is records:  # a stream's old files often expire
                    raise DataError(
                        f"{fault} Restore them. To read only the files that are left, name them, "
                        "as with a pattern that ends in *.parquet."
                    )
                yield fault

    def _records(self, file: Location, root: str, cache: FolderCache) -> Iterator[_CommitRecord]:
        folder = file.parent
        # A folder may be huge, so it is listed for a single file only if that looks like Spark's.
        if folder.path in cache.listed or file.name.startswith("part-"):
            if (key := str(folder)) not in self._batches:
                known = cache.listed.get(folder.path)
                self._batches[key] = _batch_record(folder, known.files if known else _names(folder))
            yield from self._batches[key]
        while True:
            if (key := str(folder)) not in self._streams:
                known = cache.listed.get(folder.path)
                found = _STREAM_LOG in known.folders if known else has_folder(folder, _STREAM_LOG)
                self._streams[key] = [_stream_record(folder)] if found else []
            yield from self._streams[key]
            is_inner = len(folder.path) > max(len(root), 1) or "=" in folder.name
            if not is_inner or "/" not in folder.path:
                return
            folder = folder.parent


def _names(folder: Location) -> list[str]:
    try:
        return files.children(folder)
    except DataError:  # the right to read a file need not cover listing its folder
        return []


def _batch_record(folder: Location, names: Collection[str]) -> list[_CommitRecord]:
    """Read the files in which Databricks records each job's start, additions and removals."""
    marks = [mark for name in names if name[0] == "_" and (mark := _BATCH_MARK.fullmatch(name))]
    jobs, added, removed = {mark[2] for mark in marks}, set(), set()
    for file, data in _read([folder / mark[0] for mark in marks if mark[1] == "committed"]):
        try:
            changes = json.loads(data)
            added.update(changes["added"])
            removed.update(changes.get("removed", ()))
        except _MALFORMED:
            raise _unusable(file, "is not a list of added files") from None

    def commits(name: str) -> bool | None:
        if name in added or name in removed:
            return name not in removed
        job = _TRANSACTION.search(name)
        return False if job and job[1] in jobs else None

    return [_CommitRecord(folder, commits, added - removed)] if marks else []


def _stream_record(folder: Location) -> _CommitRecord:
    """Read a stream's log, which has a file for each batch; `N.compact` covers all up to N."""
    log = folder / _STREAM_LOG
    names = [name for name in files.children(log) if re.fullmatch(r"\d+(\.compact)?", name)]
    batches = {int(name.partition(".")[0]): name for name in sorted(names)}
    first = max((number for number in batches if "." in batches[number]), default=0)
    numbers = sorted(number for number in batches if number >= first)
    if numbers != list(range(first, first + len(numbers))):
        raise _unusable(log, "lacks some of its batches")
    actions: dict[str, str] = {}
    for file, data in _read([log / batches[number] for number in numbers]):
        try:
            version, *lines = data.splitlines()
            if version != b"v1":
                raise ValueError(version)
            entries = map(json.loads, filter(None, lines))
            actions |= {unquote(entry["path"]): entry.get("action", "add") for entry in entries}
        except _MALFORMED:
            raise _unusable(file, "is not a log of version 1") from None

    @cache
    def endings(depth: int) -> set[str]:
        """The last `depth` parts of each logged path, as the folder may have moved since."""
        added = (path for path, action in actions.items() if action == "add")
        return {"/".join(path.split("/")[-depth:]) for path in added}

    return _CommitRecord(folder, lambda path: path in endings(path.count("/") + 1), {*endings(1)})


def _read(records: list[Location]) -> Iterator[tuple[Location, bytes]]:
    contents = files.for_each(files.read_bytes, records, records[0]) if records else []
    return ((file, data or b"") for file, data in zip(records, contents, strict=True))


def _unusable(record: Location, fault: str) -> DataError:
    return DataError(
        f"Spark's record {record} {fault}, so the committed files cannot be told from the others. "
        "Restore it, or export the table with Spark to a new folder."
    )
