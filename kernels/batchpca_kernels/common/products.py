"""The dot products of four vectors with four others, which fill the registers."""

from typing import Any

from batchpca_kernels.common.ops import Value, Values, filled, shared_inline

BLOCK = 4


def padded(count: int) -> int:
    """Return the number of vectors in the blocks that cover `count`."""
    return count + -count % BLOCK


@shared_inline
def add_multiple(sums: Any, factor: Value, row: Any) -> Any:
    return (
        sums[0] + factor * row[0],
        sums[1] + factor * row[1],
        sums[2] + factor * row[2],
        sums[3] + factor * row[3],
    )


@shared_inline
def block_products(left: Values, right: Values, pitch: int, length: int) -> Any:
    """Return four rows of four products, of vectors that lie `pitch` apart."""
    zero = filled(left[0], 0.0)
    s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
    for r in range(length):
        row = (right[r], right[pitch + r], right[2 * pitch + r], right[3 * pitch + r])
        s0 = add_multiple(s0, left[r], row)
        s1 = add_multiple(s1, left[pitch + r], row)
        s2 = add_multiple(s2, left[2 * pitch + r], row)
        s3 = add_multiple(s3, left[3 * pitch + r], row)
    return s0, s1, s2, s3
