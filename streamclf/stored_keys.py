"""The keys under which a value is stored, spelled out so that no rename can change a format."""

from collections.abc import Mapping
from typing import Any, Self


class StoredKeys:
    """Keys that are their attributes' names, and as `key="attribute"` those that are not."""

    def __init__(self, keys: str = "", **renamed: str) -> None:
        self._attributes = {key: key for key in keys.split()} | renamed
        self._defaults: dict[str, Any] = {}

    def or_else(self, **defaults: Any) -> Self:
        """Add keys that older formats lack, each with the value that its absence means."""
        self._attributes |= {key: key for key in defaults}
        self._defaults |= defaults
        return self

    def write(self, value: Any, pattern: str = "{}") -> dict[str, Any]:
        return {pattern.format(key): getattr(value, name) for key, name in self._attributes.items()}

    def read(self, stored: Mapping[str, Any], pattern: str = "{}") -> dict[str, Any]:
        """The arguments that make the value again."""
        stored = {pattern.format(key): value for key, value in self._defaults.items()} | {**stored}
        return {name: stored[pattern.format(key)] for key, name in self._attributes.items()}
