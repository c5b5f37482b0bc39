"""Wide tables in mixed units, whose small eigenvalues the Gram matrix loses.

Rotating rows never mixes one column with another, so Jacobi's method keeps them.
"""

from batchpca_kernels.common.centring import centre_column
from batchpca_kernels.common.jacobi import orthogonalise
from batchpca_kernels.common.ops import filled, power_of_two_below
from batchpca_kernels.common.sorting import sort_ascending
from batchpca_kernels.cpu.access import group_at
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import Array, Input, Output, Scratch, kernel
from batchpca_kernels.cpu.eigen import write_values
from batchpca_kernels.cpu.transfer import flag_unless, per_item, read_rows
from batchpca_kernels.cpu.vector import NARROW
from batchpca_kernels.cpu.wide import write_orthonormal
from batchpca_kernels.records import Bounds


@kernel
def _solve(
    tables: Input,
    counts: Input,
    divisors: Input,
    ranks: Input,
    center: bool,
    bounds: tuple[float, float, float],
    tie: float,
    values_out: Output,
    components_out: Output,
    suspect: Output,
    buffers: tuple[Array, ...],
) -> None:
    rows, vectors, axis = narrow(buffers[0]), narrow(buffers[1]), narrow(buffers[2])
    squares, order, taus = narrow(buffers[3]), narrow(buffers[4]), narrow(buffers[5])
    count, n, p = tables.shape
    k = components_out.shape[1]
    for first in range(0, count, NARROW):
        n_rows = per_item(counts, first)
        read_rows(tables, first, 0, n, rows)
        size = filled(n_rows, 0.0)
        for j in range(p):
            _, peak = centre_column(
                rows[j:], p, n, rows[j] * center, n_rows, center / n_rows, rows[j:], p
            )
            size = max(size, peak)
        size = power_of_two_below(size)
        factor = 1.0 / size
        for j in range(n * p):
            rows[j] *= factor
        orthogonalise(rows, n, p, squares)
        sort_ascending(squares, order, n, True)
        unit = size * size / per_item(divisors, first)
        ordinary = write_values(
            squares, n, unit, per_item(ranks, first), bounds, axis, group_at(values_out, first)
        )
        flag_unless(ordinary, suspect, first)
        for c in range(k):
            for j in range(p):
                vectors[c * p + j] = rows[order[n - 1 - c] * p + j]
        write_orthonormal(vectors, k, p, tie, taus, axis, group_at(components_out, first))


def solve(
    tables: Array,
    counts: Array,
    divisors: Array,
    ranks: Array,
    center: bool,
    bounds: Bounds,
    tie: float,
    values: Array,
    components: Array,
    suspect: Array,
    scratch: Scratch,
) -> None:
    """Fill n `values` and all `components` of each table, padded as for `moments.scatterer`."""
    _, n, p = tables.shape
    sizes = (n * p, components.shape[1] * p, p, n, n, n) if len(tables) else (0,) * 6
    buffers = scratch.take("wide graded", sizes, NARROW)
    _solve(
        tables,
        counts,
        divisors,
        ranks,
        center,
        tuple(bounds),
        tie,
        values,
        components,
        suspect,
        buffers,
    )
