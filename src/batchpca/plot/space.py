"""One item's rows and features in the space of its components."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchpca.arguments import is_integer
from batchpca.arrays import Array
from batchpca.frames import check_same_rows, column_of, is_column_name
from batchpca.plot import colours
from batchpca.plot.canvas import LITERAL, axes, check_single, name_ticks, on_host
from batchpca.results import PCAResult
from batchpca.tidy import default_names

_MOST_ARROWS = 12
_MOST_NAMED_FEATURES, _MOST_NAMED_COMPONENTS = 30, 8
_MOST_PRINTED = (20, 8)
_NAME_POINTS = 8


def _checked_components(result: PCAResult, components: Any, counts: tuple[int, ...]) -> list[int]:
    k = result.components.shape[0]
    chosen = list(components) if np.iterable(components) else []
    if not all(map(is_integer, chosen)) or not chosen or (counts and len(chosen) not in counts):
        wanted = " or ".join(map(str, counts)) or "some"
        raise ValueError(f"components must hold {wanted} integers, not {components!r}.")
    if not all(0 <= c < k for c in chosen):
        raise ValueError(
            f"components is {components!r}, but the result keeps {k}, numbered from 0; "
            "choose among those, or keep more."
        )
    return [int(c) for c in chosen]


def _checked_names(result: PCAResult, feature_names: Any) -> list[Any]:
    p = result.components.shape[-1]
    if feature_names is None:
        return list(result.feature_names or default_names(p))
    names = [feature_names] if isinstance(feature_names, str) else list(feature_names)
    if len(names) != p:
        raise ValueError(f"feature_names has {len(names)} names, but there are {p} features.")
    return names


def _draw_scores(
    result: PCAResult, X: Any, labels: Any, chosen: list[int], ax: Any
) -> tuple[Any, Array]:
    points = result.transform(X)
    if isinstance(points, list) or points.ndim != 2:
        raise ValueError("X must be one table, (n, p), not a row, a list or a batch.")
    points = on_host(points)[:, chosen]
    if is_column_name(labels, X):
        title, labels = labels, column_of(X, labels, "X")
    else:
        title = getattr(labels, "name", None) or None
        check_same_rows(labels, "labels", getattr(X, "index", None))
    checked = None if labels is None else colours.check_labels(labels, len(points))
    ax = axes(ax, is_3d=len(chosen) == 3)
    colours.scatter(ax, points, checked, title)
    ratios = on_host(result.explained_variance_ratio)
    titles = zip("xyz", chosen, strict=False)
    ax.set(**{f"{axis}label": f"PC{c + 1} ({ratios[c]:.1%})" for axis, c in titles})
    return ax, points


def scores(
    result: PCAResult,
    X: Any,
    labels: Any = None,
    components: Sequence[int] = (0, 1),
    *,
    ax: Any = None,
) -> Any:
    """Draw the rows of `X` on two components, or in 3-D on three.

    Parameters
    ----------
    result : PCAResult
        For a single item.
    X : array or data frame, shape (n, p)
    labels : sequence of length n, or the name of a column of `X`, optional
        Up to 20 distinct labels get a colour each. More numbers than that get a colour bar; of
        other labels, the nine most frequent keep a colour.
    components : two or three integers
        Counted from 0, as in `result.components`.
    """
    check_single(result, PCAResult)
    return _draw_scores(result, X, labels, _checked_components(result, components, (2, 3)), ax)[0]


def loadings(
    result: PCAResult,
    components: Sequence[int] | None = None,
    *,
    feature_names: Any = None,
    ax: Any = None,
) -> Any:
    """Draw the entries of `result.components` as a heat map, with a row for each feature.

    `components` chooses some, counted from 0; `feature_names` replaces the result's own.
    """
    check_single(result, PCAResult)
    values, names = on_host(result.components), _checked_names(result, feature_names)
    if not len(values):
        raise ValueError("result keeps no components, so it has no loadings; keep at least one.")
    chosen = _checked_components(
        result, range(len(values)) if components is None else components, ()
    )
    values, ax = values[chosen].T, axes(ax)
    limit = float(abs(values).max())
    image = ax.imshow(
        values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label="loading")
    name_ticks(ax.xaxis, [f"PC{c + 1}" for c in chosen], _MOST_NAMED_COMPONENTS)
    name_ticks(ax.yaxis, names, _MOST_NAMED_FEATURES)
    if len(names) > _MOST_PRINTED[0]:
        ax.tick_params(axis="y", labelsize="small")
    elif len(chosen) <= _MOST_PRINTED[1]:
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if abs(value) > 0.6 * limit else "black"
            ax.text(column, row, f"{value:z.2f}", ha="center", va="center", color=colour)
    return ax


def biplot(
    result: PCAResult,
    X: Any,
    labels: Any = None,
    components: Sequence[int] = (0, 1),
    *,
    feature_names: Any = None,
    ax: Any = None,
) -> Any:
    """Draw `scores` in 2-D, with an arrow for each feature, or for the 12 with the longest.

    An arrow is the feature's two loadings, each times its component's standard deviation. One
    factor scales all arrows to the points.
    """
    check_single(result, PCAResult)
    chosen = _checked_components(result, components, (2,))
    names = _checked_names(result, feature_names)
    ax, points = _draw_scores(result, X, labels, chosen, ax)
    deviations = np.sqrt(on_host(result.explained_variance)[chosen].astype(float))
    arrows = on_host(result.components)[chosen].T * deviations
    lengths = np.hypot(*arrows.T)
    shown = np.sort(np.argsort(-lengths, kind="stable")[:_MOST_ARROWS])
    reach = 0.8 * abs(points[np.isfinite(points)]).max(initial=0) or 1.0
    tips = arrows[shown] * (reach / (lengths.max() or 1))
    spots = _make_room(ax, tips, [len(str(names[i])) for i in shown])
    backing = {"facecolor": "white", "alpha": 0.55, "linewidth": 0, "pad": 0.5}
    for i, tip, spot in zip(shown, tips, spots, strict=True):
        arrow = {"arrowstyle": "-|>", "color": "0.2", "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", tip, (0, 0), arrowprops=arrow)
        ax.plot(*np.transpose([tip, spot]), color="0.4", linewidth=0.6, linestyle=":")
        side = "left" if tip[0] >= 0 else "right"
        style = {
            "ha": side,
            "va": "center",
            "size": _NAME_POINTS,
            "bbox": backing,
            "zorder": 4,
        }
        ax.text(*spot, str(names[i]), **style, **LITERAL)
    ax.set_aspect("equal", adjustable="datalim")
    ax.autoscale_view()
    return ax


def _make_room(ax: Any, tips: Array, letters: list[int]) -> Array:
    """Return the spots for names, and widen the axes for them; text does not count as data."""
    # In points, less what a legend and the margins will take.
    size = 0.75 * ax.bbox.size * 72 / ax.figure.dpi
    widths = np.minimum(0.5 * _NAME_POINTS * np.array(letters), 0.3 * size[0])
    ax.update_datalim([*tips, (0, 0)])
    # Wider limits make a point stand for more, which widens the names in turn.
    for _ in range(3):
        unit = (ax.dataLim.size / size).max()
        spots = _spread_out(tips, _NAME_POINTS * unit)
        ax.update_datalim(spots + np.copysign(widths * unit, spots[:, 0])[:, None] * [1, 0])
    return spots


def _spread_out(tips: Array, gap: float) -> Array:
    """Return a spot for a name beside each tip, `gap` above or below the others on its side."""
    is_right = tips[:, 0] >= 0
    spots = tips + np.where(is_right, gap, -gap)[:, None] * [0.4, 0]
    for side in (is_right, ~is_right):
        order = np.flatnonzero(side)[np.argsort(tips[side, 1])]
        steps = gap * np.arange(len(order))
        heights = tips[order, 1] - steps
        # Halfway between pushing each up from below and pushing each down from above.
        up, down = np.maximum.accumulate(heights), np.minimum.accumulate(heights[::-1])[::-1]
        spots[order, 1] = (up + down) / 2 + steps
    return spots
