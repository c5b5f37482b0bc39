"""A stack of tables in chunks along the batch, each solved where it lies."""

import functools
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from batchpca import decomposition
from batchpca.arguments import is_integer, seed_from
from batchpca.arrays import Array
from batchpca.backends.dispatch import requested_backend
from batchpca.distributed.graphs import axis_names, beside, meta_like, over_blocks, shown, whole
from batchpca.distributed.result import DistributedPCA
from batchpca.status import InvalidInputError
from batchpca.threads import as_one_task


def _solve_chunk(
    verb: Callable[..., Any],
    options: dict[str, Any],
    names: list[str],
    tables: Array,
    places: Array,
    *arrays: Array,
) -> Any:
    """`places` holds each item's index in the whole batch, and `arrays` the options `names`."""
    with as_one_task():
        try:
            return verb(tables, **options | dict(zip(names, arrays, strict=True)))
        except InvalidInputError as error:
            item = tuple(map(int, places[error.item]))
            raise InvalidInputError(
                item, error.status, error.count, places[..., 0].size, "counted in its chunk"
            ) from None


def _over_chunks(
    verb: Callable[..., Any], data: Any, options: dict[str, Any], tail: str, **keywords: Any
) -> Any:
    """Return the Dask array of what `verb` gives, with the axes `tail` after the batch's."""
    shape, axes = data.shape[:-2], axis_names(data.ndim - 2)
    places = da.indices(shape, chunks=data.chunks[:-2]).rechunk({0: -1})
    names, arguments = [], [data, (*axes, "n", "p"), da.moveaxis(places, 0, -1), (*axes, "axis")]
    if options["weights"] is not None:
        names.append("weights")
        rows = data.shape[:-1]
        arguments += [
            beside(options["weights"], "weights", data.chunks[:-1], rows, rows[-1:]),
            (*axes, "n"),
        ]
    if np.ndim(options.get("n_components", 0)):
        names.append("n_components")
        arguments += [
            beside(options["n_components"], "n_components", data.chunks[:-2], shape),
            axes,
        ]
    solve = functools.partial(_solve_chunk, verb, options | dict.fromkeys(names), names)
    (chunks,) = shown(over_blocks(solve, (*axes, *tail), *arguments, token="batchpca", **keywords))
    return chunks


def _template(verb: Callable[..., Any], data: Any, options: dict[str, Any]) -> Any:
    """Solve an empty batch, which checks the arguments and shows the results' dtypes."""
    if np.isnan(data.shape).any():
        raise ValueError("data has chunks of unknown size; call data.compute_chunk_sizes() first.")
    requested_backend(options["backend"])
    weights = None if options["weights"] is None else np.broadcast_to(1.0, data.shape[-2])
    empty = np.empty((0, *data.shape[-2:]), data.dtype)
    return verb(empty, **options | {"weights": weights, "backend": "cpu"})


def spectrum(data: Any, options: dict[str, Any]) -> Any:
    dtype = _template(decomposition.spectrum, data, options).dtype
    meta = meta_like(data._meta, dtype, data.ndim - 1)
    return _over_chunks(decomposition.spectrum, whole(data, 2), options, "p", meta=meta)


def pca(data: Any, n_components: Any, options: dict[str, Any]) -> DistributedPCA:
    if options["rng"] is not None:
        # Every chunk must draw the same.
        options = options | {"rng": seed_from(options["rng"])}
    shared = None if np.ndim(n_components) else n_components
    template = _template(decomposition.pca, data, options | {"n_components": shared})
    is_count = is_integer(n_components) and n_components > 0
    width = int(n_components) if is_count else min(data.shape[-2:])
    meta, options = (
        np.empty((0,) * (data.ndim - 2), object),
        options | {"n_components": n_components},
    )
    results = _over_chunks(decomposition.pca, whole(data, 2), options, "", meta=meta)
    return DistributedPCA(results, template, width, data._meta)
