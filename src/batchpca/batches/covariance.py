"""Covariance matrices that the caller has computed."""

from typing import Any

from batchpca.arguments import check_counts
from batchpca.batches.base import Batch
from batchpca.batches.stack import TableStack


class Covariances(TableStack):
    has_rows = False

    def __init__(self, matrices: Any, n_samples: Any) -> None:
        super().__init__(matrices, "C")
        self.n_samples = (
            None if n_samples is None else check_counts(n_samples, "n_samples", self.shape)
        )

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) < 2 or shape[-1] != shape[-2] or not shape[-1]:
            raise ValueError(
                f"C has shape {shape}; covariance matrices must be (..., p, p), with p at least 1."
            )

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
