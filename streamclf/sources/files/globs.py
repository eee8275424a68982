"""Matching globs. Python's and fsspec's take a folder that cannot be listed for an empty one."""

import glob
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from streamclf.errors import UsageError
from streamclf.stores.file_operations import FolderCache
from streamclf.stores.locations import Location

_MOST_LISTED_APART = 8  # folders on a store; past it, one listing of them all is quicker


def is_hidden(name: str, is_folder: bool) -> bool:
    """Whether folders and wildcards skip this name, as they do `_SUCCESS` and `.crc` files."""
    if is_folder:
        return name.startswith(".") or (name.startswith("_") and "=" not in name)
    return name.startswith((".", "_")) or name.endswith((".crc", "_$folder$"))


def split(pattern: Location) -> tuple[Location, list[str]]:
    """The folder that a pattern starts from, and the pattern's parts below it."""
    parts = pattern.path.split("/")
    if any("**" in part and part != "**" for part in parts):
        raise UsageError(f"In {pattern}, ** must stand alone, as in 'folder/**/*.parquet'.")
    fixed = next(index for index, part in enumerate(parts) if glob.has_magic(part))
    while pattern.is_local and os.path.isdir("/".join(parts[: fixed + 1])):
        fixed += 1  # a folder with brackets in its name
    return pattern.at("/".join(parts[:fixed])), parts[fixed:]


def match(
    folder: Location, parts: Sequence[str], cache: FolderCache, above: frozenset[str] = frozenset()
) -> Iterator[tuple[str, bool]]:
    """Each path that matches, and whether it is a folder."""
    if not parts or parts == ["**"]:
        yield folder.path, True
        return
    first, *rest = parts
    if first == "**":
        if folder.real_path in above:  # a link back up the tree
            return
        cache.prefetch(folder)
        yield from match(folder, rest, cache, above)
        above, rest = above | {folder.real_path}, list(parts)
    files, folders = cache.contents(folder)
    if not rest:
        yield from ((f"{folder.path}/{n}", False) for n in files if _matches(n, first, False))
    inner = [name for name in folders if _matches(name, first, True)]
    if len(inner) > _MOST_LISTED_APART:
        cache.prefetch(folder)
    for name in inner:
        yield from match(folder / name, rest, cache, above)


def reaches(pattern: Sequence[str], path: Sequence[str]) -> bool:
    """Whether a pattern matches a path, or a folder that is read with it. Both are split at /."""
    if not pattern or not path:
        return not pattern and not any(is_hidden(name, True) for name in path)
    if pattern[0] == "**" and reaches(pattern[1:], path):
        return True
    rest = pattern if pattern[0] == "**" else pattern[1:]
    return _matches(path[0], pattern[0], True) and reaches(rest, path[1:])


def _matches(name: str, part: str, is_folder: bool) -> bool:
    return name == part or (fnmatchcase(name, part) and not is_hidden(name, is_folder))
