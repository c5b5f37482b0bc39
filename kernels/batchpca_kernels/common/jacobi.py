"""Jacobi's method, on a packed matrix or on the rows of a table, of size about 1.

It is several times slower than Householder and QL, but finds each eigenvalue of a covariance
matrix to its own relative accuracy, whatever the units of the variables (Demmel and Veselic).
"""

import math

from batchpca_kernels.common.householder import dot, row_start
from batchpca_kernels.common.ops import Flag, Value, Values, any_item, inverse_sqrt, select, shared
from batchpca_kernels.common.ql import NEGLIGIBLE

_TOLERANCE = 2.0**-49
_MAX_SWEEPS = 40


@shared
def _turn(values: Values, i: int, j: int, cosine: Value, sine: Value) -> None:
    a, b = values[i], values[j]
    values[i] = cosine * a - sine * b
    values[j] = cosine * b + sine * a


@shared
def _is_coupled(a: Value, b: Value, off: Value) -> Flag:
    return off * off > _TOLERANCE**2 * abs(a * b) + NEGLIGIBLE**2


@shared
def _rotation(a: Value, b: Value, off: Value, coupled: Flag) -> tuple[Value, Value]:
    """Return the tangent and cosine of the angle that makes [[a, off], [off, b]] diagonal."""
    half_gap = 0.5 * (b - a)
    square = half_gap * half_gap + off * off + NEGLIGIBLE**2
    root = math.copysign(square * inverse_sqrt(square), half_gap)
    tangent = select(coupled, off / (half_gap + root), 0.0)
    return tangent, inverse_sqrt(1.0 + tangent * tangent)


@shared
def diagonalise(matrix: Values, p: int, vectors: Values, with_vectors: bool) -> None:
    """Leave the eigenvalues, or NaN without convergence, on the diagonal.

    If asked, row i of the p x p `vectors` gets the eigenvector of entry i.
    """
    length = p if with_vectors else 0
    for i in range(length):
        for j in range(p):
            vectors[i * p + j] = 1.0 if i == j else 0.0
    for sweep in range(_MAX_SWEEPS):
        turned = False
        for high in range(p - 1, 0, -1):
            for low in range(high - 1, -1, -1):
                upper, lower = row_start(low), row_start(high)
                a, b, off = matrix[upper + low], matrix[lower + high], matrix[lower + low]
                coupled = _is_coupled(a, b, off)
                if not any_item(coupled):
                    continue
                turned = True
                tangent, cosine = _rotation(a, b, off, coupled)
                sine = tangent * cosine
                matrix[upper + low] = a - tangent * off
                matrix[lower + high] = b + tangent * off
                matrix[lower + low] = select(coupled, 0.0, off)
                if sweep == _MAX_SWEEPS - 1:
                    matrix[0] = select(coupled, math.nan, matrix[0])
                for j in range(low):
                    _turn(matrix, upper + j, lower + j, cosine, sine)
                for j in range(low + 1, high):
                    _turn(matrix, row_start(j) + low, lower + j, cosine, sine)
                for j in range(high + 1, p):
                    _turn(matrix, row_start(j) + low, row_start(j) + high, cosine, sine)
                for j in range(length):
                    _turn(vectors, low * p + j, high * p + j, cosine, sine)
        if not turned:
            return


@shared
def orthogonalise(rows: Values, n: int, p: int, squares: Values) -> None:
    """Rotate the n rows until they are orthogonal, and leave their squared lengths in `squares`.

    Those are the eigenvalues of the rows' scatter, or NaN without convergence.
    """
    # The round-off of a product grows with its length, and must not count as coupling.
    discount = 1.0 / math.sqrt(1.0 + p / 16)
    for sweep in range(_MAX_SWEEPS):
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
                    _turn(rows, low * p + j, high * p + j, cosine, tangent * cosine)
                # An update of the shorter row's square would cancel.
                squares[low] = dot(rows[low * p :], rows[low * p :], p)
                squares[high] = dot(rows[high * p :], rows[high * p :], p)
                if sweep == _MAX_SWEEPS - 1:
                    squares[low] = select(coupled, math.nan, squares[low])
        if not turned:
            return
