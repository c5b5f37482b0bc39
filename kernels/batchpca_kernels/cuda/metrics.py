"""The kernel for the tail sums and ratios: a thread for each descending spectrum.

Two-dimensional arrays are `[entry, item]`, so that neighbouring threads touch neighbouring memory.
"""

from typing import Any

from batchpca_kernels.common import metrics
from batchpca_kernels.cuda.runtime import cuda


@cuda.jit
def reduce(
    spectra: Any,
    kept_in: Any,
    n_features_in: Any,
    unlisted_in: Any,
    width: int,
    fraction: float,
    bounds: tuple[float, float, float],
    with_curve: bool,
    explained: Any,
    ratios: Any,
    cumulative: Any,
    curve: Any,
    noise: Any,
    total_out: Any,
    found: Any,
    suspect: Any,
) -> None:
    item = cuda.grid(1)
    length, count = spectra.shape
    if item >= count:
        return
    values = spectra[:, item]
    kept = float(kept_in[min(item, len(kept_in) - 1)])
    n_features = float(n_features_in[min(item, len(n_features_in) - 1)])
    unlisted = unlisted_in[min(item, len(unlisted_in) - 1)]
    if fraction > 0:
        found[0, item] = metrics.count_to_reach(values, length, fraction, unlisted)
        kept = min(kept, found[0, item])
    total, tail = metrics.split_sum(values, length, width, kept, unlisted)
    suspect[item] = not metrics.is_ordinary(values[0], values[length - 1], total, bounds)
    total_out[0, item] = total
    noise[0, item] = metrics.noise_variance(tail, kept, n_features)
    metrics.fill_ratios(
        values, width, kept, total, explained[:, item], ratios[:, item], cumulative[:, item]
    )
    if with_curve:
        metrics.fill_noise_curve(values, width, unlisted, n_features, curve[:, item])
