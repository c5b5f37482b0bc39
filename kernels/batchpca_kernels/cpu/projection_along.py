"""Fitted PCAs applied to long rows, with the lanes along the features and four rows at a time."""

import numpy as np

from batchpca_kernels.cpu import four_rows
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import Array, Call, Input, Output, Scratch, helper, kernel
from batchpca_kernels.cpu.transfer import group_at, prefetch, read_along, read_first
from batchpca_kernels.cpu.vector import NARROW, lane_sum, repeated
from batchpca_kernels.records import Operation

_SCORES, _ROWS, _ERRORS, _ = map(int, Operation)
_LEAD_BYTES = 4096


@helper
def _copy(array: Array, item: int, offset: int, length: int, target: Array, start: int) -> None:
    """Copy `length` numbers along the last axis, from `offset` bytes into an item."""
    group, step = group_at(array, item), array.strides[-1]
    if step == array.itemsize and length >= NARROW:
        for block in range(0, length, NARROW):
            j = min(block, length - NARROW)
            prefetch(group, 0, offset + j * step + _LEAD_BYTES)
            narrow(target[start + j :])[0] = read_along(group, 0, offset + j * step)
    else:
        for j in range(length):
            target[np.uint64(start + j)] = read_first(group, offset + j * step)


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
    rows, axes, scores = narrow(buffers[0]), narrow(buffers[1]), buffers[5]
    mean, scale, inverse = narrow(buffers[2]), narrow(buffers[3]), narrow(buffers[4])
    (count, m, width), (_, k, p), pitch = rows_in.shape, components_in.shape, len(buffers[2])
    side, zeros = pitch // NARROW, narrow(buffers[6])
    for j in range(side):
        # The lanes past the last feature must add nothing.
        mean[j], scale[j], zeros[j] = 0.0, 1.0, 0.0
    for c in range(k):
        axes[c * side + side - 1] = 0.0
    for item in range(count):
        for c in range(k if item < len(components_in) else 0):
            _copy(components_in, item, c * components_in.strides[1], p, buffers[1], c * pitch)
        _copy(mean_in, item, 0, p, buffers[2], 0)
        if item < len(scale_in):
            _copy(scale_in, item, 0, p, buffers[3], 0)
            for j in range(side):
                inverse[j] = 1.0 / scale[j]
        weights = weights_in[min(item, len(weights_in) - 1)]
        for start in range(0, m, 4):
            some = min(4, m - start)
            for r in range(4):
                rows[r * side + side - 1] = 0.0
                offset = min(start + r, m - 1) * rows_in.strides[1]
                if operation == _ROWS:
                    _copy(rows_in, item, offset, width, scores, r * k)
                else:
                    _copy(rows_in, item, offset, width, buffers[0], r * pitch)
            for r in range(4):
                row = rows[r * side :]
                for j in range(side):
                    row[j] = (
                        (row[j] - mean[j]) * inverse[j] if operation != _ROWS else repeated(0.0)
                    )
            if operation != _ROWS:
                for c in range(k):
                    sums = four_rows.dots(rows, zeros, axes[c * side :], side)
                    scores[c], scores[k + c] = lane_sum(sums[0]), lane_sum(sums[1])
                    scores[2 * k + c], scores[3 * k + c] = lane_sum(sums[2]), lane_sum(sums[3])
            if operation != _SCORES:
                four_rows.subtract_combinations(rows, axes, k, side, scores)
            for r in range(some):
                row, target = rows[r * side :], out[item, start + r]
                if operation == _SCORES:
                    for c in range(k):
                        target[c] = scores[r * k + c] * weights[c]
                elif operation == _ROWS:
                    for j in range(side):
                        row[j] = mean[j] - row[j] * scale[j]
                    for j in range(p):
                        target[np.uint64(j)] = buffers[0][np.uint64(r * pitch + j)]
                else:
                    noise_weight = repeated(noise_weights[min(item, len(noise_weights) - 1)])
                    squares = repeated(0.0)
                    for j in range(side):
                        left = row[j] * (scale[j] if operation == _ERRORS else noise_weight)
                        squares += left * left
                    distance = lane_sum(squares)
                    if operation != _ERRORS:
                        for c in range(k):
                            distance += (scores[r * k + c] * weights[c]) ** 2
                        distance = constants[min(item, len(constants) - 1)] - 0.5 * distance
                    target[0] = distance


def projector(k: int, p: int, operation: Operation, scratch: Scratch) -> Call:
    """Return `project(rows, *model, out)`."""
    pitch = p + -p % NARROW
    sizes = 4 * pitch, k * pitch, pitch, pitch, pitch, 4 * k, pitch
    return _project.bind(int(operation), scratch.take("project along", sizes))
