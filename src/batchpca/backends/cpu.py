"""The CPU back end: the choice between NumPy and the lane kernels."""

from collections.abc import Callable, Hashable, Sequence
from typing import cast

import numpy as np

from batchpca import loading, threads
from batchpca.arrays import Array, namespace
from batchpca.backends.lapack import BLAS_SPEED_UP, NumpyEngine, helping_kernel, tiling
from batchpca.backends.protocol import Engine, Job
from batchpca.origin import on_current_stream
from batchpca.precision import FLOAT64, kernels_read

_SECONDS_WORTH_THREADS = 1e-3
_FEWEST_LANE_ITEMS = 4
# With all lanes in use, the kernels are about this over p times as fast as LAPACK.
_ORDER_OF_A_TIE = 900
_MOST_LANE_LEAD = 10
_MOST_LANE_SCORES = 16
_MOST_LANES = 32
# A call of the array code costs about as much as this many entries in one lane.
_FEW_ENTRIES = 2**13
_SMALL_ORDER = 24


def _lane_kernels(job: Job) -> frozenset[Hashable]:
    """Return names for the compiled kernels that `LaneEngine` needs for a job."""
    read, written = (
        job.input_dtype if kernels_read(job.input_dtype) else FLOAT64,
        job.precision.dtype,
    )
    if not job.is_decomposition:
        return frozenset([(job.kind, read, written)])
    names: list[Hashable] = [("spectra", FLOAT64, written)] if job.with_metrics else []
    if job.part.merges:
        names += [helping_kernel(job), ("matrices", FLOAT64)]
    elif job.kind == "tables" and job.order < job.n_features:
        # Weighted rows come in float64.
        names += [
            ("gram", read, job.part.is_gathered),
            ("lift" if job.width else "gram", read, job.part.is_gathered),
        ]
    else:
        names.append(
            (job.kind, read, job.part.is_listed) if job.kind == "tables" else (job.kind, read)
        )
    return frozenset(names)


def _lane_scratch_bytes(job: Job) -> int:
    """Return about the most memory that one thread's kernels take."""
    order, p = job.order, job.n_features
    if job.kind == "spectra":
        scratch = 200 * order
    elif job.kind == "rows":
        scratch = 64 * p * (20 + job.width)
    else:
        scratch = order**2 * (260 + 1050 * (job.width > 0)) + 64 * 70 * order
        if order < p:
            scratch += 8 * p * (order + job.width + 4) * (8 + min(_MOST_LANES, job.part.n_items))
    return scratch + 2**21


def _tile_copy_bytes(job: Job) -> int:
    entries = job.copied_entries
    return entries and 3 * 8 * min(_MOST_LANES, job.part.n_items) * entries + 2**23


def _lanes_win(job: Job, workers: int, cores: int) -> bool:
    """Whether the kernels on `workers` threads beat LAPACK on as many `cores` as it can use.

    They lose their lead as the matrices outgrow the cache, and as lanes stand empty.
    """
    if job.part.n_items < _FEWEST_LANE_ITEMS and not job.part.merges:
        return job.size <= _FEW_ENTRIES and (job.order <= _SMALL_ORDER or job.kind == "spectra")
    if job.is_decomposition:
        lead = _ORDER_OF_A_TIE / job.order * min(1.0, job.part.n_items / _MOST_LANES) * workers
        return lead > cores or lead > max(tiling(job, cores)[1], min(cores, 2))
    return job.kind == "spectra" or job.width <= _MOST_LANE_SCORES


def expected_seconds(job: Job) -> float:
    """Return a rough time for the job on all threads, with the kernels where they win."""
    cores = threads.get_num_threads()
    if job.part.n_items < _FEWEST_LANE_ITEMS:
        return job.seconds / min(cores, BLAS_SPEED_UP)
    order = max(job.order, 1)
    # The kernels pay for each vector, where LAPACK finds them all.
    lead = min(_ORDER_OF_A_TIE / order, _MOST_LANE_LEAD) / (
        1 + 2 * job.width / max(order, _MOST_LANES)
    )
    return job.seconds / (cores * max(lead, 1))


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
            wins = workers and (self._policy == "always" or _lanes_win(job, workers, self._cores))
            if wins and self._may_use(kernels := _lane_kernels(job)):
                lanes = loading.load("batchpca.backends.lanes")
                return cast(Engine, lanes.LaneEngine(job, workers, kernels, scratch))
        helper = helping_kernel(job)
        return NumpyEngine(job, self._cores, bool(helper) and self._may_use(frozenset([helper])))

    def carried(self, work: Callable[[], None]) -> Callable[[], None]:
        return work if namespace(self._sample) is np else on_current_stream(work)

    def _may_use(self, kernels: frozenset[Hashable]) -> bool:
        return loading.may_use(kernels, self._seconds, self._sample, self._policy)
