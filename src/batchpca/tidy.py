"""A result as a data frame."""

import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from batchpca import libraries
from batchpca.arrays import Array
from batchpca.frames import Heading

PER_COMPONENT = ("explained_variance", "explained_variance_ratio", "cumulative_ratio")
_PER_ITEM = ("noise_variance", "total_variance", "n_samples")

Columns = list[tuple[Hashable, Any]]


def default_names(p: int) -> list[str]:
    return [f"x{i}" for i in range(p)]


def tidy_frame(
    fields: dict[str, Array], shape: tuple[int, ...], index: Any, heading: Heading | None, per: str
) -> Any:
    """Return a row `per` component, item or feature, from a result's arrays on the host."""
    count = math.prod(shape)
    flat = {name: a.reshape(count, *a.shape[len(shape) :]) for name, a in fields.items()}
    names: Iterable[Hashable] = ()
    if "components" in flat:
        names = heading.names if heading else default_names(flat["components"].shape[-1])
    if per == "feature":
        items, columns = _features(flat, list(names))
    else:
        items, columns = _components(flat) if per == "component" else _items(flat)
        columns += [(name, flat[name].take(items)) for name in _PER_ITEM if name in flat]
        columns.append(("valid", (flat["status"] == 0).take(items)))
    loadings = np.empty((len(items), 0))
    if per == "component" and "components" in flat:
        loadings = _of_kept(flat, "components", items, columns[0][1])
    labels = _labels(shape, index, heading.title if heading else None, items)
    # The result's own names stay as they are; a label or a feature gives way.
    features = list(names)[: loadings.shape[1]]
    titles = _unique([name for name, _ in columns] + features + [name for name, _ in labels])
    own = len(columns) + len(features)
    leading = zip(titles[own:] + titles[: len(columns)], labels + columns, strict=True)
    return libraries.make_frame(
        {title: values for title, (_, values) in leading},
        titles[len(columns) : own],
        loadings,
        heading.library if heading else "pandas",
    )


def _of_kept(flat: dict[str, Array], name: str, items: Array, numbers: Array) -> Array:
    """Return the entries for components numbered from 1. Component 0 explains nothing."""
    array = flat[name]
    if array.shape[1] and len(items) == len(array) * array.shape[1] and numbers.all():
        return array.reshape(-1, *array.shape[2:]).copy()
    if array.shape[1]:
        places = items * array.shape[1] + np.maximum(numbers - 1, 0)
        return array.reshape(-1, *array.shape[2:]).take(places, axis=0)
    nothing = np.zeros((len(items), *array.shape[2:]), array.dtype)
    nothing[flat["status"][items] != 0] = np.nan
    return nothing


def _components(flat: dict[str, Array]) -> tuple[Array, Columns]:
    # An item that keeps nothing still gets a row.
    kept = flat["n_components"]
    lengths = np.maximum(kept, 1)
    items = np.repeat(np.arange(len(kept)), lengths)
    numbers = np.arange(len(items)) - (lengths.cumsum() - lengths - (kept > 0)).take(items)
    metrics = [(name, _of_kept(flat, name, items, numbers)) for name in PER_COMPONENT]
    return items, [("component", numbers), *metrics]


def _items(flat: dict[str, Array]) -> tuple[Array, Columns]:
    kept = flat["n_components"]
    items = np.arange(len(kept))
    reached = _of_kept(flat, "cumulative_ratio", items, kept)
    return items, [("n_components", kept[items]), ("cumulative_ratio", reached)]


def _features(flat: dict[str, Array], names: list[Hashable]) -> tuple[Array, Columns]:
    count, k, p = flat["components"].shape
    columns: Columns = [("feature", names * count)]
    columns += [(name, flat[name].flatten()) for name in ("mean", "scale")]
    columns += [(f"PC{c + 1}", flat["components"][:, c].flatten()) for c in range(k)]
    return np.repeat(np.arange(count), p), columns


def _labels(shape: tuple[int, ...], index: Any, name: Hashable, items: Array) -> Columns:
    if index is None:
        if len(shape) < 2:
            return [("item", items)] * len(shape)
        return [(f"item_{axis}", at) for axis, at in enumerate(np.unravel_index(items, shape))]
    name = "index" if name is None else name
    if not shape:
        is_numpy = isinstance(index, np.generic)
        return [(name, np.full(len(items), index) if is_numpy else [index] * len(items))]
    labels = libraries.take(index.ravel() if len(shape) > 1 else index, items)
    if libraries.is_pandas(labels, "MultiIndex"):
        return list(labels.to_frame(index=False, allow_duplicates=True).items())
    return [(name, labels)]


def _unique(names: list[Hashable]) -> list[Hashable]:
    unique: dict[Hashable, None] = {}
    for name in names:
        while name in unique:
            name = f"{name}_"
        unique[name] = None
    return list(unique)
