"""The classes of a label: their values, order and names, and how other values match them."""

from __future__ import annotations

import math
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError, UsageError, listing
from streamclf.features import values
from streamclf.features.labels.spellings import class_key
from streamclf.features.values import TEXT, factorise, is_number, is_string, text_of, texts_of
from streamclf.options import ByClass, check_class_weight

MAX_CLASSES = 10_000
FEWER_CLASSES = "Use fewer classes: merge the rare ones, or leave them out with --where."
_YES_AND_NO = (("true", "false"), ("yes", "no"), ("1", "0"), ("1", "-1"))
_TRUTHS = {"false": Decimal(0), "true": Decimal(1)}
_FAMILIES = (
    *(values.is_string, values.is_bytes, pa.types.is_boolean),
    *(pa.types.is_date, pa.types.is_timestamp),
)


@dataclass(frozen=True)
class Classes:
    """The distinct values of a label, in sorted order. A class's number is its position."""

    values: pa.Array  # the classes, in a type that Arrow's compute functions support
    type: pa.DataType  # the label column's type, in which predictions are written
    positive: int | None = None  # the number of the positive class, if there are two classes
    # Whether later rows may add classes. If so, an option may name a class that is not yet known.
    provisional: bool = False

    @staticmethod
    def of(
        values: pa.Array,
        positive: Any = None,
        provisional: bool = False,
        kind: pa.DataType | None = None,
        rows: Array | None = None,
    ) -> Classes:
        """Sort the values into classes. Their row counts, `rows`, help pick the positive class."""
        order = pc.sort_indices(values).to_numpy()
        ordered = Classes(values.take(order), kind or values.type, None, provisional)
        if len(values) == 1:
            return ordered
        if len(values) == 2:
            chosen = _default_positive(ordered.texts, None if rows is None else rows[order])
            if positive is not None:
                chosen = ordered.index(positive, "--positive", fallback=chosen)
            return replace(ordered, positive=chosen)
        if positive is not None:
            raise UsageError(
                f"--positive needs two classes, and there are {len(values)}: "
                f"{listing(ordered.texts)}. Leave it out, or make the label an expression."
            )
        return ordered

    def keeping_positive(self, old: Classes) -> Classes:
        """A copy with the same positive class as `old`, if both are binary and share that class."""
        if self.positive is None or old.positive is None:
            return self
        found = int(self.encode(old.values)[old.positive])
        return replace(self, positive=self.positive if found < 0 else found)

    def without_provisional(self) -> Classes:
        return replace(self, provisional=False)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def texts(self) -> list[str]:
        return list(texts_of(self.values).to_pylist())

    def to_json(self) -> list[Any]:
        """The classes as JSON numbers or booleans where possible, and otherwise as text."""
        if not is_number(self.values.type):
            return list(self.texts)
        return [
            value if isinstance(value, int | float) and math.isfinite(value) else text
            for value, text in zip(self.values.to_pylist(), self.texts, strict=True)
        ]

    def encode(self, labels: pa.Array) -> Array:
        """Each label's class number, or -1 for one that is not a class."""
        values, indices = factorise(labels)
        texts = texts_of(values)
        numbers = pc.index_in(texts, self._text_array).fill_null(-1).to_numpy().copy()
        if len(missed := np.flatnonzero(numbers < 0)) and is_string(self.values.type):
            others = texts.take(missed).to_pylist()
            numbers[missed] = [self._by_key.get(text and class_key(text), -1) for text in others]
        return numbers.take(indices)

    def decode(self, numbers: Array) -> pa.Array:
        """The value of each class number; null for -1."""
        abstained = numbers < 0
        return self.values.take(pa.array(numbers, mask=abstained if abstained.any() else None))

    def find(self, name: Any) -> int | None:
        """The number of the class that the user calls `name`, or None if none or several match.

        It tries the exact text, then ignores case and spacing, then compares numbers (7 = 7.0).
        """
        text = text_of(name) or ""
        if text in self._numbers:
            return self._numbers[text]
        fits = [k for k, known in enumerate(self.texts) if _loose(known) == _loose(text)]
        fits = fits or list(ClassMatcher(self.values).same_value(text))
        return fits[0] if len(fits) == 1 else None

    def index(self, name: Any, source: str, fallback: int = 0) -> int:
        """The number of the class called `name`, which the user gave in the option `source`.

        An unknown name is an error, unless the classes are provisional: then it gives `fallback`.
        """
        number = self.find(name)
        if number is None and self.provisional:
            return fallback
        if number is None:
            raise UsageError(
                f"{source} names {text_of(name)!r}, which is not a class. "
                f"The classes are {listing(self.texts)}."
            )
        return number

    def arrange(self, by_name: Mapping[Any, Any], source: str, default: Any = None) -> Floats:
        """The values of {class name: value}, in class order.

        A class that is left out gets `default`, or is an error if `default` is None. `source` names
        the option, for error messages.
        """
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
        """Serialise the classes as the bytes of an Arrow IPC stream, which preserves their type."""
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
    def _by_key(self) -> dict[str, int]:
        return {class_key(text): number for number, text in enumerate(self.texts)}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {text: number for number, text in enumerate(self.texts)}


