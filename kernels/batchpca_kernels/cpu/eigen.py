"""Eigenvalues and leading eigenvectors of packed symmetric matrices."""

import math
from typing import Any

from batchpca_kernels.common import householder, ql
from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.metrics import is_ordinary
from batchpca_kernels.common.ops import Flag, Value, Values, any_item, filled, select
from batchpca_kernels.common.signs import fix_sign
from batchpca_kernels.common.sorting import sort_ascending
from batchpca_kernels.cpu.buffer import narrow, part, wide
from batchpca_kernels.cpu.compiler import Array, Input, Output, Scratch, helper, inlined, kernel
from batchpca_kernels.cpu.transfer import flag_unless, group_at, per_item, write_run
from batchpca_kernels.cpu.vector import NARROW, PARTS, WIDE, power_of_two_below
from batchpca_kernels.limits import GRADED_SPREAD, SAFE_LARGEST, SAFE_SMALLEST
from batchpca_kernels.records import Bounds

# Its square times EPSILON is the relative error that a reflection may add to a variance.
_GROWTH = 300.0
_VECTORS_PER_REPLAY = 4


@inlined
def _normalise(
    matrix: Values, p: int, divisor: Value, standardize: bool, deviations: Values, factors: Values
) -> tuple[Value, Flag, Flag]:
    """Scale `matrix` to size 1; return its eigenvalues' unit, and whether it is safe and graded."""
    largest = filled(divisor, 0.0)
    smallest = filled(divisor, SAFE_LARGEST)
    inverse = 1.0 / divisor
    for j in range(p):
        square = matrix[row_start(j) + j]
        largest = max(largest, square)
        smallest = min(smallest, select(square == 0.0, smallest, square))
        deviations[j] = math.sqrt(square * inverse)
    safe = (smallest >= SAFE_SMALLEST) & (largest <= SAFE_LARGEST) & (divisor > 0.0)
    if standardize:
        for i in range(p):
            row = matrix[row_start(i) :]
            varies = row[i] > 0.0
            factors[i] = 1.0 / select(varies, deviations[i], 1.0)
            factor = factors[i] * inverse
            for j in range(i):
                row[j] = row[j] * factor * factors[j]
            row[i] = select(varies, 1.0, 0.0)
        return filled(divisor, 1.0), safe, largest < 0.0
    size = power_of_two_below(largest)
    factor = 1.0 / size
    for j in range(row_start(p)):
        matrix[j] *= factor
    return size * inverse, safe, largest > GRADED_SPREAD * smallest


@helper
def _order_by_variance(
    matrix: Values, p: int, deviations: Values, order: Values, spare: Values
) -> None:
    """Move the largest variables to the end, where the reduction starts."""
    sort_ascending(deviations, order, p, True)
    for j in range(row_start(p)):
        spare[j] = matrix[j]
    for i in range(p):
        row = matrix[row_start(i) :]
        for j in range(i + 1):
            high = max(order[i], order[j])
            row[j] = spare[0.5 * high * (high + 1.0) + min(order[i], order[j])]


@inlined
def _reduce_group(
    matrix: Values,
    p: int,
    divisor: Value,
    standardize: bool,
    deviations_out: Any,
    width: int,
    diagonal: Values,
    off: Values,
    order: Values,
    work: Values,
) -> tuple[Value, Flag]:
    """Tridiagonalise a group; `order[0]` is negative if its variables stayed in place."""
    deviations, work, spare = work, work[p:], work[3 * p :]
    unit, ordinary, graded = _normalise(matrix, p, divisor, standardize, deviations, work)
    write_run(deviations, width, deviations_out, 0)
    order[0] = -1.0
    if any_item(graded):
        _order_by_variance(matrix, p, deviations, order, spare)
    householder.tridiagonalise(matrix, p, diagonal, off, work)
    if any_item(graded):
        ordinary &= (not graded) | householder.kept_grading(matrix, p, deviations, _GROWTH)
    return unit, ordinary


@inlined
def _finish_values(
    ascending: Values,
    p: int,
    unit: Value,
    rank: Value,
    bounds: tuple[float, float, float],
    values: Values,
) -> Flag:
    total = filled(unit, 0.0)
    for j in range(p):
        value = ascending[p - 1 - j]
        values[j] = select((value < ql.NEGLIGIBLE) | (rank <= j), 0.0, value) * unit
        total += abs(value)
    return is_ordinary(values[0], ascending[0] * unit, total * unit, bounds)


