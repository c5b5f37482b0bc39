"""Orthonormal rows for many small matrices, whose QR factorisations CuPy would loop over."""

from batchpca_kernels.common.householder import orthonormal_row
from batchpca_kernels.cuda.pointers import Pointer
from batchpca_kernels.cuda.runtime import WARP, Array, Stream, covering, cuda, kernel


@kernel()
def _orthonormalise(rows: Pointer, count: int, k: int, p: int, taus: Pointer, out: Pointer) -> None:
    item = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if item < count:
        for c in range(k):
            orthonormal_row(rows[item * k * p :], c, p, taus[item * k :], out[(item * k + c) * p :])


def orthonormalise(stream: Stream, rows: Array) -> Array:
    """Return the Q of contiguous `(b, k, p)` rows of size at most about 1, destroying them."""
    out, taus = stream.xp.empty(rows.shape), stream.xp.empty(rows.shape[:2])
    _orthonormalise(stream, covering(len(rows), WARP), rows, *rows.shape, taus, out)
    return out
