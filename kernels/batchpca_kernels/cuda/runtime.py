"""The one place that imports numba.cuda, and the launch of a kernel on CuPy arrays."""

import functools
import importlib
from typing import Any

import numpy as np
from numba import cuda

__all__ = ["cuda", "launch"]

_THREADS_PER_BLOCK = 128
# numba warns about a smaller grid, and idle blocks cost next to nothing.
_FEWEST_BLOCKS = 128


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


@functools.cache
def _stream(pointer: int) -> Any:
    return cuda.external_stream(pointer)


def _device_view(array: Any) -> Any:
    # The array was made on the kernel's stream, so numba need not wait for it.
    return cuda.as_cuda_array(array, sync=False)


def launch(kernel: Any, threads: int, stream_pointer: int, *args: Any) -> None:
    """Queue `kernel` on a stream of the current device, with at least `threads` threads."""
    views = [_device_view(arg) if hasattr(arg, "shape") else arg for arg in args]
    blocks = max(_FEWEST_BLOCKS, -(-threads // _THREADS_PER_BLOCK))
    kernel[blocks, _THREADS_PER_BLOCK, _stream(stream_pointer)](*views)
