"""Applying a rule for the number of components to a tile."""

from typing import Any

import numpy as np

from batchpca.arguments import seed_from
from batchpca.arrays import Array, Items, move, namespace, per_item, row_sums
from batchpca.numerics.rules import NEED_SAMPLES, RULES, Facts
from batchpca.outputs import Window
from batchpca.precision import Precision
from batchpca.selection import Selection
from batchpca.status import Status, mark
from batchpca_kernels.limits import EPSILON, GRADED_SPREAD
from batchpca_kernels.records import Cut


def check_mle(n: float, p: int) -> None:
    """Refuse a batch whose items would all have too few rows."""
    if n < p:
        raise ValueError(
            'n_components="mle" needs at least as many rows as features, but there are '
            f"{n:g} rows and {p} features."
        )


class Chooser:
    def __init__(
        self,
        rule: str,
        n_features: Array,
        n_samples: Array,
        rng: Any,
        round_off: float,
        precision: Precision,
        standardized: bool,
    ) -> None:
        """Check a rule's arguments. `round_off` is the covariances', relative to the total."""
        self._seed = 0 if rng is None else seed_from(rng)
        self._n_features, self._n_samples = n_features, n_samples
        self._round_off, self._standardized = round_off, standardized
        self._slack = 4 * precision.epsilon + 8 * EPSILON * int(n_features.max())
        if rule in NEED_SAMPLES and n_samples is None:
            raise ValueError(
                f"n_components={rule!r} needs the number of rows; pass n_samples to "
                "quality_metrics or to covariances."
            )

    def _floor(self, total: Array, deviations: Array) -> Array:
        """Return the shares of the total that are round-off, which follow the columns' sizes."""
        xp = namespace(total)
        if deviations is None or self._standardized:
            return xp.full(total.shape, self._round_off)
        shares = xp.sort(deviations / xp.sqrt(total), axis=1)[:, ::-1] ** 2
        # Unless the columns are graded, the solver's error is relative to the largest eigenvalue.
        least = GRADED_SPREAD * xp.where(shares > 0, shares, np.inf).min(axis=1, keepdims=True)
        return self._round_off * xp.minimum(deviations.shape[1] * xp.maximum(shares, least), 1.0)

    def apply(
        self,
        values: Array,
        deviations: Array,
        cut: Cut,
        selection: Selection,
        items: Items,
        window: Window,
    ) -> Cut:
        """Store the counts for descending float64 `values` in the window, and cut there."""
        xp, rule = namespace(values), selection.rule
        total = row_sums(values)[:, None]
        n_features = n_variables = per_item(self._n_features, items)
        if self._standardized and rule != "mle":
            n_variables = move((deviations > 0).sum(axis=1), np)
        n_samples = None
        if rule in NEED_SAMPLES:
            n_samples = per_item(self._n_samples, items)
            too_few = n_samples < (n_features if rule == "mle" else 2)
            if too_few.any():
                mark(window["status"], move(too_few, xp), Status.TOO_FEW_ROWS)
        facts = Facts(
            n_features,
            n_variables,
            n_samples,
            lambda: self._floor(total, deviations),
            self._slack,
            self._seed,
        )
        found = xp.minimum(
            RULES[rule](values / total, facts), move(per_item(selection.kept, items), xp)
        )
        window["found"][:, 0] = found
        return cut._replace(kept=xp.minimum(found, cut.width).astype(np.int64, copy=False))
