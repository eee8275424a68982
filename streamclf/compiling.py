"""The `@kernel` decorator for numba functions. Importing this loads numba, so import it late.

A kernel that neither allocates nor raises starts sooner with `native.function.native`.

On a read-only installation numba refuses to declare a cached function, and on a full disk it fails
the call. pynndescent's functions are cached too, so this module changes numba's cache for the
whole process: a read-only cache is still read, and a failed write is a warning. numba has no
setting for the write, and NUMBA_CACHE_LOCATOR_CLASSES would still need the two classes below.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numba
from numba.core import caching

from streamclf.native.linking import warn_not_cached

# Use it as `@kernel`, or with more of numba's options, as in `@kernel(error_model="numpy")`.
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
        warn_not_cached(cache.cache_path, error)


caching.CacheImpl._locator_classes += [_ReadOnlyCacheDir, _ReadOnlyInTree]
caching.Cache._guard_against_spurious_io_errors = _warning_once


def _load_numba_without_blas() -> None:
    """Skip numba's test import of SciPy's BLAS, which costs every worker time and memory."""
    from numba.np import linalg

    check, linalg.ensure_blas = linalg.ensure_blas, lambda: None
    try:
        import_module("numba.np.arraymath")
    finally:
        linalg.ensure_blas = check


_load_numba_without_blas()
