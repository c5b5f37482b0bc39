"""The dot products of all pairs of vectors, in blocks that fill the registers."""

from typing import Any

from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import Value, Values, filled
from batchpca_kernels.cpu.compiler import helper, inlined

_BLOCK = 4


def padded(count: int) -> int:
    """Return how many vectors `add_products` reads when it is given `count`."""
    return count + -count % _BLOCK


@inlined
def _add_multiple(sums: Any, factor: Value, row: Any) -> Any:
    return (
        sums[0] + factor * row[0],
        sums[1] + factor * row[1],
        sums[2] + factor * row[2],
        sums[3] + factor * row[3],
    )


@inlined
def _block(left: Values, right: Values, pitch: int, length: int) -> Any:
    zero = filled(left[0], 0.0)
    s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
    for r in range(length):
        row = (right[r], right[pitch + r], right[2 * pitch + r], right[3 * pitch + r])
        s0 = _add_multiple(s0, left[r], row)
        s1 = _add_multiple(s1, left[pitch + r], row)
        s2 = _add_multiple(s2, left[2 * pitch + r], row)
        s3 = _add_multiple(s3, left[3 * pitch + r], row)
    return s0, s1, s2, s3


@inlined
def _store(sums: Any, width: int, packed: Values, i: int, j: int, count: int, add: bool) -> None:
    if i < count:
        target = packed[row_start(i) + j :]
        for column in range(width):
            target[column] = target[column] + sums[column] if add else sums[column]


@helper
def add_products(
    vectors: Values, pitch: int, count: int, length: int, packed: Values, add: bool
) -> None:
    """Store in `packed`, or `add` to it, the products of `count` vectors that lie `pitch` apart."""
    for i in range(0, count, _BLOCK):
        left = vectors[i * pitch :]
        for j in range(0, i, _BLOCK):
            s0, s1, s2, s3 = _block(left, vectors[j * pitch :], pitch, length)
            _store(s0, 4, packed, i, j, count, add)
            _store(s1, 4, packed, i + 1, j, count, add)
            _store(s2, 4, packed, i + 2, j, count, add)
            _store(s3, 4, packed, i + 3, j, count, add)
        # The compiler drops the sums above the diagonal, which are never stored.
        s0, s1, s2, s3 = _block(left, left, pitch, length)
        _store(s0, 1, packed, i, i, count, add)
        _store(s1, 2, packed, i + 1, i, count, add)
        _store(s2, 3, packed, i + 2, i, count, add)
        _store(s3, 4, packed, i + 3, i, count, add)
