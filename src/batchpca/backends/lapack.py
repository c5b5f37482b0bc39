"""The CPU engine that needs no compiler: NumPy, BLAS and LAPACK."""

import math
from collections.abc import Callable, Hashable

import numpy as np

from batchpca import loading, threads
from batchpca.arrays import Array, Namespace, move
from batchpca.backends.host_linalg import LARGEST_SERIAL_ORDER, LONG_TABLE, Lapack, moments_kernel
from batchpca.backends.partial_solver import PARTIAL_SOLVER, suits_partial_solver
from batchpca.backends.protocol import Job, sum_terms_by_reducing
from batchpca.numerics import reduction, running
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.model import project
from batchpca.numerics.solving import Eigenpairs, solve_ordinary
from batchpca.numerics.tile import FEWEST_BLOCK_ROWS, Options, Tile
from batchpca.precision import natural_dtype
from batchpca_kernels.records import Bounds, Cut, Metrics, Model, Operation, Partials, Scan, Stretch

_TILE_BYTES = 2**20
# A tile's temporary arrays are up to this many times as large as its input in float64.
_COPIES = 8
_SECONDS_PER_THREAD = 1e-3
# About the most that BLAS's own threads gain on one large eigenproblem.
_BLAS_SPEED_UP = 4
# NumPy keeps the GIL during a LAPACK call whose result has no more entries than this.
_GIL_HELD_ENTRIES = 500
# A table this many times as long as its order is mostly products, and its eigenproblem gains little
# from BLAS's threads.
_SHORTEST_SHARED = 8
# These wake BLAS's threads, and gain nothing from them.
_SERIAL_MATRIX_ORDERS = range(65, 257)


def tiling(job: Job, cores: int) -> tuple[int, int]:
    """Return the items in a tile, and the threads that work on tiles."""
    count, item_bytes = (
        job.part.n_items,
        8 * max(1, job.size) * (1 + job.part.merges // job.n_features),
    )
    if job.kind == "tables" and job.part.is_view:
        # A long table is read in blocks of rows.
        block_bytes = 8 * job.n_features * max(job.order, FEWEST_BLOCK_ROWS)
        item_bytes = min(item_bytes, max(_TILE_BYTES, block_bytes))
    step = _TILE_BYTES // item_bytes
    if job.is_decomposition and not job.width and job.order > 64 and item_bytes <= 4 * _TILE_BYTES:
        step = max(step, _GIL_HELD_ENTRIES // job.order + 1)
    step = job.part.whole_granules(max(1, min(step, math.ceil(count / cores))))
    fitting = threads.SCRATCH_BYTES // (_COPIES * step * item_bytes)
    workers = min(cores, count, fitting, int(job.seconds / _SECONDS_PER_THREAD))
    # With few workers, the cores do more as BLAS's own threads.
    is_worthwhile = workers > 1 and workers >= min(cores / 4, _BLAS_SPEED_UP)
    return step, workers if is_worthwhile and threads.can_limit_blas() else 1


def is_summed_by_kernel(job: Job) -> bool:
    is_plain = not job.part.is_padded and not job.part.is_weighted
    return is_plain and job.size >= LONG_TABLE and job.order == job.n_features


def helping_kernels(job: Job) -> frozenset[Hashable]:
    """Return names for the kernels that can find a job's moments beside LAPACK."""
    part, p = job.part, job.n_features
    names: list[Hashable] = []
    if part.merges:
        dtype = natural_dtype(job.input_dtype)
        names = [("scan", dtype), part.sums_blocks and moments_kernel(p, dtype)]
    elif part.is_sparse:
        names = ["sparse"]
    elif job.kind == "tables" and is_summed_by_kernel(job):
        names = [moments_kernel(p, job.input_dtype)]
    if part.n_items == 1 and job.may_truncate and suits_partial_solver(job.order, job.width):
        names.append(PARTIAL_SOLVER)
    return frozenset(filter(None, names))


class HostEngine:
    xp: Namespace = np
    linalg: LinearAlgebra = Lapack()
    redone_entries = 2**18
    is_one_call = False

    def deliver(self, arrays: dict[str, Array], store: Callable[[dict[str, Array]], None]) -> None:
        store(arrays)

    def place(self, tables: Array) -> Array:
        return move(tables, np)


class NumpyEngine(HostEngine):
    """BLAS and LAPACK, threaded over the batch."""

    def __init__(self, job: Job, cores: int, kernels: frozenset[Hashable]) -> None:
        """The `kernels` that are named may help."""
        self._job, self._kernels = job, kernels
        self._step, self._workers = tiling(job, cores) if job.part.n_items > 1 else (1, 1)
        is_light = job.order <= LARGEST_SERIAL_ORDER and job.size >= _SHORTEST_SHARED * job.order**2
        # Our threads may be collecting such a matrix's moments, chunk after chunk.
        is_small_matrix = (
            job.kind != "tables" and job.is_decomposition and job.order in _SERIAL_MATRIX_ORDERS
        )
        self._has_own_threads = (
            (cores > 1 and bool(kernels) and is_light) or is_small_matrix
        ) and threads.can_limit_blas()
        if kernels or cores > 1:
            self.linalg = Lapack(cores if self._workers == 1 else 1, kernels)

    def scan(self, job: Scan, heads: Stretch, tails: Stretch, seeds: Partials) -> Partials:
        if not self._kernels:
            return running.scan(job, heads, tails, seeds)
        kernels = loading.load("batchpca_kernels.cpu.running")
        found: Partials = kernels.scan(job, heads, tails, seeds, kernels.Scratch())
        loading.note_loaded({("scan", tails.rows.dtype)})
        return found

    def for_each_tile(self, work: Callable[[slice], None]) -> None:
        count, step, workers = self._job.part.n_items, self._step, self._workers
        # Idle BLAS threads spin for a while, and would take cores from ours in the next call.
        if workers > 1 or self._has_own_threads:
            with threads.single_threaded_blas:
                threads.for_each_span(work, count, step, workers)
        else:
            threads.for_each_span(work, count, step)

    def solve(self, tile: Tile, options: Options, out: Eigenpairs, suspect: Array) -> None:
        job = self._job
        solve_ordinary(tile, options, job.precision, self.linalg, out, suspect, job.may_truncate)

    def reduce(
        self, spectra: Array, cut: Cut, bounds: Bounds | None, out: Metrics, suspect: Array
    ) -> None:
        reduction.reduce(spectra, cut, bounds, out, suspect)

    sum_terms = sum_terms_by_reducing

    def project(self, rows: Array, model: Model, operation: Operation, out: Array) -> None:
        project(rows, model, operation, out)
