"""What the plots share: axes, literal text, and a result's numbers on the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchpca.arrays import Array, move
from batchpca.extras import require
from batchpca.foreign import is_on_device
from batchpca.inputs import as_real_array
from batchpca.status import Status

LITERAL = {"parse_math": False, "usetex": False}
"""The properties of text that is drawn as typed."""
MOST_MARKERS = 60
GREY = "0.6"


def module(name: str) -> Any:
    return require(f"matplotlib.{name}", "plot")


def axes(ax: Any, is_3d: bool = False) -> Any:
    if ax is None:
        figure = module("pyplot").figure(layout="constrained")
        return figure.add_subplot(projection="3d" if is_3d else None)
    if is_3d != (ax.name == "3d"):
        needed = '3-D axes; make them with projection="3d"' if is_3d else "2-D axes"
        raise ValueError(f"ax has the projection {ax.name!r}, but this plot needs {needed}.")
    return ax


def on_host(values: Any) -> Array:
    return move(as_real_array(values, "result"), np)


def labels_on_host(labels: Any) -> Array:
    if is_on_device(labels):
        return on_host(labels)
    if isinstance(labels, list | tuple) and not all(isinstance(x, int | float) for x in labels):
        return np.fromiter(labels, object, len(labels))
    return np.asarray(labels)


def check_type(result: Any, *allowed: type) -> None:
    if not isinstance(result, allowed):
        names = " or ".join(kind.__name__ for kind in allowed)
        raise TypeError(f"result must be a {names}, not a {type(result).__name__}.")


def check_single(result: Any, *allowed: type) -> None:
    check_type(result, *allowed)
    if result.shape:
        raise ValueError(
            f"result is a batch of shape {result.shape}, and this plot shows one item; pass "
            "result[i], or use plot.over_items or plot.spectrum_band."
        )
    if status := int(on_host(result.status)):
        raise ValueError(f"result has nothing to show, because {Status(status).cause}.")


def count_components(ax: Any, length: int, label: str) -> Array:
    """Number the x axis from 1, and return those numbers."""
    locator = module("ticker").MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    ax.xaxis.set_major_locator(locator)
    margin = max(0.5, 0.02 * length)
    ax.set(xlabel=label, xlim=(1 - margin, max(length, 1) + margin))
    return np.arange(1, length + 1)


def marker_for(count: int) -> dict[str, Any]:
    return {"marker": "o", "markersize": 4} if count <= MOST_MARKERS else {}


def name_ticks(axis: Any, names: Any, most: int) -> None:
    """Put `names` at 0, 1, ... of an axis; of more than `most`, an even selection."""
    places = range(0, len(names), max(1, -(-len(names) // most)))
    texts = [str(names[i]) for i in places]
    is_crowded = axis.axis_name == "x" and len(texts) * max(map(len, texts), default=0) > 50
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axis.set_ticks(places, texts, **LITERAL, **slant)


def legend_beside(ax: Any, handles: Sequence[Any], names: Sequence[str], title: Any = None) -> None:
    """Add a legend outside the axes: the search for room inside them visits every point."""
    # matplotlib hides an entry that starts with an underscore, so the names go in afterwards.
    anchor = (1.12 if ax.name == "3d" else 1, 1)
    legend = ax.legend(
        handles, ["-"] * len(names), loc="upper left", bbox_to_anchor=anchor, frameon=False
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)
    if title is not None:
        legend.set_title(str(title))
        legend.get_title().set(**LITERAL)
