"""A caller's matrices, packed as the solvers take them: `[slot][element]`."""

from typing import Any

import numpy as np

from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import sqrt
from batchpca_kernels.cuda.arguments import (
    Slots,
    Tables,
    item_in,
    slot_count,
    tables_of,
)
from batchpca_kernels.cuda.pointers import Pointer, as_element
from batchpca_kernels.cuda.runtime import (
    Array,
    Stream,
    covering,
    cuda,
    kernel,
)


@kernel()
def _pack(
    matrices: Tables, slots: Slots, tolerance: float, packed: Pointer, suspect: Pointer
) -> None:
    p = matrices.p
    slot, j = divmod(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x, p)
    if slot >= slot_count(slots):
        return
    item, half = item_in(slots, slot), as_element(packed, 0.5)
    data, start = matrices.data, item * matrices.item_step
    down, across, share = matrices.row_step, matrices.step, as_element(packed, tolerance)
    slack = sqrt(share * as_element(packed, data[start + j * (down + across)]))
    symmetric = True
    for i in range(j, p):
        lower = as_element(packed, data[start + i * down + j * across])
        gap = as_element(packed, data[start + j * down + i * across]) - lower
        other = sqrt(share * as_element(packed, data[start + i * (down + across)]))
        symmetric &= abs(gap) <= slack * other
        packed[slot * row_start(p) + row_start(i) + j] = lower + half * gap
    if not symmetric:
        suspect[item] = 1


def pack(
    stream: Stream,
    matrices: Array,
    slots: Slots,
    tolerance: float,
    real: np.dtype[Any],
    suspect: Array,
) -> Array:
    """Return the symmetric part of each matrix, and flag those that differ from it."""
    count, _, p = matrices.shape
    packed = stream.xp.empty(count * row_start(p), real)
    _pack(stream, covering(count * p), tables_of(matrices), slots, tolerance, packed, suspect)
    return packed
