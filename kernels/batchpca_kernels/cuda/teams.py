"""Sums over a team: a power of two of neighbouring threads, within a warp or a whole block."""

from batchpca_kernels.common.ops import Value, filled
from batchpca_kernels.cuda.pointers import Pointer
from batchpca_kernels.cuda.runtime import WARP, cuda

_EVERY_LANE = 0xFFFFFFFF


@cuda.jit(device=True)
def running_sum(value: Value, size: int, warp_sums: Pointer) -> tuple[Value, Value]:
    """Return the sum of `value` over the team up to this thread, and over the whole team.

    Every thread of the block must call this. `warp_sums` is shared, with an entry for each warp.
    """
    thread = cuda.threadIdx.x
    last = min(size, WARP) - 1
    distance = 1
    while distance <= last:
        earlier = cuda.shfl_up_sync(_EVERY_LANE, value, distance)
        if thread & last >= distance:
            value += earlier
        distance *= 2
    total = cuda.shfl_sync(_EVERY_LANE, value, thread & WARP - 1 | last)
    if size > WARP:
        cuda.syncthreads()
        if thread % WARP == 0:
            warp_sums[thread // WARP] = total
        cuda.syncthreads()
        total = filled(value, 0.0)
        for warp in range(size // WARP):
            if warp == thread // WARP:
                value += total
            total += warp_sums[warp]
    return value, total
