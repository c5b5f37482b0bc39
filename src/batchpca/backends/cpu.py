"""The CPU back end: the choice between NumPy and the lane kernels."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from batchpca import loading, threads
from batchpca.arrays import Array, namespace
from batchpca.backends.cpu_costs import lane_workers, lanes_win, projects_along_rows
from batchpca.backends.lapack import NumpyEngine, helping_kernels
from batchpca.backends.partial_solver import PARTIAL_SOLVER
from batchpca.backends.protocol import Engine, Job
from batchpca.origin import on_current_stream
from batchpca.precision import FLOAT64, kernels_read

_SECONDS_WORTH_THREADS = 5e-4
_MOST_LANES = 32
_MOST_KEPT_BYTES = 2**23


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


class _Candidate:
    """An engine for a job, if the process may use these `kernels`."""

    def __init__(
        self, kernels: frozenset[Hashable], make: Callable[[], Engine], is_light: bool = True
    ) -> None:
        self.kernels, self._make, self._is_light = kernels, make, is_light
        self.kept: Engine | None = None

    def make_and_keep(self) -> Engine:
        engine = self._make()
        # One with large buffers of its own lasts for one call.
        self.kept = engine if self._is_light else None
        return engine


def _lane_engine(*arguments: Any) -> Engine:
    return cast(Engine, loading.load("batchpca.backends.lanes").LaneEngine(*arguments))


def _candidates(job: Job, policy: str, cores: int) -> Iterator[_Candidate]:
    """Yield the engines for a job, best first; the last needs no kernels."""
    if policy != "never" and job.order and job.part.n_items and not job.part.is_sparse:
        scratch = _lane_scratch_bytes(job)
        workers = min(cores, threads.SCRATCH_BYTES // (scratch + _tile_copy_bytes(job)))
        if workers > 1:
            workers = lane_workers(job, workers)
        if workers and (policy == "always" or lanes_win(job, workers, cores)):
            kernels, is_light = _lane_kernels(job), scratch <= _MOST_KEPT_BYTES
            make = functools.partial(_lane_engine, job, workers, kernels, is_light)
            yield _Candidate(kernels, make, is_light)
    for helpers in dict.fromkeys([helping_kernels(job), frozenset()]):
        yield _Candidate(helpers, functools.partial(NumpyEngine, job, cores, helpers))


class CpuBackend:
    name = "cpu"

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._seconds = sum([job.seconds for job in jobs])
        self._candidates: dict[Hashable, list[_Candidate]] = {}

    def engine(self, job: Job, sample: Array) -> Engine:
        policy, seconds = loading.kernel_policy(), self._seconds
        many = seconds > _SECONDS_WORTH_THREADS and namespace(sample) is np
        key = job, policy, threads.get_num_threads() if many else 1
        if (candidates := self._candidates.get(key)) is None:
            candidates = self._candidates[key] = list(_candidates(*key))
        for candidate in candidates:
            if not candidate.kernels or loading.may_use(candidate.kernels, seconds, sample, policy):
                break
        return candidate.kept or candidate.make_and_keep()

    def carried(self, work: Callable[[], None], sample: Array) -> Callable[[], None]:
        return work if namespace(sample) is np else on_current_stream(work)
