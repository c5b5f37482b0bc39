"""What the ways of using Dask share."""

import contextlib
import functools
import math
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback

from batchpca import progress
from batchpca.arrays import Array, namespace
from batchpca.foreign import is_on_device


def whole(data: Any, axes: int) -> Any:
    """Return `data` with each of its last `axes` in one chunk."""
    if all(len(chunks) == 1 for chunks in data.chunks[-axes:]):
        return data
    first = data.ndim - axes
    known = {axis: "auto" for axis in range(first) if not math.isnan(data.shape[axis])}
    return data.rechunk(known | dict.fromkeys(range(first, data.ndim), -1))


def beside(values: Any, name: str, chunks: Any, *shapes: tuple[int, ...]) -> Any:
    """Return numbers of one of `shapes` as a Dask array of the first, in the data's `chunks`."""
    values = da.asarray(values)
    if values.shape not in shapes:
        allowed = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(f"{name} has shape {values.shape}; it must be {allowed}.")
    return da.broadcast_to(values, shapes[0]).rechunk(chunks)


def over_blocks(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Do what `da.blockwise` does, where each axis that goes away is one chunk, with no copy."""
    return da.blockwise(functools.partial(_unnested, function), *arguments, **keywords)


def _unnested(function: Any, *blocks: Any) -> Any:
    while any(isinstance(block, list) for block in blocks):
        blocks = tuple(block[0] if isinstance(block, list) else block for block in blocks)
    return function(*blocks)


def axis_names(count: int) -> tuple[str, ...]:
    return tuple(f"batch {axis}" for axis in range(count))


def meta_like(meta: Array, dtype: Any, ndim: int) -> Array:
    """Return the empty array by which Dask knows whether chunks are NumPy's or CuPy's."""
    return (namespace(meta) if is_on_device(meta) else np).empty((0,) * ndim, dtype)


def shown(*collections: Any) -> Any:
    """If progress is being shown, compute the collections now, and keep them where they are."""
    if not progress.is_shown():
        return collections
    with contextlib.ExitStack() as contexts:
        advances = []

        def start(graph: Any, state: Any) -> None:
            tasks = len(state["ready"]) + len(state["waiting"])
            advances.append(contexts.enter_context(progress.loop(tasks)))

        # Only the local schedulers call back; a cluster returns at once, with futures. Dask's
        # global callbacks would also reach what other threads compute.
        own = (None, start, None, lambda *task: advances[-1](1), None)
        collections = dask.persist(*collections, callbacks=[own, *Callback.active])
    if not advances:
        from distributed import as_completed, futures_of

        futures = futures_of(collections)
        try:
            with progress.loop(len(futures)) as advance:
                for _ in as_completed(futures):
                    advance(1)
        except BaseException:
            # A traceback keeps the futures, and so the cluster at work.
            futures[0].client.cancel(futures)
            raise
    return collections
