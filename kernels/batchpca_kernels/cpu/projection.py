"""Fitted PCAs applied to rows."""

from batchpca_kernels.common.ops import Value, Values
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import Array, Input, Output, Scratch, inlined, kernel
from batchpca_kernels.cpu.transfer import group_at, per_item, read_rows, read_run, write_run
from batchpca_kernels.cpu.vector import NARROW, repeated
from batchpca_kernels.records import Model, Operation

_BLOCK_ELEMENTS = 192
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
def _dot(a: Values, b: Values, length: int) -> Value:
    """The rows' products overlap in the processor, so one running sum is enough."""
    total = repeated(0.0)
    for j in range(length):
        total += a[j] * b[j]
    return total


@inlined
def _score(
    rows: Values, count: int, mean: Values, axes: Values, k: int, p: int, out: Values
) -> None:
    """Multiply centred rows by `axes`, four rows at a time; `rows` and `out` have room for that."""
    for r in range(0, count, 4):
        row = rows[r * p :]
        for c in range(k):
            s0 = s1 = s2 = s3 = repeated(0.0)
            for j in range(p):
                axis, centre = axes[c * p + j], mean[j]
                s0, s1 = s0 + (row[j] - centre) * axis, s1 + (row[p + j] - centre) * axis
                s2, s3 = (
                    s2 + (row[2 * p + j] - centre) * axis,
                    s3 + (row[3 * p + j] - centre) * axis,
                )
            at = r * k + c
            out[at], out[at + k], out[at + 2 * k], out[at + 3 * k] = s0, s1, s2, s3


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
        for c in range(k if operation == _SCORES else 0):
            for j in range(p):
                components[c * p + j] = components[c * p + j] * inverse[j] * weights[c]
        for start in range(0, m, block_rows):
            some = min(block_rows, m - start)
            read_rows(rows, first, start, some, block)
            if operation == _SCORES:
                _score(block, some, mean, components, k, p, results)
            for r in range(0 if operation == _SCORES else some):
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
                for c in range(k):
                    scores[c] = _dot(row, components[c * p :], p)
                _subtract_combination(row, scores, components, k, p)
                if operation == _ERRORS:
                    for j in range(p):
                        row[j] *= scale[j]
                    result[0] = _dot(row, row, p)
                else:
                    for j in range(p):
                        row[j] *= noise_weight
                    for c in range(k):
                        scores[c] *= weights[c]
                    result[0] = constant - 0.5 * (_dot(row, row, p) + _dot(scores, scores, k))
            write_run(results, some * columns, group_at(out, first), start * columns)


def project(rows: Array, model: Model, operation: Operation, out: Array, scratch: Scratch) -> None:
    """Fill `out`, whose items are contiguous, from `(b, m, p)` rows or their scores."""
    _, k, p = model.components.shape
    block_rows = max(8, _BLOCK_ELEMENTS // p // 8 * 8)
    sizes = (block_rows * p, block_rows * p, k * p, p, p, p, k, k + 1)
    buffers = scratch.take("project", sizes, NARROW)
    _project(rows, *model, int(operation), block_rows, out, buffers)
