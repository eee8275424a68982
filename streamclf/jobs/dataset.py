"""Rows that have not been read yet."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from streamclf.errors import UsageError
from streamclf.expressions.expression import Expression, parse
from streamclf.storage.source import Catalog

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Parquet files and Zarr groups, with a filter and a choice of columns. Made by `read`.

    It is lazy and immutable: the files are listed anew by each job that is given it.
    """

    _source: tuple[str, ...] | Catalog
    _where: Expression | None = None
    _choices: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def where(self, condition: str) -> Dataset:
        """Only the rows that pass, as `--where`. It may use columns that are not selected."""
        parsed = parse(condition)
        return replace(self, _where=self._where & parsed if self._where else parsed)

    def select(self, *columns: str | Iterable[str]) -> Dataset:
        """Only these columns, by name or glob, as features."""
        return replace(self, _choices=(*self._choices, ("select", _names(columns))))

    def drop(self, *columns: str | Iterable[str]) -> Dataset:
        """All but these columns, by name or glob, as features."""
        return replace(self, _choices=(*self._choices, ("drop", _names(columns))))

    def to_dask_arrays(self, label: str) -> tuple[Any, Any]:
        """(X, y) as Dask arrays with known chunks, less the rows that have no label.

        X holds the raw features: a float64 matrix, with NaN for null, when all are numbers, and
        else a structured array with a field for each column. Fitting on them gives the model
        that fitting on the data set does.
        """
        from streamclf.jobs.dask_arrays import to_dask_arrays

        return to_dask_arrays(self, label)

    def __repr__(self) -> str:
        from streamclf.storage.redaction import redact

        paths = self._source if isinstance(self._source, tuple) else ()
        steps = [f".{verb}({', '.join(map(repr, names))})" for verb, names in self._choices]
        where = f".where({self._where.text!r})" if self._where else ""
        return f"read({[redact(path) for path in paths]}){where}{''.join(steps)}"


def read(paths: Paths, *more: str | os.PathLike[str]) -> Dataset:
    """Parquet files, folders (hive partitions too), globs, Zarr groups or fsspec URLs."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    texts = tuple(os.fspath(path) for path in (*given, *more))
    if not texts or not all(texts):
        raise UsageError("No data was given, or a path is empty. Give a file, folder, glob or URL.")
    return Dataset(texts)


def _names(columns: Iterable[str | Iterable[str]]) -> tuple[str, ...]:
    return tuple(name for item in columns for name in ([item] if isinstance(item, str) else item))
