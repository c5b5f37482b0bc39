"""A batch of symmetric eigenproblems, and the steps that all their solvers end with."""

from typing import NamedTuple

from batchpca_kernels.common.ops import Value, Values, shared
from batchpca_kernels.common.scaling import restore_values
from batchpca_kernels.common.signs import fix_sign
from batchpca_kernels.cuda.arguments import PerItem, Rows, Slots, row_of, value_for
from batchpca_kernels.cuda.pointers import Pointer, as_element
from batchpca_kernels.cuda.runtime import Array
from batchpca_kernels.records import Bounds


class Problem(NamedTuple):
    packed: Array
    """`[slot][element]`, in the dtype of the arithmetic. A solver may destroy it."""
    p: int
    slots: Slots
    divisors: PerItem
    ranks: PerItem
    """The most non-zero eigenvalues that each matrix can have."""
    reported: int
    """The eigenvalues after this many matter only by their mean."""
    standardize: bool
    bounds: Bounds
    tie: float


class Solution(NamedTuple):
    """float64 arrays to fill for each item, and the flags of those that are not ordinary."""

    values: Rows
    components: Rows
    deviations: Rows
    suspect: Array


@shared
def divisor_for(problem: Problem, item: int) -> Value:
    return as_element(problem.packed, value_for(problem.divisors, item))


@shared
def write_values(
    ascending: Values, p: int, unit: Value, problem: Problem, out: Solution, item: int
) -> None:
    rank = value_for(problem.ranks, item)
    if not restore_values(ascending, p, unit, rank, problem.bounds, row_of(out.values, item)):
        out.suspect[item] = 1


@shared
def write_component(vector: Values, p: int, tie: float, target: Pointer) -> None:
    fix_sign(vector, p, tie)
    for j in range(p):
        target[j] = vector[j]
