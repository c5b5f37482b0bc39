"""The steps from spectra to metrics that the two verbs and `quality_metrics` share."""

import functools
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from batchpca.arrays import Array, Items, move, namespace, per_item, put, spread
from batchpca.outputs import Fields, Outputs, Window, blank_invalid
from batchpca.selection import Selection
from batchpca.status import Where
from batchpca_kernels.records import Cut, Metrics

QUALITY = ("explained", "ratios", "cumulative", "noise", "total")
"""The `Metrics` that a `QualityMetrics` holds."""
PER_COMPONENT = ("explained", "ratios", "cumulative", "components", "rounded_components")

_NOTHING_UNLISTED = np.zeros(1)
_METRICS_IN = operator.itemgetter(*Metrics._fields)
_ONE_PASS_BYTES = 2**23


def metric_fields(wanted: Collection[str], selection: Selection, width: int, dtype: Any) -> Fields:
    return _metric_fields(tuple(wanted), selection.is_open, width, dtype)


@functools.lru_cache(maxsize=64)
def _metric_fields(wanted: tuple[str, ...], counts: bool, width: int, dtype: Any) -> Fields:
    fields: Fields = {"found": ((int(counts),), np.dtype(np.int64))}
    for name in Metrics._fields[:-1]:
        columns = 1 if name in ("noise", "total") else width
        fields[name] = ((columns if name in wanted else 0,), dtype)
    return fields


def metrics_in(window: Window) -> Metrics:
    return Metrics._make(_METRICS_IN(window))


def cut_for(selection: Selection, width: int, n_features: Array, items: Items) -> Cut:
    """Return the cut for some items, of which at most `width` components exist."""
    kept = per_item(selection.kept, items)
    if len(selection.kept) > 1 or kept[0] > width:
        kept = np.minimum(kept, width)
    return Cut(kept, per_item(n_features, items), _NOTHING_UNLISTED, width, selection.fraction)


def run_selected(
    run: Callable[[Selection, bool], Outputs],
    selection: Selection,
    shape: tuple[int, ...],
    item_bytes: int,
    raises: bool,
    where: Where | None = None,
) -> Outputs:
    """Call `run(selection, in_full)`, and add `n_components` to the arrays that it returns.

    A fraction or a rule leaves the arrays' width open. Where the widest ones, of `item_bytes`
    for each item, would be large, a first pass finds the counts alone.
    """
    count = math.prod(shape)
    if selection.is_open and count > 1 and count * item_bytes > _ONE_PASS_BYTES:
        first = run(selection, False)
        if raises:
            first.raise_if_invalid(shape, where)
        selection = Selection(move(first.arrays["found"][:, 0], np))
        outputs = run(selection, True)
        if first.has_invalid:
            put(outputs.arrays["status"], first.arrays["status"], first.arrays["status"] > 0)
            blank_invalid(outputs.arrays)
            outputs.has_invalid = True
    else:
        outputs = run(selection, True)
    if raises:
        outputs.raise_if_invalid(shape, where)
    arrays = outputs.arrays
    xp = namespace(arrays["status"])
    if selection.is_open:
        arrays["n_components"] = arrays["found"][:, 0]
        width = int(arrays["found"].max()) if count else 0
        for name in arrays.keys() & PER_COMPONENT:
            arrays[name] = arrays[name][:, :width].copy()
    else:
        arrays["n_components"] = spread(move(selection.kept, xp), (count,))
    return outputs
