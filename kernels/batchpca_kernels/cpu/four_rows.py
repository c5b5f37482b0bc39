"""Products of four neighbouring rows with axes, which they load once between them."""

from typing import Any

import numpy as np

from batchpca_kernels.common.ops import Value, Values
from batchpca_kernels.common.products import add_multiple
from batchpca_kernels.cpu.compiler import inlined
from batchpca_kernels.cpu.vector import repeated


@inlined
def dots(rows: Values, origin: Values, axis: Values, length: int) -> Any:
    """Return each row, less `origin`, times `axis`."""
    s0 = s1 = s2 = s3 = repeated(0.0)
    for j in range(length):
        entry, zero = axis[j], origin[j]
        s0 += (rows[j] - zero) * entry
        s1 += (rows[length + j] - zero) * entry
        s2 += (rows[2 * length + j] - zero) * entry
        s3 += (rows[3 * length + j] - zero) * entry
    return s0, s1, s2, s3


@inlined
def paired_dots(rows: Values, axes: Values, length: int) -> Any:
    """Return each row times the first of the `axes`, and then times the second."""
    zero = repeated(0.0)
    first = second = (zero, zero, zero, zero)
    for j in range(length):
        row = rows[j], rows[length + j], rows[2 * length + j], rows[3 * length + j]
        first, second = (
            add_multiple(first, axes[j], row),
            add_multiple(second, axes[length + j], row),
        )
    return first, second


@inlined
def subtract_combinations(rows: Values, axes: Values, k: int, length: int, scores: Any) -> None:
    """Subtract from each row its k `scores` times the `axes`."""
    for j in range(length):
        r0, r1, r2, r3 = rows[j], rows[length + j], rows[2 * length + j], rows[3 * length + j]
        for c in range(k):
            entry = axes[c * length + j]
            r0, r1 = r0 - scores[np.uint64(c)] * entry, r1 - scores[np.uint64(k + c)] * entry
            r2 -= scores[np.uint64(2 * k + c)] * entry
            r3 -= scores[np.uint64(3 * k + c)] * entry
        rows[j], rows[length + j], rows[2 * length + j], rows[3 * length + j] = r0, r1, r2, r3


@inlined
def squares(values: Values, factors: Values, length: int) -> Value:
    """Return the sum of the squares of one row times `factors`."""
    total = repeated(0.0)
    for j in range(length):
        value = values[j] * factors[j]
        total += value * value
    return total