def _default_positive(texts: list[str], rows: Array | None) -> int:
    """Choose which of two classes is the positive one, and return its position.

    It is the "yes" of a pair such as yes/no or 1/0. Failing that, it is the class with under a
    third of the rows, and failing that, the second class.
    """
    words = [_loose(text).removesuffix(".0") for text in texts]
    for yes, no in _YES_AND_NO:
        if {*words} == {yes, no}:
            return words.index(yes)
    return 0 if rows is not None and 3 * rows[0] < rows.sum() else 1


def _loose(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def class_weights(choice: ByClass, classes: Classes, totals: Floats) -> Floats:
    """The weight of each class under `--class-weight`. `totals` is each class's row weight."""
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


class ClassMatcher:
    """Matches labels to classes of a different type by value, so `7`, `7.0` and `007` are equal.

    The labels `true` and `false` match 1 and 0 only if every class is a boolean, 0 or 1.
    """

    def __init__(self, classes: pa.Array) -> None:
        self._classes = classes
        self._texts: list[str] = values.texts_of(classes).to_pylist()

    def applies_to(self, kind: pa.DataType) -> bool:
        """Whether labels of this type need `convert`, as they may spell a class differently."""
        own = self._classes.type
        if pa.types.is_null(kind) or not self._texts:
            return False
        if values.is_string(kind) and values.is_string(own):
            return len(self._texts) == 2 and self._by_number.keys() == {0, 1}
        if pa.types.is_floating(kind) and pa.types.is_floating(own):
            return bool(kind != own)
        return any(is_of(kind) != is_of(own) for is_of in _FAMILIES)

    def same_value(self, text: str) -> Sequence[int]:
        """The positions of the classes that equal `text`, exactly or else as a number."""
        if text in self._by_text:
            return [self._by_text[text]]
        is_binary = self._by_number.keys() <= {0, 1}
        number = _number(text) if is_binary else values.number_of(text)
        return () if number is None else self._by_number.get(number, ())

    def convert(self, labels: pa.Array, name: str) -> pa.Array:
        """Convert labels to the type of the classes, or raise. `name` is their column's name.

        A label that matches no class is kept as a new value, if it can be cast to that type.
        """
        distinct, indices = values.factorise(labels)
        texts = values.texts_of(distinct).to_pylist()
        matched = [pa.nulls(1, self._classes.type)] * max(len(texts), 1)
        for at in pa.array(indices).unique().to_pylist():
            if (text := texts[at]) is None:
                continue
            fits = self.same_value(text)
            found = self._classes.take(fits) if fits else self._other(text, distinct.type)
            if found is None or len(found) > 1:
                raise DataError(
                    f"The label {name!r} holds {distinct.type}, and its value {text!r} cannot be "
                    f"matched to one of the model's {self._classes.type} classes, "
                    f"{listing(self._texts)}. Write the label as it was in training, or leave "
                    "such rows out with --where."
                )
            matched[at] = found
        return pa.concat_arrays(matched).take(indices)

    def _other(self, text: str, kind: pa.DataType) -> pa.Array | None:
        """Cast a label that matches no class to the classes' type. None if no cast is safe."""
        own = self._classes.type
        if pa.types.is_boolean(own):
            return pa.array([_number(text) == 1]) if _number(text) in (0, 1) else None
        if pa.types.is_boolean(kind):
            return None
        if values.is_string(own) and values.is_number(kind):
            # A numeric label cannot become a new text class if the classes are all words, or if
            # they are codes such as 007, since the label may have lost its leading zeros.
            is_padded = any(each[:1] == "0" and len(each) > len(text) for each in self._texts)
            return None if is_padded or self._by_number.keys() == {None} else pa.array([text], own)
        try:
            value = pa.array([text.removesuffix(".0")]).cast(own)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
        if pa.types.is_float32(kind):  # a float32 label matches a class that rounds to it
            near = self._classes.cast(kind, safe=False).index(value.cast(kind)[0]).as_py()
            return value if near < 0 else self._classes.slice(near, 1)
        return value

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {text: k for k, text in enumerate(self._texts)}

    @cached_property
    def _by_number(self) -> dict[Decimal | None, list[int]]:
        found = defaultdict(list)
        for k, text in enumerate(self._texts):
            found[_number(text)].append(k)
        return dict(found)


def _number(text: str) -> Decimal | None:
    return _TRUTHS.get(text.lower(), values.number_of(text))
