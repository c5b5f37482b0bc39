"""Reading items whose rows lie all over a table, which memory's latency would otherwise bound."""

from typing import Any

import numpy as np

from batchpca_kernels.common.ops import Values
from batchpca_kernels.cpu.access import group_at, picked_at, prefetch
from batchpca_kernels.cpu.compiler import Array, helper
from batchpca_kernels.cpu.transfer import read_short_run
from batchpca_kernels.cpu.vector import NARROW

_LINE_BYTES = 64
# The processor's own prefetcher follows a longer row.
_MOST_FETCHED = 64
# A table this small stays in the cache.
_CACHED_BYTES = 2**19


@helper
def locate(
    table: Array, picks: Any, first: int, start: int, rows: int, is_dealt: bool, offsets: Array
) -> None:
    """Store the offsets of some rows of a group's items, and start to fetch those rows.

    `picks` holds a list of row numbers, and where each item starts in it and how long it is. Past
    its end, an item repeats its first row. If it `is_dealt`, the lanes share one item's rows.
    """
    numbers, starts, counts = picks
    (n, p), (row_step, step), base = table.shape, table.strides, group_at(table, 0)
    is_far = n * p * table.itemsize > _CACHED_BYTES
    last = (min(p, _MOST_FETCHED) - 1) * step
    # In a table stored by columns, each entry of a row has a cache line of its own.
    stride = max(1, _LINE_BYTES // max(1, abs(step)))
    between = (min(p, _MOST_FETCHED) - 2) // stride
    for lane in range(NARROW):
        item = min(first if is_dealt else first + lane, len(starts) - 1)
        at = start + lane * rows if is_dealt else start
        begin, count = starts[item], int(counts[min(item, len(counts) - 1)])
        for r in range(rows):
            # Unsigned indices spare numba's test for negative ones.
            offset = numbers[np.uint64(begin + (at + r if at + r < count else 0))] * row_step
            offsets[np.uint64(r * NARROW + lane)] = offset
            if is_far:
                prefetch(base, 0, offset)
                prefetch(base, 0, offset + last)
                for line in range(between):
                    prefetch(base, 0, offset + (line + 1) * stride * step)


@helper
def read_located(table: Array, offsets: Array, rows: int, target: Values) -> None:
    p, step = table.shape[1], table.strides[1]
    for r in range(rows):
        read_short_run(picked_at(table, offsets, r * NARROW), 0, step, p, target[r * p :], 0, 1)
