"""The CPU back end: the choice between NumPy and the lane kernels, and the NumPy engine."""

import math
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from batchpca.arguments import check_choice
from batchpca.arrays import Array, Namespace
from batchpca.backends import threads
from batchpca.backends.protocol import Engine, Job
from batchpca.numerics import reduction
from batchpca.numerics.eigen import LinearAlgebra
from batchpca.numerics.model import project
from batchpca.numerics.moments import Options, Tile
from batchpca.numerics.solving import Eigenpairs, solve_ordinary
from batchpca_kernels.records import Bounds, Cut, Metrics, Model, Operation

SCRATCH_BYTES = 192 * 2**20
"""What all threads together may hold, beyond the input and the result."""

_TILE_BYTES = 2**20
# A tile's temporary arrays are up to this many times as large as its input in float64.
_COPIES = 8
_SECONDS_PER_THREAD = 1e-3
_SECONDS_WORTH_COMPILING = 0.02
_FEWEST_LANE_ITEMS = 4
# The kernels are about this over p times as fast as LAPACK.
_ORDER_OF_A_TIE = 800
_MOST_LANE_SCORES = 16

loaded: set[Hashable] = set()
"""The variants of job whose kernels this process has run."""


def kernel_policy() -> str:
    policy = os.environ.get("BATCHPCA_KERNELS") or "auto"
    return check_choice(policy, "BATCHPCA_KERNELS", ("auto", "always", "never"))


def wants_kernels(variant: Hashable, count: int, seconds: float) -> bool:
    """Whether `count` items, of work that takes NumPy about `seconds`, go to the lane kernels.

    Small jobs do so only when `loaded` holds their `variant`, so they never wait for numba.
    """
    policy = kernel_policy()
    if policy != "auto":
        return policy == "always"
    return count >= _FEWEST_LANE_ITEMS and (
        seconds >= _SECONDS_WORTH_COMPILING or variant in loaded
    )


def lane_workers(job: Job, cores: int) -> int:
    """Return how many threads should run the lane kernels, or 0 where LAPACK wins.

    The kernels lose their lead as the matrices outgrow the cache, and their scratch memory
    limits how many threads can run them.
    """
    order, p = job.order, job.n_features
    if job.kind == "spectra":
        scratch = 200 * order
    elif job.kind == "rows":
        if job.width > _MOST_LANE_SCORES:
            return 0
        scratch = 64 * p * (20 + job.width) + 2**20
    else:
        scratch = order**2 * (260 + 800 * (job.width > 0)) + 64 * p * (64 + job.width) + 2**20
    if job.converts_input:
        scratch += 3 * 32 * 8 * job.size + 2**21
    workers = min(cores, SCRATCH_BYTES // scratch)
    if not job.is_decomposition:
        return workers
    lead = _ORDER_OF_A_TIE / order * min(1.0, job.part.count / 32)
    return workers if lead * workers > cores else 0


class CpuBackend:
    name = "cpu"

    def __init__(self, jobs: Sequence[Job], may_use_threads: bool) -> None:
        self._seconds = sum(job.seconds for job in jobs if job.part.count >= _FEWEST_LANE_ITEMS)
        many = may_use_threads and sum(job.seconds for job in jobs) > _SECONDS_PER_THREAD
        self._cores = threads.get_num_threads() if many else 1

    def engine(self, job: Job) -> Engine:
        if job.order and wants_kernels(job.variant, job.part.count, self._seconds):
            workers = lane_workers(job, self._cores)
            if workers:
                from batchpca.backends.lanes import LaneEngine

                return LaneEngine(job, workers)
        return NumpyEngine(job, self._cores)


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


class Lapack:
    def eigh(self, matrices: Array, vectors: bool) -> tuple[Array, Array]:
        if vectors:
            return _each_or_nan(np.linalg.eigh, matrices)  # type: ignore[no-any-return]
        return _each_or_nan(lambda stack: (np.linalg.eigvalsh(stack),), matrices)[0], None

    def svd(self, matrices: Array) -> tuple[Array, Array]:
        _, values, rows = _each_or_nan(lambda stack: np.linalg.svd(stack, False), matrices)
        return values, rows


class NumpyEngine:
    """BLAS and LAPACK, threaded over the batch."""

    xp: Namespace = np
    linalg: LinearAlgebra = Lapack()

    def __init__(self, job: Job, cores: int) -> None:
        self._job = job
        self._cores = cores

    def for_each_tile(self, work: Callable[[slice], None]) -> None:
        job, count = self._job, self._job.part.count
        item_bytes = 8 * max(1, job.size)
        step = max(1, min(_TILE_BYTES // item_bytes, math.ceil(count / self._cores)))
        if job.kind == "tables" and job.part.is_view:
            # A long table is read in blocks of rows.
            item_bytes = min(
                item_bytes, max(_TILE_BYTES, 8 * job.part.item_shape[1] * max(job.order, 1024))
            )
        fitting = SCRATCH_BYTES // (_COPIES * step * item_bytes)
        workers = min(self._cores, count, fitting, int(job.seconds / _SECONDS_PER_THREAD))
        # With few workers, the cores do more as BLAS's own threads.
        if workers > 1 and 4 * workers >= self._cores and threads.can_limit_blas():
            with threads.single_threaded_blas:
                threads.for_each_span(work, count, step, workers)
        else:
            threads.for_each_span(work, count, step)

    def solve(self, tile: Tile, options: Options, out: Eigenpairs, suspect: Array) -> None:
        solve_ordinary(tile, options, self._job.precision, self.linalg, out, suspect)

    def reduce(
        self, spectra: Array, cut: Cut, bounds: Bounds | None, out: Metrics, suspect: Array
    ) -> None:
        reduction.reduce(spectra, cut, bounds, out, suspect)

    def project(self, rows: Array, model: Model, operation: Operation, out: Array) -> None:
        project(rows, model, operation, out)
