"""How many components each item keeps."""

from typing import Any

import numpy as np

from batchpca.arguments import check_counts, is_integer
from batchpca.arrays import Array, one_for_all
from batchpca.numerics.rules import RULES
from batchpca_kernels.limits import EPSILON

_ALLOWED = (
    "n_components must be None or 0 (all), a positive integer, a fraction between 0 and 1, "
    "an integer array with one count for each item, or one of " + ", ".join(map(repr, RULES))
)


class Selection:
    def __init__(
        self, kept: Array, fraction: float = 0.0, is_fixed: bool = False, rule: str = ""
    ) -> None:
        self.kept = kept
        """Host int64, for each item or for all. If `is_open`, the most that an item can keep."""
        self.fraction = fraction
        """The cumulative ratio to reach, less round-off; or 0."""
        self.is_fixed = is_fixed
        """Whether the caller gave one positive integer."""
        self.rule = rule
        self.is_open = bool(fraction or rule)
        """Whether the counts depend on the spectra."""
        self.width = int(kept[0] if len(kept) == 1 else kept.max(initial=0))


def select(
    n_components: Any, shape: tuple[int, ...], available: Array, length: int, epsilon: float
) -> Selection:
    """Read `n_components` for spectra of up to `length` values, stored with round-off `epsilon`."""
    if n_components is None or (is_integer(n_components) and n_components == 0):
        return Selection(available)
    if is_integer(n_components):
        if not 0 < n_components < 2**63:
            raise ValueError(f"{_ALLOWED}, not {n_components}.")
        return Selection(one_for_all(int(n_components)), is_fixed=True)
    if isinstance(n_components, float | np.floating):
        if n_components == 1:
            raise ValueError(
                "n_components=1.0 is ambiguous; pass 1 for one component, or None for all."
            )
        if not 0 < n_components < 1:
            raise ValueError(f"{_ALLOWED}, not {n_components}.")
        fraction = float(n_components)
        own_error = np.finfo(type(n_components)).eps / 2
        slack = 2 * epsilon * (1 - fraction) + float(own_error) + 4 * EPSILON * length
        return Selection(available, fraction * (1 - slack))
    if isinstance(n_components, str):
        if n_components not in RULES:
            raise ValueError(f"{_ALLOWED}, not {n_components!r}.")
        return Selection(available, rule=n_components)
    if not isinstance(n_components, list | tuple) and not hasattr(n_components, "shape"):
        raise TypeError(f"{_ALLOWED}, not {n_components!r}.")
    return Selection(check_counts(n_components, "n_components", shape))


def check_available(selection: Selection, available: Array, reason: str) -> None:
    """Refuse a count above an item's `available` one, which `reason` describes."""
    if len(available) == 1 and selection.width <= available[0]:
        return
    excess = np.flatnonzero(selection.kept > available)
    if len(excess):
        kept, limit = np.broadcast_arrays(selection.kept, available)
        item = f" for item {excess[0]}" if len(kept) > 1 else ""
        raise ValueError(
            f"n_components is {kept[excess[0]]}{item}, but can be at most "
            f"{limit[excess[0]]}, {reason}."
        )
