"""Packed scatter matrices, `[slot][element]`, from one read of tables, or from matrices.

A block copies some rows of several tables into shared memory and centres them there. Each thread
then adds to its own 4 x 4 block of one matrix. A long table is cut into segments that count as
tables of their own, and whose moments are merged.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from batchpca_kernels.common.centring import block_weights, centre_column, is_safe
from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import by_precision, filled, shared, sqrt
from batchpca_kernels.common.products import BLOCK, add_multiple, block_products, padded
from batchpca_kernels.cuda.arguments import (
    Divisor,
    PerItem,
    Rows,
    Slots,
    Tables,
    divisor,
    item_in,
    row_of,
    rows_of,
    slot_count,
    split,
    tables_of,
    value_for,
)
from batchpca_kernels.cuda.pointers import Pointer, as_element, element_type, pointer_to
from batchpca_kernels.cuda.runtime import (
    THREADS,
    Array,
    Grid,
    Stream,
    covering,
    cuda,
    kernel,
    whole_warps,
)
from batchpca_kernels.limits import SAFE_SMALLESTS

MOST_FEATURES = 128
# Small enough for several blocks on a multiprocessor, of which some load while others multiply.
_STAGE_BYTES = 2**15
_FEWEST_STAGE_ROWS, _MOST_STAGE_ROWS = 16, 64
# Beside its rows, a column holds the row between means, a gap, its reference, mean and peak.
_COLUMN_EXTRAS = 5
_SHORTEST_SEGMENT = 256
# The round-off of a running sum grows with its length; by the size of a number.
_MOST_STAGES = {4: 64, 8: 1024}
_BUSY_THREADS = 2**17
_FAN_IN = 32
_BLOCK_BITS = BLOCK.bit_length() - 1
# Neighbouring threads read at least this much of a table at once.
_SECTOR_BYTES = 32


class _Plan(NamedTuple):
    segments: int
    """Of each table."""
    segment_rows: int
    parts: int
    """The segments that a block works on."""
    stage_rows: int
    side: int
    """The 4 x 4 blocks along the side of a matrix."""
    p: Divisor
    tiles: Divisor
    """Those in its triangle."""
    phases: Divisor
    """The threads that copy one column, each taking other rows."""


@shared
def _place(plan: _Plan, part: int, j: int) -> int:
    """Return where a column is kept, so that neighbouring threads use neighbouring banks."""
    return ((j & BLOCK - 1) * plan.parts + part) * plan.side + (j >> _BLOCK_BITS)


@shared
def _copy_rows(
    source: Pointer,
    step: int,
    start: int,
    length: int,
    target: Pointer,
    rows: int,
    r: int,
    phases: int,
) -> None:
    """Copy every `phases`-th of a stage's rows from `r` on. An absent one stands as the first."""
    while r < rows:
        # Four loads at a time keep the memory busy.
        s, t, u = r + phases, r + 2 * phases, r + 3 * phases
        a = source[(start + r) * step if start + r < length else 0]
        b = source[(start + s) * step if start + s < length else 0]
        c = source[(start + t) * step if start + t < length else 0]
        d = source[(start + u) * step if start + u < length else 0]
        target[r] = a
        if s < rows:
            target[s] = b
        if t < rows:
            target[t] = c
        if u < rows:
            target[u] = d
        r += 4 * phases


@shared
def _store_row(sums: Any, matrix: Pointer, i: int, j: int, p: int) -> None:
    for column in range(BLOCK):
        if i < p and j + column <= i:
            matrix[row_start(i) + j + column] = sums[column]


