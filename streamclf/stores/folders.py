"""What folders hold, on any store. A listing is whole, or it is an error."""

import os
from collections import defaultdict
from typing import NamedTuple

from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, attempt


class FolderContents(NamedTuple):
    files: set[str]
    folders: set[str]


class FolderCache:
    """Lists each folder of one store once."""

    def __init__(self) -> None:
        self.listed: dict[str, FolderContents] = {}
        self.links: set[str] = set()  # the paths of those that were met
        self._trees: set[str] = set()

    def contents(self, folder: Location) -> FolderContents:
        if folder.path not in self.listed:
            is_folder = attempt(lambda: self._scan(folder), folder, "list")
            folders = {name for name in is_folder if is_folder[name]}
            self.listed[folder.path] = FolderContents(is_folder.keys() - folders, folders)
        return self.listed[folder.path]

    def prefetch(self, root: Location) -> None:
        """Learn all that is below a folder, if the store tells that in one listing."""
        if not root.is_object_store or root.path in self._trees:
            return
        tree: dict[str, FolderContents] = defaultdict(lambda: FolderContents(set(), set()))
        for path in files.entries_below(root):
            *parents, name = path.split("/")
            here = root.path
            for parent in parents:
                tree[here].folders.add(parent)
                here = f"{here}/{parent}"
            tree[here].files.update([name] if name else [])  # else it only stands for a folder
        self.listed |= {path: FolderContents(f - d, d) for path, (f, d) in tree.items()}
        self._trees.update(tree)

    def _scan(self, folder: Location) -> dict[str, bool]:
        if not folder.is_local:
            kinds = {name: entry["type"] for name, entry in files.entries(folder).items()}
            self.links.update((folder / name).path for name in kinds if kinds[name] == "link")
            return {name: kinds[name] == "directory" for name in kinds}
        with os.scandir(folder.path or "/") as scan:
            entries = list(scan)
        self.links.update(entry.path for entry in entries if entry.is_symlink())
        return {entry.name: entry.is_dir() for entry in entries}
