"""Dask arrays: one table through a tree of `Moments`, and a stack chunk by chunk."""

import functools
from typing import Any

from batchpca import decomposition
from batchpca.distributed import stack, table
from batchpca.distributed.rows import project

__all__ = ["pca", "project", "spectrum"]


def spectrum(data: Any, options: dict[str, Any]) -> Any:
    if data.ndim > 2:
        return stack.spectrum(data, options)
    return table.solve(decomposition.spectrum, data, options)


def pca(data: Any, n_components: Any, options: dict[str, Any]) -> Any:
    if data.ndim > 2:
        return stack.pca(data, n_components, options)
    return table.solve(
        functools.partial(decomposition.pca, n_components=n_components), data, options
    )
