"""`read`, and the lazy data set that it gives."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from streamclf.api.wording import python_errors
from streamclf.errors import UsageError
from streamclf.expressions.expression import parse
from streamclf.expressions.names import names
from streamclf.rows.selection import Selection
from streamclf.sources.dask_collections import is_lazy
from streamclf.sources.memory import MemoryCatalog, is_frame, to_table
from streamclf.sources.xarray_datasets import DatasetCatalog
from streamclf.stores.redaction import redact, secrets_of_url

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Files or tables, with a filter and a choice of columns. Made by `read`.

    It is lazy and immutable: the files are listed anew by each job that is given it.
    """

    _rows: Selection

    def where(self, condition: str) -> Dataset:
        """Only the rows that pass, as `--where`. It may use columns that are not selected."""
        earlier, parsed = self._rows.where, parse(condition)
        return Dataset(replace(self._rows, where=earlier & parsed if earlier else parsed))

    def select(self, *columns: str | Iterable[str]) -> Dataset:
        """Only these columns, by name or glob, as features."""
        return self._choose("select", columns)

    def drop(self, *columns: str | Iterable[str]) -> Dataset:
        """All but these columns, by name or glob, as features."""
        return self._choose("drop", columns)

    @python_errors
    def to_dask_arrays(self, label: str) -> tuple[Any, Any]:
        """(X, y) as Dask arrays with known chunks, less the rows that have no label.

        X holds the raw features: a float64 matrix, with NaN for null, when all are numbers, and
        else a structured array with a field for each column. Fitting on them gives the model
        that fitting on the data set does.
        """
        from streamclf.api.dask_arrays import to_dask_arrays

        return to_dask_arrays(self._rows, label)

    def _choose(self, verb: str, columns: Iterable[str | Iterable[str]]) -> Dataset:
        names = tuple(n for item in columns for n in ([item] if isinstance(item, str) else item))
        return Dataset(replace(self._rows, choices=(*self._rows.choices, (verb, names))))

    def __repr__(self) -> str:
        rows = self._rows
        paths = rows.source if isinstance(rows.source, tuple) else ()
        steps = [f".{verb}({', '.join(map(repr, names))})" for verb, names in rows.choices]
        where = f".where({rows.where.text!r})" if rows.where else ""
        version = "" if rows.table_version is None else f", table_version={rows.table_version}"
        version += f", encoding={rows.encoding!r}" if rows.encoding else ""
        shown = [redact(path, secrets_of_url(path)) for path in paths]
        labels = (
            f", labels={Dataset(rows.labels.rows)}, on={rows.labels.keys}" if rows.labels else ""
        )
        return f"read({shown}{version}{labels}){where}{''.join(steps)}"


@python_errors
def read(
    paths: Paths,
    *more: str | os.PathLike[str],
    table_version: int | None = None,
    encoding: str | None = None,
    labels: Any = None,
    on: str | Iterable[str] = (),
    rows_along: str | Iterable[str] = (),
) -> Dataset:
    """Parquet, CSV or JSON Lines files, folders, globs, Zarr groups, tables, or fsspec URLs.

    Without `table_version`, each job reads the version that is current when it starts.
    `encoding` is that of CSV and JSON Lines, by default UTF-8.
    `labels` is another table, whose columns y and sample_weight may name: paths, a `Dataset`, or a
    frame in memory. Its rows are matched to the data's by the columns `on`.
    `paths` may be an xarray Dataset. `rows_along` names the dimensions whose cells are rows.
    """
    if hasattr(paths, "data_vars"):
        if more or encoding or table_version is not None:
            raise UsageError("An xarray Dataset is read by itself, with no options for files.")
        rows = Selection(DatasetCatalog({}, dataset=paths))
    else:
        given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        rows = Selection.of_paths([*given, *more], None, table_version, encoding)
    rows = replace(
        rows, rows_along=names(rows_along) if isinstance(rows_along, str) else (*rows_along,)
    )
    keys = names(on) if isinstance(on, str) else tuple(on or ())
    table = None if labels is None else _label_rows(labels, encoding)
    return Dataset(rows.with_labels(table, keys))


def _label_rows(labels: Any, encoding: str | None) -> Selection:
    if is_lazy(labels):
        raise UsageError("labels cannot be a Dask collection. Give its files, or compute it.")
    if is_frame(labels):
        return Selection(MemoryCatalog.of(to_table(labels)))
    return (labels if isinstance(labels, Dataset) else read(labels, encoding=encoding))._rows
