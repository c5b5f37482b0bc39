"""Jacobi's method with a block for each matrix, for those in mixed units.

The variables meet as in a round-robin tournament, so that each round's rotations are disjoint.
"""

import math

import numpy as np

from batchpca_kernels.common import jacobi, scaling
from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import Values, shared
from batchpca_kernels.common.sorting import sort_ascending
from batchpca_kernels.cuda.arguments import Divisor, divisor, item_in, row_of, slot_count, split
from batchpca_kernels.cuda.pointers import Pointer, element_type, pointer_to
from batchpca_kernels.cuda.problem import (
    Problem,
    Solution,
    divisor_for,
    write_component,
    write_values,
)
from batchpca_kernels.cuda.runtime import THREADS, Array, Grid, Stream, cuda, kernel, whole_warps

# Most matrices are only skipped, so a block looks at many.
_MOST_BLOCKS = 4096


@shared
def _at(i: int, j: int) -> int:
    return row_start(max(i, j)) + min(i, j)


@shared
def _pair(round_: int, table: int, p: int) -> tuple[int, int]:
    """Return the variables that meet. With an odd p, the higher one at table 0 is p, and absent."""
    last = p - 1 | 1
    if table == 0:
        return round_, last
    a = round_ + table - (last if round_ + table >= last else 0)
    b = round_ - table + (last if round_ < table else 0)
    return min(a, b), max(a, b)


@cuda.jit(device=True)
def _play_round(
    matrix: Values,
    vectors: Values,
    order: Divisor,
    tables: Divisor,
    length: int,
    round_: int,
    turns: Values,
) -> bool:
    """Rotate each pair; return whether this thread's was coupled."""
    thread, p, coupled = cuda.threadIdx.x, order.value, False
    cosines, sines = turns, turns[tables.value :]
    if thread < tables.value:
        low, high = _pair(round_, thread, p)
        coupled = high < p and jacobi.needs_turn(matrix, low, high)
        sines[thread] = 0.0
        if coupled:
            cosines[thread], sines[thread] = jacobi.annihilate(matrix, low, high, True)
    cuda.syncthreads()
    index = thread
    while index < tables.value * tables.value:
        a, b = split(index, tables)
        if b < a:
            (i, j), (k, m) = _pair(round_, a, p), _pair(round_, b, p)
            if sines[a] != 0.0:
                jacobi.turn(matrix, _at(i, k), _at(j, k), cosines[a], sines[a])
                if m < p:
                    jacobi.turn(matrix, _at(i, m), _at(j, m), cosines[a], sines[a])
            if sines[b] != 0.0:
                jacobi.turn(matrix, _at(i, k), _at(i, m), cosines[b], sines[b])
                jacobi.turn(matrix, _at(j, k), _at(j, m), cosines[b], sines[b])
        index += cuda.blockDim.x
    index = thread
    while index < tables.value * length:
        a, column = split(index, order)
        if sines[a] != 0.0:
            i, j = _pair(round_, a, p)
            jacobi.turn(vectors, i * p + column, j * p + column, cosines[a], sines[a])
        index += cuda.blockDim.x
    cuda.syncthreads()
    return coupled


@kernel()
def _solve_graded(
    problem: Problem, order: Divisor, tables: Divisor, wanted: Pointer, room: Pointer, out: Solution
) -> None:
    thread, p, width = cuda.threadIdx.x, problem.p, out.components.width
    work = pointer_to(cuda.shared.array(0, element_type(problem.packed)))
    length, origins = p if width else 0, work[p:]
    for slot in range(cuda.blockIdx.x, slot_count(problem.slots), cuda.gridDim.x):
        if not wanted[slot]:
            continue
        item, matrix = item_in(problem.slots, slot), problem.packed[slot * row_start(p) :]
        vectors = room[slot * length * p :]
        factor, unit, _, _ = scaling.survey(matrix, p, divisor_for(problem, item), False)
        cuda.syncthreads()
        if thread < p:
            scaling.scale_row(matrix[row_start(thread) :], thread, factor, False, work)
            for i in range(length):
                vectors[i * p + thread] = i == thread
        cuda.syncthreads()
        turned = True
        for _ in range(jacobi.MAX_SWEEPS):
            own = False
            for round_ in range(p - 1 | 1):
                own |= _play_round(matrix, vectors, order, tables, length, round_, work)
            turned = cuda.syncthreads_or(np.int32(own)) != 0
            if not turned:
                break
        if thread == 0:
            for j in range(p):
                work[j] = matrix[row_start(j) + j]
            if turned:
                work[0] = math.nan
            sort_ascending(work, origins, p, True)
            write_values(work, p, unit, problem, out, item)
        cuda.syncthreads()
        if thread < width:
            target = row_of(out.components, item)[thread * p :]
            write_component(vectors[int(origins[p - 1 - thread]) * p :], p, problem.tie, target)


def solve(stream: Stream, problem: Problem, wanted: Array, room: Array, out: Solution) -> None:
    """Solve the slots that are `wanted`. For vectors, `room` holds p x p numbers for each slot."""
    p, tables = problem.p, (problem.p + 1) // 2
    threads = min(THREADS, whole_warps(max(p, tables * tables)))
    grid = Grid(
        min(problem.slots.most, _MOST_BLOCKS), threads, 2 * p * problem.packed.dtype.itemsize
    )
    _solve_graded(stream, grid, problem, divisor(p), divisor(tables), wanted, room, out)
