"""Covariance matrices that the caller has computed."""

from collections.abc import Iterator
from typing import Any

from batchpca.arguments import check_counts
from batchpca.arrays import Stack, as_real_array
from batchpca.batches.base import Batch, Part
from batchpca.batches.stack import stack_part
from batchpca.numerics.tile import Options
from batchpca.origin import origin_of

_EQUAL_VARIANCES = 1.001


class Covariances(Batch):
    def __init__(self, C: Any, n_samples: Any) -> None:
        self.sample = array = as_real_array(C, "C")
        if array.ndim < 2 or array.shape[-1] != array.shape[-2] or not array.shape[-1]:
            raise ValueError(
                f"C has shape {array.shape}; covariance matrices must be (..., p, p), "
                "with p at least 1."
            )
        self._stack = Stack(array, 2)
        self.shape, self.dtype, self.n_features = self._stack.shape, array.dtype, array.shape[-1]
        self.origin = origin_of(C, array)
        if n_samples is not None:
            self.n_samples = check_counts(n_samples, "n_samples", self.shape)

    def is_correlation(self) -> bool:
        with self.origin.working():
            variances = self.sample.diagonal(0, -2, -1).astype(float)
            return not (variances.max(axis=-1) > _EQUAL_VARIANCES * variances.min(axis=-1)).any()

    def parts(self, options: Options) -> Iterator[Part]:
        part = stack_part(self._stack)
        part.has_rows = False
        yield part

    def _set_weights(self, weights: Any, omit_nan: bool) -> bool:
        name = 'nan_policy="omit"' if weights is None else "weights"
        raise ValueError(f"{name} applies to rows, and covariance matrices have none.")

    def __repr__(self) -> str:
        return f"covariances(shape={self.shape}, n_features={self.n_features})"


def covariances(C: Any, n_samples: Any = None) -> Batch:
    """Mark an array as covariance matrices, for `spectrum` and `pca`.

    The matrices are used as they are: `center` and `ddof` have no effect, and the mean is zero.

    Parameters
    ----------
    C : array, shape (..., p, p)
        Symmetric positive semi-definite matrices. They are not copied.
    n_samples : int or integer array, shape (...), optional
        The number of rows behind each matrix, which the result reports.

    Examples
    --------
    >>> import batchpca as bp
    >>> bp.spectrum(bp.covariances([[2.0, 1.0], [1.0, 2.0]]))
    array([3., 1.])
    """
    return Covariances(C, n_samples)
