"""How numba kernels are declared. Importing this loads numba, so do it late.

A kernel that neither allocates nor raises starts sooner as `native.function.native`.

numba refuses to declare a cached function when it finds no folder to write to, and fails the call
when a write fails. pynndescent's functions are cached too, and numba has no option for either, so
this module changes its cache for the whole process: what is there is read, and writing may fail.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numba
from numba.core import caching

from streamclf.native.linking import warn_unkept

# As `@kernel`, or with more of numba's options as `@kernel(error_model="numpy")`.
kernel: Any = partial(numba.njit, nogil=True, cache=True)  # noqa: TID251


class _ReadOnlyCacheDir(caching.UserProvidedCacheLocator):
    def ensure_cache_path(self) -> None:
        pass


class _ReadOnlyInTree(caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        pass


@contextmanager
def _warning_once(cache: Any) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        warn_unkept(cache.cache_path, error)


caching.CacheImpl._locator_classes += [_ReadOnlyCacheDir, _ReadOnlyInTree]
caching.Cache._guard_against_spurious_io_errors = _warning_once


def _spare_scipy() -> None:
    """numba imports SciPy's BLAS only to see that it is there, which costs time and memory."""
    from numba.np import linalg

    check, linalg.ensure_blas = linalg.ensure_blas, lambda: None
    try:
        import_module("numba.np.arraymath")
    finally:
        linalg.ensure_blas = check


_spare_scipy()