@kernel(whole_warps(row_start(MOST_FEATURES // BLOCK)))
def _scatter(
    tables: Tables,
    counts: PerItem,
    slots: Slots,
    center: bool,
    plan: _Plan,
    packed: Pointer,
    means: Rows,
    suspect: Pointer,
) -> None:
    thread, threads = cuda.threadIdx.x, cuda.blockDim.x
    first = cuda.blockIdx.x * plan.parts
    parts = min(plan.parts, slot_count(slots) * plan.segments - first)
    if parts <= 0:
        return
    offsets = pointer_to(cuda.shared.array(THREADS, np.int64))
    lengths = pointer_to(cuda.shared.array(THREADS, np.int64))
    items = pointer_to(cuda.shared.array(THREADS, np.int64))
    references = pointer_to(cuda.shared.array(0, element_type(packed)))
    p, rows, zero = tables.p, plan.stage_rows, as_element(packed, 0)
    quarter = plan.parts * plan.side
    mean, peaks = references[BLOCK * quarter :], references[2 * BLOCK * quarter :]
    columns, pitch = references[3 * BLOCK * quarter :], rows + 1 | 1

    if thread < parts:
        slot = (first + thread) // plan.segments
        skipped = (first + thread - slot * plan.segments) * plan.segment_rows
        item = items[thread] = item_in(slots, slot)
        lengths[thread] = min(max(value_for(counts, item) - skipped, 0), plan.segment_rows)
        offsets[thread] = item * tables.item_step + skipped * tables.row_step
    cuda.syncthreads()

    own, tile = split(thread, plan.tiles)
    down = 0
    while row_start(down + 1) <= tile:
        down += 1
    across = tile - row_start(down)
    s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
    start = 0
    while start < plan.segment_rows:
        index = thread
        while index < parts * plan.phases.value * p:
            rest, j = split(index, plan.p)
            part, phase = split(rest, plan.phases)
            source = tables.data[offsets[part] + j * tables.step :]
            column = columns[_place(plan, part, j) * pitch :]
            length = min(lengths[part], start + rows)
            _copy_rows(
                source, tables.row_step, start, length, column, rows, phase, plan.phases.value
            )
            index += threads
        cuda.syncthreads()

        index = thread
        while index < parts * p:
            part, j = split(index, plan.p)
            place = _place(plan, part, j)
            column = columns[place * pitch :]
            if start == 0:
                references[place] = column[0] if center else zero
                mean[place] = peaks[place] = zero
            present = min(max(lengths[part] - start, 0), rows)
            weight, share, spread = block_weights(
                filled(zero, present), filled(zero, start), center
            )
            block_mean, peak = centre_column(
                column, 1, rows, references[place], present, weight, column, 1
            )
            gap = block_mean - mean[place]
            column[rows] = gap * spread
            mean[place] += gap * share
            peaks[place] = max(peaks[place], peak)
            index += threads
        cuda.syncthreads()

        if own < parts:
            left = columns[_place(plan, own, BLOCK * down) * pitch :]
            right = columns[_place(plan, own, BLOCK * across) * pitch :]
            # A stage is summed by itself, which keeps the round-off of long tables down.
            t0, t1, t2, t3 = block_products(left, right, quarter * pitch, rows + 1)
            one = filled(zero, 1.0)
            s0, s1 = add_multiple(s0, one, t0), add_multiple(s1, one, t1)
            s2, s3 = add_multiple(s2, one, t2), add_multiple(s3, one, t3)
        cuda.syncthreads()
        start += rows

    if own < parts:
        matrix, i, j = packed[(first + own) * row_start(p) :], BLOCK * down, BLOCK * across
        _store_row(s0, matrix, i, j, p)
        _store_row(s1, matrix, i + 1, j, p)
        _store_row(s2, matrix, i + 2, j, p)
        _store_row(s3, matrix, i + 3, j, p)
    cuda.syncthreads()

    index = thread
    while index < parts * p:
        part, j = split(index, plan.p)
        place, item = _place(plan, part, j), items[part]
        if not is_safe(packed[(first + part) * row_start(p) + row_start(j) + j], peaks[place]):
            suspect[item] = 1
        if means.width:
            # A segment's mean counts from the table's first row, so that merging loses no digits.
            origin, target = 0.0, item
            if plan.segments > 1:
                target = first + part
                if center:
                    origin = float(tables.data[item * tables.item_step + j * tables.step])
            row_of(means, target)[j] = (
                np.float64(references[place]) - origin + np.float64(mean[place])
            )
        index += threads


class _Partial(NamedTuple):
    """The moments of the segments of each slot."""

    packed: Array
    means: Rows
    segments: int
    segment_rows: int


@kernel()
def _merge(
    tables: Tables,
    counts: PerItem,
    slots: Slots,
    source: _Partial,
    target: _Partial,
    suspect: Pointer,
) -> None:
    p = tables.p
    part, element = divmod(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x, p * p)
    slot, group = divmod(part, target.segments)
    i, j = divmod(element, p)
    if slot >= slot_count(slots) or j > i:
        return
    item, element = item_in(slots, slot), row_start(i) + j
    seen = mean_i = mean_j = total = 0.0
    moves = False
    for segment in range(group * _FAN_IN, min((group + 1) * _FAN_IN, source.segments)):
        rows = min(value_for(counts, item) - segment * source.segment_rows, source.segment_rows)
        if rows > 0:
            index = slot * source.segments + segment
            means = row_of(source.means, index)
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
        if target.segments > 1:
            row_of(target.means, part)[i] = mean_i
        elif target.means.width:
            origin = tables.data[item * tables.item_step + i * tables.step]
            row_of(target.means, item)[i] = origin + mean_i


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


def _evenly(n: int, most: int) -> int:
    return math.ceil(n / math.ceil(n / most))


def _threads(tiles: int) -> int:
    return max(THREADS, whole_warps(tiles))


def _plan(count: int, n: int, p: int, itemsize: int) -> _Plan:
    side = padded(p) // BLOCK
    tiles, stage_entries = row_start(side), _STAGE_BYTES // (itemsize * padded(p))
    parts = stage_entries // (min(n, _FEWEST_STAGE_ROWS) + _COLUMN_EXTRAS)
    parts = max(1, min(parts, THREADS // tiles, count * math.ceil(n / _SHORTEST_SEGMENT)))
    rows = min(_MOST_STAGE_ROWS, stage_entries // parts - _COLUMN_EXTRAS)
    longest = max(_SHORTEST_SEGMENT, count * n * tiles // _BUSY_THREADS)
    segment_rows = _evenly(n, min(longest, rows * _MOST_STAGES[itemsize]))
    phases = max(_threads(parts * tiles) // (parts * p), math.ceil(_SECTOR_BYTES / (p * itemsize)))
    segments, rows = math.ceil(n / segment_rows), _evenly(segment_rows, rows)
    return _Plan(
        segments, segment_rows, parts, rows, side, divisor(p), divisor(tiles), divisor(phases)
    )


def scatter(
    stream: Stream,
    tables: Array,
    counts: PerItem,
    slots: Slots,
    center: bool,
    real: np.dtype[Any],
    mean: Array,
    suspect: Array,
) -> Array:
    """Return the scatter of each table's first `counts` rows, and fill `mean` if it has columns.

    The rows after those repeat the first row, or are zero without `center`.
    """
    count, n, p = tables.shape
    plan, source = _plan(count, n, p, real.itemsize), tables_of(tables)

    def partial(segments: int, segment_rows: int) -> _Partial:
        means = stream.xp.empty((count * segments, p)) if segments > 1 else mean
        packed = stream.xp.empty(count * segments * row_start(p), real)
        return _Partial(packed, rows_of(means), segments, segment_rows)

    moments = partial(plan.segments, plan.segment_rows)
    grid = Grid(
        math.ceil(count * plan.segments / plan.parts),
        _threads(plan.parts * plan.tiles.value),
        plan.parts * padded(p) * (plan.stage_rows + _COLUMN_EXTRAS) * real.itemsize,
    )
    _scatter(stream, grid, source, counts, slots, center, plan, *moments[:2], suspect)
    while moments.segments > 1:
        merged = partial(math.ceil(moments.segments / _FAN_IN), moments.segment_rows * _FAN_IN)
        grid = covering(count * merged.segments * p * p)
        _merge(stream, grid, source, counts, slots, moments, merged, suspect)
        moments = merged
    return moments.packed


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