@inlined
def _write_components(
    vectors: Values,
    count: int,
    matrix: Values,
    p: int,
    order: Values,
    tie: float,
    work: Values,
    target: Any,
    start: int,
) -> None:
    restored = work[count * p :]
    for j in range(count * p):
        work[j] = vectors[j]
    householder.back_transform(matrix, p, work, count)
    for index in range(count):
        vector = work[index * p :]
        if any_item(order[0] >= 0.0):
            for j in range(p):
                restored[order[j]] = vector[j]
            for j in range(p):
                vector[j] = restored[j]
        fix_sign(vector, p, tie)
    write_run(work, count * p, target, start * p)


@kernel
def _solve(
    packed: Array,
    p: int,
    divisors: Input,
    ranks: Input,
    standardize: bool,
    bounds: tuple[float, float, float],
    tie: float,
    values_out: Output,
    components_out: Output,
    deviations_out: Output,
    suspect: Output,
    buffers: tuple[Array, ...],
) -> None:
    diagonal, off, places = wide(buffers[0]), wide(buffers[1]), wide(buffers[2])
    log, vectors = wide(buffers[3]), wide(buffers[4])
    orders, units, work, sweeps = (
        narrow(buffers[5]),
        narrow(buffers[6]),
        narrow(buffers[7]),
        buffers[8],
    )
    count, k, size = len(suspect), components_out.shape[1], row_start(p)
    capacity = len(buffers[3]) // WIDE - 2
    for block in range(0, count, WIDE):
        groups = min(PARTS, (count - block + NARROW - 1) // NARROW)
        matrices = narrow(packed)[block // NARROW * size :]
        if groups < PARTS:
            for j in range(p):
                diagonal[j] = off[j] = 0.0
        for g in range(groups):
            first = block + g * NARROW
            units[g], ordinary = _reduce_group(
                matrices[g * size :],
                p,
                per_item(divisors, first),
                standardize,
                group_at(deviations_out, first),
                deviations_out.shape[1],
                part(diagonal, g),
                part(off, g),
                orders[g * p :],
                work,
            )
            flag_unless(ordinary, suspect, first)
        used = ql.diagonalise(diagonal, off, p, log, capacity, sweeps)
        sort_ascending(diagonal, places, p, k > 0)
        for g in range(groups):
            first = block + g * NARROW
            ordinary = _finish_values(
                part(diagonal, g), p, units[g], per_item(ranks, first), bounds, work
            )
            flag_unless(ordinary, suspect, first)
            write_run(work, p, group_at(values_out, first), 0)
        for start in range(0, k, _VECTORS_PER_REPLAY):
            some = min(_VECTORS_PER_REPLAY, k - start)
            for index in range(some):
                for j in range(p):
                    vectors[index * p + j] = select(places[p - 1 - start - index] == j, 1.0, 0.0)
            ql.replay(log, used, sweeps, p, vectors, some)
            for g in range(groups):
                _write_components(
                    part(vectors, g),
                    some,
                    matrices[g * size :],
                    p,
                    orders[g * p :],
                    tie,
                    work,
                    group_at(components_out, block + g * NARROW),
                    start,
                )


def packed_buffer(count: int, p: int, scratch: Scratch) -> Array:
    """Return room for `count` packed matrices."""
    return scratch.take("packed", (NARROW * math.ceil(count / NARROW) * row_start(p),))[0]


def solve(
    packed: Array,
    p: int,
    divisors: Array,
    ranks: Array,
    standardize: bool,
    bounds: Bounds,
    tie: float,
    values: Array,
    components: Array,
    deviations: Array,
    suspect: Array,
    scratch: Scratch,
) -> None:
    """Solve `packed / divisors`, destroying it.

    Fills the first p columns of `values`, descending and zero from `ranks` on, all rows of
    `components`, and `deviations` if it has columns.
    """
    # Room for four sweeps an eigenvalue, where two are usual, and more for tiny matrices.
    log = 4 * p * (p + 8) if components.shape[1] else 0
    wide_sizes = (p, p, p, log + 2, _VECTORS_PER_REPLAY * p)
    narrow_sizes = (PARTS * p, PARTS, (_VECTORS_PER_REPLAY + 1) * p + row_start(p))
    sizes = (*(WIDE * size for size in wide_sizes), *(NARROW * size for size in narrow_sizes), p)
    _solve(
        packed,
        p,
        divisors,
        ranks,
        standardize,
        tuple(bounds),
        tie,
        values,
        components,
        deviations,
        suspect,
        scratch.take("solve", sizes),
    )
