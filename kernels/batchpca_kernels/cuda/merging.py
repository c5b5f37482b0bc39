"""Merging the moments of a long table's segments, in float64."""

import math
from typing import Any, NamedTuple

import numpy as np

from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import by_precision
from batchpca_kernels.cuda.arguments import (
    Rows,
    Slots,
    entry_of,
    item_in,
    row_of,
    rows_of,
    slot_count,
)
from batchpca_kernels.cuda.pointers import Pointer, as_element
from batchpca_kernels.cuda.runtime import (
    Array,
    Stream,
    covering,
    cuda,
    kernel,
)
from batchpca_kernels.limits import SAFE_SMALLESTS

_FAN_IN = 32


class Segments(NamedTuple):
    """The moments of the segments of each slot."""

    packed: Array
    means: Rows
    """Followed by the segment's weight, unless it is the whole table."""
    per_slot: int


def empty_segments(
    stream: Stream, slots: Slots, count: int, p: int, real: np.dtype[Any], mean: Array
) -> Segments:
    """Return room for `count` segments in each slot. A whole table's mean goes to `mean`."""
    means = stream.xp.empty((slots.most * count, p + 1)) if count > 1 else mean
    return Segments(stream.xp.empty(slots.most * count * row_start(p), real), rows_of(means), count)


@kernel()
def _merge(
    origins: Rows,
    slots: Slots,
    source: Segments,
    target: Segments,
    suspect: Pointer,
) -> None:
    p = origins.width
    part, element = divmod(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x, p * p)
    slot, group = divmod(part, target.per_slot)
    i, j = divmod(element, p)
    if slot >= slot_count(slots) or j > i:
        return
    item, element = item_in(slots, slot), row_start(i) + j
    seen = mean_i = mean_j = total = 0.0
    moves = False
    for segment in range(group * _FAN_IN, min((group + 1) * _FAN_IN, source.per_slot)):
        index = slot * source.per_slot + segment
        means = row_of(source.means, index)
        rows = means[p]
        if rows > 0.0:
            gap_i, gap_j, share = means[i] - mean_i, means[j] - mean_j, rows / (rows + seen)
            total += source.packed[index * row_start(p) + element] + gap_i * share * seen * gap_j
            moves |= seen > 0.0 and gap_i != 0.0
            mean_i += gap_i * share
            mean_j += gap_j * share
            seen += rows
    target.packed[part * row_start(p) + element] = total
    if i == j:
        if moves and total < by_precision(as_element(target.packed, 0), SAFE_SMALLESTS):
            suspect[item] = 1
        if target.per_slot > 1:
            row_of(target.means, part)[i] = mean_i
            if i == 0:
                row_of(target.means, part)[p] = seen
        elif target.means.width:
            row_of(target.means, item)[i] = entry_of(origins, item, i) + mean_i


def merge(
    stream: Stream, segments: Segments, origins: Rows, slots: Slots, mean: Array, suspect: Array
) -> Array:
    """Return each item's packed scatter, and fill `mean` if it has columns."""
    p, real = origins.width, segments.packed.dtype
    while segments.per_slot > 1:
        merged = empty_segments(
            stream, slots, math.ceil(segments.per_slot / _FAN_IN), p, real, mean
        )
        grid = covering(slots.most * merged.per_slot * p * p)
        _merge(stream, grid, origins, slots, segments, merged, suspect)
        segments = merged
    return segments.packed
