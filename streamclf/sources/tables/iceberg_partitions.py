"""Hidden partitioning: what a partition's value tells about the column that it was made from."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.expressions.conditions import Comparison, Junction, Membership, Ranges
from streamclf.expressions.expression import Expression
from streamclf.expressions.terms import Column, Term
from streamclf.sources.files import hive
from streamclf.sources.schema import is_text, walk

_UNITS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}


def may_match(
    where: Expression, schema: Any, fields: pa.Schema, spec: Any, partitions: Sequence[Any]
) -> Array:
    """For each partition of one spec, False if none of its rows can pass."""
    kinds = {".".join(path): kind for path, kind, _ in walk(fields)}
    passes, ranges = np.ones(len(partitions), bool), {}
    for place, part in enumerate(spec.fields):
        if (name := schema.find_column_name(part.source_id)) not in where.columns:
            continue
        values, kind = [each[place] for each in partitions], kinds[name]
        if str(part.transform).startswith("bucket"):
            bucket_of = part.transform.transform(schema.find_type(part.source_id))
            for wanted in _required_values(where.root, name, kind):
                passes &= np.isin(np.array(values, float), [bucket_of(each) for each in wanted])
        elif known := _ranges(part.transform, values, kind):
            passes &= where.may_match({name: known}, len(values))
            ranges[name] = known
    return passes & where.may_match(ranges, len(partitions))


def _ranges(transform: Any, values: list[Any], kind: pa.DataType) -> Ranges | None:
    name = str(transform).partition("[")[0]
    null = np.array([value is None or value != value for value in values])
    if name == "identity" and hive.is_key_type(kind):
        low = high = pa.array(values, kind)
    elif name in _UNITS:
        unit = getattr(kind, "unit", "D")
        steps = np.array([value or 0 for value in values]).astype(f"M8[{_UNITS[name]}]")
        # Old writers were one step too high before 1970.
        starts = (steps - (steps.astype(np.int64) <= 0)).astype(f"M8[{unit}]")
        ends = (steps + 1).astype(f"M8[{unit}]") - 1
        low, high = (pa.array(each, mask=null).cast(kind) for each in (starts, ends))
    elif name == "truncate" and pa.types.is_integer(kind):
        most = 2 ** (kind.bit_width - 1) - 1
        ends = [None if v is None else min(v + transform.width - 1, most) for v in values]
        low, high = pa.array(values, kind), pa.array(ends, kind)
    elif name == "truncate" and is_text(kind):
        ends = [None if value is None else value + chr(0x10FFFF) * 2 for value in values]
        low, high = pa.array(values, kind), pa.array(ends, kind)
    else:
        return None
    return Ranges(low, high, null, ~null)


def _required_values(term: Term, name: str, kind: pa.DataType) -> Iterator[list[Any]]:
    """Lists of values, in each of which the column must be for a row to pass."""
    if isinstance(term, Junction) and term.word == "and":
        for part in term.conditions:
            yield from _required_values(part, name, kind)
    if not isinstance(term, Membership | Comparison) or getattr(term, "op", "==") != "==":
        return
    if not (isinstance(term.operand, Column) and term.operand.name == name):
        return
    literals = term.literals if isinstance(term, Membership) else (term.literal,)
    if is_text(kind) and all(isinstance(each, str) for each in literals):
        yield list(literals)
    elif pa.types.is_integer(kind) and all(isinstance(each, Decimal) for each in literals):
        yield [int(each) for each in literals if abs(Decimal(each)) < 2**63]
