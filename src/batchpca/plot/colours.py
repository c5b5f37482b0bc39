"""Points that are coloured by their labels."""

from typing import Any

import numpy as np

from batchpca.arrays import Array
from batchpca.batches.labels import is_missing, sort_by_label
from batchpca.extras import require
from batchpca.libraries import factorized
from batchpca.plot.canvas import LITERAL, labels_on_host, legend_beside, module

_MOST_COLOURS = 20
_MOST_VECTOR_POINTS = 5000
_MOST_TURNS = 40
_UNNAMED = "0.8"


def check_labels(labels: Any, n: int) -> tuple[Array, Any]:
    """Return an array of `n` labels, and None; or of their ranks, and the distinct labels."""
    values, distinct = factorized(labels) or (labels_on_host(labels), None)
    if values.shape != (n,):
        raise ValueError(f"labels has shape {values.shape}, but X has {n} rows; pass one for each.")
    return values, distinct


def scatter(ax: Any, points: Array, labels: tuple[Array, Any] | None, title: Any) -> None:
    """Draw `(n, 2)` or `(n, 3)` points, with a legend or a colour bar for their `labels`."""
    n = max(len(points), 1)
    style = {
        "s": np.clip(300 / n**0.5, 1, 24),
        "alpha": np.clip(60 / n**0.5, 0.15, 0.85),
        "linewidths": 0,
        "rasterized": n > _MOST_VECTOR_POINTS,
    } | ({"depthshade": False} if points.shape[1] == 3 else {})
    if labels is None:
        ax.scatter(*points.T, **style)
        return
    values, distinct = labels
    missing = is_missing(values) if distinct is None else values < 0
    known = np.flatnonzero(~missing)
    found, lengths, order = sort_by_label(values[known])
    unnamed = {"missing": np.flatnonzero(missing)}
    if distinct is not None:
        found = distinct
    if len(found) > _MOST_COLOURS and getattr(found.dtype, "kind", "O") in "iuf":
        ax.scatter(*points[missing].T, color=_UNNAMED, **style)
        numbers = values[known] if distinct is None else distinct[values[known]]
        drawn = ax.scatter(*points[known].T, c=numbers, **style)
        # The bar shows the colours without the points' transparency.
        scale = module("cm").ScalarMappable(drawn.norm, drawn.cmap)
        bar = ax.figure.colorbar(scale, ax=ax, pad=0.12 if ax.name == "3d" else 0.03)
        bar.set_label("" if title is None else str(title), **LITERAL)
        return
    shown, ends = np.arange(len(found)), lengths.cumsum()
    if len(found) > _MOST_COLOURS:
        shown = np.sort(np.argsort(-lengths, kind="stable")[: _MOST_COLOURS // 2 - 1])
        is_other = np.repeat(~np.isin(np.arange(len(found)), shown), lengths)
        unnamed[f"{len(found) - len(shown):,} others"] = known[order[is_other]]
    groups = [
        (str(found[i]), colour, known[order[ends[i] - lengths[i] : ends[i]]])
        for i, colour in zip(shown.tolist(), _colours(len(shown)), strict=False)
    ]
    groups += [(name, _UNNAMED, rows) for name, rows in unnamed.items() if len(rows)]
    # In a dense cloud the groups take turns, or the last would hide the others.
    turns = min(-(-n // _MOST_VECTOR_POINTS), _MOST_TURNS)
    for turn in range(turns):
        for _, colour, rows in groups:
            depth = 0.9 if colour is _UNNAMED else 1
            ax.scatter(*points[rows[turn::turns]].T, color=colour, zorder=depth, **style)
    line = module("lines").Line2D
    handles = [line([], [], marker="o", linestyle="", color=colour) for _, colour, _ in groups]
    legend_beside(ax, handles, [name for name, _, _ in groups], title)


def _colours(count: int) -> list[Any]:
    cycle: list[Any] = (
        require("matplotlib", "plot").rcParams["axes.prop_cycle"].by_key().get("color", [])
    )
    pairs = require("matplotlib", "plot").colormaps["tab20"].colors
    return cycle if count <= len(cycle) else [*pairs[::2], *pairs[1::2]]
