"""Packed scatter matrices, laid out `[group][element][lane]`, from tables or from matrices."""

import math
from typing import Any

import numpy as np

from batchpca_kernels.common.centring import block_weights, centre_column, centre_weighted, is_safe
from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import Value, Values, select, sqrt
from batchpca_kernels.common.products import padded
from batchpca_kernels.cpu.access import dealt, group_at
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import (
    Array,
    Call,
    Input,
    Output,
    Scratch,
    helper,
    inlined,
    kernel,
)
from batchpca_kernels.cpu.gather import locate, read_located
from batchpca_kernels.cpu.products import add_products
from batchpca_kernels.cpu.transfer import flag_unless, per_item, read_rows, read_run, write_run
from batchpca_kernels.cpu.vector import NARROW, lane_numbers, lane_sum, repeated
from batchpca_kernels.limits import rows_to_read

NO_PICKS = np.empty(0, np.int64), np.empty(0, np.int64)
NO_WEIGHTS = np.empty((0, 0))


@helper
def _read_reference(
    tables: Array, picks: Any, weights: Array, first: int, is_dealt: bool, target: Array
) -> None:
    """Read each item's heaviest row, or else its first."""
    numbers, starts, _ = picks
    for lane in range(NARROW):
        if is_dealt and lane:
            for j in range(tables.shape[2]):
                target[j * NARROW + lane] = target[j * NARROW]
            continue
        item, heaviest = min(first + lane, max(len(tables), len(starts)) - 1), 0
        if len(weights):
            most = weights[item, 0]
            for r in range(weights.shape[1]):
                if weights[item, r] > most:
                    heaviest, most = r, weights[item, r]
        if len(starts):
            item, heaviest = 0, numbers[starts[item] + heaviest]
        for j in range(tables.shape[2]):
            target[j * NARROW + lane] = tables[item, heaviest, j]


