"""The PCAs of a Dask stack, which stay with their chunks."""

import functools
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from batchpca.arrays import Array, namespace, put
from batchpca.distributed.graphs import axis_names, meta_like, over_blocks, whole
from batchpca.origin import origin_of
from batchpca.precision import natural_dtype
from batchpca.results import PCAResult, fields_of
from batchpca.threads import as_one_task

_ARRAYS = (
    *("explained_variance", "explained_variance_ratio", "cumulative_ratio", "noise_variance"),
    *("total_variance", "n_components", "status", "valid", "n_samples"),
    *("components", "mean", "scale", "eigenvalues"),
)


def _widened(array: Array, axis: int, width: int, valid: Array, repeats: bool = False) -> Array:
    """Pad the components' `axis`, as a result does where k differs by item."""
    own, before = array.shape[axis], (slice(None),) * axis
    if own == width:
        return array
    padded = namespace(array).zeros(
        (*array.shape[:axis], width, *array.shape[axis + 1 :]), array.dtype
    )
    padded[(*before, slice(own))] = array
    if repeats and own:
        padded[..., own:] = array[..., -1:]
    put(padded, np.nan, ~valid.reshape(*valid.shape, *[1] * (array.ndim - valid.ndim)))
    return padded


def _field(name: str, width: int, result: PCAResult) -> Array:
    array = getattr(result, name)
    if name not in PCAResult._PER_COMPONENT or array is None:
        return array
    return _widened(array, len(result.shape), width, result.valid, name == "cumulative_ratio")


def _applied(
    method: str, width: int, options: dict[str, Any], result: PCAResult, rows: Array
) -> Array:
    if method == "inverse_transform":
        rows = rows[..., : result.components.shape[-2]]
    with as_one_task():
        found = getattr(result, method)(rows, **options)
    return _widened(found, found.ndim - 1, width, result.valid) if method == "transform" else found


def _joined(grid: Any, axis: int = 0) -> Array:
    """Join nested lists of arrays along their leading axes."""
    if not isinstance(grid, list):
        return grid
    parts = [_joined(part, axis + 1) for part in grid]
    return namespace(parts[0]).concatenate(parts, axis=axis)


class DistributedPCA:
    """Like a `PCAResult`, with Dask arrays for its attributes and for what its methods return.

    Where k depends on the item, they are as wide as k can be. `persist` solves the chunks once and
    keeps the results on the workers, and `compute` brings them here as a `PCAResult`.
    """

    def __init__(self, results: Any, template: PCAResult, width: int, meta: Array) -> None:
        self._results, self._template, self._width, self._meta = results, template, width, meta
        self.shape: tuple[int, ...] = results.shape
        self._axes = axis_names(results.ndim)

    def __repr__(self) -> str:
        return f"DistributedPCA(shape={self.shape}, chunks={self._results.npartitions})"

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_ARRAYS]

    def __getattr__(self, name: str) -> Any:
        if name not in _ARRAYS:
            raise AttributeError(f"A distributed result has no {name!r}; call compute() first.")
        example = getattr(self._template, name)
        if example is None:
            return None
        sizes = dict(zip("ab", example.shape[1:], strict=False))
        if name in PCAResult._PER_COMPONENT:
            sizes["a"] = self._width
        return self._blockwise(
            functools.partial(_field, name, self._width), sizes, example.dtype, name
        )

    def _blockwise(
        self, function: Any, sizes: dict[str, int], dtype: Any, name: str, *rows: Any
    ) -> Any:
        axes = (*self._axes, *("m",) * bool(rows), *sizes)
        meta = meta_like(self._meta, dtype, len(axes))
        return over_blocks(
            function,
            axes,
            self._results,
            self._axes,
            *rows,
            new_axes=sizes,
            meta=meta,
            token=name,
            align_arrays=False,
        )

    def persist(self, **options: Any) -> Self:
        return type(self)(self._results.persist(**options), self._template, self._width, self._meta)

    def compute(self, **options: Any) -> PCAResult:
        tasks = self._results.to_delayed()
        results = dask.compute(*tasks.ravel(), **options)
        width = max(result.components.shape[-2] for result in results)
        fields = fields_of(results[0])
        for name, value in fields.items():
            if hasattr(value, "shape"):
                grid = np.fromiter((_field(name, width, result) for result in results), object)
                fields[name] = _joined(grid.reshape(tasks.shape).tolist())
        return PCAResult(origin_of(None, fields["status"]), fields)

    def _apply(self, method: str, rows: Any, columns: int | None, **options: Any) -> Any:
        rows = da.asarray(rows)
        expected = self._width if method == "inverse_transform" else self._template.mean.shape[-1]
        if rows.ndim < 2 or rows.shape[:-2] not in ((), self.shape) or rows.shape[-1] != expected:
            raise ValueError(
                f"The rows have shape {rows.shape}; they must be (m, {expected}) for all items, "
                f"or that for each item of the shape {self.shape}."
            )
        if rows.ndim > 2:
            rows = rows.rechunk((*self._results.chunks, rows.chunks[-2], -1))
        dtype = np.promote_types(natural_dtype(rows.dtype), self._template.components.dtype)
        function = functools.partial(_applied, method, self._width, options)
        sizes, axes = {} if columns is None else {"a": columns}, self._axes[: rows.ndim - 2]
        return self._blockwise(function, sizes, dtype, method, whole(rows, 1), (*axes, "m", "p"))

    def transform(self, X: Any, whiten: bool = False) -> Any:
        return self._apply("transform", X, self._width, whiten=whiten)

    def inverse_transform(self, Z: Any) -> Any:
        return self._apply("inverse_transform", Z, self._template.mean.shape[-1])

    def reconstruction_error(self, X: Any) -> Any:
        return self._apply("reconstruction_error", X, None)

    def score_samples(self, X: Any) -> Any:
        return self._apply("score_samples", X, None)
