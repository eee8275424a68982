"""A vectorised sum whose rounding is the same for every caller and on every machine.

A compiler vectorises a plain loop only if it may reorder the sum, and may then choose one order
for float32 points and another for float64. Equal rows in two partitions would no longer tie.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8


@intrinsic
def lane_sum(_: Any, queries: Any, query: Any, points: Any, point: Any, absolute: Any) -> Any:
    """Σ (q − p)², or Σ |q − p|, in float64 over the whole groups of `LANES` columns of two rows."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        doubles = ir.VectorType(ir.DoubleType(), LANES)
        intp = context.get_value_type(types.intp)

        def row(position: int) -> tuple[Any, Any]:
            kind = signature.args[position]
            matrix = context.make_array(kind)(context, builder, arguments[position])
            width = builder.extract_value(matrix.shape, 1)
            start = builder.gep(matrix.data, [builder.mul(arguments[position + 1], width)])
            vector = ir.VectorType(context.get_value_type(kind.dtype), LANES)
            return builder.bitcast(start, vector.as_pointer()), builder.udiv(width, intp(LANES))

        def load(start: Any, group: Any) -> Any:
            values = builder.load(builder.gep(start, [group]), align=4)
            return values if values.type == doubles else builder.fpext(values, doubles)

        (left, groups), (right, _) = row(0), row(2)
        totals = cgutils.alloca_once_value(builder, doubles(None))
        with cgutils.for_range(builder, groups) as loop:
            difference = builder.fsub(load(left, loop.index), load(right, loop.index))
            negative = builder.fcmp_ordered("<", difference, doubles(None))
            size = builder.select(negative, builder.fneg(difference), difference)
            term = builder.select(arguments[4], size, builder.fmul(difference, difference))
            builder.store(builder.fadd(builder.load(totals), term), totals)
        sums = [builder.extract_element(builder.load(totals), intp(i)) for i in range(LANES)]
        while len(sums) > 1:
            sums = [builder.fadd(a, b) for a, b in zip(sums[::2], sums[1::2], strict=True)]
        return sums[0]

    if queries.layout != "C" or points.layout != "C":
        return None
    return types.float64(queries, types.intp, points, types.intp, types.boolean), generate
