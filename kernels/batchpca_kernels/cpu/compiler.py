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
Call: TypeAlias = Callable[..., None]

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


class Kernel:
    """A function that is compiled at its first call, releases the GIL and is cached on disk.

    Arguments annotated `Input` or `Output` may have any layout: only a new dtype costs
    another compilation.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._annotations = list(function.__annotations__.values())[:-1]
        self._arrays = [
            i for i, kind in enumerate(self._annotations) if kind in (Input, Output, Array)
        ]
        self._dispatchers: dict[tuple[Any, ...], Any] = {}
        self._entry_points: dict[tuple[Any, ...], Call] = {}

    def _compile(self, dtypes: tuple[Any, ...], signature: tuple[Any, ...]) -> None:
        # Threads that come here together share one dispatcher, which compiles once.
        fresh = _cached_dispatcher(renamed(self._function, dtypes, FEATURES))
        self._entry_points[dtypes] = self._dispatchers.setdefault(dtypes, fresh).compile(signature)

    def _entry_point(self, args: tuple[Any, ...]) -> Call:
        dtypes = tuple([args[i].dtype for i in self._arrays])
        if dtypes not in self._entry_points:
            signature = tuple(map(_argument_type, self._annotations, args))
            run_compiler(functools.partial(self._compile, dtypes, signature))
        return self._entry_points[dtypes]

    def __call__(self, *args: Any) -> None:
        self._entry_point(args)(*args)

    def bind(self, *first: Any) -> Call:
        """Fix the first arguments. Of the others, only the first array may change its dtype."""
        bound: Any = None
        dtype = None

        def call(*rest: Any) -> None:
            nonlocal bound, dtype
            if rest[0].dtype is not dtype:
                bound = functools.partial(self._entry_point(first + rest), *first)
                dtype = rest[0].dtype
            bound(*rest)

        return call


kernel = Kernel


class Scratch:
    """One thread's buffers, kept from tile to tile so that they stay in its cache."""

    def __init__(self) -> None:
        self._memory: dict[str, Array] = {}
        self._buffers: dict[str, tuple[tuple[int, ...], tuple[Array, ...]]] = {}

    def take(self, owner: str, sizes: tuple[int, ...], lanes: int = 1) -> tuple[Array, ...]:
        """Return aligned float64 arrays of these sizes times `lanes`, in `owner`'s memory."""
        if owner not in self._buffers or self._buffers[owner][0] != sizes:
            line = _CACHE_LINE // 8
            needed = lanes * sum(sizes) + line * len(sizes)
            if (held := len(self._memory.get(owner, ()))) < needed:
                # Bound kernels keep what is outgrown, and doubling limits its sum.
                fresh = np.empty(max(needed, 2 * held) + line)
                self._memory[owner] = fresh[-fresh.ctypes.data % _CACHE_LINE // 8 :]
            memory, start, buffers = self._memory[owner], 0, []
            for size in sizes:
                buffers.append(memory[start : start + lanes * size])
                start += lanes * size + -lanes * size % line
            self._buffers[owner] = (sizes, tuple(buffers))
        return self._buffers[owner][1]


class ThreadScratch(threading.local):
    def __init__(self) -> None:
        self.scratch = Scratch()


KEPT = ThreadScratch()
"""For small buffers, which last from call to call: fresh ones would cost more than the work."""
