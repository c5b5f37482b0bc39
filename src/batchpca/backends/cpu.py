"""The CPU back end: the choice between NumPy and the lane kernels."""

import os
from collections.abc import Callable, Hashable, Sequence

from batchpca.arguments import check_choice
from batchpca.backends import threads
from batchpca.backends.lapack import BLAS_SPEED_UP, NumpyEngine, tiling
from batchpca.backends.protocol import Engine, Job
from batchpca.origin import on_current_stream
from batchpca.precision import FLOAT32

_SECONDS_WORTH_THREADS = 1e-3
_SECONDS_WORTH_COMPILING = 0.02
_FEWEST_LANE_ITEMS = 4
# With all lanes in use, the kernels are about this over p times as fast as LAPACK.
_ORDER_OF_A_TIE = 900
_MOST_LANE_LEAD = 10
_MOST_LANE_SCORES = 16
_MOST_LANES = 32
_LONG_TABLE = 2**18

_loaded: set[Hashable] = set()
"""The variants of job whose kernels this process has run."""


def kernel_policy() -> str:
    policy = os.environ.get("BATCHPCA_KERNELS") or "auto"
    return check_choice(policy, "BATCHPCA_KERNELS", ("auto", "always", "never"))


def is_worth_compiling(seconds: float) -> bool:
    """Whether work that takes NumPy this long should go to a kernel."""
    policy = kernel_policy()
    return policy == "always" or (policy == "auto" and seconds >= _SECONDS_WORTH_COMPILING)


def _variant(job: Job) -> Hashable:
    """Return what decides which compiled kernels a job needs."""
    is_wide = job.kind == "tables" and job.order < job.n_features
    dtypes = job.input_dtype == FLOAT32, job.precision
    return (
        job.kind,
        type(job.part).__name__,
        dtypes,
        job.with_metrics,
        is_wide,
        is_wide and job.width > 0,
    )


def _lane_scratch_bytes(job: Job) -> int:
    """Return about the most memory that one thread's kernels and tile take."""
    order, p = job.order, job.n_features
    if job.kind == "spectra":
        scratch = 200 * order
    elif job.kind == "rows":
        scratch = 64 * p * (20 + job.width)
    else:
        scratch = order**2 * (260 + 1050 * (job.width > 0)) + 64 * 70 * order
        if order < p:
            scratch += 8 * p * (order + job.width + 4) * (8 + min(_MOST_LANES, job.part.n_items))
    if job.copied_entries:
        scratch += 3 * 8 * _MOST_LANES * job.copied_entries + 2**23
    return scratch + 2**21


def _lanes_win(job: Job, workers: int, cores: int) -> bool:
    """Whether the kernels on `workers` threads beat LAPACK on as many `cores` as it can use.

    They lose their lead as the matrices outgrow the cache, and as lanes stand empty.
    """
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

    def __init__(self, jobs: Sequence[Job], from_host: bool) -> None:
        self._seconds = sum([job.seconds for job in jobs])
        self._from_host = from_host
        many = from_host and self._seconds > _SECONDS_WORTH_THREADS
        self._cores = threads.get_num_threads() if many else 1

    def engine(self, job: Job) -> Engine:
        if workers := self._lane_workers(job):
            from batchpca.backends.lanes import LaneEngine

            return LaneEngine(job, workers, lambda: _loaded.add(_variant(job)))
        is_long = job.part.merges or job.part.is_sparse or job.size >= _LONG_TABLE
        return NumpyEngine(job, self._cores, bool(is_long) and is_worth_compiling(self._seconds))

    def carried(self, work: Callable[[], None]) -> Callable[[], None]:
        return work if self._from_host else on_current_stream(work)

    def _lane_workers(self, job: Job) -> int:
        """Return how many threads should run the lane kernels, or 0 for NumPy.

        A small job gets the kernels only once they are loaded, so it never waits for numba.
        """
        policy = kernel_policy()
        if (
            job.part.n_items < (1 if policy == "always" else _FEWEST_LANE_ITEMS)
            or policy == "never"
            or not job.order
            or job.part.is_sparse
        ):
            return 0
        workers = min(self._cores, threads.SCRATCH_BYTES // _lane_scratch_bytes(job))
        if policy == "always":
            return workers
        is_ready = self._seconds >= _SECONDS_WORTH_COMPILING or _variant(job) in _loaded
        return workers if is_ready and _lanes_win(job, workers, self._cores) else 0
