"""Tables with fewer rows than features, solved through their n x n Gram matrices."""

from typing import Any

from batchpca_kernels.common.centring import centre_column, is_safe
from batchpca_kernels.common.householder import orthonormal_row, row_start
from batchpca_kernels.common.ops import Flag, Value, Values, filled, inverse_sqrt
from batchpca_kernels.common.products import padded
from batchpca_kernels.common.scaling import deviation, standardizer
from batchpca_kernels.common.signs import fix_sign
from batchpca_kernels.cpu.access import group_at
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import Array, Call, Input, Output, Scratch, helper, kernel
from batchpca_kernels.cpu.products import add_products
from batchpca_kernels.cpu.transfer import flag_unless, per_item, read_rows, read_run, write_run
from batchpca_kernels.cpu.vector import NARROW

_BLOCK_COLUMNS = 64
# Odd, so that the entries of a column fall into different cache sets.
_PITCH = _BLOCK_COLUMNS + 1


@helper
def _load_columns(
    tables: Array,
    first: int,
    start: int,
    width: int,
    n_rows: Value,
    divisor: Value,
    center: bool,
    standardize: bool,
    block: Values,
    mean: Values,
    deviations: Values,
) -> Flag:
    """Fill `block` with `width` columns, centred and scaled; return whether they are safe."""
    _, n, p = tables.shape
    item_step, row_step, step = tables.strides
    ahead = width * step if start + width < p else NARROW * item_step - start * step
    for r in range(n):
        read_run(
            group_at(tables, first),
            r * row_step + start * step,
            step,
            width,
            block[r * _PITCH :],
            ahead,
        )
    weight, inverse = center / n_rows, 1.0 / divisor
    safe = divisor > 0.0
    for j in range(width):
        column = block[j:]
        reference = column[0] * center
        offset, peak = centre_column(column, _PITCH, n, reference, n_rows, weight, column, _PITCH)
        squares = filled(peak, 0.0)
        for r in range(n):
            squares += column[r * _PITCH] * column[r * _PITCH]
        safe &= is_safe(squares, peak)
        mean[j], deviations[j] = reference + offset, deviation(squares, inverse)
        if standardize:
            factor = standardizer(deviations[j])
            for r in range(n):
                column[r * _PITCH] *= factor
    return safe


@kernel
def _gram(
    center: bool,
    standardize: bool,
    packed: Array,
    buffers: tuple[Array, ...],
    tables: Input,
    counts: Input,
    divisors: Input,
    mean_out: Output,
    deviations_out: Output,
    suspect: Output,
) -> None:
    block, mean, deviations = narrow(buffers[0]), narrow(buffers[1]), narrow(buffers[2])
    count, n, p = tables.shape
    for first in range(0, count, NARROW):
        matrix = narrow(packed)[first // NARROW * row_start(n) :]
        n_rows, divisor = per_item(counts, first), per_item(divisors, first)
        for start in range(0, p, _BLOCK_COLUMNS):
            width = min(_BLOCK_COLUMNS, p - start)
            safe = _load_columns(
                tables,
                first,
                start,
                width,
                n_rows,
                divisor,
                center,
                standardize,
                block,
                mean,
                deviations,
            )
            flag_unless(safe, suspect, first)
            write_run(mean, min(width, mean_out.shape[1]), group_at(mean_out, first), start)
            write_run(deviations, width, group_at(deviations_out, first), start)
            add_products(block, _PITCH, n, width, matrix, start > 0)


@helper
def write_orthonormal(
    vectors: Values, k: int, p: int, tie: float, taus: Values, axis: Values, target: Any
) -> None:
    """Write the Q of the vectors' QR factorisation."""
    for c in range(k):
        orthonormal_row(vectors, c, p, taus, axis)
        fix_sign(axis, p, tie)
        write_run(axis, p, target, c * p)


@kernel
def _lift(
    center: bool,
    standardize: bool,
    tie: float,
    buffers: tuple[Array, ...],
    tables: Input,
    counts: Input,
    divisors: Input,
    largest: Input,
    row_weights: Input,
    components_out: Output,
) -> None:
    block, mean, deviations = narrow(buffers[0]), narrow(buffers[1]), narrow(buffers[2])
    weights, vectors, taus, axis = (
        narrow(buffers[3]),
        narrow(buffers[4]),
        narrow(buffers[5]),
        narrow(buffers[6]),
    )
    count, n, p = tables.shape
    k = row_weights.shape[1]
    for first in range(0, count, NARROW):
        n_rows, divisor = per_item(counts, first), per_item(divisors, first)
        unit = inverse_sqrt(per_item(largest, first))
        read_rows(row_weights, first, 0, k, weights)
        for start in range(0, p, _BLOCK_COLUMNS):
            width = min(_BLOCK_COLUMNS, p - start)
            _load_columns(
                tables,
                first,
                start,
                width,
                n_rows,
                divisor,
                center,
                standardize,
                block,
                mean,
                deviations,
            )
            for c in range(k):
                vector = vectors[c * p + start :]
                for j in range(width):
                    vector[j] = 0.0
                for r in range(n):
                    weight, row = weights[c * n + r] * unit, block[r * _PITCH :]
                    for j in range(width):
                        vector[j] += weight * row[j]
        write_orthonormal(vectors, k, p, tie, taus, axis, group_at(components_out, first))


def _buffers(n: int, k: int, p: int, scratch: Scratch) -> tuple[Array, ...]:
    sizes = (padded(n) * _PITCH, _BLOCK_COLUMNS, _BLOCK_COLUMNS, k * n, k * p, k, p)
    return scratch.take("lift" if k else "gram", sizes, NARROW)


def multiplier(n: int, center: bool, standardize: bool, packed: Array, scratch: Scratch) -> Call:
    """Return `multiply(tables, counts, divisors, mean, deviations, suspect)`.

    It fills `packed` with the Gram matrices, `deviations`, and `mean` if that has columns. Tables
    are padded as for `moments.scatterer`.
    """
    return _gram.bind(center, standardize, packed, _buffers(n, 0, 0, scratch))


def lifter(
    n: int, k: int, p: int, center: bool, standardize: bool, tie: float, scratch: Scratch
) -> Call:
    """Return `lift(tables, counts, divisors, largest, row_weights, components)`.

    It fills `components` from the Gram matrices' `largest` eigenvalues and their eigenvectors.
    """
    return _lift.bind(center, standardize, tie, _buffers(n, k, p, scratch))