@inlined
def _block_rows(left: int, most: int, is_dealt: bool) -> int:
    """Return how many of the rows that are `left` each lane takes next."""
    return min(most, max(1, left // NARROW) if is_dealt else left)


@helper
def _gather_lanes(
    own: Values, p: int, seen: Value, mean: Values, columns: Values, lane: int, matrix: Values
) -> None:
    """Merge the lanes' `own` scatters and means. Store the scatter from `lane` on in `matrix`."""
    share, root = seen / lane_sum(seen), sqrt(seen)
    for j in range(p):
        whole = lane_sum(share * mean[j])
        columns[j], mean[j] = (mean[j] - whole) * root, whole
    add_products(columns, 1, p, 1, own, True)
    for j in range(row_start(p)):
        own[j] = total = lane_sum(own[j])
        # The lanes past the last item must repeat it.
        matrix[j] = select(lane_numbers() >= lane, repeated(total), matrix[j])


@kernel
def _scatter(
    n: int,
    offsets: Array,
    center: bool,
    is_relative: bool,
    is_dealt: bool,
    block_rows: int,
    packed: Array,
    buffers: tuple[Array, ...],
    tables: Input,
    numbers: Input,
    starts: Input,
    counts: Input,
    weights_in: Input,
    mean_out: Output,
    suspect: Output,
) -> None:
    raw, columns = narrow(buffers[0]), narrow(buffers[1])
    reference, mean, peaks = narrow(buffers[2]), narrow(buffers[3]), narrow(buffers[4])
    weights, roots = narrow(buffers[5]), narrow(buffers[6])
    count, p = len(suspect), tables.shape[2]
    size, pitch = row_start(p), block_rows + 1 | 1
    picks, is_picked, is_weighted = (numbers, starts, counts), len(starts) > 0, len(weights_in) > 0
    items, runs = (1, NARROW) if is_dealt else (NARROW, 1)
    if is_picked:
        locate(tables[0], picks, 0, 0, _block_rows(n, block_rows, is_dealt), is_dealt, offsets)
    for first in range(0, count, items):
        group = narrow(packed)[first // NARROW * size :]
        matrix = narrow(buffers[7]) if is_dealt else group
        n_rows = (
            repeated(counts[min(first, len(counts) - 1)]) if is_dealt else per_item(counts, first)
        )
        seen, start = repeated(0.0), 0
        if is_weighted or is_dealt:
            _read_reference(tables, picks, weights_in, first, is_dealt, buffers[2])
        while start < n:
            rows = _block_rows(n - start, block_rows, is_dealt)
            stop, own_tables, own_weights, at, row = (
                start + runs * rows,
                tables,
                weights_in,
                first,
                start,
            )
            present = min(max(n_rows - start - lane_numbers() * (rows * is_dealt), 0.0), rows)
            if is_dealt:
                lanes, at, row = min(NARROW, n - start), 0, 0
                own_tables = dealt(tables, first, start, lanes, rows)
                own_weights = dealt(weights_in, first, start, lanes, rows)
            if is_picked:
                # The next block's rows are fetched while this one is multiplied.
                read_located(tables[0], offsets, rows, raw)
                item, begin = (first, stop) if stop < n else (first + items, 0)
                some = _block_rows(n - begin, block_rows, is_dealt)
                locate(tables[0], picks, item, begin, some, is_dealt, offsets)
            else:
                read_rows(own_tables, at, row, rows, raw)
            if start == 0:
                for j in range(p):
                    reference[j] = (reference[j] if is_weighted or is_dealt else raw[j]) * center
                    mean[j] = peaks[j] = 0.0
            if is_weighted:
                step, is_there, present = weights_in.strides[1], present > 0.0, repeated(0.0)
                read_run(group_at(own_weights, at), row * step, step, rows, weights, 0)
                for r in range(rows):
                    weights[r] = select(is_there, weights[r], 0.0)
                    present += weights[r]
                    roots[r] = sqrt(weights[r])
            weight, share, spread = block_weights(present, seen, center)
            seen += present
            for j in range(p):
                column = columns[j * pitch :]
                if is_weighted:
                    block_mean, peak = centre_weighted(
                        raw[j:], p, rows, reference[j], weights, roots, weight, column
                    )
                else:
                    block_mean, peak = centre_column(
                        raw[j:], p, rows, reference[j], present, weight, column, 1
                    )
                gap = block_mean - mean[j]
                column[rows] = gap * spread
                mean[j] += gap * share
                peaks[j] = max(peaks[j], peak)
            add_products(columns, pitch, p, rows + (start > 0), matrix, start > 0)
            start = stop
        if is_dealt:
            _gather_lanes(matrix, p, seen, mean, columns, first % NARROW, group)
        ordinary, own = n_rows > 0.0, slice(first, first + items)
        for j in range(p):
            peak = repeated(lane_sum(peaks[j])) if is_dealt else peaks[j]
            ordinary &= is_safe(matrix[row_start(j) + j], peak)
            if not is_relative:
                mean[j] += reference[j]
        flag_unless(ordinary, suspect[own], 0)
        write_run(mean, mean_out.shape[1], group_at(mean_out[own], 0), 0)


@kernel
def _pack(
    tolerance: float,
    block_rows: int,
    packed: Array,
    buffers: tuple[Array, ...],
    matrices: Input,
    suspect: Output,
) -> None:
    raw, slack = narrow(buffers[0]), narrow(buffers[1])
    count, _, p = matrices.shape
    for first in range(0, count, NARROW):
        matrix = narrow(packed)[first // NARROW * row_start(p) :]
        symmetric = repeated(0.0) == 0.0
        for start in range(0, p, block_rows):
            rows = min(block_rows, p - start)
            read_rows(matrices, first, start, rows, raw)
            for i in range(start, start + rows):
                source, row = raw[(i - start) * p :], matrix[row_start(i) :]
                row[i] = source[i]
                slack[i] = own = sqrt(tolerance * source[i])
                for j in range(i):
                    gap = row[j] - source[j]
                    symmetric &= abs(gap) <= own * slack[j]
                    row[j] = source[j] + 0.5 * gap
                for j in range(i + 1, p):
                    matrix[row_start(j) + i] = source[j]
        flag_unless(symmetric, suspect, first)


def _even_blocks(n: int, most: int) -> int:
    return math.ceil(n / math.ceil(n / most))


def scatterer(
    shape: tuple[int, ...], center: bool, packed: Array, scratch: Scratch, is_relative: bool = False
) -> Call:
    """Return `scatter(tables, numbers, starts, counts, weights, mean, suspect)`.

    It fills `packed` with the scatter of the first `counts` rows, and `mean` if that has
    columns. The later rows repeat the first, and have no weight. Unless they are NO_PICKS, there is
    one table, and an item's row `numbers` begin at its int64 entry of `starts`. A mean that
    `is_relative` counts from the first row.
    """
    count, n, p = shape
    is_dealt = rows_to_read(count, n, NARROW)[1]
    rows = _even_blocks(n // NARROW if is_dealt else n, max(32, 256 // p))
    sizes = rows * p, (rows + 2) * padded(p), p, p, p, rows, rows, row_start(p) * is_dealt, rows
    *buffers, offsets = scratch.take("scatter", sizes, NARROW)
    return _scatter.bind(
        n, offsets.view(np.int64), center, is_relative, is_dealt, rows, packed, tuple(buffers)
    )


def packer(p: int, tolerance: float, packed: Array, scratch: Scratch) -> Call:
    """Return `pack(matrices, suspect)`, which fills `packed` and flags the asymmetric ones."""
    rows = _even_blocks(p, max(1, 256 // p))
    return _pack.bind(tolerance, rows, packed, scratch.take("pack", (rows * p, p), NARROW))
