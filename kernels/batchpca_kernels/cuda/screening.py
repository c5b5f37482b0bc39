"""Finding the items whose float32 solution is not good enough, without telling the host."""

import numpy as np

from batchpca_kernels.common.grading import resolves
from batchpca_kernels.cuda.arguments import PerItem, Rows, Slots, row_of, rows_of, value_for
from batchpca_kernels.cuda.pointers import Pointer, take_ticket
from batchpca_kernels.cuda.runtime import Array, Stream, covering, cuda, kernel
from batchpca_kernels.limits import FLOAT32_RESOLVED_SHARE


@kernel()
def _screen(
    values: Rows,
    count: int,
    ranks: PerItem,
    reported: int,
    flags: Pointer,
    listed: Pointer,
) -> None:
    item = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if item >= count:
        return
    p, share = values.width, np.float32(FLOAT32_RESOLVED_SHARE)
    rank = np.float32(min(value_for(ranks, item), p))
    if flags[item] or not resolves(row_of(values, item), 0, 1, p, rank, reported, share):
        flags[item] = 1
        listed[1 + take_ticket(listed)] = item


def inexact(stream: Stream, values: Array, ranks: PerItem, reported: int, flags: Array) -> Slots:
    """Flag the items whose first `reported` values or noise may be off; list all with a flag."""
    count = len(values)
    listed = stream.xp.zeros(1 + count, np.int32)
    _screen(stream, covering(count), rows_of(values), count, ranks, reported, flags, listed)
    return Slots(count, True, listed)
