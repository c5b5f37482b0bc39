"""Keeping compiled kernels on disk."""

import functools
import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba


@functools.cache
def _source_digest() -> str:
    """numba's cache watches only the file that defines a kernel, and not its helpers'."""
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def can_cache(dispatcher: Any) -> bool:
    """Switch the cache on, if one of numba's folders is writable.

    It tries NUMBA_CACHE_DIR, the package's folder and the user's cache folder. With none, the
    kernel is compiled in each process.
    """
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        return False
    return True


def renamed(function: Callable[..., None], *variant: object) -> Any:
    """Return a copy of `function` with a cache file of its own for this `variant`.

    numba numbers the entries of one file without a lock, so two processes that compile different
    variants at once can leave one's code under the other's signature.
    """
    name = hashlib.sha256(repr((_source_digest(), variant)).encode()).hexdigest()[:16]
    copy = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    copy.__qualname__ = f"{function.__name__}_{name}"
    return copy
