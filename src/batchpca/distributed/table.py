"""One table in chunks of rows, reduced through a tree of `Moments`."""

import copy
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import dask
import numpy as np

from batchpca import memory
from batchpca.accumulator import Moments, check_room
from batchpca.arrays import Array, move
from batchpca.availability import require_cupy
from batchpca.backends.dispatch import requested_backend
from batchpca.batches.summarised import not_finite
from batchpca.distributed.graphs import beside, shown, whole
from batchpca.status import InvalidInputError
from batchpca.threads import as_one_task

_FAN_IN = 8
# Progress is counted at the first level of the tree that has no more tasks than this.
_MOST_KEPT = 128


def _chunk_moments(
    chunk: Array, weights: Array, nan_policy: str, backend: str, number: int, start: float
) -> Any:
    """Return a chunk's moments or, so that the first bad chunk is the one named, its error."""
    with as_one_task():
        try:
            if backend == "cuda" and isinstance(chunk, np.ndarray):
                moments = Moments().update(
                    move(chunk, require_cupy()), weights, nan_policy=nan_policy
                )
                # A copy is on the host, where the result belongs.
                return copy.copy(moments)
            # Adding sums a small chunk here, in the task.
            return Moments() + Moments().update(chunk, weights, nan_policy=nan_policy)
        except InvalidInputError as error:
            first_row = "" if math.isnan(start) else f", which starts at row {start:,.0f}"
            return InvalidInputError(
                (), error.status, 1, 1, f"{error.where} of chunk {number}{first_row}"
            )


def _merge(parts: list[Any]) -> Any:
    errors = [part for part in parts if isinstance(part, InvalidInputError)]
    return errors[0] if errors else functools.reduce(operator.add, parts)


def _merged(tasks: list[Any], most: int) -> list[Any]:
    merge = dask.delayed(_merge, pure=True)
    while len(tasks) > most:
        tasks = [merge(tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
    return tasks


def solve(verb: Callable[..., Any], data: Any, options: dict[str, Any]) -> Any:
    if data.ndim < 2 or math.isnan(data.shape[1]):
        raise ValueError(f"data has shape {data.shape}; it must be (..., n, p), with a known p.")
    (n, p), weights = data.shape, options["weights"]
    if n < p:
        # Its moments would be larger than the table.
        what = "A Dask table with fewer rows than features"
        memory.require(data.nbytes, what, "save it, and pass a memory map")
        table, weights = dask.compute(*shown(data), weights)
        return verb(table, **options | {"weights": weights})
    # An empty batch checks the arguments before the work starts.
    rows = max(p, 2) if math.isnan(n) else n
    verb(np.empty((0, rows, p), data.dtype), **options | {"weights": None, "backend": "cpu"})
    backend = requested_backend(options["backend"])
    check_room(p)
    if weights is not None and math.isnan(n):
        raise ValueError("weights need known chunk sizes; call data.compute_chunk_sizes() first.")

    data = whole(data, 1)
    chunks, starts = data.to_delayed().ravel(), np.cumsum([0, *data.chunks[0]]).tolist()
    each = [None] * len(chunks)
    if weights is not None:
        each = beside(weights, "weights", data.chunks[:1], (n,)).to_delayed()
    summarise = dask.delayed(_chunk_moments, pure=True)
    tasks = [
        summarise(chunk, own, options["nan_policy"], backend, number, starts[number])
        for number, (chunk, own) in enumerate(zip(chunks, each, strict=True))
    ]
    # A cluster keeps these only while they are referred to.
    kept = list(shown(*_merged(tasks, _MOST_KEPT)))
    moments = _merged(kept, 1)[0].compute()
    if isinstance(moments, InvalidInputError):
        if options["on_invalid"] == "raise":
            raise moments
        moments = not_finite(rows, p, data.dtype)
    return verb(moments, **options | {"weights": None, "nan_policy": "raise"})
