"""The CPU back end: the choice between NumPy and the lane kernels."""

from collections.abc import Callable, Hashable, Sequence
from typing import cast

import numpy as np

from batchpca import loading, threads
from batchpca.arrays import Array, namespace
from batchpca.backends.cpu_costs import lane_workers, lanes_win, projects_along_rows
from batchpca.backends.host_linalg import PARTIAL_SOLVER
from batchpca.backends.lapack import NumpyEngine, helping_kernels
from batchpca.backends.protocol import Engine, Job
from batchpca.origin import on_current_stream
from batchpca.precision import FLOAT64, kernels_read

_SECONDS_WORTH_THREADS = 5e-4
_MOST_LANES = 32


def _lane_kernels(job: Job) -> frozenset[Hashable]:
    """Return names for the compiled kernels that `LaneEngine` needs for a job."""
    read, written = (
        job.input_dtype if kernels_read(job.input_dtype) else FLOAT64,
        job.precision.dtype,
    )
    if not job.is_decomposition:
        return frozenset([("along" if projects_along_rows(job) else job.kind, read, written)])
    names: list[Hashable] = [("spectra", FLOAT64, written)] if job.with_metrics else []
    names.append("solve")
    if job.part.merges:
        names += [*helping_kernels(job) - {PARTIAL_SOLVER}, ("matrices", FLOAT64)]
    elif job.kind == "tables" and job.order < job.n_features:
        # Weighted rows come in float64.
        names += [
            ("gram", read, job.part.is_weighted),
            ("lift" if job.width else "gram", read, job.part.is_weighted),
        ]
    else:
        names.append(
            (job.kind, read, job.part.is_listed) if job.kind == "tables" else (job.kind, read)
        )
    return frozenset(names)


def _lane_scratch_bytes(job: Job) -> int:
    """Return about the most memory that one thread's kernels take."""
    order, p = job.order, job.n_features
    if job.kind in ("spectra", "measures"):
        scratch = 200 * order
    elif job.kind == "rows":
        scratch = 64 * p * (30 + job.width)
    else:
        scratch = order**2 * (260 + 1050 * (job.width > 0)) + 64 * 70 * order
        if order < p:
            scratch += 8 * p * (order + job.width + 4) * (8 + min(_MOST_LANES, job.part.n_items))
    return scratch + 2**21


def _tile_copy_bytes(job: Job) -> int:
    entries = job.copied_entries
    return entries and 3 * 8 * min(_MOST_LANES, job.part.n_items) * entries + 2**23


class CpuBackend:
    name = "cpu"

    def __init__(self, jobs: Sequence[Job], sample: Array) -> None:
        self._seconds = sum([job.seconds for job in jobs])
        self._sample, self._policy = sample, loading.kernel_policy()
        many = self._seconds > _SECONDS_WORTH_THREADS and namespace(sample) is np
        self._cores = threads.get_num_threads() if many else 1

    def engine(self, job: Job) -> Engine:
        if self._policy != "never" and job.order and job.part.n_items and not job.part.is_sparse:
            scratch = _lane_scratch_bytes(job)
            workers = min(self._cores, threads.SCRATCH_BYTES // (scratch + _tile_copy_bytes(job)))
            if workers > 1:
                workers = lane_workers(job, workers)
            wins = workers and (self._policy == "always" or lanes_win(job, workers, self._cores))
            if wins and self._may_use(kernels := _lane_kernels(job)):
                lanes = loading.load("batchpca.backends.lanes")
                return cast(Engine, lanes.LaneEngine(job, workers, kernels, scratch))
        helpers = helping_kernels(job)
        is_helped = helpers and self._may_use(helpers)
        return NumpyEngine(job, self._cores, helpers if is_helped else frozenset())

    def carried(self, work: Callable[[], None]) -> Callable[[], None]:
        return work if namespace(self._sample) is np else on_current_stream(work)

    def _may_use(self, kernels: frozenset[Hashable]) -> bool:
        return loading.may_use(kernels, self._seconds, self._sample, self._policy)
