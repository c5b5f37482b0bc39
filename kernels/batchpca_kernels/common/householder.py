"""Householder reflections, and the reduction of a symmetric matrix to tridiagonal form.

A matrix is packed: row i of its lower triangle starts at `row_start(i)`. Its largest diagonal
entry is about 1.
"""

import math

from batchpca_kernels.common.ops import (
    Value,
    Values,
    by_precision,
    filled,
    reciprocal,
    select,
    shared,
    shared_inline,
    sqrt,
)

# A sum of squares below this is nothing beside a matrix of size 1, and its inverse is finite.
_NEGLIGIBLE_SQUARE = (1e-240, 1e-30)


@shared
def row_start(row: int) -> int:
    return row * (row + 1) >> 1


@shared
def dot(a: Values, b: Values, length: int) -> Value:
    # Two sums halve the chain of dependent additions.
    even = odd = filled(a[0], 0.0)
    for pair in range(length >> 1):
        even += a[2 * pair] * b[2 * pair]
        odd += a[2 * pair + 1] * b[2 * pair + 1]
    if length & 1:
        even += a[length - 1] * b[length - 1]
    return even + odd


@shared_inline
def reflector_for(x: Values, length: int) -> tuple[Value, Value, Value]:
    """Return beta, tau and the last entry of u for `make_reflector`; u's others are those of x."""
    last = x[length - 1]
    others = dot(x, x, length - 1)
    needed = others > by_precision(last, _NEGLIGIBLE_SQUARE)
    beta = math.copysign(sqrt(last * last + others), -last)
    tau = reciprocal(select(needed, beta * (beta - last), 1.0))
    return select(needed, beta, last), select(needed, tau, 0.0), last - beta


@shared
def make_reflector(x: Values, length: int) -> tuple[Value, Value]:
    """Turn `x` into u, where I - tau u u' maps x to beta times the last axis; return beta, tau."""
    beta, tau, x[length - 1] = reflector_for(x, length)
    return beta, tau


@shared
def reflect(u: Values, tau: Value, x: Values, length: int) -> None:
    weight = tau * dot(u, x, length)
    for j in range(length):
        x[j] -= weight * u[j]


@shared
def orthonormal_row(vectors: Values, c: int, p: int, taus: Values, target: Values) -> None:
    """Store row c of the Q of the vectors' QR factorisation, after the rows before it.

    It has unit length even where the vectors vanish.
    """
    vector = vectors[c * p :]
    for earlier in range(c):
        reflect(vectors[earlier * p :], taus[earlier], vector, p - earlier)
    _, taus[c] = make_reflector(vector, p - c)
    for j in range(p):
        target[j] = 0.0
    target[p - 1 - c] = 1.0
    for earlier in range(c, -1, -1):
        reflect(vectors[earlier * p :], taus[earlier], target, p - earlier)


@shared
def _update_and_multiply(
    matrix: Values, size: int, v: Values, w: Values, u: Values, y: Values
) -> None:
    """Subtract v w' + w v' from the leading block, and set y to the new block times u.

    Doing both at once reads the matrix once a step. Two rows at a time share their loads.
    """
    if size & 1:
        matrix[0] -= 2.0 * v[0] * w[0]
        y[0] = matrix[0] * u[0]
    for i in range(size & 1, size, 2):
        upper, lower = matrix[row_start(i) :], matrix[row_start(i + 1) :]
        v0, w0, u0, v1, w1, u1 = v[i], w[i], u[i], v[i + 1], w[i + 1], u[i + 1]
        corner0 = upper[i] - v0 * w0 - w0 * v0
        between = lower[i] - v1 * w0 - w1 * v0
        corner1 = lower[i + 1] - v1 * w1 - w1 * v1
        upper[i], lower[i], lower[i + 1] = corner0, between, corner1
        sum0 = corner0 * u0 + between * u1
        sum1 = between * u0 + corner1 * u1
        for j in range(i):
            vj, wj, uj = v[j], w[j], u[j]
            a0 = upper[j] - v0 * wj - w0 * vj
            a1 = lower[j] - v1 * wj - w1 * vj
            upper[j] = a0
            lower[j] = a1
            sum0 += a0 * uj
            sum1 += a1 * uj
            y[j] = y[j] + a0 * u0 + a1 * u1
        y[i] = sum0
        y[i + 1] = sum1


@shared
def tridiagonalise(matrix: Values, p: int, diagonal: Values, off: Values, work: Values) -> None:
    """Reduce `matrix` from its last row up; `off[i]` then couples i and i + 1.

    Each row from the third on is left holding its reflector, with tau on the diagonal.
    `work` holds 2 p values.
    """
    w, y = work, work[p:]
    v = w
    for j in range(p):
        w[j] = 0.0
    for i in range(p - 1, -1, -1):
        row = matrix[row_start(i) :]
        vi, wi = v[i], w[i]
        for j in range(i + 1):
            row[j] = row[j] - vi * w[j] - wi * v[j]
        diagonal[i] = row[i]
        if i == 1:
            off[0] = row[0]
        elif i > 1:
            off[i - 1], tau = make_reflector(row, i)
            row[i] = tau
            _update_and_multiply(matrix, i, v, w, row, y)
            half = 0.5 * tau * dot(y, row, i)
            for j in range(i):
                w[j] = tau * (y[j] - half * row[j])
            v = row


@shared
def back_transform(matrix: Values, p: int, vectors: Values, count: int) -> None:
    """Turn eigenvectors of the tridiagonal form into those of the matrix."""
    for i in range(2, p):
        row = matrix[row_start(i) :]
        for vector in range(count):
            reflect(row, row[i], vectors[vector * p :], i)
