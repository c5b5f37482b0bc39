"""Fitted PCAs applied to rows."""

from batchpca_kernels.common.householder import dot
from batchpca_kernels.common.ops import Values
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import Array, Input, Output, Scratch, inlined, kernel
from batchpca_kernels.cpu.transfer import group_at, per_item, read_rows, read_run, write_run
from batchpca_kernels.cpu.vector import NARROW
from batchpca_kernels.records import Model, Operation

_BLOCK_ELEMENTS = 128
_SCORES, _ROWS, _ERRORS = int(Operation.SCORES), int(Operation.ROWS), int(Operation.ERRORS)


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
def _subtract_combination(row: Values, scores: Values, components: Values, k: int, p: int) -> None:
    for c in range(k):
        score, component = scores[c], components[c * p :]
        for j in range(p):
            row[j] -= score * component[j]


@kernel
def _project(
    rows: Input,
    components_in: Input,
    mean_in: Input,
    scale_in: Input,
    weights_in: Input,
    noise_weights: Input,
    constants: Input,
    operation: int,
    block_rows: int,
    out: Output,
    buffers: tuple[Array, ...],
) -> None:
    block, results, components = narrow(buffers[0]), narrow(buffers[1]), narrow(buffers[2])
    mean, scale, inverse = narrow(buffers[3]), narrow(buffers[4]), narrow(buffers[5])
    weights, scores = narrow(buffers[6]), narrow(buffers[7])
    count, m, columns = out.shape
    _, k, p = components_in.shape
    for first in range(0, count, NARROW):
        read_rows(components_in, first, 0, k, components)
        _read_vector(mean_in, first, mean)
        _read_vector(scale_in, first, scale)
        _read_vector(weights_in, first, weights)
        noise_weight, constant = per_item(noise_weights, first), per_item(constants, first)
        for j in range(p):
            inverse[j] = 1.0 / scale[j]
        for start in range(0, m, block_rows):
            some = min(block_rows, m - start)
            read_rows(rows, first, start, some, block)
            for r in range(some):
                row, result = block[r * rows.shape[2] :], results[r * columns :]
                if operation == _ROWS:
                    for j in range(p):
                        result[j] = 0.0
                    _subtract_combination(result, row, components, k, p)
                    for j in range(p):
                        result[j] = mean[j] - result[j] * scale[j]
                    continue
                for j in range(p):
                    row[j] = (row[j] - mean[j]) * inverse[j]
                if operation == _SCORES:
                    for c in range(k):
                        result[c] = dot(row, components[c * p :], p) * weights[c]
                    continue
                for c in range(k):
                    scores[c] = dot(row, components[c * p :], p)
                _subtract_combination(row, scores, components, k, p)
                if operation == _ERRORS:
                    for j in range(p):
                        row[j] *= scale[j]
                    result[0] = dot(row, row, p)
                else:
                    for j in range(p):
                        row[j] *= noise_weight
                    for c in range(k):
                        scores[c] *= weights[c]
                    result[0] = constant - 0.5 * (dot(row, row, p) + dot(scores, scores, k))
            write_run(results, some * columns, group_at(out, first), start * columns)


def project(rows: Array, model: Model, operation: Operation, out: Array, scratch: Scratch) -> None:
    """Fill `out`, whose items are contiguous, from `(b, m, p)` rows or their scores."""
    _, k, p = model.components.shape
    block_rows = max(NARROW, _BLOCK_ELEMENTS // p)
    sizes = (block_rows * p, block_rows * p, k * p, p, p, p, k, k + 1)
    buffers = scratch.take("project", tuple(NARROW * size for size in sizes))
    _project(rows, *model, int(operation), block_rows, out, buffers)
