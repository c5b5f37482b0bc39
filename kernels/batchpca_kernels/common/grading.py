"""Matrices whose variables are in very different units.

Householder and QL usually keep their small eigenvalues once the variables are ordered by size,
but not when a variable is almost uncorrelated with the next, or when many share each unit.
"""

from batchpca_kernels.common.householder import dot, row_start
from batchpca_kernels.common.ops import Flag, Value, Values, filled, inverse_sqrt, select, shared
from batchpca_kernels.common.resolution import resolved_share
from batchpca_kernels.common.sorting import sort_ascending
from batchpca_kernels.limits import DETERMINANT_TOLERANCE

shared(resolved_share)


@shared
def order_by_size(matrix: Values, p: int, deviations: Values, order: Values, copy: Values) -> None:
    """Move the largest variables to the end, where the reduction starts, and keep a `copy`."""
    sort_ascending(deviations, order, p, True)
    for i in range(p):
        row = copy[row_start(i) :]
        for j in range(i + 1):
            high = max(order[i], order[j])
            row[j] = matrix[0.5 * high * (high + 1.0) + min(order[i], order[j])]
    for j in range(row_start(p)):
        matrix[j] = copy[j]


@shared
def resolves(
    values: Values, first: int, step: int, p: int, rank: Value, reported: int, share: Value
) -> Flag:
    """Whether every variance that is reported is at least `share` of the largest eigenvalue.

    The p eigenvalues descend from `first` in steps. The smallest variance is the noise's, or the
    last that the rank allows.
    """
    tail = count = filled(share, 0.0)
    start = min(rank - filled(share, 1.0), filled(share, reported))
    for j in range(p):
        counts = (start <= filled(share, j)) & (rank > filled(share, j))
        tail += select(counts, filled(share, values[first + j * step]), 0.0)
        count += select(counts, filled(share, 1.0), 0.0)
    return tail >= share * filled(share, values[first]) * count


@shared
def matches_determinant(matrix: Values, p: int, ascending: Values, factor: Values) -> Flag:
    """Whether the eigenvalues of an ordered matrix multiply to its determinant.

    Cholesky's method finds that accurately in any units, and the product's relative error is
    the sum of the eigenvalues' own. Constant variables count on neither side.
    """
    ratio = filled(matrix[0], 1.0)
    for i in range(p):
        source, row = matrix[row_start(i) :], factor[row_start(i) :]
        for j in range(i):
            above = factor[row_start(j) :]
            row[j] = (source[j] - dot(row, above, j)) * above[j]
        varies = source[i] > 0.0
        pivot = select(varies, source[i] - dot(row, row, i), 1.0)
        row[i] = inverse_sqrt(pivot)
        ratio *= select(varies, ascending[i], 1.0) * row[i] * row[i]
    return abs(ratio - 1.0) <= DETERMINANT_TOLERANCE
