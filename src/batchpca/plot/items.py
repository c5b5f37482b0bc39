"""The items of a batch, side by side."""

import datetime
import math
from typing import Any

import numpy as np

from batchpca.arguments import check_choice
from batchpca.arrays import Array
from batchpca.libraries import is_pandas, time_zone
from batchpca.plot.canvas import (
    LITERAL,
    MOST_MARKERS,
    axes,
    check_type,
    count_components,
    labels_on_host,
    legend_beside,
    marker_for,
    module,
    name_ticks,
    on_host,
)
from batchpca.results import QualityMetrics
from batchpca.tidy import PER_COMPONENT

_PER_ITEM = ("noise_variance", "total_variance", "n_components", "n_samples")
_MOST_LINES = 6
_MOST_NAMED_ITEMS = 25
_MOST_STRETCHES = 4000


def _checked_valid(result: QualityMetrics) -> Array:
    check_type(result, QualityMetrics)
    if not result.shape:
        raise ValueError("result is a single item, and this plot shows a batch; use plot.scree.")
    return on_host(result.valid).ravel()


def _flat(values: Any, result: QualityMetrics) -> Array:
    array = on_host(values)
    return array.reshape(math.prod(result.shape), *array.shape[len(result.shape) :])


def _lines(result: QualityMetrics, metric: Any) -> dict[str, Array]:
    """Return the name and the values of each line."""
    if not isinstance(metric, str):
        if (shape := on_host(metric).shape) != result.shape:
            raise ValueError(f"metric has shape {shape}; it must be {result.shape}, or a name.")
        return {"": _flat(metric, result)}
    known = tuple(name for name in _PER_ITEM if getattr(result, name, None) is not None)
    values = _flat(getattr(result, check_choice(metric, "metric", PER_COMPONENT + known)), result)
    if metric in _PER_ITEM:
        return {"": values}
    kept, width = _flat(result.n_components, result), values.shape[1]
    prefix = "k = " if metric == "cumulative_ratio" else "PC"
    lines = {
        f"{prefix}{c + 1}": np.where(c < kept, values[:, c], np.nan)
        for c in range(min(width, _MOST_LINES))
    }
    if metric == "cumulative_ratio" and width:
        is_fixed = (kept[on_host(result.valid).ravel()] == width).all()
        if len(lines) == _MOST_LINES:
            lines.popitem()
        lines[f"k = {width}" if is_fixed else "all kept"] = values[:, -1]
    return lines


def _as_positions(index: Any, count: int) -> tuple[Array, Any]:
    """Return the items' labels as numbers or dates where they are such, and their time zone."""
    if index is None:
        return np.arange(count), None
    if is_pandas(index, "PeriodIndex"):
        index = index.to_timestamp()
    zone = time_zone(index)
    labels = np.asarray(index, "datetime64[us]") if zone else labels_on_host(index).ravel()
    if len(labels) != count:
        raise ValueError(f"index has {len(labels)} labels, but the result has {count} items.")
    if labels.dtype == object and count and all(isinstance(x, datetime.date) for x in labels):
        if zone := getattr(labels[0], "tzinfo", None):
            labels = np.array([x.astimezone(datetime.UTC).replace(tzinfo=None) for x in labels])
        labels = labels.astype("datetime64[us]")
    return labels, zone


