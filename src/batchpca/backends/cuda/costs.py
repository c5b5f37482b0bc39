"""Whether a job on host data is worth sending to a GPU."""

import sys
from collections.abc import Sequence

from batchpca import availability
from batchpca.backends.cpu_costs import expected_seconds
from batchpca.backends.cuda import policy
from batchpca.backends.protocol import Job

# Importing CuPy, making a context and loading or compiling the kernels.
START_SECONDS = 10.0
CALL_SECONDS = 2e-3
# One host thread copies into pinned memory, and that is slower than the bus.
BYTES_PER_SECOND = 5e9
# Over `Job.seconds`, for a workstation card in float64.
KERNEL_SPEED_UP = 200
CUSOLVER_SPEED_UP = 10
_MATRIX_COPIES = 12
_BLOCK_BYTES = 2**28


def gpu_seconds(job: Job) -> float:
    """Return a rough time for the job on a GPU, transfers included."""
    results = 8 * job.n_features * (job.width + 3) if job.is_decomposition else 24 * job.width
    moved = job.part.n_items * (job.part.input_entries * job.input_dtype.itemsize + results)
    is_library = job.is_decomposition and not policy.is_fused(job)
    speed_up = CUSOLVER_SPEED_UP if is_library else KERNEL_SPEED_UP
    return CALL_SECONDS + moved / BYTES_PER_SECOND + job.seconds / speed_up


def _least_bytes(job: Job) -> float:
    """A dense table can come in blocks, but its matrix and a batch's one table cannot."""
    resident = job.part.shared_bytes + 32 * job.part.input_entries * job.part.is_sparse
    if job.kind == "tables" and not job.part.is_gathered:
        return resident + _MATRIX_COPIES * 8 * job.order**2 + _BLOCK_BYTES
    return resident + 2 * policy.item_bytes(job, from_host=True)


def repays_transfer(jobs: Sequence[Job]) -> bool:
    """Whether a GPU is there, has room, and should be faster than the CPU back end."""
    if len(jobs) == 1 and jobs[0].seconds <= CALL_SECONDS:
        return False
    start = START_SECONDS * ("batchpca.backends.cuda.engine" not in sys.modules)
    if (
        sum([job.seconds for job in jobs]) <= start + CALL_SECONDS
        or jobs[0].input_dtype.itemsize > 8
    ):
        return False
    if start + sum(map(gpu_seconds, jobs)) >= sum(map(expected_seconds, jobs)):
        return False
    if availability.problem():
        return False
    free = policy.free_bytes(availability.require_cupy())
    return all(_least_bytes(job) < free for job in jobs)
