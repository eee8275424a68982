"""What a job reports."""

import json
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from streamclf.arrays import Json
from streamclf.errors import DataError


class Result(Mapping[str, Any]):
    """The keys of a command's JSON, readable as attributes too: `result.accuracy`."""

    def __init__(self, command: str, values: Mapping[str, Any]) -> None:
        self._command = command
        self._values: Json = plain(values)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._values:
            raise AttributeError(f"The result has no key {key!r}")
        return self._values[key]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._values]

    def __repr__(self) -> str:
        simple = {key: value for key, value in self.items() if not isinstance(value, list | dict)}
        return f"Result({', '.join(f'{key}={value!r}' for key, value in simple.items())})"

    def to_json(self) -> str:
        """One line, as `--json` prints it."""
        return json.dumps(self._values, allow_nan=False)


def plain(value: Any) -> Any:
    """The value in JSON's own types, with null for a number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class JobLog:
    """A running job's clock and warnings."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._start = time.perf_counter()
        self.warnings: list[str] = []
        self.table_versions: Mapping[str, int] | None = None  # once the job has opened its data
        self.label_counts: Mapping[str, int] = {}  # the catalog's, which fill as the job runs

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def warn_all(self, messages: Iterable[str]) -> None:
        for message in messages:
            self.warn(message)

    def result(self, values: Mapping[str, Any]) -> Result:
        seconds = round(time.perf_counter() - self._start, 3)
        if self.table_versions is not None:
            values = {**values, **self.label_counts, "table_versions": self.table_versions}
        return Result(self._command, {**values, "seconds": seconds, "warnings": self.warnings})

    def reused(self, stored: Mapping[str, Any]) -> Result:
        """The result of a job that was found done."""
        self.warn_all(stored["warnings"])
        return self.result({**stored, "reused": True})


def strict_json(value: Json) -> str:
    try:
        return json.dumps(value, allow_nan=False, default=_from_numpy)
    except ValueError as error:
        raise DataError(
            "The result holds a NaN or an infinity, so it was not saved. "
            "Look for extreme values in the data with `streamclf inspect`."
        ) from error


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")
