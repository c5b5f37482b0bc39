"""A result's methods on rows that are a Dask array."""

from typing import Any

import dask
import numpy as np

from batchpca.arrays import Array
from batchpca.distributed.graphs import axis_names, meta_like, over_blocks, whole
from batchpca.origin import Origin
from batchpca.projection import Projection
from batchpca.threads import as_one_task


def _project_chunk(projection: Projection, rows: Array) -> Array:
    with as_one_task():
        return projection.apply(rows, Origin())


def project(projection: Projection, rows: Any) -> Any:
    if projection.shape or rows.ndim < 2:
        raise ValueError(
            "Dask rows, (..., m, p), need the result of one table or of a Dask stack; "
            "for any other, call compute() on them."
        )
    example = projection.apply(np.empty((0, rows.shape[-1]), rows.dtype), Origin())
    axes, sizes = axis_names(rows.ndim - 1), dict(zip("a", example.shape[1:], strict=False))
    meta = meta_like(rows._meta, example.dtype, len(axes) + len(sizes))
    # As a task of its own, the model goes to each worker once.
    model = dask.delayed(projection, traverse=False)
    return over_blocks(
        _project_chunk,
        (*axes, *sizes),
        model,
        None,
        whole(rows, 1),
        (*axes, "p"),
        new_axes=sizes,
        meta=meta,
    )
