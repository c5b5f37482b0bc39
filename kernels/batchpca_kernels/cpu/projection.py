"""Fitted PCAs applied to short rows, with an item in each lane."""

from batchpca_kernels.common.ops import Values
from batchpca_kernels.cpu import four_rows
from batchpca_kernels.cpu.access import group_at
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import Array, Call, Input, Output, Scratch, inlined, kernel
from batchpca_kernels.cpu.transfer import per_item, read_rows, read_run, write_run
from batchpca_kernels.cpu.vector import NARROW
from batchpca_kernels.records import Operation

_BLOCK_ELEMENTS = 192
_SCORES, _ROWS, _ERRORS, _LIKELIHOODS = map(int, Operation)


@inlined
def _read_vector(array: Array, first: int, target: Values) -> None:
    read_run(
        group_at(array, first),
        0,
        array.strides[1],
        array.shape[1],
        target,
        NARROW * array.strides[0],
    )


@inlined
def _score(
    rows: Values, count: int, mean: Values, axes: Values, k: int, p: int, out: Values
) -> None:
    for r in range(0, count, 4):
        for c in range(k):
            at, sums = r * k + c, four_rows.dots(rows[r * p :], mean, axes[c * p :], p)
            out[at], out[at + k], out[at + 2 * k], out[at + 3 * k] = sums


@kernel
def _project(
    operation: int,
    block_rows: int,
    buffers: tuple[Array, ...],
    rows: Input,
    components_in: Input,
    mean_in: Input,
    scale_in: Input,
    weights_in: Input,
    noise_weights: Input,
    constants: Input,
    out: Output,
) -> None:
    block, results, components = narrow(buffers[0]), narrow(buffers[1]), narrow(buffers[2])
    mean, scale, inverse = narrow(buffers[3]), narrow(buffers[4]), narrow(buffers[5])
    weights, scores, zeros = narrow(buffers[6]), narrow(buffers[7]), narrow(buffers[8])
    count, m, columns = out.shape
    _, k, p = components_in.shape
    for first in range(0, count, NARROW):
        read_rows(components_in, first, 0, k, components)
        _read_vector(mean_in, first, mean)
        _read_vector(scale_in, first, scale)
        _read_vector(weights_in, first, weights)
        noise_weight, constant = per_item(noise_weights, first), per_item(constants, first)
        for j in range(p):
            inverse[j], zeros[j] = 1.0 / scale[j], 0.0
            if operation == _LIKELIHOODS:
                # What is left of a row counts in the noise's deviations.
                scale[j] = noise_weight
        for c in range(k if operation == _SCORES else 0):
            for j in range(p):
                components[c * p + j] = components[c * p + j] * inverse[j] * weights[c]
        for start in range(0, m, block_rows):
            some = min(block_rows, m - start)
            read_rows(rows, first, start, some, block)
            if operation == _SCORES:
                _score(block, some, mean, components, k, p, results)
            elif operation == _ROWS:
                for j in range((some + 3) * p):
                    results[j] = 0.0
                for r in range(0, some, 4):
                    four_rows.subtract_combinations(
                        results[r * p :], components, k, p, block[r * k :]
                    )
                for r in range(some):
                    for j in range(p):
                        results[r * p + j] = mean[j] - results[r * p + j] * scale[j]
            else:
                for r in range(some):
                    for j in range(p):
                        block[r * p + j] = (block[r * p + j] - mean[j]) * inverse[j]
                _score(block, some, zeros, components, k, p, scores)
                for r in range(0, some, 4):
                    four_rows.subtract_combinations(
                        block[r * p :], components, k, p, scores[r * k :]
                    )
                for r in range(some):
                    results[r] = distance = four_rows.squares(block[r * p :], scale, p)
                    if operation != _ERRORS:
                        distance += four_rows.squares(scores[r * k :], weights, k)
                        results[r] = constant - 0.5 * distance
            write_run(results, some * columns, group_at(out, first), start * columns)


def projector(k: int, p: int, operation: Operation, scratch: Scratch) -> Call:
    """Return `project(rows, *model, out)`, for an `out` whose items are contiguous."""
    # Rows are taken four at a time, also past the last.
    block_rows = max(8, _BLOCK_ELEMENTS // p // 8 * 8)
    sizes = (block_rows * p, (block_rows + 3) * p, k * p, p, p, p, k, block_rows * k, p)
    return _project.bind(int(operation), block_rows, scratch.take("project", sizes, NARROW))
