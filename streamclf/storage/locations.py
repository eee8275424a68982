"""Paths and URLs, and the faults of the stores behind them."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from streamclf.errors import DataError

T = TypeVar("T")


@dataclass(frozen=True)
class Location:
    """A path on a file system. As text it is absolute and free of credentials."""

    fs: Any
    path: str

    @staticmethod
    def parse(url: str | os.PathLike[str]) -> Location:
        import fsspec

        fs, path = fsspec.core.url_to_fs(os.fspath(url))
        return Location(fs, path.rstrip("/") or "/")

    @property
    def is_local(self) -> bool:
        return bool(getattr(self.fs, "local_file", False))

    def at(self, path: str) -> Location:
        """Another path on the same file system."""
        return replace(self, path=path)

    def __truediv__(self, name: str) -> Location:
        return self.at(f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else str(self.fs.unstrip_protocol(self.path))


def attempt(action: Callable[[], T], location: Location, doing: str) -> T:
    """Run a repeatable action on a store, and turn its faults into messages."""
    try:
        return action()
    except OSError as error:
        raise DataError(f"Cannot {doing} {location}: {error.strerror or error}.") from error
