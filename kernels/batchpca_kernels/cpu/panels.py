"""The scatter of one table of many columns, with the lanes along the features.

A block of rows is centred as it is copied into panels of NARROW columns, which BLAS would do in
separate passes. Then one panel by three at a time fill the registers.
"""

from typing import Any

import numpy as np

from batchpca_kernels.common.ops import Values
from batchpca_kernels.cpu.access import group_at, prefetch, read_along
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import KEPT, Array, Input, Scratch, helper, inlined, kernel
from batchpca_kernels.cpu.transfer import read_run
from batchpca_kernels.cpu.vector import NARROW, repeated

# Three panels stay in the nearest cache. With the row between means, the pitch is odd.
_ROWS = 160
_PITCH = _ROWS + 1
_ACROSS = 3
_WIDEST_KEPT = 528


@inlined
def _step(sums: Any, left: Array, at: int, a: Any, b: Any, c: Any) -> Any:
    # An unsigned index spares numba's test for a negative one.
    factor = left[np.uint64(at)]
    return sums[0] + factor * a, sums[1] + factor * b, sums[2] + factor * c


@inlined
def _add(target: Values, sums: Any) -> None:
    target[0], target[1], target[2] = target[0] + sums[0], target[1] + sums[1], target[2] + sums[2]


@helper
def _add_block(
    left: Array, start: int, right: Values, rows: int, total: Values, pitch: int
) -> None:
    """Add the products of the panel at `start` of `left` with the three of `right`."""
    zero = repeated(0.0)
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = (zero, zero, zero)
    for r in range(rows):
        a, b, c, at = right[r], right[_PITCH + r], right[2 * _PITCH + r], start + r * NARROW
        s0, s1 = _step(s0, left, at, a, b, c), _step(s1, left, at + 1, a, b, c)
        s2, s3 = _step(s2, left, at + 2, a, b, c), _step(s3, left, at + 3, a, b, c)
        if NARROW == 8:
            s4, s5 = _step(s4, left, at + 4, a, b, c), _step(s5, left, at + 5, a, b, c)
            s6, s7 = _step(s6, left, at + 6, a, b, c), _step(s7, left, at + 7, a, b, c)
    _add(total, s0)
    _add(total[pitch:], s1)
    _add(total[2 * pitch :], s2)
    _add(total[3 * pitch :], s3)
    if NARROW == 8:
        _add(total[4 * pitch :], s4)
        _add(total[5 * pitch :], s5)
        _add(total[6 * pitch :], s6)
        _add(total[7 * pitch :], s7)


@helper
def _copy_block(table: Array, by_columns: Array, start: int, rows: int, panels: Array) -> None:
    p, (row_step, step) = table.shape[1], table.strides
    whole = p // NARROW if step == table.itemsize else 0
    for r in range(rows if whole else 0):
        row = group_at(table, start + r)
        for panel in range(whole):
            prefetch(row, 0, 2 * row_step + panel * NARROW * step)
            narrow(panels)[panel * _PITCH + r] = read_along(row, 0, panel * NARROW * step)
    for j in range(whole * NARROW, p, NARROW):
        # Lanes past the last column repeat it, and their products are cropped.
        columns, panel = group_at(by_columns, j), narrow(panels)[j // NARROW * _PITCH :]
        read_run(columns, start * row_step, row_step, rows, panel, _ROWS * row_step)


@helper
def _mirror(lower: Array, pitch: int, out: Array) -> None:
    """Fill `out` from a lower triangle, in strips that stay in the cache."""
    for start in range(0, len(out), NARROW):
        for i in range(start, len(out)):
            for j in range(start, min(start + NARROW, i + 1)):
                out[np.uint64(i), np.uint64(j)] = out[np.uint64(j), np.uint64(i)] = lower[
                    np.uint64(i * pitch + j)
                ]


@kernel
def _scatter(
    table: Input, by_columns: Input, center: bool, out: Array, buffers: tuple[Array, ...]
) -> None:
    panels, reference, mean, total = (
        narrow(buffers[0]),
        narrow(buffers[1]),
        narrow(buffers[2]),
        narrow(buffers[3]),
    )
    (n, p), pitch = table.shape, len(buffers[1]) // NARROW
    count = (p + NARROW - 1) // NARROW
    for start in range(0, n, _ROWS):
        rows = min(_ROWS, n - start)
        _copy_block(table, by_columns, start, rows, buffers[0])
        share = rows / (rows + start)
        for panel in range(count if center else 0):
            column = panels[panel * _PITCH :]
            if start == 0:
                reference[panel] = column[0]
            origin, sums = reference[panel], repeated(0.0)
            for r in range(rows):
                sums += column[r] - origin
            block_mean = sums / rows
            for r in range(rows):
                column[r] = column[r] - origin - block_mean
            # One more row adds the scatter between this block's mean and that of the earlier ones.
            gap = block_mean - mean[panel]
            column[rows], mean[panel] = gap * np.sqrt(share * start), mean[panel] + gap * share
        for across in range(0, count, _ACROSS):
            for down in range(across, count):
                target = total[down * NARROW * pitch + across :]
                _add_block(
                    buffers[0],
                    down * _PITCH * NARROW,
                    panels[across * _PITCH :],
                    rows + center,
                    target,
                    pitch,
                )
    _mirror(buffers[3], pitch * NARROW, out)


def scatter(table: Array, center: bool, out: Array) -> Array:
    """Store the scatter, and return the mean less the first row."""
    p = table.shape[1]
    width = p + -p % (_ACROSS * NARROW)
    scratch = KEPT.scratch if width <= _WIDEST_KEPT else Scratch()
    buffers = scratch.take("panels", (width * _PITCH, width, width, width * width))
    for buffer in buffers:
        buffer[...] = 0
    _scatter(table, table.T, center, out, buffers)
    return buffers[2][:p].copy()
