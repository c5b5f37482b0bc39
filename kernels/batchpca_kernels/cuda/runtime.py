"""The one place that imports numba.cuda: compiling kernels, and queueing them on a stream."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import config, cuda, types

from batchpca_kernels.cache import can_cache, renamed

__all__ = ["Array", "Grid", "Kernel", "Stream", "cuda", "kernel"]

Array: TypeAlias = Any
"""A CuPy array, or an empty NumPy array for a pointer that is never read."""

WARP = 32
THREADS = 128
"""The usual size of a block."""
SHARED_BYTES = 48 * 2**10
"""numba-cuda never asks the driver for more shared memory than this."""
# numba warns about a smaller grid, and idle blocks cost next to nothing.
_FEWEST_BLOCKS = 128
_SCALARS = frozenset([int, float, bool])


def _allow_numpy_without_row_stack() -> None:
    """Register numba-cuda's array functions, which fails on the name that NumPy 2.5 dropped."""
    if getattr(cuda, "implementation", None) != "NVIDIA" or "row_stack" in vars(np):
        return
    vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        importlib.import_module("numba.cuda.np.arrayobj")
    finally:
        del vars(np)["row_stack"]


_allow_numpy_without_row_stack()


def can_compile() -> bool:
    """Whether numba finds NVIDIA's compiler library."""
    return bool(
        config.ENABLE_CUDASIM or importlib.import_module("numba.cuda.cudadrv.nvvm").is_available()
    )


class Stream(NamedTuple):
    """A stream of the current device."""

    pointer: int
    xp: Any
    """CuPy, whose current stream this is; scratch arrays come from its pool."""


class Grid(NamedTuple):
    blocks: int
    threads: int = THREADS
    shared_bytes: int = 0


def covering(count: int, threads: int = THREADS, shared_bytes: int = 0) -> Grid:
    """Return a grid with a thread for each of `count` things."""
    return Grid(-(-count // threads), threads, shared_bytes)


def whole_warps(threads: int) -> int:
    return threads + -threads % WARP


def threads_sharing(bytes_each: int) -> int:
    """Return the size of a block whose every thread has some shared memory of its own."""
    fitting = min(THREADS, SHARED_BYTES // bytes_each)
    return fitting - fitting % WARP or fitting


@functools.cache
def _numba_stream(pointer: int) -> Any:
    return cuda.external_stream(pointer)


def _address(array: Array) -> Any:
    return array.data.ptr if array.size else 0


def _lowered(values: Any, dtypes: list[Any]) -> list[Any]:
    """Replace the arrays by their addresses, and note their dtypes and the scalars' types."""
    lowered = []
    for value in values:
        if type(value) in _SCALARS:
            dtypes.append(type(value))
            lowered.append(value)
        elif isinstance(value, tuple):
            lowered.append(tuple.__new__(type(value), _lowered(value, dtypes)))
        else:
            dtypes.append(value.dtype)
            lowered.append(_address(value))
    return lowered


def _numba_type(value: Any) -> Any:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types(list(map(_numba_type, value)), type(value))
    if type(value) in _SCALARS:
        return {int: types.int64, float: types.float64, bool: types.boolean}[type(value)]
    return types.CPointer(getattr(types, value.dtype.name))


class Kernel:
    """A kernel that is compiled at its first call for each set of types, and cached on disk.

    Its arguments are arrays, which arrive as pointers, and Python scalars and tuples of these.
    """

    def __init__(
        self,
        function: Callable[..., None],
        launch_bounds: tuple[int, int],
        variant: tuple[int, ...],
    ) -> None:
        self.function, self.launch_bounds = function, launch_bounds
        self.name = "-".join([function.__name__.lstrip("_"), *map(str, variant)])
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def signature(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(map(_numba_type, args))

    def _compile(self, args: tuple[Any, ...]) -> Any:
        if config.ENABLE_CUDASIM:
            return cuda.jit(self.function)
        signature, card = self.signature(args), cuda.get_current_device().compute_capability
        function = renamed(self.function, self.name, list(map(str, signature)), tuple(card))
        options = {"launch_bounds": self.launch_bounds, "cache": can_cache(cuda.jit(function))}
        # Without a signature numba would type every call, and take the addresses for integers.
        return cuda.jit(signature, **options)(function)

    def __call__(self, stream: Stream, grid: Grid, *args: Any) -> None:
        dtypes: list[Any] = [stream.xp.cuda.runtime.getDevice()]
        lowered = _lowered(args, dtypes)
        key = tuple(dtypes)
        if key not in self._compiled:
            self._compiled[key] = self._compile(args)
        blocks, on = max(grid.blocks, _FEWEST_BLOCKS), _numba_stream(stream.pointer)
        self._compiled[key][blocks, grid.threads, on, grid.shared_bytes](*lowered)


def kernel(
    most_threads: int = THREADS, resident: int = 1, variant: tuple[int, ...] = ()
) -> Callable[[Callable[..., None]], Kernel]:
    """Make a `Kernel` whose registers let `resident` blocks of `most_threads` run side by side.

    Left to itself, ptxas would spill registers to fit more. A kernel that is a closure needs the
    numbers that it was made for as its `variant`.
    """
    return lambda function: Kernel(function, (most_threads, resident), variant)
