"""Covariance matrices that the caller has computed."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from batchpca.arguments import check_counts
from batchpca.arrays import Array, Stack
from batchpca.batches.base import Batch, Part
from batchpca.batches.stack import stack_part
from batchpca.frames import Heading, Names, places_of
from batchpca.libraries import may_be_frame
from batchpca.numerics.tile import Options
from batchpca.origin import Origin, read_array

_EQUAL_VARIANCES = 1.001


def _read_matrices(C: Any) -> tuple[Array, Origin]:
    if type(C) is np.ndarray:
        return read_array(C, "C")
    if not isinstance(C, list | tuple) or not any(map(may_be_frame, C)):
        array, origin = read_array(C, "C")
        return _in_order(array, origin.heading, origin.names, "C"), origin
    read = [read_array(matrix, f"C[{i}]") for i, matrix in enumerate(C)]
    first = next((origin for _, origin in read if origin.heading), read[0][1])
    for i, (array, _) in enumerate(read):
        if array.shape != read[0][0].shape:
            raise ValueError(f"C[{i}] has shape {array.shape}, but C[0] has {read[0][0].shape}.")
    matrices = [
        _in_order(array, origin.heading, first.names, f"C[{i}]")
        for i, (array, origin) in enumerate(read)
    ]
    return np.stack(matrices), first


def _in_order(matrix: Array, heading: Heading | None, names: Names | None, name: str) -> Array:
    """Put a square frame's rows and columns in the order of `names`.

    Its rows go with its columns, unless an index gives them the same names in another order.
    """
    if not heading or not names or len(matrix) != len(heading.names):
        return matrix
    labels = () if heading.rows is None else tuple(heading.rows.tolist())
    columns = places_of(names, heading.names, name)
    rows = places_of(names, labels, name) if set(labels) == set(names) else columns
    matrix = matrix[rows] if rows else matrix
    return matrix[:, columns] if columns else matrix


class Covariances(Batch):
    def __init__(self, C: Any, n_samples: Any) -> None:
        array, self.origin = _read_matrices(C)
        if array.ndim < 2 or array.shape[-1] != array.shape[-2] or not array.shape[-1]:
            raise ValueError(
                f"C has shape {array.shape}; covariance matrices must be (..., p, p), "
                "with p at least 1."
            )
        self.sample, self._stack = array, Stack(array, 2)
        self.shape, self.dtype, self.n_features = self._stack.shape, array.dtype, array.shape[-1]
        if n_samples is not None:
            self.n_samples = check_counts(n_samples, "n_samples", self.shape)

    def is_correlation(self) -> bool:
        with self.origin.working():
            variances = self.sample.diagonal(0, -2, -1).astype(float)
            return not (variances.max(axis=-1) > _EQUAL_VARIANCES * variances.min(axis=-1)).any()

    def parts(self, options: Options) -> Iterable[Part]:
        part = stack_part(self._stack)
        part.has_rows = False
        return [part]

    def _layout(self) -> Hashable:
        return self._stack.is_flat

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
    C : array of shape (..., p, p), data frame, or list of data frames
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
