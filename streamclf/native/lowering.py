"""The LLVM vector instructions that numba emits for each function of `lanes.py`."""

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from streamclf.native import lanes
from streamclf.native.lanes import LANES

_INT32, _DOUBLES = ir.IntType(32), ir.VectorType(ir.DoubleType(), LANES)
_OPERATORS = {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
}


class _LanesType(types.Type):
    pass


_LANES = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


@cache
def register() -> None:
    """Let numba compile the functions of `lanes.py`, and arithmetic on lanes."""
    _define(lanes.spread, _LANES, lambda c, b, kinds, value: _spread(c, b, kinds[0], value))
    _define(lanes.load, _LANES, _load)
    _define(lanes.store, types.none, _store)
    _define(lanes.lesser, _LANES, partial(_select_if, "<"))
    _define(lanes.greater, _LANES, partial(_select_if, ">"))
    _define(lanes.if_nan, _LANES, _if_nan)
    _define(lanes.squared, _LANES, lambda c, b, kinds, values: b.fmul(values, values))
    _define(lanes.absolute, _LANES, _absolute)
    _define(lanes.lane_sum, types.float64, _lane_sum)
    _define(lanes.transposed, types.UniTuple(_LANES, LANES), _transposed)
    _define(lanes.trailing_zeros, types.int64, lambda c, b, _, bits: b.cttz(bits, cgutils.true_bit))
    _define(lanes.pointer, lambda address, dtype: types.CPointer(dtype.dtype), _pointer)
    _define(lanes.prefetch, types.none, _prefetch)
    for instruction, functions in _OPERATORS.items():
        for function in functions:
            lower = partial(_arithmetic, instruction)
            _define(function, _of_lanes, lower, (_LanesType, types.Any))


@cache
def register_processor(has_avx512: bool) -> None:
    """Let numba compile `lanes.many_registers`, which depends on the processor."""
    _define(lanes.many_registers, types.boolean, lambda *_: ir.IntType(1)(has_avx512))


def _define(
    function: Any, result: Any, lower: Callable[..., Any], takes: tuple[Any, ...] = ()
) -> None:
    """Tell numba the result type of a function, and how to emit its code.

    `result` is a type, or a function from the arguments' types to one.
    """

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, kinds: Any, named: Any) -> Any:
            kind = result if isinstance(result, types.Type) else result(*kinds)
            return None if kind is None else kind(*kinds)

    @lower_builtin(function, *(takes or [types.VarArg(types.Any)]))
    def implement(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = lower(context, builder, signature.args, *values)
        return context.get_dummy_value() if value is None else value


def _of_lanes(*kinds: Any) -> Any:
    return _LANES if kinds[0] == _LANES else None


def _mask(places: list[int]) -> Any:
    return ir.Constant(ir.VectorType(_INT32, LANES), places)


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    value, empty = context.cast(builder, value, kind, types.float64), _DOUBLES(ir.Undefined)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, _mask([0] * LANES))


def _arithmetic(name: str, context: Any, builder: Any, kinds: Any, left: Any, right: Any) -> Any:
    right = right if kinds[1] == _LANES else _spread(context, builder, kinds[1], right)
    return getattr(builder, name)(left, right, flags=["contract"])  # a·b + c may round only once


def _vector_address(context: Any, builder: Any, kinds: Any, memory: Any, index: Any) -> Any:
    if isinstance(kinds[0], types.CPointer):
        first = builder.gep(memory, [index])
    else:
        array = context.make_array(kinds[0])(context, builder, memory)
        parts = (
            zip(cgutils.unpack_tuple(builder, index), kinds[1], strict=True)
            if kinds[0].ndim > 1
            else [(index, kinds[1])]
        )
        indices = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
        first = cgutils.get_item_pointer(context, builder, kinds[0], array, indices)
    item = context.get_data_type(kinds[0].dtype)
    return builder.bitcast(first, ir.VectorType(item, LANES).as_pointer())


def _load(context: Any, builder: Any, kinds: Any, memory: Any, index: Any) -> Any:
    values = builder.load(_vector_address(context, builder, kinds, memory, index), align=1)
    if isinstance(dtype := kinds[0].dtype, types.Integer):
        return (builder.sitofp if dtype.signed else builder.uitofp)(values, _DOUBLES)
    return builder.fpext(values, _DOUBLES)


def _store(context: Any, builder: Any, kinds: Any, memory: Any, index: Any, values: Any) -> None:
    if kinds[0].dtype == types.float32:
        values = builder.fptrunc(values, ir.VectorType(ir.FloatType(), LANES))
    builder.store(values, _vector_address(context, builder, kinds, memory, index), align=4)


def _select_if(sign: str, context: Any, builder: Any, kinds: Any, values: Any, best: Any) -> Any:
    return builder.select(builder.fcmp_ordered(sign, values, best), values, best)


def _if_nan(context: Any, builder: Any, kinds: Any, values: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_unordered("uno", values, values), then, otherwise)


def _absolute(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    negative = builder.fcmp_ordered("<", values, _DOUBLES(None))
    return builder.select(negative, builder.fneg(values), values)


def _lane_sum(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    sums = [builder.extract_element(values, _INT32(lane)) for lane in range(LANES)]
    while len(sums) > 1:
        sums = [builder.fadd(a, b) for a, b in zip(sums[::2], sums[1::2], strict=True)]
    return sums[0]


def _transposed(context: Any, builder: Any, kinds: Any, packed: Any) -> Any:
    """Transpose by swapping the two off-diagonal blocks of squares of size 2, 4 and then 8."""
    rows = cgutils.unpack_tuple(builder, packed)
    for bit in (1, 2, 4):
        upper = _mask([LANES + j - bit if j & bit else j for j in range(LANES)])
        lower = _mask([LANES + j if j & bit else j + bit for j in range(LANES)])
        rows = [
            builder.shuffle_vector(rows[i & ~bit], rows[i | bit], lower if i & bit else upper)
            for i in range(LANES)
        ]
    return context.make_tuple(builder, kinds[0], rows)


def _pointer(context: Any, builder: Any, kinds: Any, address: Any, dtype: Any) -> Any:
    return builder.inttoptr(address, context.get_data_type(kinds[1].dtype).as_pointer())


def _prefetch(context: Any, builder: Any, kinds: Any, address: Any) -> None:
    line = builder.inttoptr(address, cgutils.voidptr_t)
    form = ir.FunctionType(ir.VoidType(), [line.type, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, form, "llvm.prefetch.p0")
    builder.call(function, [line, _INT32(0), _INT32(2), _INT32(1)])  # to read, into L2, as data
