"""From paths, folders, globs and URLs to the inputs that they name, in a fixed order."""

from __future__ import annotations

import glob
import os
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from streamclf.errors import DataError, UsageError, listing
from streamclf.sources.files import globs, hive, refusals
from streamclf.sources.files.contract import Keys
from streamclf.stores.locations import Location, attempt

# Notes and job records that people and tools leave beside the data. They are skipped aloud.
_NOTES = (".md", ".txt", ".rst", ".json", ".yaml", ".yml", ".toml", ".xml", ".html", ".log", ".sql")
_MOST_PROBED = 8  # folders on a store; past it, one listing of them all is quicker
_SIDE_SUFFIXES = (".crc", "_$folder$")


class Found(NamedTuple):
    location: Location
    format: str
    keys: Keys


class _Folder(NamedTuple):
    files: Collection[str]
    folders: Collection[str]
    links: Collection[str] = ()


def find_inputs(
    paths: Sequence[str], markers: Mapping[str, Collection[str]]
) -> tuple[list[Found], list[str]]:
    """The inputs and any warnings.

    `markers` has, for each format, the files that mark a folder as one input of that format;
    plain files are of the format that has none.
    """
    if not paths:
        raise UsageError("No data was given. Name Parquet files, folders, globs or Zarr groups.")
    finder = _Finder(markers)
    inputs: dict[str, Found] = {}
    repeated = []
    for path in paths:
        for found in sorted(finder.expand(path), key=lambda each: os.fsencode(each.location.path)):
            if inputs.setdefault(finder.identity(found.location), found) is not found:
                repeated.append(str(found.location))
    warnings = []
    if repeated:
        warnings.append(f"Given more than once, and read only once: {listing(repeated, 3)}.")
    if finder.skipped:
        warnings.append(f"Skipped, as they are not data: {listing(sorted(finder.skipped), 3)}.")
    return list(inputs.values()), warnings


def is_side_file(name: str) -> bool:
    hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return hidden or name.endswith(_SIDE_SUFFIXES)


def is_note(name: str) -> bool:
    return name.lower().endswith(_NOTES)


