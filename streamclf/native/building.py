"""Compiling a kernel, with numba, into object code that needs neither numba nor Python to run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from streamclf.native import lanes, lowering

# These turn off reference counts and the exception for a division by 0, which need numba's runtime.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True}
_SETTINGS = {"DISABLE_JIT": 0, "BOUNDSCHECK": None, "OPT": config._OptLevel(3)}
_RUNTIME_SYMBOLS = ("numba_", "NRT_", "Py", "_Py")


@contextmanager
def _usual_settings() -> Iterator[None]:
    """Turn off numba's debugging settings, which would break these builds, for a while."""
    with global_compiler_lock:
        config.reload_config()  # otherwise the compiler would reload it, and undo these settings
        before = {name: getattr(config, name) for name in _SETTINGS}
        vars(config).update(_SETTINGS)
        try:
            yield
        finally:
            vars(config).update(before)


@_usual_settings()
def build(
    functions: Sequence[Callable[..., Any]], signature: Any, symbol: str, machine: Any, avx512: bool
) -> bytes:
    """The object code of `functions[0]`, the kernel. The other functions are those it calls."""
    lowering.register()
    lowering.register_processor(avx512)
    for function in functions:
        if function.__module__ != lanes.__name__:
            _make_callable(function)
    kernel, unpack = functions[0], _unpacker([_type_of(kind) for kind in signature])

    @numba.cfunc(types.int64(types.CPointer(types.int64)), _nrt=False, error_model="numpy")
    def entry(words: Any) -> int:
        return _or_zero(kernel(*unpack(words)))

    module = llvm.parse_assembly(entry.inspect_llvm())
    for item in (*module.functions, *module.global_variables):
        if item.name == entry.native_name:
            item.name = symbol
        elif not item.is_declaration and not item.name.startswith("llvm."):
            item.linkage = "internal"
    # With the other functions internal, LLVM can remove numba's unreachable exception handling.
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    if needed := [item.name for item in module.functions if item.name.startswith(_RUNTIME_SYMBOLS)]:
        raise TypeError(f"{kernel.__name__} may raise or allocate: it needs {needed}.")
    return bytes(machine.emit_object(module))


@cache
def _make_callable(function: Callable[..., Any]) -> None:
    register_jitable(**_OPTIONS)(function)


def _type_of(kind: Any) -> Any:
    if isinstance(kind, str):
        return types.int64 if kind == "int" else types.float64
    dtype, axes, is_contiguous = kind
    return types.Array(numba.from_dtype(np.dtype(dtype)), axes, "C" if is_contiguous else "A")


@intrinsic
def _or_zero(typing: Any, result: Any) -> Any:
    """A kernel's result as an int64, which is 0 if it returns None."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if result == types.none:
            return context.get_constant(types.int64, 0)
        return context.cast(builder, values[0], result, types.int64)

    return types.int64(result), lower


def _unpacker(kinds: Sequence[Any]) -> Any:
    """An intrinsic that rebuilds the arguments from the words that `NativeFunction` passes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = iter(range(1 << 16))

        def word() -> Any:
            return builder.load(builder.gep(values[0], [ir.IntType(64)(next(places))]))

        def argument(kind: Any) -> Any:
            if not isinstance(kind, types.Array):
                return builder.bitcast(word(), context.get_value_type(kind))
            array, item = context.make_array(kind)(context, builder), kind.dtype
            data = builder.inttoptr(word(), context.get_data_type(item).as_pointer())
            shape, strides = ([word() for _ in range(kind.ndim)] for _ in range(2))
            size = context.get_abi_sizeof(context.get_data_type(item))
            return populate_array(array, data, shape, strides, size, None)._getvalue()

        return context.make_tuple(builder, signature.return_type, list(map(argument, kinds)))

    return intrinsic(lambda typing, words: (types.Tuple(kinds)(words), lower))
