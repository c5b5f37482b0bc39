"""Finding the items whose float32 solution is not good enough, without telling the host."""

import numpy as np

from batchpca_kernels.cuda.arguments import PerItem, Rows, Slots, row_of, rows_of, value_for
from batchpca_kernels.cuda.pointers import Pointer, take_ticket
from batchpca_kernels.cuda.runtime import Array, Stream, covering, cuda, kernel
from batchpca_kernels.limits import FLOAT32_RESOLVED_SHARE


@kernel()
def _screen(
    values: Rows,
    count: int,
    counts: PerItem,
    lost_rank: int,
    reported: int,
    flags: Pointer,
    listed: Pointer,
) -> None:
    item = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if item >= count:
        return
    row = row_of(values, item)
    # The smallest variance in a result is the noise's, or the last that the rank allows.
    rank = min(value_for(counts, item) - lost_rank, values.width)
    start = max(min(reported, rank - 1), 0)
    tail = np.float32(0)
    for j in range(start, rank):
        tail += np.float32(row[j])
    least = np.float32(FLOAT32_RESOLVED_SHARE) * np.float32(row[0]) * np.float32(rank - start)
    if flags[item] or not tail >= least:
        flags[item] = 1
        listed[1 + take_ticket(listed)] = item


def inexact(
    stream: Stream, values: Array, counts: PerItem, lost_rank: int, reported: int, flags: Array
) -> Slots:
    """Flag the items whose first `reported` values or noise may be off; list all with a flag."""
    count = len(values)
    listed = stream.xp.zeros(1 + count, np.int32)
    _screen(
        stream, covering(count), rows_of(values), count, counts, lost_rank, reported, flags, listed
    )
    return Slots(count, True, listed)
