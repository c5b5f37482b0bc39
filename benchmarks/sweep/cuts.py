"""A random `n_components`, and how a peer applies it."""

import numpy as np

import formulas
from batchpca.numerics.rules import omega, random_spectra
from sweep.rivals import constant


class Cut:
    def __init__(self, draw, count, n, p, available, rules=True):
        """`n` is the rows behind a spectrum, which the rules go by."""
        kind = draw.pick(
            few=6, any=2, all=1.5, fraction=1.5, each=0.5 * (count > 1) * rules, rule=1.5 * rules
        )
        rng, self._n, self._p = draw.rng, n, p
        self.argument = {
            "few": int(rng.integers(1, min(available, 5) + 1)),
            "any": int(rng.integers(1, available + 1)),
            "all": None,
            "fraction": float(rng.choice([0.5, 0.9, 0.99])),
            "each": rng.integers(1, available + 1, count),
            "rule": draw.pick(
                **dict.fromkeys(["kaiser", "broken-stick", "gavish-donoho", "parallel"], 1)
            ),
        }[kind]
        self.is_rule = kind == "rule"
        self.kind = self.argument if self.is_rule else kind
        self.width = self.argument if kind in ("few", "any") else available
        """For counts that vary, the job's maker sets the largest, which spares peers a search."""
        draw.notes.append("k per item" if kind == "each" else f"k={self.argument}")
        # A warm peer has these at hand.
        if self.kind == "parallel":
            self._limits = np.percentile(random_spectra(n, p, 0), 95, axis=0) / p
        elif self.kind == "broken-stick":
            self._limits = (1 / np.arange(p, 0, -1)).cumsum()[::-1] / p
        elif self.kind == "gavish-donoho":
            self._omega = float(omega(np.array([min(n, p) / max(n, p)]))[0])

    def counts(self, xp, values, total):
        if self.kind == "each":
            return xp.asarray(self.argument[: len(values)])
        if self.kind == "fraction":
            return (values.cumsum(-1) < self.argument * total).sum(-1) + 1
        if self.kind == "kaiser":
            return (values > total / self._p).sum(-1)
        if self.kind == "gavish-donoho":
            side = min(self._n, self._p)
            median = (abs(values[:, (side - 1) // 2]) ** 0.5 + abs(values[:, side // 2]) ** 0.5) / 2
            return (values > (self._omega * median[:, None]) ** 2).sum(-1)
        passes = values > total * constant(xp, self._limits[: values.shape[1]], values)
        return passes.cumprod(-1).sum(-1)

    def metrics(self, xp, values, by_product):
        if self.kind in ("few", "any", "all"):
            return formulas.metrics(xp, values, by_product, self.width)
        total = formulas.row_sums(xp, values, by_product)[:, None]
        counts = self.counts(xp, values, total)
        is_kept = xp.arange(values.shape[1]) < counts[:, None]
        head = (values * is_kept)[:, : self.width]
        tail = formulas.row_sums(xp, values * ~is_kept, by_product)
        ratios = head / total
        return ratios, head, ratios.cumsum(-1), tail / (self._p - counts).clip(1), counts

    def check_counts(self, found, spectrum):
        """Simulated thresholds, and ones near round-off, can differ by a few components."""
        if self.kind in ("few", "any"):
            assert found == self.argument
        elif self.kind in ("fraction", "kaiser", "broken-stick") and self._p > 1:
            assert abs(found - self.counts(np, spectrum[None], spectrum.sum())[0]) <= 1
