"""Compilation of the CPU kernels, their cache on disk and their scratch memory."""

import functools
import operator
import threading
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from batchpca_kernels.cache import can_cache, renamed
from batchpca_kernels.common.ops import Function
from batchpca_kernels.cpu.vector import FEATURES

Array: TypeAlias = NDArray[Any]
Input: TypeAlias = Annotated[Array, "read"]
Output: TypeAlias = Annotated[Array, "written"]

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_CACHE_LINE = 64

run_compiler: Callable[[Callable[[], None]], None] = operator.call
"""Runs each compilation. An application sets this to keep interrupts and forks out of numba."""


def helper(function: Function) -> Function:
    """Let CPU kernels call `function`."""
    # Left unset, `forceinline` is inherited from the caller.
    return cast(Function, register_jitable(forceinline=False, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Let CPU kernels call `function`, at no cost for the call."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def _cached_dispatcher(function: Callable[..., Any]) -> Any:
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    can_cache(dispatcher)
    return dispatcher


def cache_folder() -> str | None:
    """Return where compiled kernels are kept."""
    return cast(str | None, _cached_dispatcher(cache_folder).stats.cache_path)


def _argument_type(annotation: Any, value: Any) -> Any:
    if annotation is Input or annotation is Output:
        dtype = numba.from_dtype(value.dtype)
        return numba.types.Array(
            dtype, value.ndim, "A", readonly=annotation is Input, aligned=False
        )
    return numba.typeof(value)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function` at its first call, release the GIL in it and cache it on disk.

    Arguments annotated `Input` or `Output` may have any layout: only a new dtype costs
    another compilation.
    """
    annotations = list(function.__annotations__.values())[:-1]
    arrays = [i for i, kind in enumerate(annotations) if kind in (Input, Output, Array)]
    dispatchers: dict[tuple[Any, ...], Any] = {}
    entry_points: dict[tuple[Any, ...], Callable[..., None]] = {}

    def compile_for(dtypes: tuple[Any, ...], signature: tuple[Any, ...]) -> None:
        # Threads that come here together share one dispatcher, which compiles once.
        fresh = _cached_dispatcher(renamed(function, dtypes, FEATURES))
        entry_points[dtypes] = dispatchers.setdefault(dtypes, fresh).compile(signature)

    @functools.wraps(function)
    def call(*args: Any) -> None:
        dtypes = tuple([args[i].dtype for i in arrays])
        if (entry := entry_points.get(dtypes)) is None:
            signature = tuple(map(_argument_type, annotations, args))
            run_compiler(functools.partial(compile_for, dtypes, signature))
            entry = entry_points[dtypes]
        entry(*args)

    return call


class Scratch:
    """One thread's buffers, kept from tile to tile so that they stay in its cache."""

    def __init__(self) -> None:
        self._memory: dict[str, Array] = {}
        self._buffers: dict[str, tuple[tuple[int, ...], tuple[Array, ...]]] = {}

    def take(self, owner: str, sizes: tuple[int, ...], lanes: int = 1) -> tuple[Array, ...]:
        """Return aligned float64 arrays of these sizes times `lanes`, in `owner`'s memory."""
        if owner not in self._buffers or self._buffers[owner][0] != sizes:
            line = _CACHE_LINE // 8
            needed = lanes * sum(sizes) + line * (len(sizes) + 1)
            if len(self._memory.get(owner, ())) < needed:
                self._memory[owner] = np.empty(needed)
            memory = self._memory[owner]
            start = -memory.ctypes.data % _CACHE_LINE // 8
            buffers = []
            for size in (lanes * size for size in sizes):
                buffers.append(memory[start : start + size])
                start += size + -size % line
            self._buffers[owner] = (sizes, tuple(buffers))
        return self._buffers[owner][1]


class ThreadScratch(threading.local):
    def __init__(self) -> None:
        self.scratch = Scratch()


KEPT = ThreadScratch()
"""For small buffers, which last from call to call: fresh ones would cost more than the work."""
