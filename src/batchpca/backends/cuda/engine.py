"""The engine that drives the CUDA kernels, and CuPy beyond them. Importing it imports numba."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchpca import threads
from batchpca.arrays import Array, Namespace, move
from batchpca.backends.cuda import policy
from batchpca.backends.cuda.cusolver import CuSolver
from batchpca.backends.cuda.streaming import Pipeline, Store
from batchpca.backends.protocol import Job, sum_terms_by_reducing
from batchpca.numerics import truncated
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.model import project
from batchpca.numerics.moments import without_hidden_digits
from batchpca.numerics.solving import Eigenpairs, solve_ordinary, store_mean
from batchpca.numerics.tile import Hosted, Lazy, Options, Selected, Tile
from batchpca.precision import FLOAT32, FLOAT64, natural_dtype
from batchpca_kernels.cuda import (
    block_solver,
    metrics,
    moments,
    orthonormal,
    packing,
    running,
    screening,
    thread_solver,
)
from batchpca_kernels.cuda.arguments import Slots, per_item, rows_of, tables_of
from batchpca_kernels.cuda.problem import Problem, Solution
from batchpca_kernels.cuda.runtime import Stream
from batchpca_kernels.records import (
    UNCHECKED,
    Bounds,
    Cut,
    Metrics,
    Model,
    Operation,
    Partials,
    Scan,
    Stretch,
)

# A thread does about this many multiplications while CuPy launches one QR factorisation.
_PRODUCTS_PER_QR_CALL = 1000
_NO_OPTIONS = Options(center=False, standardize=False, ddof=0)
_ANY_SPECTRUM = Bounds(1.0, 0.0, np.inf)


def _current_stream(cupy: Namespace) -> Stream:
    return Stream(cupy.cuda.get_current_stream().ptr, cupy)


def _is_readable(array: Array) -> bool:
    """Whether the kernels can read `array` as it is; a field of a record may not be aligned."""
    size = array.dtype.itemsize
    return array.dtype in (FLOAT32, FLOAT64) and not any(stride % size for stride in array.strides)


def _readable(array: Array) -> Array:
    return array if _is_readable(array) else array.astype(natural_dtype(array.dtype))


def _source(stream: Stream, tile: Tile) -> moments.Source:
    xp, data, (count, n, _) = stream.xp, tile.data, tile.data.shape
    tables, numbers, weights = data, np.empty((0, 0), np.int64), np.empty((0, 0))
    if isinstance(data, Selected):
        tables = xp.broadcast_to(data.table, (count, *data.table.shape))
        numbers = data.rows(slice(0, n)).astype(np.int64, copy=False)
        tile = tile._replace(
            data=Selected(data.table, lambda span: numbers[:, span], data.shape, data.weights)
        )
    elif tile.is_weighted:
        numbers = xp.broadcast_to(xp.arange(n), (count, n))
    if tile.is_weighted:
        weights = tile.row_weights(slice(0, n))
    arrays = tile.reference()[:, 0], numbers, weights
    return moments.Source(
        tables_of(tables), per_item(tile.counts, np.int64, stream), *map(rows_of, arrays)
    )


def _run_kernels(
    stream: Stream,
    tile: Tile,
    options: Options,
    bounds: Bounds,
    tie: float,
    reported: int,
    slots: Slots,
    out: Eigenpairs,
    suspect: Array,
) -> None:
    p, real = tile.data.shape[2], np.dtype(tile.real)
    if tile.counts is None:
        packed = packing.pack(stream, tile.data, slots, bounds.negative, real, suspect)
    else:
        packed = moments.scatter(
            stream, _source(stream, tile), slots, options.center, real, out.mean, suspect
        )
    divisors, ranks = (
        per_item(tile.divisors, np.float64, stream),
        per_item(tile.ranks, np.int64, stream),
    )
    problem = Problem(
        packed, p, slots, divisors, ranks, reported or p, options.standardize, bounds, tie
    )
    solver = thread_solver if policy.choose_solver(p, slots.most) == "thread" else block_solver
    solution = Solution(
        rows_of(out.values), rows_of(out.components), rows_of(out.deviations), suspect
    )
    solver.solve(stream, problem, solution)


class _GramSolver(CuSolver):
    """For wide tables: the kernels take the small Gram matrices, and the many small QRs."""

    def eigh(self, matrices: Array, width: int) -> tuple[Array, Array]:
        xp, (count, order, _) = self._xp, matrices.shape
        if not policy.uses_kernels(order):
            return super().eigh(matrices, width)
        nothing, failed = xp.empty((count, 0)), xp.zeros(count, np.int8)
        vectors = xp.empty((count, min(width, order), order))
        out = Eigenpairs(xp.empty((count, order)), vectors, nothing, nothing, nothing)
        matrices = matrices.astype(self._real, copy=False)
        tile = Tile(matrices, None, np.ones(1), np.full(1, order), real=self._real)
        _run_kernels(
            _current_stream(xp),
            tile,
            _NO_OPTIONS,
            _ANY_SPECTRUM,
            0.0,
            order,
            Slots(count),
            out,
            failed,
        )
        return xp.where(failed[:, None] > 0, np.nan, out.values), out.components

    def orthonormalise(self, rows: Array) -> Array:
        count, k, p = rows.shape
        if k * k * p > count * _PRODUCTS_PER_QR_CALL:
            return super().orthonormalise(rows)
        rows = self._xp.ascontiguousarray(rows, np.float64)
        return orthonormal.orthonormalise(_current_stream(self._xp), rows)


class CudaEngine:
    redone_entries = 2**31
    is_one_call = False

    def __init__(self, job: Job, cupy: Namespace, from_host: bool) -> None:
        self._job = job
        self.xp = cupy
        self.linalg: LinearAlgebra = CuSolver(cupy, retries=True)
        self._pipeline = Pipeline(cupy) if from_host else None

    def for_each_tile(self, work: Callable[[slice], None]) -> None:
        step = policy.tile_length(self._job, self.xp, self._pipeline is not None)
        run: Any = self._pipeline.run if self._pipeline else threads.for_each_span
        run(work, self._job.part.n_items, min(step, self._job.part.whole_granules(step)))

    def deliver(self, arrays: dict[str, Array], store: Store) -> None:
        if self._pipeline:
            self._pipeline.download(arrays, store)
        else:
            store(arrays)

    def place(self, tables: Array) -> Array:
        if self._pipeline and len(tables) == 1 and policy.comes_in_blocks(self._job, self.xp):
            return Hosted(tables, self._pipeline.upload, self.xp)
        return move(tables, self.xp)

    def scan(self, job: Scan, heads: Stretch, tails: Stretch, seeds: Partials) -> Partials:
        return running.scan(_current_stream(self.xp), job, heads, tails, seeds)

    def solve(self, tile: Tile, options: Options, out: Eigenpairs, suspect: Array) -> None:
        job, stream = self._job, _current_stream(self.xp)
        tries_single = policy.tries_float32(job) and not tile.is_weighted

        def inexact(flags: Array) -> Slots:
            ranks = per_item(tile.ranks, np.int64, stream)
            return screening.inexact(stream, out.values, ranks, job.reported, flags)

        is_fused = policy.is_fused(job) and (
            isinstance(tile.data, Selected) or not isinstance(tile.data, Lazy)
        )
        if not is_fused:
            # A truncated solve checks residuals that float32 could not reach.
            tries_single &= not (
                job.part.is_sparse
                or (
                    job.may_truncate
                    and len(suspect) == 1
                    and truncated.is_worthwhile(job.order, job.width)
                )
            )
            real = FLOAT32 if tries_single else FLOAT64
            linalg = (_GramSolver if tile.is_wide else CuSolver)(self.xp, real, job.reported)
            solve_ordinary(
                tile._replace(real=real).located(),
                options,
                job.precision,
                linalg,
                out,
                suspect,
                job.may_truncate,
            )
            if tries_single:
                inexact(suspect)
            return

        origin, slots = None, Slots(len(suspect))
        if not _is_readable(tile.data.table if isinstance(tile.data, Selected) else tile.data):
            tile = tile.dense()
            data, origin = without_hidden_digits(tile, options)
            tile = tile._replace(data=_readable(data))
        limits = options, job.precision.bounds, job.precision.tie, job.reported
        if tries_single:
            flags = self.xp.zeros(len(suspect), np.int8)
            _run_kernels(stream, tile._replace(real=FLOAT32), *limits, slots, out, flags)
            slots = inexact(flags)
        _run_kernels(stream, tile, *limits, slots, out, suspect)
        if origin is not None and out.mean.size:
            store_mean(out, origin, out.mean)

    def reduce(
        self, spectra: Array, cut: Cut, bounds: Bounds | None, out: Metrics, suspect: Array
    ) -> None:
        if bounds and self._job.is_second_pass:
            spectra = self.xp.sort(spectra.astype(np.float64), axis=1)[:, ::-1]
        metrics.reduce(
            _current_stream(self.xp), _readable(spectra), cut, bounds or UNCHECKED, out, suspect
        )

    sum_terms = sum_terms_by_reducing

    def project(self, rows: Array, model: Model, operation: Operation, out: Array) -> None:
        project(rows, model, operation, out)
