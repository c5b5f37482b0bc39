"""Packed scatter matrices, `[slot][element]`, from one read of tables.

A block copies some rows of several tables into shared memory and centres them there. Each thread
then adds to its own 4 x 4 block of one matrix. A long table is cut into segments that count as
tables of their own, and whose moments are merged.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from batchpca_kernels.common.centring import block_weights, centre_column, centre_weighted, is_safe
from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import filled, shared, shared_inline, sqrt
from batchpca_kernels.common.products import BLOCK, add_multiple, block_products, padded
from batchpca_kernels.cuda.arguments import (
    Divisor,
    PerItem,
    Rows,
    Slots,
    Tables,
    divisor,
    entry_of,
    item_in,
    row_of,
    slot_count,
    split,
    triangle_place,
    value_for,
)
from batchpca_kernels.cuda.merging import empty_segments, merge
from batchpca_kernels.cuda.pointers import Pointer, as_element, element_type, pointer_to
from batchpca_kernels.cuda.runtime import (
    THREADS,
    Array,
    Grid,
    Kernel,
    Stream,
    cuda,
    kernel,
    whole_warps,
)

_MOST_THREADS = whole_warps(row_start(128 // BLOCK))
# Small enough for several blocks on a multiprocessor, of which some load while others multiply.
_STAGE_BYTES = 2**15
_FEWEST_STAGE_ROWS, _MOST_STAGE_ROWS = 16, 64
# Beside its rows, a column holds one between means, a gap, its reference, mean, peak and weight.
_COLUMN_EXTRAS = 6
_SHORTEST_SEGMENT = 256
# The round-off of a running sum grows with its length; by the size of a number.
_MOST_STAGES = {4: 64, 8: 1024}
_BUSY_THREADS = 2**17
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


class Source(NamedTuple):
    """Tables, and the first `counts` rows of each that count."""

    tables: Tables
    counts: PerItem
    origins: Rows
    """A row of each table, in its dtype; with weights, the heaviest."""
    numbers: Rows
    """int64 `(b, n)`: which rows make up each item; without columns, all in order."""
    weights: Rows
    """float64 `(b, n)`, or without columns. They come with `numbers`."""


class _Run(NamedTuple):
    """Where the rows of a segment lie in a column."""

    step: int
    length: int
    is_picked: bool
    numbers: Pointer
    numbers_step: int


@shared_inline
def _offset(run: _Run, r: int) -> int:
    """An absent row stands as the first."""
    r = r if r < run.length else 0
    return (run.numbers[r * run.numbers_step] if run.is_picked else r) * run.step


@shared_inline
def _copy_rows(
    source: Pointer, run: _Run, start: int, target: Pointer, rows: int, r: int, phases: int
) -> None:
    """Copy every `phases`-th of a stage's rows from `r` on."""
    while r < rows:
        # Four loads at a time keep the memory busy.
        s, t, u = r + phases, r + 2 * phases, r + 3 * phases
        a, b = source[_offset(run, start + r)], source[_offset(run, start + s)]
        c, d = source[_offset(run, start + t)], source[_offset(run, start + u)]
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


@cuda.jit(device=True)
def _copy_weights(
    weights: Rows,
    items: Pointer,
    skipped: Pointer,
    lengths: Pointer,
    parts: int,
    start: int,
    rows: int,
    target: Pointer,
) -> None:
    """Store the weights of each part's stage, and then their roots."""
    for index in range(cuda.threadIdx.x, parts * rows, cuda.blockDim.x):
        part, r = divmod(index, rows)
        weight = as_element(target, 0)
        if start + r < lengths[part]:
            weight = as_element(target, entry_of(weights, items[part], skipped[part] + start + r))
        target[2 * rows * part + r], target[(2 * part + 1) * rows + r] = weight, sqrt(weight)


