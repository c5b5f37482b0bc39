"""Tiny matrices: a thread for each, with Jacobi's method unrolled into registers."""

import functools
import itertools
from typing import Any

from batchpca_kernels.common import jacobi, scaling
from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import Values, shared_inline
from batchpca_kernels.common.sorting import sort_ascending
from batchpca_kernels.cuda.arguments import item_in, row_of, slot_count
from batchpca_kernels.cuda.pointers import element_type, pointer_to
from batchpca_kernels.cuda.problem import (
    Problem,
    Solution,
    divisor_for,
    write_component,
    write_values,
)
from batchpca_kernels.cuda.runtime import Kernel, Stream, covering, cuda, kernel


def _unrolled_sweep(p: int, length: int, pairs: list[tuple[int, int]]) -> Any:
    """Return a sweep with constant indices. NVVM would keep so large a loop, and use memory."""
    if not pairs:
        return shared_inline(lambda matrix, vectors, is_last: False)
    (low, high), rest = pairs[-1], _unrolled_sweep(p, length, pairs[:-1])

    @shared_inline
    def sweep(matrix: Values, vectors: Values, is_last: bool) -> Any:
        turned = jacobi.rotate(matrix, p, vectors, length, low, high, is_last)
        return rest(matrix, vectors, is_last) | turned

    return sweep


@functools.cache
def _kernel(p: int, with_vectors: bool) -> Kernel:
    size, square, length = row_start(p), p * p, p * with_vectors
    sweep = _unrolled_sweep(p, length, list(itertools.combinations(range(p), 2)))

    @kernel(variant=(p, with_vectors))
    def solve_by_thread(problem: Problem, out: Solution) -> None:
        slot = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
        if slot >= slot_count(problem.slots):
            return
        item = item_in(problem.slots, slot)
        matrix = pointer_to(cuda.local.array(size, element_type(problem.packed)))
        vectors = pointer_to(cuda.local.array(square, element_type(problem.packed)))
        deviations = pointer_to(cuda.local.array(p, element_type(problem.packed)))
        values = pointer_to(cuda.local.array(p, element_type(problem.packed)))
        origins = pointer_to(cuda.local.array(p, element_type(problem.packed)))
        for j in range(size):
            matrix[j] = problem.packed[slot * size + j]
        divisor = divisor_for(problem, item)
        unit, safe, _ = scaling.normalise(
            matrix, p, divisor, problem.standardize, deviations, vectors
        )
        if not safe:
            out.suspect[item] = 1
        if out.deviations.width:
            for j in range(p):
                row_of(out.deviations, item)[j] = deviations[j]

        jacobi.set_identity(vectors, length)
        for number in range(jacobi.MAX_SWEEPS):
            if not sweep(matrix, vectors, number == jacobi.MAX_SWEEPS - 1):
                break
        for j in range(p):
            values[j] = matrix[row_start(j) + j]
        sort_ascending(values, origins, p, with_vectors)
        write_values(values, p, unit, problem, out, item)
        if with_vectors:
            # Registers have no addresses, so each vector looks for its place.
            for i in range(p):
                place = 0
                for c in range(p):
                    if int(origins[p - 1 - c]) == i:
                        place = c
                if place < out.components.width:
                    target = row_of(out.components, item)[place * p :]
                    write_component(vectors[i * p :], p, problem.tie, target)

    return solve_by_thread


def solve(stream: Stream, problem: Problem, out: Solution) -> None:
    _kernel(problem.p, out.components.width > 0)(stream, covering(problem.slots.most), problem, out)
