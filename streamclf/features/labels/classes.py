"""The classes of a label: their values, their order and their names."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats
from streamclf.errors import UsageError, listing
from streamclf.features.labels.class_matching import ClassMatcher
from streamclf.features.values import TEXT, factorise, is_number, text_of, texts_of
from streamclf.options import ByClass, check_class_weight

MAX_CLASSES = 10_000
FEWER_CLASSES = "Use fewer classes: merge the rare ones, or leave them out with --where."
_YES_AND_NO = (("true", "false"), ("yes", "no"), ("1", "0"), ("1", "-1"))


@dataclass(frozen=True)
class Classes:
    values: pa.Array  # sorted, in a type that Arrow's kernels take
    type: pa.DataType  # the label's own, in which predictions are written
    positive: int | None = None  # set when there are two
    provisional: bool = False  # more may come, so a name that is no class yet is no mistake

    @staticmethod
    def of(
        values: pa.Array,
        positive: Any = None,
        provisional: bool = False,
        kind: pa.DataType | None = None,
        rows: Array | None = None,
    ) -> Classes:
        """`rows` counts the rows of each of the `values`, for the default positive class."""
        order = pc.sort_indices(values).to_numpy()
        ordered = Classes(values.take(order), kind or values.type, None, provisional)
        if len(values) == 1:
            return ordered
        if len(values) == 2:
            chosen = _default_positive(ordered.texts, None if rows is None else rows[order])
            if positive is not None:
                chosen = ordered.index(positive, "--positive", meanwhile=chosen)
            return replace(ordered, positive=chosen)
        if positive is not None:
            raise UsageError(
                f"--positive needs two classes, and there are {len(values)}: "
                f"{listing(ordered.texts)}. Leave it out, or make the label an expression."
            )
        return ordered

    def keeping_positive(self, old: Classes) -> Classes:
        """With the positive class of the model that is updated, if it is still one of two."""
        if self.positive is None or old.positive is None:
            return self
        return replace(self, positive=self._numbers.get(old.texts[old.positive], self.positive))

    def settled(self) -> Classes:
        return replace(self, provisional=False)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def texts(self) -> list[str]:
        return list(texts_of(self.values).to_pylist())

    def to_json(self) -> list[Any]:
        """The values where JSON has their type, else their texts."""
        if not is_number(self.values.type):
            return list(self.texts)
        return [
            value if isinstance(value, int | float) and math.isfinite(value) else text
            for value, text in zip(self.values.to_pylist(), self.texts, strict=True)
        ]

    def encode(self, labels: pa.Array) -> Array:
        """Each label's class number, or -1 for one that is not a class."""
        values, indices = factorise(labels)
        numbers = pc.index_in(texts_of(values), self._text_array).fill_null(-1)
        return numbers.to_numpy().take(indices)

    def decode(self, numbers: Array) -> pa.Array:
        """The value of each class number; null for -1."""
        abstained = numbers < 0
        return self.values.take(pa.array(numbers, mask=abstained if abstained.any() else None))

    def find(self, name: Any) -> int | None:
        """The class that a user means: by its text, else loosely if only one class fits."""
        text = text_of(name) or ""
        if text in self._numbers:
            return self._numbers[text]
        fits = [k for k, known in enumerate(self.texts) if _loose(known) == _loose(text)]
        fits = fits or list(ClassMatcher(self.values).same_value(text))
        return fits[0] if len(fits) == 1 else None

    def index(self, name: Any, source: str, meanwhile: int = 0) -> int:
        """As `find`, or an error. `meanwhile` stands in for a class that may be yet to come."""
        number = self.find(name)
        if number is None and self.provisional:
            return meanwhile
        if number is None:
            raise UsageError(
                f"{source} names {text_of(name)!r}, which is not a class. "
                f"The classes are {listing(self.texts)}."
            )
        return number

    def arrange(self, by_name: Mapping[Any, Any], source: str, default: Any = None) -> Floats:
        """Values given by class name, in class order. Without a default, each class needs one."""
        by_number: dict[int, Any] = {}
        for name, value in by_name.items():
            if self.provisional and self.find(name) is None:
                continue
            number = self.index(name, source)
            if number in by_number:
                raise UsageError(f"{source} names class {self.texts[number]!r} twice. Keep one.")
            by_number[number] = value
        missing = [text for k, text in enumerate(self.texts) if k not in by_number]
        if missing and default is None:
            raise UsageError(f"{source} lacks class {listing(missing)}. Give every class.")
        return np.array([by_number.get(k, default) for k in range(len(self))], np.float64)

    def to_array(self) -> Array:
        """The values as the bytes of an Arrow stream, which keeps any type."""
        batch = pa.record_batch([self.values, self.values.cast(self.type)], ["value", "typed"])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write_batch(batch)
        return np.frombuffer(sink.getvalue().to_pybytes(), np.uint8)

    @staticmethod
    def from_array(stream: Array, positive: int | None) -> Classes:
        batch = pa.ipc.open_stream(stream.tobytes()).read_next_batch()
        batch.validate(full=True)
        return Classes(batch.column("value"), batch.column("typed").type, positive)

    @cached_property
    def _text_array(self) -> pa.Array:
        return pa.array(self.texts, TEXT)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {text: number for number, text in enumerate(self.texts)}


def _default_positive(texts: list[str], rows: Array | None) -> int:
    """The yes of a yes and a no; else a class with under a third of the rows; else the last."""
    words = [_loose(text).removesuffix(".0") for text in texts]
    for yes, no in _YES_AND_NO:
        if {*words} == {yes, no}:
            return words.index(yes)
    return 0 if rows is not None and 3 * rows[0] < rows.sum() else 1


def _loose(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def class_weights(choice: ByClass, classes: Classes, totals: Floats) -> Floats:
    """κ for each class, given each class's total row weight."""
    check_class_weight("--class-weight", choice)
    if isinstance(choice, str):
        present = totals > 0
        return np.where(present, totals.sum() / (present.sum() * np.where(present, totals, 1)), 0)
    kappa = classes.arrange(choice or {}, "--class-weight", default=1.0)
    if not kappa.any():
        raise UsageError("--class-weight gives every class the weight 0. Give one more than 0.")
    with np.errstate(over="ignore"):
        if not np.isfinite(kappa @ totals):
            raise UsageError("--class-weight makes the rows' weights overflow. Scale it down.")
    return kappa
