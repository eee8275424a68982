"""The steps of φ, as operators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from streamclf.arrays import Floats
from streamclf.export.columns import CYCLE_DAYS, DAY, Value, microseconds
from streamclf.export.expressions import Derivation
from streamclf.export.graph import DOUBLE, INT64, Tensor, side_by_side
from streamclf.expressions.widths import to_float32
from streamclf.features import values
from streamclf.features.encoder import Encoder
from streamclf.features.steps.bins import Binned
from streamclf.features.steps.cross import Cross
from streamclf.features.steps.levels import ISO, Categorical, times_in_text
from streamclf.features.steps.numbers import Numeric

_MONTH_STARTS = np.arange(1, 400 * 12).astype("M8[M]").astype("M8[D]").astype(np.int64)
_FLAGS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Features:
    """x in the graph: the counterpart of a `FeatureBlock`."""

    dense: Tensor  # (n, width), which may have no columns
    width: int
    levels: Sequence[Tensor] = ()  # for each category, (n,) its own levels, or -1 for none
    level_counts: Sequence[int] = ()

    def dot(self, theta: Floats) -> Tensor:
        dense, *by_category = np.split(theta, np.cumsum([self.width, *self.level_counts])[:-1])
        total = self.dense @ dense if self.width else self.dense.filled(np.zeros(theta.shape[1]))
        for levels, weights in zip(self.levels, by_category, strict=True):
            total += levels.pick(np.pad(weights, ((0, 1), (0, 0))))
        return total

    def to_dense(self) -> Tensor:
        pairs = zip(self.levels, self.level_counts, strict=True)
        marks = (levels.as_column().equals(np.arange(count)) for levels, count in pairs)
        return side_by_side([self.dense, *(each.cast(DOUBLE) for each in marks)])


def encode(encoder: Encoder, inputs: Mapping[str, Value]) -> Features:
    layout, scaling, columns = encoder.layout, encoder.scaling, dict(inputs)
    for step in layout.derived:
        columns[step.name] = Derivation(step, columns).value(step.expression.root)
    if layout.numeric:
        numbers = side_by_side([_number(step, columns[step.column]) for step in layout.numeric])
        # A graph cannot raise an error, but an index out of range fails with the node's name.
        infinities = numbers.op("IsInf").cast(INT64).across("Sum")
        numbers *= infinities.pick([1.0], name="an input holds an infinity")
        null, (origin, blank, marked) = numbers.op("IsNaN"), scaling.centring
        dense = null.where(blank, numbers - origin) * scaling.gain
        if len(marked):
            dense = side_by_side([dense, null.columns(marked).cast(DOUBLE)])
    else:
        dense = next(iter(inputs.values())).null.filled(np.zeros(0))
    levels = [_levels(step, columns) for step in layout.categorical]
    x = Features(dense, scaling.width, levels, [step.width for step in layout.categorical])
    if random := encoder.random_features:
        # ONNX Runtime would fold a scalar factor into the next product, in float32.
        factors = np.full(random.count, np.sqrt(2))
        waves = (x.dot(random.frequencies) + random.phases).op("Cos") * factors
        return Features(waves, random.count)
    return x


def _number(step: Numeric, value: Value) -> Tensor:
    numbers = value.numbers
    if step.rounds:
        narrow = numbers.as_float32()
        numbers = narrow.op("IsInf").where(numbers, narrow)
    if step.compression:
        centre, scale = map(float, step.compression)
        numbers = ((numbers - centre) / scale).arcsinh()
    return numbers if step.length else numbers.as_column()


def _levels(step: Categorical, columns: Mapping[str, Value]) -> Tensor:
    if isinstance(step, Cross):
        # Each part in turn extends a number for the combination of the parts so far.
        found, known = next(iter(columns.values())).data.graph.constant(0), [0] * len(step.levels)
        for part in step.parts_with_levels:
            own = {level: n for n, level in enumerate(dict.fromkeys(part.levels))}
            radix = len(own) + 1
            pairs = [k * radix + own[level] for k, level in zip(known, part.levels, strict=True)]
            table = {pair: n for n, pair in enumerate(dict.fromkeys(pairs))}
            found = (found * radix + _places(part, columns[part.column], own)).look_up(table)
            known = [table[pair] for pair in pairs]
    else:
        found = _places(step, columns[step.column], {v: n for n, v in enumerate(step.levels)})
    return (found < 0).where(len(step.levels), found) if step.pooled else found


def _places(part: Categorical, value: Value, places: Mapping[str | None, int]) -> Tensor:
    """The entry of `places` for the text that each row has in the category, or -1."""
    if isinstance(part, Binned):
        numbers = value.numbers if part.entry is None else value.data.columns(part.entry)
        null, numbers = numbers.op("IsNaN"), numbers.as_float32() if part.rounds else numbers
        counted = numbers.rank_among(np.array(part.edges, np.float64))
    elif part.time_part:
        null, clock = value.null, value.clock(part.zone, part.literal)
        counted = {
            "hour": clock // (DAY // 24) % 24,
            "weekday": (clock // DAY + 3) % 7,
            "month": (clock // DAY % CYCLE_DAYS).rank_among(_MONTH_STARTS - 1) % 12 + 1,
        }[part.time_part]
    else:
        table = {key: places[text] for key, text in _texts(part, value).items() if text in places}
        is_narrow = value.kind == "number" and part.form == "float32"
        found = (value.data.as_float32() if is_narrow else value.data).look_up(table)
        return value.null.where(places.get(None, -1), found)
    found = counted.look_up({int(text): n for text, n in places.items() if text is not None})
    return null.where(places.get(None, -1), found)


def _texts(part: Categorical, value: Value) -> dict[Any, str]:
    """The input values that may stand for a level, each with the text that the step gives it."""
    levels = [level for level in part.levels if level is not None]
    keys: list[Any]
    if value.kind == "time":
        times = times_in_text(pa.array(levels, values.TEXT), part.column, ISO)
        return dict(zip(microseconds(times).tolist(), levels, strict=True))
    if value.kind == "number":
        numbers = np.array([float(_FLAGS.get(level, level)) for level in levels])
        narrow = to_float32(numbers[np.abs(numbers) < 2**24])
        keys = [*to_float32(numbers).tolist()] if part.form == "float32" else numbers.tolist()
        keys = [*keys, *narrow.tolist(), 0.0]
    else:
        keys = [*levels, *(normalize("NFD", level) for level in levels), *dict(part.spellings)]
        if part.form != "text":
            keys += [f"{level}.0" for level in levels if level.isdigit() and len(level) < 16]
            keys += [spelling for flag in _FLAGS for spelling in (flag.title(), _FLAGS[flag])]
    kind = pa.float64() if value.kind == "number" else values.TEXT
    texts, indices = part.texts(pa.record_batch({part.column: pa.array(keys, kind)}))
    pairs = zip(keys, texts.take(indices).to_pylist(), strict=True)
    return {key: text for key, text in pairs if text is not None}
