"""Copying a tile's rows from all over a table, which memory's latency would otherwise bound."""

import numpy as np

from batchpca_kernels.cpu.compiler import Array, Input, Scratch, kernel
from batchpca_kernels.cpu.transfer import group_at, prefetch

_ROWS_AHEAD = 32
_LINE_BYTES = 64
# The processor's own prefetcher follows a longer row.
_MOST_FETCHED = 64


@kernel
def _gather(table: Input, rows: Input, out: Array) -> None:
    p, (row_step, step) = table.shape[1], table.strides
    start, last = group_at(table, 0), min(p, _MOST_FETCHED) - 1
    # In a table stored by columns, each entry of a row has a cache line of its own.
    stride = max(1, _LINE_BYTES // max(1, abs(step)))
    # Unsigned indices spare numba's test for negative ones.
    for i in range(len(rows)):
        ahead = rows[np.uint64(min(i + _ROWS_AHEAD, len(rows) - 1))] * row_step
        j = 0
        while j < last:
            prefetch(start, 0, ahead + j * step)
            j += stride
        prefetch(start, 0, ahead + last * step)
        row = np.uint64(rows[i])
        for j in range(p):
            out[np.uint64(i * p + j)] = table[row, j]


def gather(table: Array, rows: Array, scratch: Scratch) -> Array:
    """Return `table[rows]` for `rows` that are in range, in memory that the next call reuses."""
    size = rows.size * table.shape[1]
    (memory,) = scratch.take("gather", (size,))
    out = memory.view(table.dtype)[:size]
    _gather(table, rows.reshape(-1).astype(np.int64, copy=False), out)
    return out.reshape(*rows.shape, table.shape[1])
