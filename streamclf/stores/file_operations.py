"""Reads, lists, writes and removes files in the same way on a disk and on an object store.

A listing is complete or it is an error: an unreadable folder never counts as empty.
"""

import os
import secrets
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple, TypeVar

from streamclf.arrays import Json
from streamclf.stores.faults import is_absence, is_denial
from streamclf.stores.locations import MOST_REQUESTS, Location, attempt

T = TypeVar("T")
_MOST_REMOVALS = 20
Chunks = Callable[[], Iterable[Any]]  # gives a file's bytes afresh for each try

BLOCK_BYTES = 8 << 20


def unique_name() -> str:
    return secrets.token_hex(8)


def for_each(action: Callable[[Any], T], items: Sequence[Any], store: Location) -> list[T]:
    """Apply an action to each item, overlapping the waits on a remote store."""
    if store.is_local or store.most_requests == 1 or len(items) < 2:
        return [action(item) for item in items]
    context = copy_context()
    with ThreadPoolExecutor(MOST_REQUESTS) as pool:
        return list(pool.map(lambda item: context.copy().run(action, item), items))


def read_bytes(file: Location) -> bytes | None:
    """A small file's contents; None if there is no such file."""
    return unless_absent(lambda: file.fs.cat_file(file.path), file, "read")


def read_file(url: str | os.PathLike[str]) -> bytes:
    file = Location.parse(url)
    return bytes(attempt(lambda: file.fs.cat_file(file.path), file, "read"))


def describe(location: Location) -> Json | None:
    """The `type` and `size` of what is at a path now, through any link; None if nothing is."""

    def fetch_info() -> Json:
        location.fs.invalidate_cache(location.path)
        try:
            return dict(location.fs.info(location.path))
        except Exception as error:
            # Rights on `prefix/*` do not cover asking about `prefix`, but they do listing it.
            if location.is_object_store and is_denial(error) and entries(location):
                return {"type": "directory", "size": 0}
            raise

    return unless_absent(fetch_info, location, "read")


def size_of(file: Location) -> int | None:
    """A file's size; None for a folder or a missing path."""
    found = describe(file)
    return found["size"] if found and found["type"] != "directory" else None


def children(folder: Location) -> list[str]:
    """The names directly in a folder, if there is one."""
    names = partial(os.listdir, folder.path) if folder.is_local else partial(entries, folder)
    return list(unless_absent(names, folder, "list") or [])


def entries(folder: Location) -> dict[str, Json]:
    """What `describe` gives for each name in a folder. Call it within `attempt`."""
    folder.fs.invalidate_cache(folder.path)
    found = folder.fs.ls(folder.path, detail=True)
    if not found and folder.fs.protocol == "ftp":  # fsspec gives no names for a failed listing
        folder.fs.ftp.dir(folder.path, lambda line: None)
    # An empty object may stand for the folder of the same name, and must not hide it.
    folders_last = sorted(found, key=lambda each: each["type"] == "directory")
    listed = {each["name"].rstrip("/"): each for each in folders_last}
    return {path.rpartition("/")[2]: each for path, each in listed.items() if path != folder.path}


def entries_below(folder: Location) -> dict[str, Json]:
    """Each file below a folder, if there is one, by relative path. Links are not followed."""
    if not folder.is_object_store:
        return dict(_walk(folder, "")) if children(folder) else {}
    found = unless_absent(lambda: folder.fs.find(folder.path, detail=True), folder, "list") or {}
    prefix = folder.path + "/"
    return {path.removeprefix(prefix): found[path] for path in found if path.startswith(prefix)}


def list_files(folder: Location) -> dict[str, int]:
    """The size of each file below a folder, by relative path."""
    below = entries_below(folder).items()
    return {path: entry["size"] for path, entry in below if path.rpartition("/")[2]}


def write_whole(file: Location, chunks: Chunks, scratch: Location | None = None) -> None:
    """Create or replace a file in one step, on disk before it is seen.

    A local file is first written in the folder `scratch`, by default its own.
    """

    def write_local() -> None:
        draft = ((scratch or file.parent) / f".streamclf-{unique_name()}.tmp").path
        try:
            with open(draft, "xb") as stream:
                stream.writelines(chunks())
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, file.path)
        finally:
            with suppress(OSError):
                os.unlink(draft)

    def upload() -> None:
        stream = file.fs.open(file.path, "wb", block_size=BLOCK_BYTES, autocommit=False)
        try:
            for chunk in chunks():
                view = memoryview(chunk)
                for start in range(0, len(view), BLOCK_BYTES):
                    stream.write(view[start : start + BLOCK_BYTES])
            stream.close()
            stream.commit()
        except BaseException:  # closing the stream would publish a partial file
            with suppress(Exception):
                stream.discard()
            with suppress(AttributeError):
                stream.closed = True
            raise

    attempt(write_local if file.is_local else upload, file, "write")


def write_bytes(file: Location, data: bytes, scratch: Location | None = None) -> None:
    if file.is_object_store:  # s3fs aborts an empty streamed upload, which needs another right
        attempt(lambda: file.fs.pipe_file(file.path, data), file, "write")
    else:
        write_whole(file, lambda: [data], scratch)


