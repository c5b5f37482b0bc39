"""Jacobi's method, on a packed matrix or on the rows of a table, of size about 1.

It is several times slower than Householder and QL, but finds each eigenvalue of a covariance
matrix to its own relative accuracy, whatever the units of the variables (Demmel and Veselic).
"""

import math

from batchpca_kernels.common.householder import dot, row_start
from batchpca_kernels.common.ops import (
    Flag,
    Value,
    Values,
    any_item,
    by_precision,
    filled,
    inverse_sqrt,
    select,
    shared,
    shared_inline,
)
from batchpca_kernels.common.ql import NEGLIGIBLE

_TOLERANCE = (2.0**-49, 2.0**-22)
MAX_SWEEPS = 40
# An update that leaves less than this share of a square has lost digits.
_CANCELLED = 1e-3


@shared
def turn(values: Values, i: int, j: int, cosine: Value, sine: Value) -> None:
    a, b = values[i], values[j]
    values[i] = cosine * a - sine * b
    values[j] = cosine * b + sine * a


@shared
def _is_coupled(a: Value, b: Value, off: Value) -> Flag:
    tolerance, negligible = by_precision(a, _TOLERANCE), by_precision(a, NEGLIGIBLE)
    return off * off > tolerance * tolerance * abs(a * b) + negligible * negligible


@shared
def _rotation(a: Value, b: Value, off: Value, coupled: Flag) -> tuple[Value, Value]:
    """Return the tangent and cosine of the angle that makes [[a, off], [off, b]] diagonal."""
    half_gap, negligible = filled(a, 0.5) * (b - a), by_precision(a, NEGLIGIBLE)
    square = half_gap * half_gap + off * off + negligible * negligible
    root = math.copysign(square * inverse_sqrt(square), half_gap)
    tangent = select(coupled, off / (half_gap + root), 0.0)
    return tangent, inverse_sqrt(filled(a, 1.0) + tangent * tangent)


@shared_inline
def needs_turn(matrix: Values, low: int, high: int) -> Flag:
    upper, lower = row_start(low), row_start(high)
    return _is_coupled(matrix[upper + low], matrix[lower + high], matrix[lower + low])


@shared_inline
def annihilate(matrix: Values, low: int, high: int, coupled: Flag) -> tuple[Value, Value]:
    """Make the block of two variables diagonal; return the cosine and sine for the rest."""
    upper, lower = row_start(low), row_start(high)
    a, b, off = matrix[upper + low], matrix[lower + high], matrix[lower + low]
    tangent, cosine = _rotation(a, b, off, coupled)
    matrix[upper + low] = a - tangent * off
    matrix[lower + high] = b + tangent * off
    matrix[lower + low] = select(coupled, 0.0, off)
    return cosine, tangent * cosine


@shared_inline
def rotate(
    matrix: Values, p: int, vectors: Values, length: int, low: int, high: int, is_last: bool
) -> bool:
    """Decouple two variables, if they are coupled; in the last sweep, that is a failure."""
    coupled = needs_turn(matrix, low, high)
    if not any_item(coupled):
        return False
    cosine, sine = annihilate(matrix, low, high, coupled)
    upper, lower = row_start(low), row_start(high)
    if is_last:
        matrix[0] = select(coupled, math.nan, matrix[0])
    for j in range(low):
        turn(matrix, upper + j, lower + j, cosine, sine)
    for j in range(low + 1, high):
        turn(matrix, row_start(j) + low, lower + j, cosine, sine)
    for j in range(high + 1, p):
        turn(matrix, row_start(j) + low, row_start(j) + high, cosine, sine)
    for j in range(length):
        turn(vectors, low * p + j, high * p + j, cosine, sine)
    return True


@shared_inline
def set_identity(vectors: Values, p: int) -> None:
    for i in range(p):
        for j in range(p):
            vectors[i * p + j] = 1.0 if i == j else 0.0


@shared
def diagonalise(matrix: Values, p: int, vectors: Values, with_vectors: bool) -> None:
    """Leave the eigenvalues, or NaN without convergence, on the diagonal.

    If asked, row i of the p x p `vectors` gets the eigenvector of entry i.
    """
    length = p if with_vectors else 0
    set_identity(vectors, length)
    for sweep in range(MAX_SWEEPS):
        turned = False
        for high in range(p - 1, 0, -1):
            for low in range(high - 1, -1, -1):
                turned |= rotate(matrix, p, vectors, length, low, high, sweep == MAX_SWEEPS - 1)
        if not turned:
            return


@shared
def orthogonalise(rows: Values, n: int, p: int, squares: Values) -> None:
    """Rotate the n rows until they are orthogonal, and leave their squared lengths in `squares`.

    Those are the eigenvalues of the rows' scatter, or NaN without convergence.
    """
    # The round-off of a product grows with its length, and must not count as coupling.
    discount = 1.0 / math.sqrt(1.0 + p / 16)
    for sweep in range(MAX_SWEEPS):
        turned = False
        for i in range(n):
            squares[i] = dot(rows[i * p :], rows[i * p :], p)
        for low in range(n - 1):
            for high in range(low + 1, n):
                a, b, off = squares[low], squares[high], dot(rows[low * p :], rows[high * p :], p)
                coupled = _is_coupled(a, b, discount * off)
                if not any_item(coupled):
                    continue
                turned = True
                tangent, cosine = _rotation(a, b, off, coupled)
                for j in range(p):
                    turn(rows, low * p + j, high * p + j, cosine, tangent * cosine)
                squares[low], squares[high] = a - tangent * off, b + tangent * off
                if any_item((squares[low] < _CANCELLED * a) | (squares[high] < _CANCELLED * b)):
                    squares[low] = dot(rows[low * p :], rows[low * p :], p)
                    squares[high] = dot(rows[high * p :], rows[high * p :], p)
                if sweep == MAX_SWEEPS - 1:
                    squares[low] = select(coupled, math.nan, squares[low])
        if not turned:
            return
