"""Matching labels to a model's classes when the two are stored as different types."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property

import pyarrow as pa

from streamclf.errors import DataError, listing
from streamclf.features import values

_TRUTHS = {"false": Decimal(0), "true": Decimal(1)}
_FAMILIES = (
    *(values.is_string, values.is_bytes, pa.types.is_boolean),
    *(pa.types.is_date, pa.types.is_timestamp),
)


class ClassMatcher:
    """Finds classes by value: `7`, `7.0` and `007` are one number.

    `true` and `false` are 1 and 0, but only where every class is one of those.
    """

    def __init__(self, classes: pa.Array) -> None:
        self._classes = classes
        self._texts: list[str] = values.texts_of(classes).to_pylist()

    def applies_to(self, kind: pa.DataType) -> bool:
        """Whether a label of this type may write one of the classes in another way."""
        own = self._classes.type
        if pa.types.is_null(kind) or not self._texts:
            return False
        if values.is_string(kind) and values.is_string(own):
            return len(self._texts) == 2 and self._by_number.keys() == {0, 1}
        if pa.types.is_floating(kind) and pa.types.is_floating(own):
            return bool(kind != own)
        return any(is_of(kind) != is_of(own) for is_of in _FAMILIES)

    def same_value(self, text: str) -> Sequence[int]:
        """The numbers of the classes that have the value of `text`."""
        if text in self._by_text:
            return [self._by_text[text]]
        is_binary = self._by_number.keys() <= {0, 1}
        number = _number(text) if is_binary else values.number_of(text)
        return () if number is None else self._by_number.get(number, ())

    def convert(self, labels: pa.Array, name: str) -> pa.Array:
        """The labels in the type of the classes, or an error that names the label.

        A label that is no class is kept, as a new one, if it can be written as the classes are.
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
        """The value in the type of the classes, where that is not in doubt."""
        own = self._classes.type
        if pa.types.is_boolean(own):
            return pa.array([_number(text) == 1]) if _number(text) in (0, 1) else None
        if pa.types.is_boolean(kind):
            return None
        if values.is_string(own) and values.is_number(kind):
            # Among names 8 is no class, and among codes such as 007 it may have lost its zeros.
            is_padded = any(each[:1] == "0" and len(each) > len(text) for each in self._texts)
            return None if is_padded or self._by_number.keys() == {None} else pa.array([text], own)
        try:
            value = pa.array([text.removesuffix(".0")]).cast(own)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
        if pa.types.is_float32(kind):  # the class may be this float32, widened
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