@functools.cache
def _scatter(is_picked: bool) -> Kernel:
    @kernel(_MOST_THREADS, variant=(is_picked,))
    def scatter(
        source: Source,
        slots: Slots,
        center: bool,
        plan: _Plan,
        packed: Pointer,
        means: Rows,
        suspect: Pointer,
    ) -> None:
        thread, threads, tables = cuda.threadIdx.x, cuda.blockDim.x, source.tables
        first = cuda.blockIdx.x * plan.parts
        parts = min(plan.parts, slot_count(slots) * plan.segments - first)
        if parts <= 0:
            return
        skipped = pointer_to(cuda.shared.array(THREADS, np.int64))
        lengths = pointer_to(cuda.shared.array(THREADS, np.int64))
        items = pointer_to(cuda.shared.array(THREADS, np.int64))
        references = pointer_to(cuda.shared.array(0, element_type(packed)))
        p, rows, zero = tables.p, plan.stage_rows, as_element(packed, 0)
        quarter, pitch = plan.parts * plan.side, rows + 1 | 1
        mean, peaks = references[BLOCK * quarter :], references[2 * BLOCK * quarter :]
        seen, columns = references[3 * BLOCK * quarter :], references[4 * BLOCK * quarter :]
        weights, is_weighted = (
            columns[BLOCK * quarter * pitch :],
            is_picked and source.weights.width > 0,
        )

        if thread < parts:
            slot, segment = divmod(first + thread, plan.segments)
            item = items[thread] = item_in(slots, slot)
            skipped[thread] = segment * plan.segment_rows
            lengths[thread] = min(
                max(value_for(source.counts, item) - skipped[thread], 0), plan.segment_rows
            )
        cuda.syncthreads()

        own, tile = split(thread, plan.tiles)
        down, across = triangle_place(tile)
        s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
        start = 0
        while start < plan.segment_rows:
            index = thread
            while index < parts * plan.phases.value * p:
                rest, j = split(index, plan.p)
                part, phase = split(rest, plan.phases)
                offset = items[part] * tables.item_step + j * tables.step
                numbers, step = source.numbers.data, source.numbers.step
                if is_picked:
                    numbers = row_of(source.numbers, items[part])[skipped[part] * step :]
                else:
                    offset += skipped[part] * tables.row_step
                run = _Run(
                    tables.row_step, min(lengths[part], start + rows), is_picked, numbers, step
                )
                column = columns[_place(plan, part, j) * pitch :]
                _copy_rows(tables.data[offset:], run, start, column, rows, phase, plan.phases.value)
                index += threads
            if is_weighted:
                _copy_weights(source.weights, items, skipped, lengths, parts, start, rows, weights)
            cuda.syncthreads()

            index = thread
            while index < parts * p:
                part, j = split(index, plan.p)
                place = _place(plan, part, j)
                column = columns[place * pitch :]
                if start == 0:
                    reference = column[0]
                    if is_weighted:
                        reference = filled(zero, entry_of(source.origins, items[part], j))
                    references[place] = reference if center else zero
                    mean[place] = peaks[place] = seen[place] = zero
                count = min(max(lengths[part] - start, 0), rows)
                present, own_weights = filled(zero, count), weights[2 * rows * part :]
                if is_weighted:
                    present = zero
                    for r in range(rows):
                        present += own_weights[r]
                weight, share, spread = block_weights(present, seen[place], center)
                if is_weighted:
                    block_mean, peak = centre_weighted(
                        column,
                        1,
                        rows,
                        references[place],
                        own_weights,
                        own_weights[rows:],
                        weight,
                        column,
                    )
                else:
                    block_mean, peak = centre_column(
                        column, 1, rows, references[place], count, weight, column, 1
                    )
                gap = block_mean - mean[place]
                column[rows] = gap * spread
                mean[place] += gap * share
                seen[place] += present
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
                # A segment's mean counts from its table's origin, so that merging loses no digits.
                origin, target = 0.0, row_of(means, item if plan.segments == 1 else first + part)
                if plan.segments > 1:
                    origin = np.float64(entry_of(source.origins, item, j)) if center else 0.0
                    if j == 0:
                        target[p] = seen[place]
                target[j] = np.float64(references[place]) - origin + np.float64(mean[place])
            index += threads

    return scatter


def _evenly(n: int, most: int) -> int:
    return math.ceil(n / math.ceil(n / most))


def _threads(tiles: int) -> int:
    return max(THREADS, whole_warps(tiles))


def _plan(count: int, n: int, p: int, itemsize: int, is_weighted: bool) -> _Plan:
    side = padded(p) // BLOCK
    tiles, stage_entries = (
        row_start(side),
        _STAGE_BYTES // (itemsize * (padded(p) + 2 * is_weighted)),
    )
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
    source: Source,
    slots: Slots,
    center: bool,
    real: np.dtype[Any],
    mean: Array,
    suspect: Array,
) -> Array:
    """Return each item's scatter, and fill `mean` if it has columns."""
    count, p, is_weighted = slots.most, source.tables.p, source.weights.width > 0
    plan = _plan(count, source.numbers.width or source.tables.n, p, real.itemsize, is_weighted)
    segments = empty_segments(stream, slots, plan.segments, p, real, mean)
    entries = padded(p) * (plan.stage_rows + _COLUMN_EXTRAS) + 2 * plan.stage_rows * is_weighted
    grid = Grid(
        math.ceil(count * plan.segments / plan.parts),
        _threads(plan.parts * plan.tiles.value),
        plan.parts * entries * real.itemsize,
    )
    _scatter(source.numbers.width > 0)(
        stream, grid, source, slots, center, plan, *segments[:2], suspect
    )
    return merge(stream, segments, source.origins, slots, mean, suspect)
