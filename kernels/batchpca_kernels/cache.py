"""Keeping compiled kernels on disk."""

import contextlib
import functools
import hashlib
import pickle
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.serialize import dumps


@functools.cache
def _source_digest() -> str:
    """numba's cache watches only the file that defines a kernel, and not its helpers'."""
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class _CheckedFiles:
    """A kernel's files in numba's cache, where a damaged one counts as absent."""

    def __init__(self, files: Any) -> None:
        self._files = files

    def load(self, key: Any) -> Any:
        # Unpickling garbage raises almost anything, and so does unpacking the None of a miss.
        with contextlib.suppress(Exception):
            digest, payload = self._files.load(key)
            # Damaged machine code would load, and then crash or compute something else.
            if digest == _digest(key, payload):
                return pickle.loads(payload)
        return None

    def save(self, key: Any, data: Any) -> None:
        payload = dumps(data)
        entry = _digest(key, payload), payload
        try:
            self._files.save(key, entry)
        except Exception:
            # Saving begins by reading the index.
            self._files.flush()
            self._files.save(key, entry)


def _digest(key: Any, payload: bytes) -> bytes:
    """The key names the processor: machines that share a folder may take one file number."""
    return hashlib.sha256(repr(key).encode() + payload).digest()


def can_cache(dispatcher: Any) -> bool:
    """Switch the cache on, if one of numba's folders is writable.

    It tries NUMBA_CACHE_DIR, the package's folder and the user's cache folder. With none, or with
    a full disk, the kernel is compiled in each process.
    """
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        return False
    cache = dispatcher._cache
    cache._cache_file = _CheckedFiles(cache._cache_file)
    cache._guard_against_spurious_io_errors = lambda: contextlib.suppress(OSError)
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
