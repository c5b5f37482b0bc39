"""The dot products of all pairs of vectors, in blocks that fill the registers."""

from typing import Any

from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import Values
from batchpca_kernels.common.products import BLOCK, block_products
from batchpca_kernels.cpu.compiler import helper, inlined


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
    for i in range(0, count, BLOCK):
        left = vectors[i * pitch :]
        for j in range(0, i, BLOCK):
            s0, s1, s2, s3 = block_products(left, vectors[j * pitch :], pitch, length)
            _store(s0, 4, packed, i, j, count, add)
            _store(s1, 4, packed, i + 1, j, count, add)
            _store(s2, 4, packed, i + 2, j, count, add)
            _store(s3, 4, packed, i + 3, j, count, add)
        # The compiler drops the sums above the diagonal, which are never stored.
        s0, s1, s2, s3 = block_products(left, left, pitch, length)
        _store(s0, 1, packed, i, i, count, add)
        _store(s1, 2, packed, i + 1, i, count, add)
        _store(s2, 3, packed, i + 2, i, count, add)
        _store(s3, 4, packed, i + 3, i, count, add)
