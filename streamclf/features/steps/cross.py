"""The step for --cross, which one-hot encodes the combinations of several columns' values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Json
from streamclf.features import values
from streamclf.features.forms import Form
from streamclf.features.steps.bins import Binned
from streamclf.features.steps.levels import Categorical
from streamclf.features.steps.step import Edges, with_tuples
from streamclf.features.values import Spellings
from streamclf.stored_keys import StoredKeys

_NULL = "\\N"
_PART = StoredKeys("column name time_part zone spellings").or_else(form=None)
_BINNED_PART = StoredKeys("column name edges").or_else(rounds=False)


@dataclass(frozen=True)
class Cross(Categorical):
    """A category that combines the values of several single-column categories, its "parts".

    Each level is one combination, written as the parts' values joined by colons, such as "red:XL".
    `column` holds the name of the cross, such as "colour:size", and is not a column of the data.
    """

    crossed: tuple[Categorical, ...] = ()  # the parts; only the cross itself stores `levels`

    kind = "cross"
    stored_values = StoredKeys("column name levels pooled", crossed="_stored_parts")
    noun = "The cross"

    @property
    def _stored_parts(self) -> list[Json]:
        return [(_BINNED_PART if isinstance(p, Binned) else _PART).write(p) for p in self.crossed]

    @classmethod
    def restore(cls, values: Json, arrays: Mapping[str, Array]) -> Self:
        parts = tuple(
            Binned(**_BINNED_PART.read(p)) if "edges" in p else Categorical(**_PART.read(p))
            for p in with_tuples(values["crossed"])
        )
        levels, pooled = tuple(values["levels"]), values["pooled"]
        return cls(values["column"], values["name"], levels=levels, pooled=pooled, crossed=parts)

    @property
    def parts(self) -> tuple[Categorical, ...]:
        return self.crossed

    def with_edges(self, edges: Edges) -> Cross:
        return replace(self, crossed=tuple(part.with_edges(edges) for part in self.crossed))

    def with_forms(self, by_column: Mapping[str, Form]) -> Cross:
        return replace(self, crossed=tuple(part.with_forms(by_column) for part in self.crossed))

    @cached_property
    def parts_with_levels(self) -> list[Categorical]:
        """Copies of the parts, in which `levels[i]` is the part's value in the cross's level i."""
        pieces = [_pieces(level) for level in self.levels]
        return [
            replace(p, levels=tuple(x[at] for x in pieces)) for at, p in enumerate(self.crossed)
        ]

    def texts(self, table: pa.RecordBatch) -> tuple[pa.Array, Array]:
        (texts, indices), *others = (_escaped(*p.texts(table)) for p in self.parts_with_levels)
        colon = pa.scalar(":", values.TEXT)
        for more, more_indices in others:
            pairs, indices = values.factorise(
                pa.array(indices * np.int64(len(more)) + more_indices)
            )
            left, right = np.divmod(pairs.to_numpy(), len(more))
            texts = pc.binary_join_element_wise(texts.take(left), more.take(right), colon)
        return texts, indices

    @property
    def column_spellings(self) -> Mapping[str, Spellings]:
        return {
            name: known for part in self.crossed for name, known in part.column_spellings.items()
        }

    def with_spellings(self, spellings: Mapping[str, Spellings]) -> Cross:
        met = self.parts_with_levels
        return replace(
            self, crossed=tuple(replace(p.with_spellings(spellings), levels=()) for p in met)
        )

    def level_name(self, level: str | None) -> str:
        named = zip(self.crossed, _pieces(level), strict=True)
        return ":".join(part.level_name(piece) for part, piece in named)

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterable[str]:
        for part in self.crossed:
            yield from part.check(type_of, where)


def _escaped(texts: pa.Array, indices: Array) -> tuple[pa.Array, Array]:
    for sign in "\\:":
        texts = pc.replace_substring(texts, sign, "\\" + sign)
    return texts.fill_null(_NULL), indices.astype(np.int64)


def _pieces(level: str | None) -> list[str | None]:
    """Split a level such as "red:XL" into one value for each part. The inverse of `joined`."""
    pieces = re.findall(r"((?:[^:\\]|\\.)*):", f"{level}:", re.DOTALL)
    return [None if piece == _NULL else re.sub(r"\\([\\:])", r"\1", piece) for piece in pieces]


def joined(texts: list[str | None]) -> str:
    """The text of a cross's level: its parts' texts, escaped and joined by colons."""
    return ":".join(_NULL if text is None else re.sub(r"[\\:]", r"\\\g<0>", text) for text in texts)
