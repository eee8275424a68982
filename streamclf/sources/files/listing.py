"""Expands paths, folders, globs and URLs into the inputs that they name, in a fixed order."""

import glob
import os
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote

from streamclf.errors import DataError, UsageError, listing
from streamclf.sources.files import globs, hive, refusals
from streamclf.sources.files.commits import CommitFilter
from streamclf.sources.files.contract import Keys
from streamclf.sources.files.formats import (
    CATALOG_SCHEME,
    ICEBERG_METADATA,
    PARQUET,
    TEXT,
    Format,
    ListedTable,
    format_of_file,
    format_of_folder,
    table_kind,
)
from streamclf.stores.file_operations import FolderCache, describe, for_each, list_files, size_of
from streamclf.stores.locations import Location
from streamclf.stores.stamps import fetch_range

# Notes and job records that are often left beside the data. Skipping one warns.
_NOTES = (".md", ".txt", ".rst", ".json", ".yaml", ".yml", ".toml", ".xml", ".html", ".log", ".sql")
_COMPARED_BYTES = 64 << 10


class ListedInput(NamedTuple):
    location: Location
    format: Format
    keys: Keys


def find_inputs(paths: Sequence[str]) -> tuple[list[ListedInput | ListedTable], list[str]]:
    """The inputs that the paths name, each once and with its own format, and any warnings."""
    if not paths:
        raise UsageError("No data was given. Name files, folders, globs or URLs.")
    lister = _InputLister()
    inputs: list[ListedInput | ListedTable] = []
    repeated, ending = [], cache(_ending)
    namesakes: dict[str, list[Location]] = {}
    for path in paths:
        if table := _as_table(path):
            inputs.append(table)
            continue
        for found in sorted(lister.expand(path), key=lambda each: os.fsencode(each.location.path)):
            new, others = found.location, namesakes.setdefault(lister.identity(found.location), [])
            # URLs that differ only in query or host may be one file or two, so compare contents.
            if any(new.fs == old.fs or ending(new) == ending(old) for old in others):
                repeated.append(str(new))
            else:
                others.append(new)
                inputs.append(found)
    warnings = [*lister.warnings, *lister.commits.warnings(lister.searched)]
    if not inputs:
        remedy = "Let Spark's job finish, or copy the files that you trust to another folder."
        raise DataError(f"No file is left to read. {' '.join(warnings)} {remedy}")
    refusals.check_compactions(each.location for each in inputs if isinstance(each, ListedInput))
    if repeated:
        warnings.append(f"Given more than once, and read only once: {listing(repeated, 3)}.")
    if lister.notes:
        warnings.append(f"Skipped, as they are not data: {listing(sorted(lister.notes), 3)}.")
    return inputs, warnings


def _as_table(path: str) -> ListedTable | None:
    """The Delta or Iceberg table at a path, if any. It is probed, since it may have many files."""
    if path.startswith(CATALOG_SCHEME):
        return ListedTable("Iceberg", path)
    if not path or (given := Location.parse(path)).is_web or _is_file_name(given):
        return None
    if ICEBERG_METADATA.search(given.name) and size_of(given) is not None:
        return ListedTable("Iceberg", given)
    kind = table_kind(given, refusals.probe(given).folders)
    return ListedTable(kind, given) if kind in ("Delta", "Iceberg") else None


def is_note(name: str) -> bool:
    return name.lower().endswith(_NOTES)


