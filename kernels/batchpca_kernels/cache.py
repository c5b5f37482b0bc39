"""Keeping compiled kernels on disk."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import numba


@functools.cache
def source_digest() -> str:
    """Return a suffix for a kernel's name that changes with any helper.

    numba's cache watches only the file that defines the kernel.
    """
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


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
