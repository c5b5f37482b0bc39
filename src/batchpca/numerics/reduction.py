"""Quality metrics in array operations, for jobs too small to repay a compiled kernel."""

import numpy as np

from batchpca.arrays import Array, dots, namespace
from batchpca_kernels.records import Bounds, Cut, Metrics

_MANY_VALUES = 512


def descending(spectra: Array) -> Array:
    xp = namespace(spectra)
    if xp is np and spectra.size >= _MANY_VALUES:
        for view in (spectra, spectra[:, ::-1]):
            if view[0, 0] >= view[0, -1] and (view[:, 1:] <= view[:, :-1]).all():
                return view
    return xp.sort(xp.ascontiguousarray(spectra), axis=1)[:, ::-1]


def sum_terms(ratios: Array, takes_logs: bool) -> Array:
    """Return the sum of r ln r, or else of r^2, over each row of float64 ratios r."""
    xp = namespace(ratios)
    return dots(ratios, xp.log(xp.maximum(ratios, np.finfo(float).tiny)) if takes_logs else ratios)


def reduce(spectra: Array, cut: Cut, bounds: Bounds | None, out: Metrics, suspect: Array) -> None:
    """Fill `out`. Without `bounds`, the spectra are float64, descending and known to be valid."""
    values = spectra
    if bounds is not None:
        values = descending(spectra).astype(np.float64)
        first, last = values[:, 0].copy(), values[:, -1].copy()
        np.maximum(values, 0, out=values)
    kept, unlisted = cut.kept[:, None], cut.unlisted[:, None]
    if cut.fraction:
        running = values.cumsum(axis=1)
        short = running < cut.fraction * (running[:, -1:] + unlisted)
        out.found[...] = short.sum(axis=1, keepdims=True) + 1
        kept = np.minimum(kept, out.found)
    head = values[:, : cut.width]
    tail = np.add.reduce(values[:, cut.width :], 1, keepdims=True) + unlisted
    if cut.fraction or len(kept) > 1 or kept[0, 0] < cut.width:
        is_kept = np.arange(cut.width) < kept
        tail += np.where(is_kept, 0, head).sum(axis=1, keepdims=True)
        head = np.where(is_kept, head, 0)
    running = np.add.accumulate(head, 1)
    total = running[:, -1:] + tail if cut.width else tail
    n_features = cut.n_features[:, None]
    if out.noise_curve.size:
        tails = np.concatenate([np.broadcast_to(unlisted, total.shape), values[:, :0:-1]], axis=1)
        left = n_features - np.arange(1, cut.width + 1)
        out.noise_curve[...] = tails.cumsum(axis=1)[:, ::-1] * (left > 0) / np.maximum(left, 1)
    if out.explained.size:
        out.explained[...] = head
    if out.ratios.size:
        np.divide(head, total, out.ratios)
    if out.cumulative.size:
        np.divide(running, total, out.cumulative)
    out.noise[...] = tail / np.maximum(n_features - kept, 1.0)
    out.total[...] = total
    if bounds is not None:
        within = (first >= bounds.smallest) & (total[:, 0] <= bounds.largest)
        suspect |= ~(within & (last >= -bounds.negative * first))
