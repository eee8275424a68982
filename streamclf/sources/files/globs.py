"""Matching globs. On disk, a folder that cannot be listed is an error and not an empty one."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from streamclf.errors import UsageError
from streamclf.stores.locations import Location, attempt


def split(pattern: Location) -> tuple[Location, list[str]]:
    """The folder that a pattern starts from, and the pattern's parts below it."""
    parts = pattern.path.split("/")
    if any("**" in part and part != "**" for part in parts):
        raise UsageError(f"In {pattern}, ** must stand alone, as in 'folder/**/*.parquet'.")
    fixed = next(index for index, part in enumerate(parts) if glob.has_magic(part))
    while pattern.is_local and os.path.isdir("/".join(parts[: fixed + 1])):
        fixed += 1  # a folder with brackets in its name
    return pattern.at("/".join(parts[:fixed])), parts[fixed:]


def match(root: Location, parts: Sequence[str]) -> dict[str, str]:
    """Each path that matches, and whether it is a "file" or a "directory"."""
    if root.is_local:
        return attempt(lambda: dict(_on_disk(root.path, parts, frozenset())), root, "list all of")
    pattern = "/".join([root.path, *parts])
    matched = attempt(lambda: root.fs.glob(pattern, detail=True), root, "list")
    return {path.rstrip("/"): info["type"] for path, info in matched.items()}


def reaches(pattern: Sequence[str], path: Sequence[str]) -> bool:
    """Whether a pattern matches a path or a folder above it. Both are split at slashes."""
    if not pattern or not path:
        return not pattern
    if pattern[0] == "**":
        return reaches(pattern[1:], path) or reaches(pattern, path[1:])
    is_match = path[0] == pattern[0] or fnmatchcase(path[0], pattern[0])
    return is_match and reaches(pattern[1:], path[1:])


def _on_disk(folder: str, parts: Sequence[str], above: frozenset[str]) -> Iterator[tuple[str, str]]:
    if not parts:
        yield folder, "directory"
        return
    first, *rest = parts
    if first == "**":
        real = os.path.realpath(folder or "/")
        if real in above:  # a link back up the tree
            return
        yield from _on_disk(folder, rest, above)
        above, rest = above | {real}, list(parts) if rest else []
    with os.scandir(folder or "/") as scan:
        entries = [each for each in scan if each.name == first or fnmatchcase(each.name, first)]
    for entry in entries:
        if not entry.is_dir():
            yield from [] if rest else [(entry.path, "file")]
        elif entry.name == first or not entry.name.startswith("."):
            yield from _on_disk(entry.path, rest, above)