def blocks_of(file: Location, size: int) -> Iterator[bytes]:
    """A file's first `size` bytes, or as many as it has, a block at a time."""
    for start in range(0, size, BLOCK_BYTES):
        end = min(start + BLOCK_BYTES, size)
        yield attempt(partial(file.fs.cat_file, file.path, start=start, end=end), file, "read")


def make_folder(folder: Location, output: Location | None = None) -> list[Location]:
    """Create a folder and its parents, and return those that were new, the deepest first.

    A fault's message names `output`, if that is given, in place of the folder.
    """
    make = partial(folder.fs.makedirs, folder.path, exist_ok=True)
    if not folder.is_local:
        # An object store has no folders, and asking for one would create a mistyped bucket.
        if not getattr(folder.fs, "async_impl", False):
            attempt(make, output or folder, "write")
        return []
    missing, above = [], folder
    while not os.path.lexists(above.path):
        missing.append(above)
        above = above.parent

    def make_despite_removals() -> None:
        # Another job that shares a work folder removes it whenever it finds it empty.
        for _ in range(_MOST_REMOVALS):
            with suppress(FileExistsError, FileNotFoundError):
                return make()
        return make()

    attempt(make_despite_removals, output or folder, "write")
    return missing


def sync(location: Location) -> None:
    """Flush a local file, or a folder's entries, to the disk."""
    if location.is_local:
        descriptor = os.open(location.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:
            if not os.path.isdir(location.path):  # some file systems cannot sync a folder
                raise
        finally:
            os.close(descriptor)


def remove_files(folder: Location, names: Iterable[str]) -> None:
    def remove(name: str) -> None:
        file = folder / name
        unless_absent(lambda: file.fs.rm_file(file.path), file, "remove")

    for_each(remove, list(names), folder)


def remove_tree(location: Location) -> None:
    """Remove a file or a folder of our own."""
    if size_of(location) is not None or (location.is_local and os.path.islink(location.path)):
        remove_files(location.parent, [location.name])
    elif location.is_local:
        for _ in range(3):  # a task of a killed run may still be adding a file
            shutil.rmtree(location.path, ignore_errors=True)
    else:
        remove_files(location, list_files(location))
        remove_if_empty(location)


def remove_if_empty(folder: Location) -> None:
    if not getattr(folder.fs, "async_impl", False):
        with suppress(OSError):
            folder.fs.rmdir(folder.path)


def unless_absent(action: Callable[[], T], location: Location, doing: str) -> T | None:
    """Run an action as `attempt` does, but return None if the location does not exist."""

    def tolerant() -> T | None:
        try:
            return action()
        except Exception as error:
            if is_absence(error) or (is_denial(error) and _is_unlisted(location)):
                return None
            raise

    return attempt(tolerant, location, doing)


def _is_unlisted(location: Location) -> bool:
    """Whether a listing lacks the path. With narrow rights, S3 denies a key that is missing."""
    try:
        return location.is_object_store and not location.fs.ls(location.path)
    except FileNotFoundError:
        return True


def _walk(folder: Location, prefix: str) -> Iterator[tuple[str, Json]]:
    """Yield each file below a folder. fsspec's own walk takes an unreadable folder for empty."""
    for name, entry in attempt(partial(entries, folder), folder, "list").items():
        if entry["type"] == "directory" and not entry.get("islink"):
            yield from _walk(folder / name, f"{prefix}{name}/")
        else:
            yield prefix + name, entry


class FolderContents(NamedTuple):
    files: set[str]
    folders: set[str]


class FolderCache:
    """A cache of folder listings on one store."""

    def __init__(self) -> None:
        self.listed: dict[str, FolderContents] = {}
        self.links: set[str] = set()  # the paths of the links in those folders
        self._trees: set[str] = set()

    def contents(self, folder: Location) -> FolderContents:
        if folder.path not in self.listed:
            is_folder = attempt(lambda: self._scan(folder), folder, "list")
            folders = {name for name in is_folder if is_folder[name]}
            self.listed[folder.path] = FolderContents(is_folder.keys() - folders, folders)
        return self.listed[folder.path]

    def prefetch(self, root: Location) -> None:
        """List everything below a folder in one request, if it is on an object store."""
        if not root.is_object_store or root.path in self._trees:
            return
        tree: dict[str, FolderContents] = defaultdict(lambda: FolderContents(set(), set()))
        for path in entries_below(root):
            *parents, name = path.split("/")
            here = root.path
            for parent in parents:
                tree[here].folders.add(parent)
                here = f"{here}/{parent}"
            tree[here].files.update([name] if name else [])  # no name: a folder's marker
        self.listed |= {path: FolderContents(f - d, d) for path, (f, d) in tree.items()}
        self._trees.update(tree)

    def _scan(self, folder: Location) -> dict[str, bool]:
        if not folder.is_local:
            kinds = {name: entry["type"] for name, entry in entries(folder).items()}
            self.links.update((folder / name).path for name in kinds if kinds[name] == "link")
            return {name: kinds[name] == "directory" for name in kinds}
        with os.scandir(folder.path or "/") as scan:
            found = list(scan)
        self.links.update(entry.path for entry in found if entry.is_symlink())
        return {entry.name: entry.is_dir() for entry in found}
