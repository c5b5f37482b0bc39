"""Merging the moments of two stretches of rows, as `records.Partials` holds them."""

import math

from batchpca_kernels.common.ops import Value, shared_inline


@shared_inline
def merge_weights(
    weight: float, pairs: float, other: float, other_pairs: float
) -> tuple[float, float, float, float, float]:
    """Return the merged weight and pairs, the two shares, and the root of their product."""
    total = weight + other
    a, b = (weight / total, other / total) if other > 0.0 else (1.0, 0.0)
    return total, a * a * pairs + b * b * other_pairs + 2.0 * a * b, a, b, math.sqrt(a * b)


@shared_inline
def aged(weight: float, decay: float, rows: float) -> float:
    if decay == 1.0 or weight == 0.0:
        return weight
    return weight * (decay if rows == 1.0 else decay**rows)


@shared_inline
def merge_means(
    high: Value, low: Value, other_high: Value, other_low: Value, a: float, b: float
) -> tuple[Value, Value, Value]:
    """Return the merged mean, and the gap between the two."""
    gap = (other_high - high) + (other_low - low)
    # From the heavier side, the step to the new mean is small beside the spread.
    if b > a:
        anchor, step = other_high, other_low - a * gap
    else:
        anchor, step = high, low + b * gap
    merged = anchor + step
    return merged, step - (merged - anchor), gap
