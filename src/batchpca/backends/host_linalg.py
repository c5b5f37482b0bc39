"""BLAS and LAPACK, with the blocks of one large table spread over the cores."""

import contextlib
import ctypes
import functools
import importlib.util
from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any

import numpy as np

from batchpca import loading, threads
from batchpca.arrays import Array, dots
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.moments import Scatter, difference
from batchpca.numerics.solving import power_of_two
from batchpca.numerics.sparse import SparseTable
from batchpca.numerics.tile import Lazy, Tile, spans_of
from batchpca.precision import kernels_read
from batchpca.threads import Sum
from batchpca_kernels.limits import DETERMINANT_TOLERANCE, SAFE_SMALLEST

# Up to here each lane takes a segment of the rows, and then a feature. Beyond that, a matrix for
# each thread is too large, and BLAS shares one.
_MOST_SEGMENT_FEATURES = 56
_MOST_LANE_FEATURES = 1536
_LANE_BLOCK_ENTRIES = 2**20
_FEWEST_LANE_ROWS = 8
# About 0.2 ms of work, which repays waking a thread.
_PRODUCTS_PER_THREAD = 2 * 10**7
LONG_TABLE = 2**13
"""A table of this many entries repays a kernel call of its own."""
# A thread holds its sum, the next term and a temporary, and a block of rows.
_COPIES, _BLOCK_BYTES = 3, 2**22
PARTIAL_SOLVER = "dsyevx"
"""It counts as a kernel, since it must be loaded."""
_SMALLEST_PARTIAL_ORDER, _MOST_PARTIAL_SHARE = 96, 0.1
# Up to here, one eigenproblem gains little from BLAS's threads.
LARGEST_SERIAL_ORDER = 1024
_SPARSE_COLUMNS = 64
# In products, k x k x p.
_SLOW_QR = 10**5
_MOST_OVERLAP, _ROUNDS = 2e-14, 4


def _each_or_nan(function: Callable[[Array], Any], matrices: Array) -> Any:
    """Apply a LAPACK routine, which fails for a whole stack when one matrix does not converge."""
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        results = function(np.zeros_like(matrices) + np.eye(*matrices.shape[1:]))
        for i, matrix in enumerate(matrices):
            try:
                parts = function(matrix)
            except np.linalg.LinAlgError:
                parts = [np.nan] * len(results)
            for result, part in zip(results, parts, strict=True):
                result[i] = part
        return results


def _nearly_orthogonal(rows: Array) -> Array:
    """Orthonormalise by Gram and Schmidt's method, all rows at once; None if that is not enough.

    Usually only the last few rows need it, and the check is one matrix product.
    """
    rows, start = rows.copy(), 0
    for _ in range(_ROUNDS):
        rest = rows[:, start:]
        squares = dots(rest, rest)
        if not squares.min() >= SAFE_SMALLEST:
            return None
        rest /= np.sqrt(squares)[:, :, None]
        overlaps = np.tril(rest @ rows.swapaxes(1, 2), start - 1)
        is_off = abs(overlaps).max(axis=(0, 2)) > _MOST_OVERLAP
        if not is_off.any():
            return rows
        first = int(is_off.argmax())
        rest[:, first:] -= overlaps[:, first:] @ rows
        start += first
    return None


def suits_partial_solver(order: int, count: int) -> bool:
    return (
        order >= _SMALLEST_PARTIAL_ORDER and count <= _MOST_PARTIAL_SHARE * order and _has_scipy()
    )


@functools.cache
def _has_scipy() -> bool:
    return importlib.util.find_spec("scipy") is not None


@functools.cache
def _partial_solver() -> Callable[..., None]:
    """Return SciPy's dsyevx itself: its Python wrapper holds the GIL, which blocks Ctrl-C."""
    module = loading.load("scipy.linalg.cython_lapack").__name__
    address = loading.load("numba.extending").get_cython_function_address(module, PARTIAL_SOLVER)
    threads.single_threaded_blas.look_again()
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 20)(address)


def _partial_eigh(matrix: Array, count: int) -> tuple[Array, Array] | None:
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
    _partial_solver()(*(argument.ctypes.data for argument in arguments))
    return None if info[0] or found[0] != count else (values[:count][::-1] * unit, vectors[::-1])


def moments_kernel(p: int, dtype: np.dtype[Any]) -> Hashable:
    """Return a name for the kernel that sums one long table, or None if there is none."""
    if p > _MOST_LANE_FEATURES or not kernels_read(dtype):
        return None
    # Segments are tables to the lanes.
    return ("tables", dtype, False) if p <= _MOST_SEGMENT_FEATURES else ("panels", dtype)


