"""Which solver a job gets on a GPU, in which precision, and in tiles of what size.

`benchmarks/gpu.py sweep` times both sides of each threshold.
"""

from typing import Literal, TypeAlias

from batchpca.arrays import Namespace
from batchpca.backends.protocol import Job
from batchpca.precision import FLOAT32, natural_dtype

Solver: TypeAlias = Literal["thread", "block", "batched", "looped"]

# A float64 matrix of order 7 and its vectors would leave too few registers.
LARGEST_THREAD_ORDER = 6
# The kernels take no more: a block has a thread for each row.
LARGEST_BLOCK_ORDER = 128
LARGEST_BATCHED_ORDER = 256
WIDEST_WITHOUT_GRAM = 32
# A shorter job is bound by its launches, which a second try in float64 would double.
SECONDS_WORTH_FLOAT32 = 0.02

_MOST_TILE_BYTES = 2**31
# Small enough for copies to overlap, and for little host memory to be pinned.
_MOST_STREAMED_BYTES = 2**26
# Two tiles are in flight, the pool fragments, and others use the card too.
_SHARE_OF_FREE = 1 / 4
_NEGLIGIBLE_BYTES = 2**18
# Temporary arrays are up to this many times as large as what they are made from, in float64.
_COPIES = 12


def choose_solver(order: int, count: int) -> Solver:
    """Return the solver for `count` symmetric matrices.

    - "thread": a thread for each runs Jacobi's method in its registers.
    - "block": Householder's reduction with a thread for each row, then QL.
    - "batched": cuSOLVER's Jacobi solver, to which CuPy gives every stack.
    - "looped": cuSOLVER's divide and conquer, one matrix at a time.
    """
    if order <= LARGEST_THREAD_ORDER:
        return "thread"
    if order <= LARGEST_BLOCK_ORDER:
        return "block"
    return "batched" if order <= LARGEST_BATCHED_ORDER and count > 1 else "looped"


def uses_kernels(order: int) -> bool:
    return choose_solver(order, 1) in ("thread", "block")


def is_fused(job: Job) -> bool:
    """Whether kernels do all of a decomposition, rather than CuPy's array operations.

    A much wider table is cheaper through its Gram matrix.
    """
    p = job.n_features
    return uses_kernels(p) and p <= max(WIDEST_WITHOUT_GRAM, 2 * job.order)


def tries_float32(job: Job) -> bool:
    """Whether to solve in float32 first, and then in float64 the items that need it."""
    is_single = natural_dtype(job.input_dtype) == job.precision.dtype == FLOAT32
    return is_single and job.reported > 0 and job.seconds >= SECONDS_WORTH_FLOAT32


def free_bytes(cupy: Namespace) -> int:
    """Return what CuPy's pool can hand out on the current device."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


def item_bytes(job: Job, from_host: bool) -> int:
    """Return about the most device memory that each item of a tile takes."""
    p, width, order = job.n_features, job.width, job.order
    is_copied = from_host or job.converts_input
    entries = 1 + is_copied * job.size * (4 if job.converts_input else 1)
    # Row numbers and weights, or the rows that are merged, and their conversions.
    entries += 6 * (job.part.item_shape[0] * job.part.is_gathered + job.part.merges * p)
    if job.kind in ("spectra", "measures"):
        # Results pass through scratch on their way to the host, and ratios to a measure.
        entries += (
            4 * (width + 1) * is_copied
            + 3 * order * (job.kind == "measures")
            + order * _COPIES * job.is_second_pass
        )
    elif job.kind == "rows":
        entries += 4 * job.size + 4 * width * p
    elif is_fused(job) and not job.is_second_pass:
        # The matrices, those of a long table's segments, the solver's scratch and the results.
        entries += p * p + job.size * p // 256 + 4 * p * (p + 8) * (width > 0) + 2 * (width + 4) * p
    else:
        entries += _COPIES * (order * p + order * (order + 8)) + 3 * job.size
    return 8 * entries


def comes_in_blocks(job: Job, cupy: Namespace) -> bool:
    """Whether a host table goes through the card a block at a time, rather than whole."""
    size = item_bytes(job, from_host=True)
    if job.kind != "tables" or size <= _NEGLIGIBLE_BYTES:
        return False
    return size > min(_MOST_TILE_BYTES, _SHARE_OF_FREE * free_bytes(cupy))


def tile_length(job: Job, cupy: Namespace, from_host: bool) -> int:
    """Return the number of items in a tile."""
    count, each = job.part.n_items, item_bytes(job, from_host)
    if count * each <= _NEGLIGIBLE_BYTES:
        return max(1, count)
    length = min(_MOST_TILE_BYTES, int(_SHARE_OF_FREE * free_bytes(cupy))) // each
    if from_host:
        moved = (
            int(job.part.input_entries * job.input_dtype.itemsize)
            + 8 * job.width * job.n_features * job.is_decomposition
        )
        length = min(length, _MOST_STREAMED_BYTES // max(1, moved))
    return max(1, length)