class _Finder:
    def __init__(self, markers: Mapping[str, Collection[str]]) -> None:
        self.markers = markers
        self.file_format = next(name for name, marks in markers.items() if not marks)
        self.skipped: set[str] = set()
        self.cleared: set[str] = set()  # folders that are known to be in no table
        self.links: set[str] = set()
        self.real_folders: dict[str, str] = {}
        self.listed: dict[str, _Folder] = {}  # a remote tree, fetched in one listing

    def expand(self, path: str) -> list[Found]:
        if not os.fspath(path):
            raise UsageError("A data path is empty. Name a file, a folder, a glob or a URL.")
        location = Location.parse(path)
        self.listed = {}
        kind = _kind(location)
        if kind is not None:  # so a name with brackets is itself before it is a pattern
            found = list(self.named(location, kind, location.path))
        elif glob.has_magic(location.path):
            found = self.matches(location)
        else:
            raise DataError(f"There is no file or folder {location}. Check the path.")
        if not found:
            raise DataError(
                f"There is no Parquet file or Zarr group at {location}. Check the path."
            )
        return found

    def identity(self, location: Location) -> str:
        """A text that is the same however the input was reached."""
        if not location.is_local:
            return str(location)
        if location.path in self.links:
            return os.path.realpath(location.path)
        folder, _, name = location.path.rpartition("/")
        if folder not in self.real_folders:
            self.real_folders[folder] = os.path.realpath(folder or "/").rstrip("/")
        return f"{self.real_folders[folder]}/{name}"

    def matches(self, pattern: Location) -> list[Found]:
        root, parts = globs.split(pattern)
        matched = globs.match(root, parts)
        if not root.is_local and len(set(map(posixpath.dirname, matched))) > _MOST_PROBED:
            self.listed = _tree(root)
        found: list[Found] = []
        taken: set[str] = set()  # `**` matches a folder and also all that is in it
        for path, kind in sorted(matched.items()):
            location = root.at(path)
            below = path[len(root.path) :].split("/")
            hidden = any(is_side_file(part) and part not in parts for part in below)
            if hidden or not taken.isdisjoint(_ancestors(path)):
                continue
            if kind == "directory":
                taken.add(path)
            elif self.skips(location):
                continue
            found += self.named(location, kind, root.path)
        return found

    def named(self, location: Location, kind: str, root: str) -> Iterator[Found]:
        if location.is_local and os.path.islink(location.path):
            self.links.add(location.path)
        self.check_above(location)
        if kind == "directory":
            yield from self.walk(location, root, frozenset())
        else:
            refusals.check_suffix(location)
            keys = hive.keys_of(posixpath.dirname(location.path), root)
            yield Found(location, self.file_format, keys)

    def check_above(self, location: Location) -> None:
        """Refuse a part of a table, also where a link leads to it."""
        paths = {location.path, self.identity(location)} if location.is_local else {location.path}
        for path in paths:
            for folder in map(location.at, _ancestors(path)):
                if str(folder) in self.cleared:
                    break
                if known := self.listed.get(folder.path):
                    refusals.check_folder(folder, known.files, known.folders)
                else:
                    refusals.check_around(folder)
                self.cleared.add(str(folder))

    def walk(self, location: Location, root: str, above: frozenset[str]) -> Iterator[Found]:
        real = os.path.realpath(location.path) if location.is_local else location.path
        if real in above:  # a link back up the tree
            return
        folder = self.contents(location)
        refusals.check_folder(location, folder.files, folder.folders)
        refusals.check_parts(location, folder.files)
        keys = hive.keys_of(location.path, root)
        for name, marks in self.markers.items():
            if any(mark in folder.files for mark in marks):
                yield Found(location, name, keys)
                return
        self.links.update((location / name).path for name in folder.links)
        for name in folder.files:
            file = Location(location.fs, f"{location.path}/{name}")
            if name.endswith(".parquet") and name[0] not in "._":
                yield Found(file, self.file_format, keys)
            elif not (is_side_file(name) or name[0] == "_" or self.skips(file)):
                refusals.check_suffix(file)
                yield Found(file, self.file_format, keys)
        for name in folder.folders:
            if not is_side_file(name):
                yield from self.walk(location / name, root, above | {real})

    def skips(self, location: Location) -> bool:
        if skipped := is_note(location.path):
            self.skipped.add(str(location))
        return skipped

    def contents(self, location: Location) -> _Folder:
        if location.is_local:
            return attempt(lambda: _scan(location.path), location, "list")
        if location.path not in self.listed:
            self.listed |= _tree(location)
        return self.listed[location.path]


def _kind(location: Location) -> str | None:
    def look() -> str | None:
        if location.is_local:
            if os.path.isdir(location.path):
                return "directory"
            return "file" if os.path.lexists(location.path) else None
        location.fs.invalidate_cache()
        try:
            return str(location.fs.info(location.path)["type"])
        except FileNotFoundError:
            return None

    return attempt(look, location, "read")


def _ancestors(path: str) -> Iterator[str]:
    while (path := path.rpartition("/")[0]) and not path.endswith(":/"):
        yield path


def _scan(path: str) -> _Folder:
    with os.scandir(path) as scan:
        entries = list(scan)
    return _Folder(
        {entry.name for entry in entries if not entry.is_dir()},
        {entry.name for entry in entries if entry.is_dir()},
        [entry.name for entry in entries if entry.is_symlink()],
    )


def _tree(root: Location) -> dict[str, _Folder]:
    files: dict[str, set[str]] = {root.path: set()}
    folders: dict[str, set[str]] = {root.path: set()}
    for path in attempt(lambda: root.fs.find(root.path), root, "list"):
        *parents, name = path[len(root.path) :].lstrip("/").split("/")
        here = root.path
        for parent in parents:
            folders[here].add(parent)
            here = f"{here}/{parent}"
            files.setdefault(here, set())
            folders.setdefault(here, set())
        if name:  # else it is an empty object that stands for a folder
            files[here].add(name)
    return {path: _Folder(files[path] - folders[path], folders[path]) for path in files}
