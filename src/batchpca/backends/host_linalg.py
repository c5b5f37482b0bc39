"""BLAS and LAPACK, with the blocks of one large table spread over the cores."""

import contextlib
from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any

import numpy as np

from batchpca import loading, threads
from batchpca.arrays import Array, dots
from batchpca.backends.partial_solver import PARTIAL_SOLVER, load_partial_solver, partial_eigh
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.moments import Scatter, difference, has_hidden_digits
from batchpca.numerics.sparse_table import SparseTable
from batchpca.numerics.tile import Lazy, Tile, spans_of
from batchpca.precision import FLOAT64, kernels_read
from batchpca.threads import Sum
from batchpca_kernels.limits import DETERMINANT_TOLERANCE, SAFE_SMALLEST

# Up to here each lane takes some of the rows, and then a feature. Beyond that, a matrix for
# each thread is too large, and BLAS shares one.
_MOST_DEALT_FEATURES = 56
_MOST_LANE_FEATURES = 1536
_LANE_BLOCK_ENTRIES = 2**20
_FEWEST_LANE_ROWS = 8
# About 0.2 ms of work, which repays waking a thread.
_PRODUCTS_PER_THREAD = 2 * 10**7
LONG_TABLE = 2**13
"""A table of this many entries repays a kernel call of its own."""
# A thread holds its sum, the next term and a temporary, and a block of rows.
_COPIES, _BLOCK_BYTES = 3, 2**22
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


def moments_kernel(p: int, dtype: np.dtype[Any]) -> Hashable:
    """Return a name for the kernel that sums one long table, or None if there is none."""
    if p > _MOST_LANE_FEATURES:
        return None
    dtype = dtype if kernels_read(dtype) else FLOAT64
    return ("tables", dtype, False) if p <= _MOST_DEALT_FEATURES else ("panels", dtype)


class Lapack(LinearAlgebra):
    def __init__(self, cores: int = 1, kernels: Set[Hashable] = frozenset()) -> None:
        """It may use the `kernels` that are named."""
        self._cores, self._kernels = cores, kernels
        self.has_leading = PARTIAL_SOLVER in kernels
        if self.has_leading:
            load_partial_solver()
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
            return partial_eigh(matrix, count)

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
        is_copied = isinstance(tile.data, Lazy) or not kernels_read(tile.data.dtype)
        if is_copied or not self._uses_lanes(tile):
            return tile.blocks()
        _, n, p = tile.data.shape
        cores = max(1, min(self._cores, n * p * (p + 30) // _PRODUCTS_PER_THREAD))
        count = cores * -(-n * p // (cores * max(_LANE_BLOCK_ENTRIES, 16 * p * p)))
        return spans_of(n, 8 * (-(-n // (8 * count)) | 1))

    def scatter(self, tile: Tile, reference: Array, span: slice) -> Scatter:
        (count, _, p), m = tile.data.shape, span.stop - span.start
        is_narrow = p <= _MOST_DEALT_FEATURES
        is_long = m >= _FEWEST_LANE_ROWS and (count == 1 or m * p >= LONG_TABLE)
        if not (is_long or is_narrow) or not self._uses_lanes(tile):
            return super().scatter(tile, reference, span)
        rows, center = tile.rows(span), reference is not None
        first = rows[:, 0]
        if not kernels_read(rows.dtype):
            is_fine = center and has_hidden_digits(first)
            rows = difference(rows, first[:, None]) if is_fine else rows.astype(np.float64)
        if is_narrow:
            means, matrices = loading.load("batchpca_kernels.cpu.unpacked").scatter(rows, center)
        else:
            panels = loading.load("batchpca_kernels.cpu.panels")
            means, matrices = np.empty((count, p)), np.empty((count, p, p))
            for i, table in enumerate(rows):
                means[i] = panels.scatter(table, center, matrices[i])
        loading.note_loaded({moments_kernel(p, rows.dtype)})
        if reference is not None:
            means += difference(first, reference[:, 0])
        return Scatter(np.full(1, float(m)), means, matrices)

    def add_sparse_products(self, rows: Any, total: Array) -> None:
        if "sparse" not in self._kernels:
            return super().add_sparse_products(rows, total)
        add_products = loading.load("batchpca_kernels.cpu.sparse").add_products
        rows.sum_duplicates()
        columns = rows.tocsc()
        # SciPy picks either width for its indices, and each would be another kernel to compile.
        index = np.int32 if max(rows.nnz, *rows.shape) < 2**31 else np.int64
        arrays = [
            array
            for m in (rows, columns)
            for array in (np.asarray(m.indptr, index), np.asarray(m.indices, index), m.data)
        ]
        threads.for_each_span(
            lambda span: add_products(*arrays, span.start, span.stop, total),
            len(total),
            _SPARSE_COLUMNS,
            self._cores,
        )
        loading.note_loaded({"sparse"})
