"""The picture that suits a run."""

import dataclasses
import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from batchpca import plot
from batchpca.cli.analysis import Analysis
from batchpca.cli.formats import MOST_ITEMS_SHOWN
from batchpca.cli.terminal import printable, tell
from batchpca.extras import require

_SUFFIXES = (".png", ".svg", ".pdf")
_TICKS = 5


def check(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--plot {path} must end in one of {', '.join(_SUFFIXES)}.")
    require("matplotlib.figure", "plot")


def draw(analysis: Analysis, path: Path) -> bytes:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(12, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    content = io.BytesIO()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        if analysis.size == 1:
            only = analysis.result[(0,) * len(analysis.result.shape)]
            _draw_single(dataclasses.replace(analysis, result=only), left, right)
        else:
            _draw_batch(analysis, left, right)
        figure.savefig(content, format=path.suffix[1:].lower(), dpi=150)
    if caught:
        tell(f"--plot: {caught[0].message}")
    return content.getvalue()


def _draw_single(analysis: Analysis, left: Any, right: Any) -> None:
    result, dataset = analysis.result, analysis.dataset
    plot.scree(result, ax=left)
    has_rows = dataset.values.ndim == 2 and analysis.rows is None and not dataset.is_covariance
    if has_rows and hasattr(result, "components") and result.n_components >= 2:
        names = list(map(printable, dataset.names))
        plot.biplot(result, dataset.values, _categories(analysis), feature_names=names, ax=right)
    else:
        plot.cumulative(result, ax=right)


def _categories(analysis: Analysis) -> list[str] | None:
    """Return the first label column that sorts the rows into a few kinds."""
    rows = np.arange(len(analysis.dataset.values))
    for label in analysis.dataset.labels:
        texts = label.texts(rows)
        if 1 < len(kinds := set(texts)) <= min(MOST_ITEMS_SHOWN, len(rows) // 2):
            shown = {kind: printable(kind) for kind in kinds}
            return [shown[text] for text in texts]
    return None


def _draw_batch(analysis: Analysis, left: Any, right: Any) -> None:
    plot.spectrum_band(analysis.result, ax=left)
    names = [printable(str(name)) for name in analysis.item_names(slice(None))]
    if analysis.dataset.groups:
        plot.over_items(analysis.result, index=names, ax=right)
    else:
        # Dates are text here. A line in the file's order needs no guess at their format.
        plot.over_items(analysis.result, index=np.arange(len(names)), ax=right)
        places = np.unique(np.linspace(0, len(names) - 1, _TICKS).round().astype(int))
        right.set_xticks(places, [names[i] for i in places], parse_math=False)
    right.set_xlabel(printable(analysis.item_heading), parse_math=False)
