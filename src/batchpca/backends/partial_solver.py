"""LAPACK's solver for a few eigenpairs, which NumPy lacks and SciPy has."""

import ctypes
import functools
import importlib.util
from collections.abc import Callable

import numpy as np

from batchpca import loading, threads
from batchpca.arrays import Array
from batchpca.numerics.solving import power_of_two

PARTIAL_SOLVER = "dsyevx"
"""It counts as a kernel, since it must be loaded."""
_SMALLEST_PARTIAL_ORDER, _MOST_PARTIAL_SHARE = 96, 0.1


def suits_partial_solver(order: int, count: int) -> bool:
    return (
        order >= _SMALLEST_PARTIAL_ORDER and count <= _MOST_PARTIAL_SHARE * order and _has_scipy()
    )


@functools.cache
def _has_scipy() -> bool:
    return importlib.util.find_spec("scipy") is not None


@functools.cache
def load_partial_solver() -> Callable[..., None]:
    """Return SciPy's dsyevx itself: its Python wrapper holds the GIL, which blocks Ctrl-C."""
    module = loading.load("scipy.linalg.cython_lapack").__name__
    address = loading.load("numba.extending").get_cython_function_address(module, PARTIAL_SOLVER)
    threads.single_threaded_blas.look_again()
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 20)(address)


def partial_eigh(matrix: Array, count: int) -> tuple[Array, Array] | None:
    order, room = len(matrix), 128 * len(matrix)
    # LAPACK's own scaling leaves a tiny matrix so small that close eigenvalues lose digits.
    unit = power_of_two(matrix.diagonal().max())
    values, vectors = np.empty(order), np.empty((count, order))
    found, info, zero = np.zeros(1, np.intc), np.zeros(1, np.intc), np.zeros(1)
    n, first, length = np.array([[order], [order - count + 1], [room]], np.intc)
    arguments = [
        *np.array([[b"V"], [b"I"], [b"L"]]),  # with vectors, chosen by index, lower triangle
        *(n, np.multiply(matrix, 1 / unit, order="C"), n),
        *(zero, zero, first, n, zero),  # unused bounds, the indices, the default tolerance
        *(found, values, vectors, n),
        *(np.empty(room), length, np.empty(5 * order, np.intc), np.empty(order, np.intc), info),
    ]
    load_partial_solver()(*(argument.ctypes.data for argument in arguments))
    return None if info[0] or found[0] != count else (values[:count][::-1] * unit, vectors[::-1])
