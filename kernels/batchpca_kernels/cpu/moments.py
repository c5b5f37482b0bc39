"""Packed scatter matrices, laid out `[group][element][lane]`, from tables or from matrices."""

import math

import numpy as np

from batchpca_kernels.common.centring import block_weights, centre_column, centre_weighted, is_safe
from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import sqrt
from batchpca_kernels.common.products import padded
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import Array, Call, Input, Output, Scratch, helper, kernel
from batchpca_kernels.cpu.gather import locate, read_located
from batchpca_kernels.cpu.products import add_products
from batchpca_kernels.cpu.transfer import (
    flag_unless,
    group_at,
    per_item,
    read_rows,
    read_run,
    write_run,
)
from batchpca_kernels.cpu.vector import NARROW, repeated

NO_PICKS = np.empty(0, np.int64), np.empty(0, np.int64)
NO_WEIGHTS = np.empty((0, 0))


@helper
def _read_heaviest(
    tables: Array, numbers: Array, starts: Array, weights: Array, first: int, target: Array
) -> None:
    for lane in range(NARROW):
        item, heaviest = min(first + lane, len(weights) - 1), 0
        most = weights[item, 0]
        for r in range(weights.shape[1]):
            if weights[item, r] > most:
                heaviest, most = r, weights[item, r]
        if len(starts):
            item, heaviest = 0, numbers[starts[item] + heaviest]
        for j in range(tables.shape[2]):
            target[j * NARROW + lane] = tables[item, heaviest, j]


@kernel
def _scatter(
    n: int,
    offsets: Array,
    center: bool,
    is_relative: bool,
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
    picks, is_picked = (numbers, starts, counts), len(starts) > 0
    if is_picked:
        locate(tables[0], picks, 0, 0, block_rows, offsets)
    for first in range(0, count, NARROW):
        matrix = narrow(packed)[first // NARROW * size :]
        n_rows = per_item(counts, first)
        seen, is_weighted = repeated(0.0), len(weights_in) > 0
        if is_weighted:
            _read_heaviest(tables, numbers, starts, weights_in, first, buffers[2])
        for start in range(0, n, block_rows):
            rows = min(block_rows, n - start)
            if is_picked:
                # The next block's rows are fetched while this one is multiplied.
                read_located(tables[0], offsets, rows, raw)
                following = (first, start + rows) if start + rows < n else (first + NARROW, 0)
                locate(tables[0], picks, following[0], following[1], block_rows, offsets)
            else:
                read_rows(tables, first, start, rows, raw)
            if start == 0:
                for j in range(p):
                    reference[j] = (reference[j] if is_weighted else raw[j]) * center
                    mean[j] = peaks[j] = 0.0
            present = min(max(n_rows - start, 0.0), rows)
            if is_weighted:
                step, present = weights_in.strides[1], repeated(0.0)
                read_run(group_at(weights_in, first), start * step, step, rows, weights, 0)
                for r in range(rows):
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
        ordinary = n_rows > 0.0
        for j in range(p):
            ordinary &= is_safe(matrix[row_start(j) + j], peaks[j])
            if not is_relative:
                mean[j] += reference[j]
        flag_unless(ordinary, suspect, first)
        write_run(mean, mean_out.shape[1], group_at(mean_out, first), 0)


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
    n: int, p: int, center: bool, packed: Array, scratch: Scratch, is_relative: bool = False
) -> Call:
    """Return `scatter(tables, numbers, starts, counts, weights, mean, suspect)`.

    It fills `packed` with the scatter of the first `counts` of n rows, and `mean` if that has
    columns. The later rows repeat the first, and have no weight. Unless they are NO_PICKS, there is
    one table, and an item's row `numbers` begin at its int64 entry of `starts`. A mean that
    `is_relative` counts from the first row.
    """
    rows = _even_blocks(n, max(32, 256 // p))
    sizes = rows * p, (rows + 2) * padded(p), p, p, p, rows, rows, rows
    *buffers, offsets = scratch.take("scatter", sizes, NARROW)
    return _scatter.bind(
        n, offsets.view(np.int64), center, is_relative, rows, packed, tuple(buffers)
    )


def packer(p: int, tolerance: float, packed: Array, scratch: Scratch) -> Call:
    """Return `pack(matrices, suspect)`, which fills `packed` and flags the asymmetric ones."""
    rows = _even_blocks(p, max(1, 256 // p))
    return _pack.bind(tolerance, rows, packed, scratch.take("pack", (rows * p, p), NARROW))
