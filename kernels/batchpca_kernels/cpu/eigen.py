"""Eigenvalues and leading eigenvectors of packed symmetric matrices.

Householder and QL solve every item. Variables in mixed units are first ordered by size, which
usually preserves the small eigenvalues; where a check shows that it did not, Jacobi's method
solves the item's group again.
"""

import math
from typing import Any

from batchpca_kernels.common import grading, householder, jacobi, ql, scaling
from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import Flag, Value, Values, any_item, select
from batchpca_kernels.common.resolution import resolved_share
from batchpca_kernels.common.signs import fix_sign
from batchpca_kernels.common.sorting import sort_ascending
from batchpca_kernels.cpu.access import group_at
from batchpca_kernels.cpu.buffer import narrow, part, wide
from batchpca_kernels.cpu.compiler import Array, Call, Input, Output, Scratch, helper, kernel
from batchpca_kernels.cpu.transfer import flag_unless, per_item, write_run
from batchpca_kernels.cpu.vector import NARROW, PARTS, WIDE, repeated
from batchpca_kernels.records import Bounds

_VECTORS_PER_REPLAY = 4


@helper
def write_values(
    ascending: Values,
    p: int,
    unit: Value,
    rank: Value,
    bounds: tuple[float, float, float],
    work: Values,
    target: Any,
) -> Flag:
    """Write the eigenvalues, largest first, and return whether they are within `bounds`."""
    ordinary = scaling.restore_values(ascending, p, unit, rank, bounds, work)
    write_run(work, p, target, 0)
    return ordinary


@helper
def _write_components(
    vectors: Values, count: int, p: int, order: Values, tie: float, target: Any, start: int
) -> None:
    """Put the variables back in the caller's order and write; there is room for one more vector."""
    restored = vectors[count * p :]
    for index in range(count):
        vector = vectors[index * p :]
        if any_item(order[0] >= 0.0):
            for j in range(p):
                restored[order[j]] = vector[j]
            for j in range(p):
                vector[j] = restored[j]
        fix_sign(vector, p, tie)
    write_run(vectors, count * p, target, start * p)


@kernel
def _solve(
    packed: Array,
    p: int,
    reported: int,
    standardize: bool,
    bounds: tuple[float, float, float],
    tie: float,
    buffers: tuple[Array, ...],
    divisors: Input,
    ranks: Input,
    values_out: Output,
    components_out: Output,
    deviations_out: Output,
    suspect: Output,
) -> None:
    diagonal, off, places = wide(buffers[0]), wide(buffers[1]), wide(buffers[2])
    log, vectors = wide(buffers[3]), wide(buffers[4])
    orders, units, graded = narrow(buffers[5]), narrow(buffers[6]), narrow(buffers[7])
    work, copies, sweeps = narrow(buffers[8]), narrow(buffers[9]), buffers[10]
    # Jacobi's vectors take the place of the log, which has been replayed by then.
    turned = narrow(buffers[3])
    count, k, size = len(suspect), components_out.shape[1], row_start(p)
    capacity = len(buffers[3]) // WIDE
    for block in range(0, count, WIDE):
        groups = min(PARTS, (count - block + NARROW - 1) // NARROW)
        matrices = narrow(packed)[block // NARROW * size :]
        if groups < PARTS:
            for j in range(p):
                diagonal[j] = off[j] = 0.0

        for g in range(groups):
            first, matrix, order = block + g * NARROW, matrices[g * size :], orders[g * p :]
            units[g], safe, is_graded = scaling.normalise(
                matrix, p, per_item(divisors, first), standardize, work, work[p:]
            )
            flag_unless(safe, suspect, first)
            write_run(work, deviations_out.shape[1], group_at(deviations_out, first), 0)
            order[0] = -1.0
            graded[g] = select(is_graded, 1.0, 0.0)
            if any_item(is_graded):
                grading.order_by_size(matrix, p, work, order, copies[g * size :])
            householder.tridiagonalise(matrix, p, part(diagonal, g), part(off, g), work)

        used = ql.diagonalise(diagonal, off, p, log, capacity, sweeps)
        sort_ascending(diagonal, places, p, k > 0)

        for start in range(0, k, _VECTORS_PER_REPLAY):
            some = min(_VECTORS_PER_REPLAY, k - start)
            for index in range(some):
                for j in range(p):
                    vectors[index * p + j] = select(places[p - 1 - start - index] == j, 1.0, 0.0)
            ql.replay(log, used, sweeps, p, vectors, some)
            for g in range(groups):
                for j in range(some * p):
                    work[j] = part(vectors, g)[j]
                householder.back_transform(matrices[g * size :], p, work, some)
                target = group_at(components_out, block + g * NARROW)
                _write_components(work, some, p, orders[g * p :], tie, target, start)

        for g in range(groups):
            first, values = block + g * NARROW, work[(_VECTORS_PER_REPLAY + 1) * p :]
            for j in range(p):
                values[j] = part(diagonal, g)[j]
            matrix, rows = copies[g * size :], values[p:]
            doubtful, rank = graded[g] > 0.0, per_item(ranks, first)
            if any_item(doubtful):
                share = repeated(resolved_share(p))
                doubtful &= not grading.resolves(
                    values, p - 1, -1, p, min(rank, p), reported, share
                )
            if any_item(doubtful):
                doubtful &= not grading.matches_determinant(matrix, p, values, matrices[g * size :])
            if any_item(doubtful):
                jacobi.diagonalise(matrix, p, turned, k > 0)
                for j in range(p):
                    values[j] = matrix[row_start(j) + j]
                sort_ascending(values, rows, p, k > 0)
                for start in range(k):
                    for j in range(p):
                        work[j] = turned[rows[p - 1 - start] * p + j]
                    _write_components(
                        work, 1, p, orders[g * p :], tie, group_at(components_out, first), start
                    )
            ordinary = write_values(
                values,
                p,
                units[g],
                rank,
                bounds,
                work,
                group_at(values_out, first),
            )
            flag_unless(ordinary, suspect, first)


def packed_buffer(count: int, p: int, scratch: Scratch) -> Array:
    """Return room for `count` packed matrices."""
    return scratch.take("packed", (NARROW * math.ceil(count / NARROW) * row_start(p),))[0]


def solver(
    packed: Array,
    p: int,
    k: int,
    reported: int,
    standardize: bool,
    bounds: Bounds,
    tie: float,
    scratch: Scratch,
) -> Call:
    """Return `solve(divisors, ranks, values, components, deviations, suspect)`.

    It solves `packed / divisors`, destroying it. It fills the first p columns of `values`,
    descending and zero from `ranks` on, the k rows of `components`, and `deviations` if that has
    columns. Of the values after the first `reported`, only the mean is sure to be accurate for its
    own size.
    """
    # Room for four sweeps an eigenvalue, where two are usual, and more for tiny matrices.
    log = 4 * p * (p + 8) if k else 0
    wide_sizes = (PARTS * p, PARTS * p, PARTS * p, PARTS * log, PARTS * _VECTORS_PER_REPLAY * p)
    narrow_sizes = (PARTS * p, PARTS, PARTS, (_VECTORS_PER_REPLAY + 3) * p, PARTS * row_start(p), p)
    buffers = scratch.take("solve", wide_sizes + narrow_sizes, NARROW)
    return _solve.bind(packed, p, reported, standardize, tuple(bounds), tie, buffers)
