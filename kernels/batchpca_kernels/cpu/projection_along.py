"""Fitted PCAs applied to long rows, with the lanes along the features and four rows at a time."""

from typing import Any

import numpy as np

from batchpca_kernels.common.ops import Values, select
from batchpca_kernels.cpu import four_rows
from batchpca_kernels.cpu.access import (
    group_at,
    itemsize_of,
    prefetch,
    read_along,
    write_some,
)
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
from batchpca_kernels.cpu.transfer import read_features
from batchpca_kernels.cpu.vector import NARROW, lane_sum, lane_sums, repeated
from batchpca_kernels.records import Operation

_SCORES, _ROWS, _ERRORS, _ = map(int, Operation)
_LEAD_BYTES = 4096


@helper
def _read(
    item: Any, offset: int, step: int, length: int, origin: Values, factors: Values, target: Values
) -> None:
    """Store `length` numbers less `origin`, times `factors`. The lanes past them read as zero."""
    whole, size = length // NARROW if step == itemsize_of(item) else 0, NARROW * step
    for j in range(whole):
        prefetch(item, 0, offset + j * size + _LEAD_BYTES)
        target[j] = (read_along(item, 0, offset + j * size) - origin[j]) * factors[j]
    for j in range(whole, (length + NARROW - 1) // NARROW):
        numbers = read_features(item, offset + j * size, step, length - j * NARROW)
        target[j] = (numbers - origin[j]) * factors[j]


@inlined
def _read_vector(array: Array, item: int, zeros: Values, ones: Values, target: Values) -> None:
    _read(group_at(array, item), 0, array.strides[1], array.shape[1], zeros, ones, target)


@inlined
def _store_scores(sums: Any, c: int, k: int, spare: Array, scores: Array) -> None:
    narrow(spare)[0] = lane_sums(sums[0], sums[1], sums[2], sums[3])
    # Unsigned indices spare numba's test for negative ones.
    scores[np.uint64(c)], scores[np.uint64(k + c)] = spare[0], spare[1]
    scores[np.uint64(2 * k + c)], scores[np.uint64(3 * k + c)] = spare[2], spare[3]


@kernel
def _project(
    operation: int,
    buffers: tuple[Array, ...],
    rows_in: Input,
    components_in: Input,
    mean_in: Input,
    scale_in: Input,
    weights_in: Input,
    noise_weights: Input,
    constants: Input,
    out: Output,
) -> None:
    rows, axes, scores, spare = narrow(buffers[0]), narrow(buffers[1]), buffers[2], buffers[3]
    mean, scale, inverse = narrow(buffers[4]), narrow(buffers[5]), narrow(buffers[6])
    zeros, ones, factors = narrow(buffers[7]), narrow(buffers[8]), narrow(buffers[9])
    (count, m, columns), (_, k, p) = out.shape, components_in.shape
    (_, row_step, step), side, size = rows_in.strides, (p + NARROW - 1) // NARROW, out.itemsize
    for j in range(side):
        zeros[j], ones[j] = 0.0, 1.0
    # Rows past the last keep older numbers, which must not be slow subnormal ones.
    for j in range(4 * side):
        rows[j] = 0.0
    for j in range(len(scores)):
        scores[j] = 0.0
    for item in range(count):
        weights = weights_in[min(item, len(weights_in) - 1)]
        if item < len(scale_in):
            _read_vector(scale_in, item, zeros, ones, scale)
            for j in range(side):
                inverse[j] = 1.0 / select(scale[j] == 0.0, 1.0, scale[j])
        if item < len(components_in):
            _read_vector(mean_in, item, zeros, ones, mean)
            own, (_, axis_step, entry_step) = group_at(components_in, item), components_in.strides
            for c in range(k):
                _read(own, c * axis_step, entry_step, p, zeros, ones, axes[c * side :])
                for j in range(side if operation == _SCORES and weights[c] != 1.0 else 0):
                    axes[c * side + j] *= weights[c]
        for j in range(side if operation > _ROWS else 0):
            noise_weight = noise_weights[min(item, len(noise_weights) - 1)]
            factors[j] = scale[j] if operation == _ERRORS else repeated(noise_weight)
        source, target = group_at(rows_in, item), group_at(out, item)
        for start in range(0, m, 4):
            some, at = min(4, m - start), start * columns * size
            if operation == _ROWS:
                for r in range(some):
                    _read(
                        source,
                        (start + r) * row_step,
                        step,
                        k,
                        zeros,
                        ones,
                        narrow(scores[r * k :]),
                    )
                for j in range(4 * side):
                    rows[j] = 0.0
                four_rows.subtract_combinations(rows, axes, k, side, scores)
                for r in range(some):
                    for j in range(side):
                        row = mean[j] - rows[r * side + j] * scale[j]
                        write_some(row, target, at + (r * p + j * NARROW) * size, p - j * NARROW)
                continue
            for r in range(some):
                _read(source, (start + r) * row_step, step, p, mean, inverse, rows[r * side :])
            for c in range(0, k - 1, 2):
                first, second = four_rows.paired_dots(rows, axes[c * side :], side)
                _store_scores(first, c, k, spare, scores)
                _store_scores(second, c + 1, k, spare, scores)
            if k % 2:
                last = four_rows.dots(rows, zeros, axes[(k - 1) * side :], side)
                _store_scores(last, k - 1, k, spare, scores)
            if operation == _SCORES:
                for j in range(0, some * k, NARROW):
                    write_some(narrow(scores)[j // NARROW], target, at + j * size, some * k - j)
                continue
            four_rows.subtract_combinations(rows, axes, k, side, scores)
            for r in range(some):
                distance = lane_sum(four_rows.squares(rows[r * side :], factors, side))
                if operation != _ERRORS:
                    for c in range(k):
                        distance += (scores[r * k + c] * weights[c]) ** 2
                    distance = constants[min(item, len(constants) - 1)] - 0.5 * distance
                out[item, start + r, 0] = distance


def projector(k: int, p: int, operation: Operation, scratch: Scratch) -> Call:
    """Return `project(rows, *model, out)`, for an `out` whose items are contiguous."""
    side = -(-p // NARROW)
    sizes = 4 * side, k * side, 4 * k // NARROW + 2, 1, *[side] * 6
    return _project.bind(int(operation), scratch.take("project along", sizes, NARROW))