def _extremes(values: Array) -> Array:
    """Return the places that decide how a line looks: each short stretch's lowest and highest."""
    length = -(-len(values) // _MOST_STRETCHES)
    if length <= 2:
        return np.arange(len(values))
    stretches = np.pad(values, (0, -len(values) % length), "edge").reshape(-1, length)
    is_gap = np.isnan(stretches)
    lowest = np.where(is_gap, np.inf, stretches).argmin(axis=1)
    highest = np.where(is_gap, -np.inf, stretches).argmax(axis=1)
    places = np.array([lowest, highest]) + length * np.arange(len(stretches))
    return np.union1d(places, [0, len(values) - 1])


def over_items(
    result: QualityMetrics, metric: Any = "cumulative_ratio", *, index: Any = None, ax: Any = None
) -> Any:
    """Draw a metric for each item of a batch; for windows, that is over time.

    Parameters
    ----------
    result : PCAResult or QualityMetrics
        Invalid items leave gaps.
    metric : str or array of the batch's shape
        "cumulative_ratio", "explained_variance" and "explained_variance_ratio" give a line for
        each component, up to six. "noise_variance", "total_variance", "n_components" and
        "n_samples" give one line.
    index : sequence, optional
        A number, date or name for each item, in place of `result.index`.
    """
    valid, lines = _checked_valid(result), _lines(result, metric)
    index = getattr(result, "index", None) if index is None else index
    labels, zone = _as_positions(index, len(valid))
    is_named, ax = labels.dtype.kind not in "iufM", axes(ax)
    x = np.arange(len(labels)) if is_named else labels
    order = np.argsort(x, kind="stable")
    handles = []
    for name, values in lines.items():
        y = np.where(valid, values, np.nan)[order]
        places = _extremes(y)
        is_drawn = np.pad(~np.isnan(y[places]), 1)
        if len(y) > MOST_MARKERS and not is_named:
            # A line cannot show an item that lies between two gaps.
            style = {"marker": ".", "markevery": ~(is_drawn[:-2] | is_drawn[2:]), "linewidth": 1}
        else:
            style = (marker_for(len(y)) or {"marker": "."}) | {"linestyle": "" if is_named else "-"}
        handles += ax.plot(x[order[places]], y[places], label=name, **style)
    if is_named:
        name_ticks(ax.xaxis, labels, _MOST_NAMED_ITEMS)
    elif labels.dtype.kind == "M":
        locator = module("dates").AutoDateLocator(tz=zone)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(module("dates").ConciseDateFormatter(locator, tz=zone))
    elif labels.dtype.kind != "f":
        ax.xaxis.get_major_locator().set_params(integer=True)
    title = "item" if index is None else getattr(index, "name", None)
    ax.set_xlabel("" if title is None else str(title), **LITERAL)
    if isinstance(metric, str):
        ax.set_ylabel(metric if metric.startswith("n_") else metric.replace("_", " "))
    if any(lines):
        legend_beside(ax, handles, list(lines))
    return ax


def spectrum_band(result: QualityMetrics, coverage: float = 0.9, *, ax: Any = None) -> Any:
    """Draw the median spectrum of a batch's valid items, in a band that holds `coverage` of them.

    A result without `eigenvalues` shows the components that all those items keep.
    """
    valid = _checked_valid(result)
    if not 0 < coverage <= 1:
        raise ValueError(f"coverage must be above 0 and at most 1, not {coverage!r}.")
    if not valid.any():
        raise ValueError("result has no valid item to show.")
    spectra = getattr(result, "eigenvalues", None)
    if spectra is None:
        shared = _flat(result.n_components, result)[valid].min()
        spectra = _flat(result.explained_variance, result)[valid, :shared]
    else:
        spectra = _flat(spectra, result)[valid]
    low, median, high = np.quantile(spectra, 0.5 + coverage * np.array([-0.5, 0, 0.5]), axis=0)
    ax = axes(ax)
    numbers = count_components(ax, len(median), "component")
    label = f"median of {len(spectra):,} items"
    (line,) = ax.plot(numbers, median, label=label, **marker_for(len(median)))
    # A band over one component would have no width.
    span = [0.9, 1.1] if len(numbers) == 1 else numbers
    label = f"middle {100 * coverage:g}%"
    ax.fill_between(span, low, high, color=line.get_color(), alpha=0.25, linewidth=0, label=label)
    ax.set_ylabel("explained variance")
    ax.legend(loc="best")
    return ax
