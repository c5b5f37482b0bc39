"""The steps from spectra to metrics that the two verbs and `quality_metrics` share."""

import operator
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import numpy as np

from batchpca.arrays import Array, Items, move, per_item, put, sealed, spread
from batchpca.outputs import Fields, Outputs, Window, blank_invalid
from batchpca.selection import Selection
from batchpca_kernels.records import Cut, Metrics

QUALITY = ("explained", "ratios", "cumulative", "noise", "total")
"""The `Metrics` that a `QualityMetrics` holds."""
PER_COMPONENT = ("explained", "ratios", "cumulative", "components", "rounded_components")

Run: TypeAlias = Callable[[Any], Outputs]

_NOTHING_UNLISTED = np.zeros(1)
_METRICS_IN = operator.itemgetter(*Metrics._fields)
_ONE_PASS_BYTES = 2**23


def metric_fields(wanted: Collection[str], selection: Selection, width: int, dtype: Any) -> Fields:
    fields: Fields = {"found": ((int(selection.is_open),), np.dtype(np.int64))}
    for name in Metrics._fields[:-1]:
        columns = 1 if name in ("noise", "total") else width
        fields[name] = ((columns if name in wanted else 0,), dtype)
    return fields


def metrics_in(window: Window) -> Metrics:
    return tuple.__new__(Metrics, _METRICS_IN(window))


def cut_for(selection: Selection, width: int, n_features: Array, items: Items) -> Cut:
    """Return the cut for some items, of which at most `width` components exist."""
    kept = per_item(selection.kept, items)
    if len(selection.kept) > 1 or kept[0] > width:
        kept = np.minimum(kept, width)
    return Cut(kept, per_item(n_features, items), _NOTHING_UNLISTED, width, selection.fraction)


class Selecting:
    """Runs a selection, and adds `n_components` to the arrays.

    A fraction or a rule leaves the arrays' width open. Where the widest ones, of `item_bytes`
    for each item, would be large, a first pass finds the counts alone.
    """

    def __init__(
        self,
        plan: Callable[[Selection, bool], Run],
        selection: Selection,
        count: int,
        item_bytes: int,
        raises: bool,
    ) -> None:
        """`plan(selection, in_full)` returns what finds all results, or else only the counts."""
        self._plan, self._selection, self._count, self._raises = plan, selection, count, raises
        self._is_split = selection.is_open and count > 1 and count * item_bytes > _ONE_PASS_BYTES
        self._counts = None if selection.is_open else spread(sealed(selection.kept), (count,))
        self._run = plan(selection, not self._is_split)

    def run(self, source: Any) -> Outputs:
        """`source` is a `Batch` or `Spectra`."""
        selection, outputs = self._selection, self._run(source)
        if self._is_split and not (outputs.has_invalid and self._raises):
            first, selection = outputs, Selection(move(outputs.arrays["found"][:, 0], np))
            outputs = self._plan(selection, True)(source)
            if first.has_invalid:
                put(outputs.arrays["status"], first.arrays["status"], first.arrays["status"] > 0)
                blank_invalid(outputs.arrays)
                outputs.has_invalid = True
        if outputs.has_invalid and self._raises:
            raise outputs.error(source.shape, source.where)
        arrays = outputs.arrays
        if selection.is_open:
            counts = arrays["n_components"] = arrays["found"][:, 0]
            width = int(counts[0] if self._count == 1 else counts.max()) if self._count else 0
            for name in arrays.keys() & PER_COMPONENT if width < selection.width else ():
                arrays[name] = arrays[name][:, :width].copy()
        elif outputs.home is np and self._counts is not None:
            arrays["n_components"] = self._counts
        else:
            arrays["n_components"] = spread(move(selection.kept, outputs.home), (self._count,))
        return outputs
