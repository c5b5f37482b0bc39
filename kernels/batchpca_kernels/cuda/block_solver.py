"""Matrices of order up to 128: Householder's reduction, then QL, then the wanted vectors.

Each step has its own parallelism. A thread for each row reduces a matrix in shared memory. QL is
sequential, so a thread for each matrix runs it and logs the rotations. A thread for each wanted
vector replays them. Graded matrices that this cannot resolve go to `block_jacobi`.
"""

import functools
from typing import NamedTuple

import numpy as np

from batchpca_kernels.common import householder, ql, scaling
from batchpca_kernels.common.grading import resolves
from batchpca_kernels.common.householder import dot, row_start
from batchpca_kernels.common.ops import Values, filled, reciprocal
from batchpca_kernels.common.resolution import resolved_share
from batchpca_kernels.common.sorting import sort_ascending
from batchpca_kernels.cuda import block_jacobi
from batchpca_kernels.cuda.arguments import (
    Divisor,
    divisor,
    item_in,
    row_of,
    slot_count,
    split,
    value_for,
)
from batchpca_kernels.cuda.pointers import element_type, pointer_to
from batchpca_kernels.cuda.problem import (
    Problem,
    Solution,
    divisor_for,
    write_component,
    write_values,
)
from batchpca_kernels.cuda.runtime import (
    SHARED_BYTES,
    THREADS,
    Array,
    Grid,
    Kernel,
    Stream,
    covering,
    cuda,
    kernel,
    threads_sharing,
    whole_warps,
)


class _Scratch(NamedTuple):
    """Arrays with a run of numbers for each slot."""

    reflectors: Array
    bands: Array
    """The diagonal, the off-diagonal and the unit; after QL the places, sweeps and log length."""
    log: Array
    capacity: int
    """The room in each log; 0 without vectors."""
    graded: Array
    """Set for graded matrices; QL clears it for those that it resolves."""


@cuda.jit(device=True)
def _tridiagonalise(matrix: Values, p: int, r: int, work: Values, bands: Values) -> None:
    """Do the part of row `r` in `householder.tridiagonalise`; an idle thread has `r` = p."""
    u, y, w = work, work[p:], work[2 * p :]
    own = matrix[row_start(r) :]
    for i in range(p - 1, 1, -1):
        row = matrix[row_start(i) :]
        if r < i:
            beta, tau, last = householder.reflector_for(row, i)
            u[r] = last if r == i - 1 else row[r]
        cuda.syncthreads()
        if r < i:
            product = dot(own, u, r + 1)
            for j in range(r + 1, i):
                product += matrix[row_start(j) + r] * u[j]
            y[r] = product
            if r == 0:
                bands[i], bands[p + i - 1] = row[i], beta
                row[i - 1], row[i] = last, tau
        cuda.syncthreads()
        if r < i:
            w[r] = tau * (y[r] - filled(tau, 0.5) * tau * dot(y, u, i) * u[r])
        cuda.syncthreads()
        if r < i:
            own_u, own_w = u[r], w[r]
            for j in range(r + 1):
                own[j] = own[j] - own_u * w[j] - own_w * u[j]
        cuda.syncthreads()
    if r < min(p, 2):
        bands[r] = own[r]
        if r == 1:
            bands[p] = own[0]


@functools.cache
def _reduction(in_shared: bool) -> Kernel:
    @kernel(resident=6, variant=(in_shared,))
    def reduce_by_rows(
        problem: Problem, order: Divisor, teams: int, scratch: _Scratch, out: Solution
    ) -> None:
        first = cuda.blockIdx.x * teams
        busy = min(teams, slot_count(problem.slots) - first)
        if busy <= 0:
            return
        p, size = problem.p, row_start(problem.p)
        team, r = split(cuda.threadIdx.x, order)
        if team >= busy:
            team, r = 0, p
        slot = first + team
        item = item_in(problem.slots, slot)
        memory = pointer_to(cuda.shared.array(0, element_type(problem.packed)))
        work, reflectors = memory[3 * p * team :], scratch.reflectors[slot * size :]
        matrix = memory[3 * p * teams + team * size :] if in_shared else reflectors
        bands = scratch.bands[2 * p * slot :]

        j = r if r < p else size
        while j < size:
            matrix[j] = problem.packed[slot * size + j]
            j += p
        cuda.syncthreads()
        count = divisor_for(problem, item)
        factor, unit, safe, graded = scaling.survey(matrix, p, count, problem.standardize)
        if r < p:
            deviation = scaling.deviation(matrix[row_start(r) + r], reciprocal(count))
            work[r] = scaling.standardizer(deviation)
            if out.deviations.width:
                row_of(out.deviations, item)[r] = deviation
        if r == 0:
            bands[2 * p - 1], scratch.graded[slot] = unit, graded
            if not safe:
                out.suspect[item] = 1
        cuda.syncthreads()
        if r < p:
            scaling.scale_row(matrix[row_start(r) :], r, factor, problem.standardize, work)
        cuda.syncthreads()

        _tridiagonalise(matrix, p, r, work, bands)
        j = r if in_shared and scratch.capacity and r < p else size
        while j < size:
            reflectors[j] = matrix[j]
            j += p

    return reduce_by_rows


