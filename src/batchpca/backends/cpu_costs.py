"""Rough times of the two CPU engines, in nanoseconds, as fitted with AVX-512."""

from batchpca import threads
from batchpca.backends.lapack import is_summed_by_kernel
from batchpca.backends.protocol import Job
from batchpca_kernels.limits import rows_to_read

_LANES, _GROUPS_IN_STEP = 8, 4
# What a call of the array code costs beyond one of the kernels.
_ARRAY_CALL = 80_000
_WORTH_A_THREAD, _HEAD_START = 100_000, 45_000
# What BLAS's own threads gain on an eigenproblem that the lanes could take too.
_ONE_SOLVE_SPEED_UP = 1.5


def _across_items(job: Job, workers: int) -> float:
    k, p, groups = job.width, job.n_features, -(-job.part.n_items // (_LANES * workers))
    return groups * (job.size * (1 + 0.25 * k + k / p + p / 200) + 2 * (k + 3) * p)


def _along_rows(job: Job, workers: int) -> float:
    k, p, rows = job.width, job.n_features, job.part.item_shape[0] + 3
    return -(-job.part.n_items // workers) * rows * (4.5 + 0.4 * k + p * (0.1 + 0.018 * k))


def projects_along_rows(job: Job) -> bool:
    """Whether the lanes should hold one row's features, and not one feature of several items."""
    return job.kind == "rows" and _along_rows(job, 1) < _across_items(job, 1)


def is_tall(job: Job) -> bool:
    return job.kind == "tables" and job.order == job.n_features


def _by_lanes(job: Job, workers: int) -> float:
    order, k, p = job.order, job.width, job.n_features
    groups = -(-job.part.n_items // (_LANES * workers))
    if job.kind in ("spectra", "measures"):
        return groups * (20 + 2 * job.size + 5 * k)
    if job.kind == "rows":
        return min(_across_items(job, workers), _along_rows(job, workers))
    group = 40 + order * order * (6 + 0.4 * k + order * (0.15 + order / 5000))
    group += _LANES * job.part.merges * (25 + 0.1 * p * p)
    if is_tall(job):
        rows = rows_to_read(-(-job.part.n_items // workers), job.part.item_shape[0], _LANES)[0]
        group += rows * p * (2 + 0.11 * order) / groups
    elif job.kind == "tables":
        group += job.size * (2 + 0.11 * order) + k * p * 0.45 * (order + 2 * k)
    # QL, and its replay for each vector, take as long for one group as for four.
    return groups * group - (-groups // _GROUPS_IN_STEP) * order * order * (
        25 + k * (2.5 + order / 60)
    )


def _by_arrays(job: Job, cores: int) -> float:
    order, k, count = job.order, job.width, job.part.n_items
    if job.kind in ("spectra", "measures"):
        return _ARRAY_CALL / 4 + count * (100 + 3 * job.size) / min(cores, count)
    if job.kind == "rows":
        p = job.n_features
        return _ARRAY_CALL / 4 + count * (50 + job.size * (0.9 + 0.02 * k + 4 / p)) / min(
            cores, count
        )
    solving = (300 + order * order * (22 + 0.02 * order)) * (2 if k else 1)
    summing = job.part.merges * (25 + 0.2 * order * order)
    if job.kind == "tables":
        has_kernel = is_summed_by_kernel(job)
        summing = job.size * (0.3 + 0.01 * order if has_kernel else 1.5 + 0.015 * order)
        summing *= 1.5 if job.part.is_weighted else 1
        # Each table takes a call of the kernel, and another for each thread.
        summing += 50_000 * has_kernel * cores + 0.1 * k * k * job.n_features * (
            order < job.n_features
        )
    sharing = min(cores, max(count, _ONE_SOLVE_SPEED_UP))
    return _ARRAY_CALL + count * (solving / sharing + summing / cores)


def lane_workers(job: Job, most: int) -> int:
    """Return how many threads the kernels can keep busy."""
    return max(1, min(most, job.part.n_items, int(_by_lanes(job, 1) / _WORTH_A_THREAD)))


def first_share(job: Job, workers: int) -> float:
    """Return the share of the items for the calling thread, which starts before the others wake.

    If it also ends last, it need not sleep and be woken.
    """
    return (1 + _HEAD_START / _by_lanes(job, 1)) / workers if workers > 1 else 1.0


def lanes_win(job: Job, workers: int, cores: int) -> bool:
    """Whether the kernels on `workers` threads beat the array code on `cores`.

    They lose their lead as matrices outgrow the cache, with many vectors, and as lanes stand empty.
    """
    return _by_lanes(job, workers) < _by_arrays(job, cores)


def expected_seconds(job: Job) -> float:
    """Return the time for the job on all threads, with the better engine."""
    cores = threads.get_num_threads()
    if job.part.is_sparse or not job.part.n_items:
        return job.seconds / cores
    return 1e-9 * min(_by_lanes(job, cores), _by_arrays(job, cores))