class Lapack(LinearAlgebra):
    def __init__(self, cores: int = 1, kernels: Set[Hashable] = frozenset()) -> None:
        """It may use the `kernels` that are named."""
        self._cores, self._kernels = cores, kernels
        self.has_leading = PARTIAL_SOLVER in kernels
        if self.has_leading:
            _partial_solver()
            loading.note_loaded({PARTIAL_SOLVER})

    def eigh(self, matrices: Array, width: int) -> tuple[Array, Array]:
        if not width:
            (values,) = _each_or_nan(lambda stack: (np.linalg.eigvalsh(stack),), matrices)
            return values[:, ::-1], None
        values, columns = _each_or_nan(np.linalg.eigh, matrices)
        return values[:, ::-1], columns[:, :, : -width - 1 : -1].swapaxes(1, 2)

    def svd(self, matrices: Array) -> tuple[Array, Array]:
        _, values, rows = _each_or_nan(lambda stack: np.linalg.svd(stack, False), matrices)
        return values, rows

    def orthonormalise(self, rows: Array) -> Array:
        _, k, p = rows.shape
        if k * k * p >= _SLOW_QR and (found := _nearly_orthogonal(rows)) is not None:
            return found
        return np.linalg.qr(rows.swapaxes(1, 2))[0].swapaxes(1, 2)

    def graded_values(self, matrices: Array) -> Array:
        (factors,) = _each_or_nan(lambda stack: (np.linalg.cholesky(stack),), matrices)
        factors = np.nan_to_num(factors, copy=False)
        (roots,) = _each_or_nan(lambda stack: (np.linalg.svd(stack, compute_uv=False),), factors)
        # They must multiply to the determinant, which Cholesky's method finds in any units.
        gaps = 2 * np.log(roots / factors.diagonal(0, 1, 2)).sum(axis=1, keepdims=True)
        return np.where(abs(gaps) <= DETERMINANT_TOLERANCE, roots**2, np.nan)

    def leading(self, matrix: Array, count: int) -> tuple[Array, Array] | None:
        if not self.has_leading:
            return None
        # SciPy's BLAS has threads of its own, which would fight NumPy's for the cores.
        is_serial = len(matrix) <= LARGEST_SERIAL_ORDER and threads.can_limit_blas()
        with threads.single_threaded_blas if is_serial else contextlib.nullcontext():
            return _partial_eigh(matrix, count)

    def fold(
        self,
        work: Callable[[slice], Sum],
        add: Callable[[Sum, Sum], Sum],
        spans: Sequence[slice],
        size: int,
    ) -> Sum:
        workers = min(
            self._cores, len(spans), threads.SCRATCH_BYTES // (_COPIES * size + _BLOCK_BYTES)
        )
        if workers < max(2, min(self._cores, len(spans)) / 2) or not threads.can_limit_blas():
            return super().fold(work, add, spans, size)
        with threads.single_threaded_blas:
            return threads.fold(work, add, spans, workers)

    def _uses_lanes(self, tile: Tile) -> bool:
        is_plain = tile.factors is None and not tile.is_weighted and not tile.is_padded
        is_allowed = moments_kernel(tile.data.shape[2], tile.data.dtype) in self._kernels
        return is_allowed and is_plain and not isinstance(tile.data, SparseTable)

    def scatter_spans(self, tile: Tile) -> list[slice]:
        if not self._uses_lanes(tile) or isinstance(tile.data, Lazy):
            return tile.blocks()
        _, n, p = tile.data.shape
        cores = max(1, min(self._cores, n * p * (p + 30) // _PRODUCTS_PER_THREAD))
        count = cores * -(-n * p // (cores * max(_LANE_BLOCK_ENTRIES, 16 * p * p)))
        return spans_of(n, 8 * (-(-n // (8 * count)) | 1))

    def scatter(self, tile: Tile, reference: Array, span: slice) -> Scatter:
        (count, _, p), m = tile.data.shape, span.stop - span.start
        is_narrow = p <= _MOST_SEGMENT_FEATURES
        is_long = m >= _FEWEST_LANE_ROWS and (count == 1 or m * p >= LONG_TABLE)
        fills_lanes = is_narrow and count >= _FEWEST_LANE_ROWS
        if not (is_long or fills_lanes) or not self._uses_lanes(tile):
            return super().scatter(tile, reference, span)
        kernels = loading.load("batchpca_kernels.cpu." + ("segments" if is_narrow else "panels"))
        rows, center = tile.rows(span), reference is not None
        if fills_lanes:
            means, matrices = kernels.scatter_each(rows, center)
        else:
            means, matrices = np.empty((count, p)), np.empty((count, p, p))
            for i, table in enumerate(rows):
                means[i] = kernels.scatter(table, center, matrices[i])
        loading.note_loaded({moments_kernel(p, rows.dtype)})
        if reference is not None:
            means += difference(rows[:, 0], reference[:, 0])
        return Scatter(np.full(1, float(m)), means, matrices)

    def add_sparse_products(self, rows: Any, total: Array) -> None:
        if "sparse" not in self._kernels:
            return super().add_sparse_products(rows, total)
        add_products = loading.load("batchpca_kernels.cpu.sparse").add_products
        rows.sum_duplicates()
        columns = rows.tocsc()
        arrays = [array for m in (rows, columns) for array in (m.indptr, m.indices, m.data)]
        threads.for_each_span(
            lambda span: add_products(*arrays, span.start, span.stop, total),
            len(total),
            _SPARSE_COLUMNS,
            self._cores,
        )