class _InputLister:
    """Walks folders and globs, skipping side files and refusing what would be misread."""

    def __init__(self) -> None:
        self.commits = CommitFilter()
        self.warnings: list[str] = []
        self.notes: set[str] = set()
        self.searched: set[str] = set()  # folders that were taken whole
        self.cleared: set[str] = set()  # folders that are known to be in no table
        self.real_folder = cache(os.path.realpath)

    def expand(self, path: str) -> list[ListedInput]:
        if not os.fspath(path):
            raise UsageError("A data path is empty. Name a file, a folder, a glob or a URL.")
        root, self.cache = Location.parse(path), FolderCache()
        try:
            found = list(self.search(root))
            if not found:
                raise DataError(
                    f"There is no Parquet, CSV, JSON Lines or Zarr data at {root}. Check the path."
                )
        except DataError:
            refusals.check_web_folder(root)
            raise
        _refuse_mixed(root, found)
        plain = [each for each in found if not each.format.markers]
        if root.is_web and plain and self.cache.listed:
            self.warnings.append(
                f"{root} is read by the links on the server's index pages. "
                f"Check that they lead to all its files: they gave {len(plain):,}."
            )
        return [each for each in found if self.is_committed(each)]

    def search(self, given: Location) -> Iterator[ListedInput]:
        self.root = given.path  # where the search begins
        if given.is_local and os.path.islink(given.path):
            self.cache.links.add(given.path)
            return self.named(given, os.path.isdir(given.path))
        if entry := describe(given):  # so a name with brackets is itself before it is a pattern
            return self.named(given, entry["type"] == "directory")
        if not glob.has_magic(given.path):
            raise DataError(f"There is no file or folder {given}. Check the path.")
        root, parts = globs.split(given)
        self.root = root.path
        return self.matches(root, parts)

    def identity(self, location: Location) -> str:
        """A text that is the same however the input was reached."""
        if not location.is_local:
            return str(location.fs.unstrip_protocol(location.path))
        if location.path in self.cache.links:
            return location.real_path
        folder, _, name = location.path.rpartition("/")
        return f"{self.real_folder(folder or '/').rstrip('/')}/{name}"

    def matches(self, root: Location, parts: Sequence[str]) -> Iterator[ListedInput]:
        taken: set[str] = set()  # a pattern may match a folder and also what is in it
        for path, is_folder in sorted(set(globs.match(root, parts, self.cache))):
            if taken.isdisjoint(_ancestors(path)) and (is_folder or self.is_data(root.at(path))):
                taken.add(path)
                yield from self.named(root.at(path), is_folder)
        # A link to nothing, or to a folder on a server, may stand for a partition.
        pattern = [*root.path.split("/"), *parts]
        lost = [
            str(root.at(link))
            for link in sorted(self.cache.links - taken)
            if not (os.path.exists(link) if root.is_local else size_of(root.at(link)))
            and globs.reaches(pattern[: link.count("/") + 1], link.split("/"))
        ]
        if lost:
            raise DataError(
                f"The pattern reaches links that cannot be followed: {listing(lost, 3)}. Mend or "
                "remove them, name their targets, or give a pattern that leaves them out."
            )

    def named(self, location: Location, is_folder: bool) -> Iterator[ListedInput]:
        """The inputs at a file or a folder that the user named or a glob matched."""
        self.check_above(location)
        if is_folder:
            yield from self.walk(location, frozenset())
        else:
            yield ListedInput(location, _file_format(location), self.keys(location.parent))

    def check_above(self, location: Location) -> None:
        """Refuse a part of a table, also where a link leads to it."""
        paths = {location.path, self.identity(location)} if location.is_local else {location.path}
        known = self.cache.listed
        for path in paths:
            above = map(location.at, _ancestors(path))
            folders = list(takewhile(lambda each: str(each) not in self.cleared, above))
            for_each(lambda f: refusals.check_folder(f, known.get(f.path)), folders, location)
            self.cleared.update(map(str, folders))

    def walk(self, folder: Location, above: frozenset[str]) -> Iterator[ListedInput]:
        if (real := folder.real_path) in above:  # a link back up the tree
            return
        self.cache.prefetch(folder)
        contents = self.cache.contents(folder)
        refusals.check_folder(folder, contents)
        refusals.check_parts(folder, contents.files)
        self.searched.add(str(folder))
        keys = self.keys(folder)
        if whole := format_of_folder(contents.files):
            if beside := sorted(filter(format_of_file, contents.files)):
                self.warnings.append(
                    f"Skipped, as {folder} is a {whole.name} group: {listing(beside, 3)}. "
                    "Name such files to read them too."
                )
            yield ListedInput(folder, whole, keys)
            return
        for name in contents.files:
            if not globs.is_hidden(name, False) and self.is_data(file := folder / name):
                yield ListedInput(file, _file_format(file), keys)
        for name in contents.folders:
            if not globs.is_hidden(name, True):
                yield from self.walk(folder / name, above | {real})

    def keys(self, folder: Location) -> Keys:
        path = folder.path
        if folder.is_web:  # a URL escapes a folder's name once more
            path = "/".join(unquote(name).replace("/", "%2F") for name in path.split("/"))
        return hive.keys_of(path, self.root)

    def is_committed(self, found: ListedInput) -> bool:
        file = found.location
        if found.format.markers:
            return True
        if not self.commits.passes(file, self.root, self.cache):
            return False
        if not file.is_local or (real := self.identity(file)) == file.path:
            return True
        # The file was reached by a link, so Spark's records at its target apply too.
        root = self.real_folder(self.root or "/")
        root = root if real.startswith(f"{root}/") else real.rpartition("/")[0]
        return self.commits.passes(file.at(real), root, self.cache, named=file)

    def is_data(self, file: Location) -> bool:
        if skipped := is_note(file.path):
            self.notes.add(str(file))
        return not skipped


def _refuse_mixed(root: Location, found: Sequence[ListedInput]) -> None:
    """Refuse text files among other data, where they are often an export of the same rows."""
    first = {each.format == TEXT: each.location for each in reversed(found)}
    if len(first) == 2:
        raise DataError(
            f"{root} holds both {first[True]} and {first[False]}, which may be the same rows in "
            "two formats. Give a glob for each format that you want, such as 'folder/**/*.parquet'."
        )


def _file_format(file: Location) -> Format:
    """The format that a file's name gives. The default is Parquet, as Hive writes no suffix."""
    if known := format_of_file(file.name):
        return known
    refusals.check_suffix(file)
    return PARQUET


def _is_file_name(location: Location) -> bool:
    """Whether a remote name is plainly a file's, which saves probing it for a table."""
    return not location.is_local and format_of_file(location.name) is not None


def _ending(location: Location) -> object:
    """A value that tells two inputs apart: a file's size and last bytes, or a folder's files."""
    if not (size := size_of(location)):
        return list_files(location)
    return size, fetch_range(location, max(0, size - _COMPARED_BYTES), size)


def _ancestors(path: str) -> Iterator[str]:
    while (path := path.rpartition("/")[0]) and not path.endswith(":/"):
        yield path
