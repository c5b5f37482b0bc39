"""BLAS and LAPACK, with the blocks of one large table spread over the cores."""

import ctypes
import importlib.util
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from batchpca import loading, threads
from batchpca.arrays import Array
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.moments import Scatter, difference, has_hidden_digits, mirror
from batchpca.numerics.sparse import SparseTable
from batchpca.numerics.tile import Lazy, Tile, spans_of
from batchpca.precision import kernels_read
from batchpca.threads import Sum

# Up to here each lane takes a segment of the rows, and then a feature. Beyond that, a matrix for
# each thread is too large, and BLAS shares one.
_MOST_SEGMENT_FEATURES = 56
_MOST_LANE_FEATURES = 1536
_LANE_BLOCK_ENTRIES = 2**20
_FEWEST_LANE_ROWS = 8
# A thread holds its sum, the next term and a temporary, and a block of rows.
_COPIES, _BLOCK_BYTES = 3, 2**22
# Below this, importing SciPy would cost more than it saves.
_SMALLEST_PARTIAL_ORDER = 1000
_SPARSE_COLUMNS = 64


def _each_or_nan(function: Callable[[Array], Any], matrices: Array) -> Any:
    """Apply a LAPACK routine, which fails for a whole stack when one matrix does not converge."""
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        results = function(np.zeros_like(matrices))
        for i, matrix in enumerate(matrices):
            try:
                parts = function(matrix)
            except np.linalg.LinAlgError:
                parts = [np.nan] * len(results)
            for result, part in zip(results, parts, strict=True):
                result[i] = part
        return results


def _partial_eigh(matrix: Array, count: int) -> tuple[Array, Array] | None:
    """Call SciPy's dsyevx directly: its Python wrapper holds the GIL, which blocks Ctrl-C."""
    order, room = len(matrix), 128 * len(matrix)
    values, vectors = np.empty(order), np.empty((count, order))
    found, info, zero = np.zeros(1, np.intc), np.zeros(1, np.intc), np.zeros(1)
    n, first, length = np.array([[order], [order - count + 1], [room]], np.intc)
    arguments = [
        *np.array([[b"V"], [b"I"], [b"L"]]),  # with vectors, chosen by index, lower triangle
        *(n, np.array(matrix, np.float64, order="C"), n),
        *(zero, zero, first, n, zero),  # unused bounds, the indices, the default tolerance
        *(found, values, vectors, n),
        *(np.empty(room), length, np.empty(5 * order, np.intc), np.empty(order, np.intc), info),
    ]
    find = loading.load("numba.extending").get_cython_function_address
    address = find("scipy.linalg.cython_lapack", "dsyevx")
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arguments))(address)
    routine(*(argument.ctypes.data for argument in arguments))
    return None if info[0] or found[0] != count else (values[:count][::-1], vectors[::-1])


def moments_kernel(p: int, dtype: np.dtype[Any]) -> Hashable:
    """Return a name for the kernel that sums one long table, or None if there is none."""
    if p > _MOST_LANE_FEATURES or not kernels_read(dtype):
        return None
    # Segments are tables to the lanes.
    return ("tables", dtype, False) if p <= _MOST_SEGMENT_FEATURES else ("panels", dtype)


class Lapack(LinearAlgebra):
    def __init__(self, cores: int = 1, compiles: bool = False) -> None:
        self._cores, self._compiles = cores, compiles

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
        return np.linalg.qr(rows.swapaxes(1, 2))[0].swapaxes(1, 2)

    def leading(self, matrix: Array, count: int) -> tuple[Array, Array] | None:
        order = len(matrix)
        if order < _SMALLEST_PARTIAL_ORDER or not importlib.util.find_spec("scipy"):
            return None
        return _partial_eigh(matrix, count) if loading.has_room_to_compile() else None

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

    def _uses_lanes(self, tile: Tile, reference: Array = None) -> bool:
        is_plain = tile.factors is None and not tile.is_weighted and not tile.is_padded
        is_exact = reference is None or not has_hidden_digits(reference)
        return self._compiles and is_plain and is_exact and not isinstance(tile.data, SparseTable)

    def scatter_spans(self, tile: Tile) -> list[slice]:
        if not self._uses_lanes(tile) or isinstance(tile.data, Lazy):
            return tile.blocks()
        _, n, p = tile.data.shape
        count = self._cores * -(-n * p // (self._cores * max(_LANE_BLOCK_ENTRIES, 16 * p * p)))
        return spans_of(n, 8 * (-(-n // (8 * count)) | 1))

    def scatter(self, tile: Tile, reference: Array, span: slice) -> Scatter:
        count, _, p = tile.data.shape
        if not self._uses_lanes(tile, reference) or span.stop - span.start < _FEWEST_LANE_ROWS:
            return super().scatter(tile, reference, span)
        name = "segments" if p <= _MOST_SEGMENT_FEATURES else "panels"
        scatter = loading.load(f"batchpca_kernels.cpu.{name}").scatter
        rows, means, matrices = tile.rows(span), np.empty((count, p)), np.empty((count, p, p))
        for i, table in enumerate(rows):
            means[i], matrices[i] = scatter(table, reference is not None)
            if name == "panels":
                mirror(matrices[i])
        loading.note_loaded({moments_kernel(p, rows.dtype)})
        if reference is not None:
            means += difference(rows[:, 0], reference[:, 0])
        return Scatter(np.full(1, float(rows.shape[1])), means, matrices)

    def add_sparse_products(self, rows: Any, total: Array) -> None:
        if not self._compiles:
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
