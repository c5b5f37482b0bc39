"""When and how the compiled kernels are loaded.

A small call never waits for numba, and a repeated call must give the same bits. So a small call
gets the kernels only once they are loaded, and keeps to NumPy if it has run there before.
"""

import collections
import functools
import importlib
import os
import sys
import threading
from collections.abc import Hashable, Set
from typing import Any

import numpy as np

from batchpca import memory, progress
from batchpca.arguments import chosen_by_variable
from batchpca.arrays import Array

# What LLVM maps, and SciPy's BLAS, which numba loads, with a thread for each core.
_MAPPED_BYTES = 2**29 + 40 * 2**20 * (os.cpu_count() or 1)
_SECONDS_WORTH_COMPILING = 0.02
# Many different small calls add up to a large job.
_TOTAL_WORTH_COMPILING = 2.0
_SECONDS_PER_CALL = 5e-5
_TELLING_ENTRIES = 8

_loaded: set[Hashable] = set()
_seconds_without: dict[Set[Hashable], float] = collections.defaultdict(float)
_calls_without: dict[tuple[Set[Hashable], float], set[bytes]] = {}
"""Their number is bounded, since each counts towards loading its kernels."""
_importing = threading.Lock()


def kernel_policy() -> str:
    return chosen_by_variable("BATCHPCA_KERNELS", ("auto", "always", "never"))


def may_use(kernels: Set[Hashable], seconds: float, sample: Array, policy: str) -> bool:
    """Whether work on `sample` that takes NumPy this long should go to these `kernels`."""
    if policy != "auto":
        return policy == "always"
    if seconds >= _SECONDS_WORTH_COMPILING:
        return is_loaded(kernels) or has_room_to_compile()
    earlier = _calls_without.get((kernels, seconds), ())
    if earlier and _telling_entries(sample) in earlier:
        return False
    if is_loaded(kernels):
        return True
    if _seconds_without[kernels] >= _TOTAL_WORTH_COMPILING:
        return has_room_to_compile()
    _calls_without.setdefault((kernels, seconds), set()).add(_telling_entries(sample))
    _seconds_without[kernels] += seconds + _SECONDS_PER_CALL
    return False


def _telling_entries(sample: Array) -> bytes:
    return sample.flat[:_TELLING_ENTRIES].tobytes() if isinstance(sample, np.ndarray) else b""


def is_loaded(kernels: Set[Hashable]) -> bool:
    return kernels <= _loaded


def note_loaded(kernels: Set[Hashable]) -> None:
    _loaded.update(kernels)


def has_room_to_compile() -> bool:
    """LLVM ends the process if it runs out of memory."""
    return memory.room_under_cap() >= _MAPPED_BYTES


@functools.cache
def load(module: str) -> Any:
    """Import a module that needs numba.

    Ctrl-C, a fork or a second importing thread would leave numba half set up for good, and the
    first two do the same to a compilation.
    """

    def work() -> None:
        with _importing:
            from batchpca_kernels.cpu import compiler

            compiler.run_compiler = progress.interruptibly
            importlib.import_module(module)

    progress.interruptibly(work)
    return sys.modules[module]
