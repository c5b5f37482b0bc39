"""What the estimator accepts as a table, and refuses with scikit-learn's words."""

import math
import re
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from batchpca.arrays import Array
from batchpca.frames import check_digits

_LONG_NUMBER = re.compile("int64|int128|decimal", re.IGNORECASE)
# With fewer entries, asking whether a frame is sparse takes longer than making it dense.
_SMALL_FRAME = 2**16


def _is_dense_frame(X: Any) -> bool:
    """Whether `X` is a data frame, other than a large one of pandas' sparse columns."""
    if not hasattr(X, "columns") or not hasattr(X, "shape"):
        return False
    return math.prod(X.shape) < _SMALL_FRAME or not hasattr(X, "sparse")


def check_frame_digits(frame: Any, table: Array) -> None:
    """Refuse, as `pca` does, a frame whose exact numbers have lost digits in `table`."""
    if table.dtype.kind != "f" or issparse(table):
        return
    # Arrow keeps its types in a schema, and its names apart from its columns.
    is_arrow = hasattr(frame, "column_names")
    types = list(frame.schema.types if is_arrow else getattr(frame, "dtypes", ()))
    if long := {own for own in set(types) if _LONG_NUMBER.search(str(own))}:
        names = tuple(frame.column_names if is_arrow else frame.columns)
        check_digits(table, [i for i, own in enumerate(types) if own in long], names, "X")


def as_table(X: Any, estimator: Any, least_columns: int = 1) -> Array:
    """Return a 2-D array or sparse matrix of real numbers, without reading its entries."""
    # check_array takes longer than a small PCA, so it sees only what needs converting or refusing.
    # It would also turn integers into floats, which have fewer digits.
    is_dense = _is_dense_frame(X) or isinstance(X, list | tuple | np.memmap)
    table = np.asarray(X) if is_dense else X
    is_table = type(table) is np.ndarray and table.ndim == 2 and table.size
    if is_table and (table.dtype in (np.float64, np.float32) or table.dtype.kind in "iu"):
        return table
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X has masked entries; drop their rows, or impute them.")
    table = check_array(
        X,
        accept_sparse=("csr", "csc"),
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
        ensure_min_features=least_columns,
        estimator=estimator,
        input_name="X",
    )
    return table if issparse(table) else np.asarray(table)
