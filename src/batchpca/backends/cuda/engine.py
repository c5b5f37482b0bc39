"""The engine that drives the CUDA kernels, and CuPy beyond them. Importing it imports numba."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchpca.arrays import Array, Namespace
from batchpca.backends import threads
from batchpca.backends.cuda import policy
from batchpca.backends.cuda.cusolver import CuSolver
from batchpca.backends.cuda.streaming import Pipeline, Store
from batchpca.backends.protocol import Job
from batchpca.numerics.eigen import LinearAlgebra
from batchpca.numerics.model import project
from batchpca.numerics.moments import Options, Tile, without_hidden_digits
from batchpca.numerics.solving import Eigenpairs, solve_ordinary
from batchpca.precision import FLOAT32, FLOAT64, natural_dtype
from batchpca_kernels.cuda import (
    block_solver,
    metrics,
    moments,
    orthonormal,
    screening,
    thread_solver,
)
from batchpca_kernels.cuda.arguments import PerItem, Slots, per_item, rows_of
from batchpca_kernels.cuda.problem import Problem, Solution
from batchpca_kernels.cuda.runtime import Stream
from batchpca_kernels.records import UNCHECKED, Bounds, Cut, Metrics, Model, Operation

# A thread does about this many multiplications while CuPy launches one QR factorisation.
_PRODUCTS_PER_QR_CALL = 1000
_NO_OPTIONS = Options(center=False, standardize=False, ddof=0)
_ANY_SPECTRUM = Bounds(1.0, 0.0, np.inf)


def _current_stream(cupy: Namespace) -> Stream:
    return Stream(cupy.cuda.get_current_stream().ptr, cupy)


def _readable(array: Array) -> Array:
    """Return `array` in a dtype and at addresses that the kernels read."""
    array = array.astype(natural_dtype(array.dtype), copy=False)
    size = array.dtype.itemsize
    return array.copy() if any(stride % size for stride in array.strides) else array


def _counts(stream: Stream, tile: Tile) -> PerItem:
    return per_item(np.ones(1) if tile.counts is None else tile.counts, np.int64, stream)


def _lost_rank(tile: Tile, options: Options) -> int:
    """Return how much lower than its count each item's rank is. A matrix has a count of 1."""
    return 1 - tile.data.shape[2] if tile.counts is None else int(options.center)


def _run_kernels(
    stream: Stream,
    tile: Tile,
    options: Options,
    bounds: Bounds,
    tie: float,
    slots: Slots,
    out: Eigenpairs,
    suspect: Array,
) -> None:
    counts, p, real = _counts(stream, tile), tile.data.shape[2], np.dtype(tile.real)
    if tile.counts is None:
        packed, ddof = moments.pack(stream, tile.data, slots, bounds.negative, real, suspect), 0
    else:
        packed = moments.scatter(
            stream, tile.data, counts, slots, options.center, real, out.mean, suspect
        )
        ddof = options.ddof
    problem = Problem(
        packed, p, slots, counts, ddof, _lost_rank(tile, options), options.standardize, bounds, tie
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
        out = Eigenpairs(
            xp.empty((count, order)), xp.empty((count, min(width, order), order)), nothing, nothing
        )
        tile = Tile(matrices.astype(self._real, copy=False), None, real=self._real)
        _run_kernels(
            _current_stream(xp), tile, _NO_OPTIONS, _ANY_SPECTRUM, 0.0, Slots(count), out, failed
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

    def __init__(self, job: Job, cupy: Namespace, from_host: bool) -> None:
        self._job = job
        self.xp = cupy
        self.linalg: LinearAlgebra = CuSolver(cupy)
        self._pipeline = Pipeline(cupy) if from_host else None

    def for_each_tile(self, work: Callable[[slice], None]) -> None:
        step = policy.tile_length(self._job, self.xp, self._pipeline is not None)
        run: Any = self._pipeline.run if self._pipeline else threads.for_each_span
        run(work, self._job.part.n_items, step)

    def deliver(self, arrays: dict[str, Array], store: Store) -> None:
        if self._pipeline:
            self._pipeline.download(arrays, store)
        else:
            store(arrays)

    def solve(self, tile: Tile, options: Options, out: Eigenpairs, suspect: Array) -> None:
        job, stream = self._job, _current_stream(self.xp)
        single = tile._replace(real=FLOAT32) if policy.tries_float32(job) else None

        def inexact(flags: Array) -> Slots:
            counts, lost_rank = _counts(stream, tile), _lost_rank(tile, options)
            return screening.inexact(stream, out.values, counts, lost_rank, job.reported, flags)

        if not policy.is_fused(job):
            linalg = (_GramSolver if tile.is_wide else CuSolver)(
                self.xp, FLOAT32 if single else FLOAT64
            )
            solve_ordinary((single or tile).located(), options, job.precision, linalg, out, suspect)
            if single:
                inexact(suspect)
            return

        data, origin = without_hidden_digits(tile, options)
        data, slots = _readable(data), Slots(len(data))
        limits = options, job.precision.bounds, job.precision.tie
        if single:
            flags = self.xp.zeros(len(data), np.int8)
            _run_kernels(stream, single._replace(data=data), *limits, slots, out, flags)
            slots = inexact(flags)
        _run_kernels(stream, tile._replace(data=data), *limits, slots, out, suspect)
        if origin is not None and out.mean.size:
            out.mean[...] += origin

    def reduce(
        self, spectra: Array, cut: Cut, bounds: Bounds | None, out: Metrics, suspect: Array
    ) -> None:
        if bounds and self._job.is_second_pass:
            spectra = self.xp.sort(spectra.astype(np.float64), axis=1)[:, ::-1]
        metrics.reduce(
            _current_stream(self.xp), _readable(spectra), cut, bounds or UNCHECKED, out, suspect
        )

    def project(self, rows: Array, model: Model, operation: Operation, out: Array) -> None:
        project(rows, model, operation, out)
