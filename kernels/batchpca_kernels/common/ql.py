"""The QL iteration on tridiagonal matrices of size about 1, for all items in lockstep.

The shift is explicit, so that a sweep passes through a zero off-diagonal entry and the items
need not split at the same places. The rotations can be logged, and replayed on just the
eigenvectors that are wanted: that costs O(p^2) each, and clusters need no special care.
"""

import math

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
)

# Each pair is for float64 and for float32.
_TOLERANCE = (2.0**-51, 2.0**-23)
# Stands in for a pivot of zero. Its square is a normal number.
_TINY_PIVOT = (1e-140, 1e-17)
NEGLIGIBLE = (1e-120, 1e-14)
"""An entry or eigenvalue below this is zero."""
_MAX_SWEEPS = 40


@shared
def _is_coupled(diagonal: Values, off: Values, i: int) -> Flag:
    """False for NaN, so that a bad item does not hold up the others."""
    above = abs(diagonal[i + 1])
    tolerance, negligible = by_precision(above, _TOLERANCE), by_precision(above, NEGLIGIBLE)
    size = above * (abs(diagonal[i]) + tolerance * above)
    return off[i] * off[i] > tolerance * tolerance * size + negligible * negligible


@shared
def _wilkinson_shift(a: Value, b: Value, off: Value) -> Value:
    half_gap, tiny = filled(a, 0.5) * (b - a), by_precision(a, _TINY_PIVOT)
    square = half_gap * half_gap + off * off + tiny * tiny
    return a - off * off / (half_gap + math.copysign(square * inverse_sqrt(square), half_gap))


@shared
def _sweep(
    diagonal: Values, off: Values, low: int, p: int, shift: Value, log: Values, step: int
) -> None:
    pivot, tiny = diagonal[p - 1] - shift, by_precision(shift, _TINY_PIVOT)
    cosine, sine = filled(shift, 1.0), filled(shift, 0.0)
    for done in range(p - 1 - low):
        i = p - 2 - done
        pivot = select(abs(pivot) < tiny, tiny, pivot)
        d, e = diagonal[i], off[i]
        square = pivot * pivot + e * e
        inverse = inverse_sqrt(square)
        off[i + 1] = sine * square * inverse
        carried = cosine * pivot
        unscaled = pivot * (d - shift) - e * (cosine * e)
        cosine, sine = pivot * inverse, e * inverse
        pivot = unscaled * inverse
        diagonal[i + 1] = carried + (d - cosine * pivot)
        if step:
            log[2 * done] = cosine
            log[2 * done + 1] = sine
    off[low] = sine * pivot
    diagonal[low] = cosine * pivot + shift


@shared
def diagonalise(
    diagonal: Values, off: Values, p: int, log: Values, capacity: int, sweeps: Values
) -> int:
    """Replace `diagonal` by the eigenvalues, in no order, or by NaN without convergence.

    With a `capacity` above zero, `log` gets the rotations and `sweeps[i]` the number of sweeps
    that ended at i. Returns the length of the log.
    """
    step = 2 if capacity else 0
    used = 0
    for low in range(p - 1):
        count = 0
        coupled = _is_coupled(diagonal, off, low)
        while any_item(coupled):
            if count == _MAX_SWEEPS or used + step * (p - 1 - low) > capacity:
                diagonal[low] = select(coupled, math.nan, diagonal[low])
                break
            # An item that is done here spends the sweep on its next eigenvalue.
            found = diagonal[low]
            off[low] = select(coupled, off[low], 0.0)
            ahead = min(low + 1, p - 2)
            shift = _wilkinson_shift(
                select(coupled, found, diagonal[ahead]),
                select(coupled, diagonal[low + 1], diagonal[ahead + 1]),
                select(coupled, off[low], off[ahead]),
            )
            _sweep(diagonal, off, low, p, shift, log[used:], step)
            diagonal[low] = select(coupled, diagonal[low], found)
            used += step * (p - 1 - low)
            count += 1
            coupled = _is_coupled(diagonal, off, low)
        sweeps[low] = count
    return used


@shared
def replay(log: Values, used: int, sweeps: Values, p: int, vectors: Values, count: int) -> None:
    """Turn axes, stored one after another in `vectors`, into the eigenvectors at their places."""
    for low in range(p - 2, -1, -1):
        for _ in range(int(sweeps[low])):
            for index in range(count):
                vector = vectors[index * p + low :]
                carried = vector[0]
                for i in range(p - 1 - low):
                    cosine, sine = log[used - 2 * i - 2], log[used - 2 * i - 1]
                    following = vector[i + 1]
                    vector[i] = cosine * carried + sine * following
                    carried = cosine * following - sine * carried
                vector[p - 1 - low] = carried
            used -= 2 * (p - 1 - low)