@kernel()
def _find_values(
    problem: Problem, pitch: int, resolved: float, scratch: _Scratch, out: Solution
) -> None:
    slot = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if slot >= slot_count(problem.slots):
        return
    p, item = problem.p, item_in(problem.slots, slot)
    diagonal = pointer_to(cuda.shared.array(0, element_type(problem.packed)))[
        cuda.threadIdx.x * pitch :
    ]
    off, bands = diagonal[p:], scratch.bands[2 * p * slot :]
    for j in range(2 * p - 1):
        diagonal[j] = bands[j]
    unit, log = bands[2 * p - 1], scratch.log[slot * scratch.capacity :]
    bands[2 * p - 1] = ql.diagonalise(diagonal, off, p, log, scratch.capacity, bands[p:])
    sort_ascending(diagonal, off, p, scratch.capacity > 0)
    for j in range(p if scratch.capacity else 0):
        bands[j] = off[j]
    write_values(diagonal, p, unit, problem, out, item)
    rank, share = min(value_for(problem.ranks, item), p), filled(unit, resolved)
    if resolves(diagonal, p - 1, -1, p, filled(unit, rank), problem.reported, share):
        scratch.graded[slot] = False


@kernel()
def _find_vectors(problem: Problem, pitch: int, scratch: _Scratch, out: Solution) -> None:
    slot, c = divmod(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x, out.components.width)
    if slot >= slot_count(problem.slots) or scratch.graded[slot]:
        return
    p, bands = problem.p, scratch.bands[2 * problem.p * slot :]
    vector = pointer_to(cuda.shared.array(0, element_type(problem.packed)))[
        cuda.threadIdx.x * pitch :
    ]
    for j in range(p):
        vector[j] = 0.0
    vector[int(bands[p - 1 - c])] = 1.0
    log = scratch.log[slot * scratch.capacity :]
    ql.replay(log, int(bands[2 * p - 1]), bands[p:], p, vector, 1)
    householder.back_transform(scratch.reflectors[slot * row_start(p) :], p, vector, 1)
    target = row_of(out.components, item_in(problem.slots, slot))[c * p :]
    write_component(vector, p, problem.tie, target)


def _log_capacity(p: int, width: int) -> int:
    """Room for three sweeps an eigenvalue, where under two are usual, and more for small p."""
    return 3 * p * (p + 8) if width else 0


def _one_thread_each(count: int, pitch: int, itemsize: int) -> Grid:
    threads = threads_sharing(pitch * itemsize)
    return covering(count, threads, threads * pitch * itemsize)


def solve(stream: Stream, problem: Problem, out: Solution) -> None:
    count, p, width = problem.slots.most, problem.p, out.components.width
    real, empty = problem.packed.dtype, stream.xp.empty
    capacity = _log_capacity(p, width)
    scratch = _Scratch(
        empty(count * row_start(p), real),
        empty(count * 2 * p, real),
        empty(count * capacity, real),
        capacity,
        empty(count, np.int8),
    )
    team_bytes = (row_start(p) + 3 * p) * real.itemsize
    in_shared = team_bytes <= SHARED_BYTES
    team_bytes = team_bytes if in_shared else 3 * p * real.itemsize
    teams = min(THREADS // p, SHARED_BYTES // team_bytes, count)
    grid = Grid(-(-count // teams), whole_warps(teams * p), teams * team_bytes)
    _reduction(in_shared)(stream, grid, problem, divisor(p), teams, scratch, out)
    # An odd pitch spreads the threads over the banks.
    pitch = 2 * p | 1
    grid = _one_thread_each(count, pitch, real.itemsize)
    _find_values(stream, grid, problem, pitch, resolved_share(p), scratch, out)
    if width:
        grid = _one_thread_each(count * width, p | 1, real.itemsize)
        _find_vectors(stream, grid, problem, p | 1, scratch, out)
    # What float32 does not resolve is solved again in float64.
    if not problem.standardize and real == np.float64:
        # The logs have been replayed, and make room for Jacobi's vectors.
        block_jacobi.solve(stream, problem, scratch.graded, scratch.log, out)
