"""Rows that have not been read yet: where they are, a filter, and a choice of columns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from streamclf.errors import UsageError
from streamclf.expressions.expression import Expression, parse
from streamclf.options import check_count
from streamclf.sources.contract import Catalog


@dataclass(frozen=True)
class LabelTable:
    """The table of `--labels`, and the columns of `--on`."""

    rows: Selection
    keys: tuple[str, ...]


@dataclass(frozen=True)
class Selection:
    source: tuple[str, ...] | Catalog  # paths, or data that is in no file
    where: Expression | None = None
    choices: tuple[tuple[str, tuple[str, ...]], ...] = ()  # "select" or "drop", and the names
    arrays: Mapping[str, Catalog] = field(default_factory=dict)  # further columns, such as y
    table_version: int | Mapping[str, int] | None = None  # of the one table, or of each
    labels: LabelTable | None = None
    encoding: str | None = None  # of CSV and JSON Lines
    rows_along: tuple[str, ...] = ()  # the dimensions of a cube whose cells are rows

    @staticmethod
    def of_paths(
        paths: Iterable[str | os.PathLike[str]],
        where: str | None = None,
        table_version: int | None = None,
        encoding: str | None = None,
    ) -> Selection:
        texts = tuple(os.fspath(path) for path in paths)
        if not texts or not all(texts):
            raise UsageError(
                "No data was given, or a path is empty. Give a file, folder, glob or URL."
            )
        if table_version is not None:
            check_count("--table-version", table_version, low=-(2**63), high=2**63 - 1)
            table_version = int(table_version)
        condition = None if where is None else parse(where)
        return Selection(texts, condition, table_version=table_version, encoding=encoding)

    def with_labels(self, table: Selection | None, keys: Sequence[str]) -> Selection:
        if (table is None) == bool(keys):
            raise UsageError("--labels and --on go together: a table, and its keys. Give both.")
        labels = LabelTable(table, tuple(dict.fromkeys(keys))) if table else None
        return replace(self, labels=labels)
