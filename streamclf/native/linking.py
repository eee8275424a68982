"""Finding a kernel's object code in the cache, or building it, and linking it into the process."""

import hashlib
import os
import uuid
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from streamclf.errors import StreamclfWarning
from streamclf.version import __version__

_DIGEST_BYTES = 32
_cache_errors: list[OSError] = []


@cache
def processor() -> tuple[str, str]:
    """The processor's name and features to compile for. numba's two variables override them."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None and name != "generic":
        with suppress(RuntimeError):  # on a system where LLVM cannot tell
            features = llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), features or ""


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*processor(), opt=3, jit=True)


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())


def address_of(function: Callable[..., Any], signature: Any) -> int:
    """The address of the kernel's code for this signature. It is built only if not cached."""
    functions = _with_callees(function)
    target = (llvmlite.__version__, llvm.get_process_triple(), processor())
    identity = repr((signature, target, _compiler_version(), list(map(_fingerprint, functions))))
    symbol = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    paths = [folder / f"{symbol}.o" for folder in _folders(function)]
    code = next(filter(None, map(_read, paths)), None)
    if code is None:
        from streamclf.native.building import build

        code = build(functions, signature, symbol, target_machine(), "+avx512f" in processor()[1])
        _save(code, paths)
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


def warn_not_cached(folder: object, error: OSError) -> None:
    """Warn, once in a process, that a native kernel or one of numba's could not be cached."""
    if not _cache_errors:
        _cache_errors.append(error)
        warnings.warn(
            f"Compiled code cannot be kept in {folder}: {error.strerror}. Each run "
            "will compile it again. Set NUMBA_CACHE_DIR to a writable folder.",
            StreamclfWarning,
            stacklevel=1,
        )


def _with_callees(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    found = [function]
    for caller in found:
        named = (caller.__globals__.get(name) for name in caller.__code__.co_names)
        found += [each for each in named if isinstance(each, FunctionType) and each not in found]
    return found


def _fingerprint(value: Any) -> Any:
    """A function's bytecode and the constants it names, from which its cache key is made.

    Its source file cannot serve: that may be in a zip, or have been upgraded while this process
    ran.
    """
    if isinstance(value, FunctionType):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        constants = [each for each in named if not (callable(each) or isinstance(each, ModuleType))]
        return _fingerprint((value.__name__, value.__code__, value.__defaults__, *constants))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _fingerprint(value.co_consts)
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    return tuple(map(_fingerprint, value)) if isinstance(value, tuple) else value


@cache
def _compiler_version() -> tuple[str, ...]:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return __version__, *(hashlib.sha256(path.read_bytes()).hexdigest() for path in sources)


def _folders(function: Callable[..., Any]) -> list[Path]:
    """The folders that may cache object code: those that numba uses, in numba's order."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [
        *([Path(chosen, "streamclf")] if chosen else []),
        Path(function.__code__.co_filename).with_name("__pycache__"),
        *([Path(user, "numba", "streamclf")] if os.path.isabs(user) else []),
    ]


def _read(path: Path) -> bytes | None:
    """The cached code, if it matches the digest before it. Damaged code would crash the process."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    code = stored[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == stored[:_DIGEST_BYTES] else None


def _save(code: bytes, paths: list[Path]) -> None:
    faults = []
    for path in paths:
        staged = path.with_suffix(f".tmp.{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            staged.write_bytes(hashlib.sha256(code).digest() + code)
            staged.replace(path)
            return
        except OSError as error:
            faults.append(error)
            with suppress(OSError):
                staged.unlink()
    warn_not_cached(paths[0].parent, faults[0])
