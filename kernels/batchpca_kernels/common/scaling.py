"""From a packed scatter matrix to one of size about 1, and from its eigenvalues back."""

from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.metrics import is_ordinary
from batchpca_kernels.common.ops import (
    Flag,
    Value,
    Values,
    by_precision,
    filled,
    power_of_two_below,
    reciprocal,
    select,
    shared_inline,
    sqrt,
)
from batchpca_kernels.common.ql import NEGLIGIBLE
from batchpca_kernels.limits import GRADED_SPREAD, SAFE_LARGESTS, SAFE_SMALLESTS


@shared_inline
def survey(
    matrix: Values, p: int, divisor: Value, standardize: bool
) -> tuple[Value, Value, Flag, Flag]:
    """Return the factor for `scale_row`, the eigenvalues' unit, and whether safe and graded."""
    largest = filled(divisor, 0.0)
    smallest = limit = filled(divisor, by_precision(divisor, SAFE_LARGESTS))
    for j in range(p):
        square = matrix[row_start(j) + j]
        largest = max(largest, square)
        smallest = min(smallest, select(square == 0.0, smallest, square))
    safe = (
        (smallest >= by_precision(divisor, SAFE_SMALLESTS)) & (largest <= limit) & (divisor > 0.0)
    )
    if standardize:
        return reciprocal(divisor), filled(divisor, 1.0), safe, largest < 0.0
    size = power_of_two_below(largest)
    graded = largest > filled(divisor, GRADED_SPREAD) * smallest
    return reciprocal(size), size * reciprocal(divisor), safe, graded


@shared_inline
def deviation(square: Value, inverse_divisor: Value) -> Value:
    # Under extreme weights, the variance may be out of range where its root is not.
    unit = power_of_two_below(sqrt(inverse_divisor))
    return sqrt(square * (inverse_divisor / (unit * unit))) * unit


@shared_inline
def standardizer(deviation: Value) -> Value:
    return reciprocal(select(deviation > 0.0, deviation, 1.0))


@shared_inline
def scale_row(row: Values, i: int, factor: Value, standardize: bool, standardizers: Values) -> None:
    if standardize:
        own = standardizers[i] * factor
        for j in range(i):
            row[j] = row[j] * own * standardizers[j]
        row[i] = select(row[i] > 0.0, 1.0, 0.0)
    else:
        for j in range(i + 1):
            row[j] *= factor


@shared_inline
def normalise(
    matrix: Values, p: int, divisor: Value, standardize: bool, deviations: Values, work: Values
) -> tuple[Value, Flag, Flag]:
    """Scale `matrix` to size 1; return its eigenvalues' unit, and whether it is safe and graded."""
    factor, unit, safe, graded = survey(matrix, p, divisor, standardize)
    inverse = reciprocal(divisor)
    for i in range(p):
        row = matrix[row_start(i) :]
        deviations[i] = deviation(row[i], inverse)
        if standardize:
            work[i] = standardizer(deviations[i])
        scale_row(row, i, factor, standardize, work)
    return unit, safe, graded


@shared_inline
def restore_values(
    ascending: Values,
    p: int,
    unit: Value,
    rank: Value,
    bounds: tuple[float, float, float],
    target: Values,
) -> Flag:
    """Store the eigenvalues, largest first, and return whether they are within `bounds`."""
    total = first = filled(unit, 0.0)
    for j in range(p - 1, -1, -1):
        value = ascending[p - 1 - j]
        first = select((value < by_precision(unit, NEGLIGIBLE)) | (rank <= j), 0.0, value) * unit
        target[j] = first
        total += abs(value)
    return is_ordinary(first, ascending[0] * unit, total * unit, bounds)
