"""From paths, folders, globs and URLs to the inputs that they name, in a fixed order."""

import glob
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from streamclf.errors import DataError, UsageError, listing
from streamclf.sources.files import globs, hive, refusals
from streamclf.sources.files.contract import Keys
from streamclf.stores.file_operations import describe
from streamclf.stores.folders import FolderCache
from streamclf.stores.locations import Location

# Notes and job records that people and tools leave beside the data. They are skipped aloud.
_NOTES = (".md", ".txt", ".rst", ".json", ".yaml", ".yml", ".toml", ".xml", ".html", ".log", ".sql")


class ListedInput(NamedTuple):
    location: Location
    format: str
    keys: Keys


def find_inputs(
    paths: Sequence[str], markers: Mapping[str, Collection[str]]
) -> tuple[list[ListedInput], list[str]]:
    """The inputs and any warnings.

    `markers` has, for each format, the files that mark a folder as one input of that format;
    plain files are of the format that has none.
    """
    if not paths:
        raise UsageError("No data was given. Name Parquet files, folders, globs or Zarr groups.")
    lister = _InputLister(markers)
    inputs: dict[str, ListedInput] = {}
    repeated = []
    for path in paths:
        for found in sorted(lister.expand(path), key=lambda each: os.fsencode(each.location.path)):
            if inputs.setdefault(lister.identity(found.location), found) is not found:
                repeated.append(str(found.location))
    warnings = []
    if repeated:
        warnings.append(f"Given more than once, and read only once: {listing(repeated, 3)}.")
    if lister.notes:
        warnings.append(f"Skipped, as they are not data: {listing(sorted(lister.notes), 3)}.")
    return list(inputs.values()), warnings


def is_note(name: str) -> bool:
    return name.lower().endswith(_NOTES)


class _InputLister:
    def __init__(self, markers: Mapping[str, Collection[str]]) -> None:
        self.markers = markers
        self.file_format = next(name for name, marks in markers.items() if not marks)
        self.notes: set[str] = set()
        self.cleared: set[str] = set()  # folders that are known to be in no table
        self.real_folder = cache(os.path.realpath)

    def expand(self, path: str) -> list[ListedInput]:
        if not os.fspath(path):
            raise UsageError("A data path is empty. Name a file, a folder, a glob or a URL.")
        root, self.cache = Location.parse(path), FolderCache()
        if root.is_local and os.path.islink(root.path):
            self.cache.links.add(root.path)
            found = list(self.named(root, os.path.isdir(root.path), root.path))
        elif entry := describe(root):  # so a name with brackets is itself before it is a pattern
            found = list(self.named(root, entry["type"] == "directory", root.path))
        elif glob.has_magic(root.path):
            found = list(self.matches(*globs.split(root)))
        else:
            raise DataError(f"There is no file or folder {root}. Check the path.")
        if not found:
            raise DataError(f"There is no Parquet file or Zarr group at {root}. Check the path.")
        return found

    def identity(self, location: Location) -> str:
        """A text that is the same however the input was reached."""
        if not location.is_local:
            return str(location)
        if location.path in self.cache.links:
            return location.real_path
        folder, _, name = location.path.rpartition("/")
        return f"{self.real_folder(folder or '/').rstrip('/')}/{name}"

    def matches(self, root: Location, parts: Sequence[str]) -> Iterator[ListedInput]:
        if not root.is_local and describe(root) is None:
            return
        taken: set[str] = set()  # a pattern may match a folder and also what is in it
        for path, is_folder in sorted(set(globs.match(root, parts, self.cache))):
            if taken.isdisjoint(_ancestors(path)) and (is_folder or self.is_data(root.at(path))):
                taken.add(path)
                yield from self.named(root.at(path), is_folder, root.path)

    def named(self, location: Location, is_folder: bool, root: str) -> Iterator[ListedInput]:
        self.check_above(location)
        if is_folder:
            yield from self.walk(location, root, frozenset())
        else:
            refusals.check_suffix(location)
            yield ListedInput(location, self.file_format, hive.keys_of(location.parent.path, root))

    def check_above(self, location: Location) -> None:
        """Refuse a part of a table, also where a link leads to it."""
        paths = {location.path, self.identity(location)} if location.is_local else {location.path}
        for path in paths:
            for folder in map(location.at, _ancestors(path)):
                if str(folder) in self.cleared:
                    break
                refusals.check_folder(folder, self.cache.listed.get(folder.path))
                self.cleared.add(str(folder))

    def walk(self, folder: Location, root: str, above: frozenset[str]) -> Iterator[ListedInput]:
        if (real := folder.real_path) in above:  # a link back up the tree
            return
        self.cache.prefetch(folder)
        contents = self.cache.contents(folder)
        refusals.check_folder(folder, contents)
        refusals.check_parts(folder, contents.files)
        keys = hive.keys_of(folder.path, root)
        for name, marks in self.markers.items():
            if not contents.files.isdisjoint(marks):
                yield ListedInput(folder, name, keys)
                return
        for name in contents.files:
            if not globs.is_hidden(name, False) and self.is_data(file := folder / name):
                refusals.check_suffix(file)
                yield ListedInput(file, self.file_format, keys)
        for name in contents.folders:
            if not globs.is_hidden(name, True):
                yield from self.walk(folder / name, root, above | {real})

    def is_data(self, file: Location) -> bool:
        if skipped := is_note(file.path):
            self.notes.add(str(file))
        return not skipped


def _ancestors(path: str) -> Iterator[str]:
    while (path := path.rpartition("/")[0]) and not path.endswith(":/"):
        yield path
