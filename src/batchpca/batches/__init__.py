"""The kinds of batch. A batch says which rows go into each PCA."""

from typing import Any

import numpy as np

from batchpca.batches.base import Batch
from batchpca.batches.sparse import sparse_batch
from batchpca.batches.stack import TableStack
from batchpca.batches.table_list import TableList
from batchpca.inputs import is_list_of, is_sparse


def as_batch(data: Any) -> Batch:
    if type(data) is np.ndarray:
        return TableStack(data)
    if isinstance(data, Batch):
        return data
    if hasattr(type(data), "as_batch"):
        return data.as_batch()  # type: ignore[no-any-return]
    if is_sparse(data):
        return sparse_batch(data)
    if is_list_of(data, 2):
        tables = TableList(data)
        if not tables.n_features:
            raise ValueError("data[0] has no columns; a table needs at least one feature.")
        return tables
    if isinstance(data, list | tuple) and not data:
        raise ValueError(
            "data is an empty list, which does not say how many features there are; "
            "pass np.empty((0, n, p)) for an empty batch."
        )
    return TableStack(data)
