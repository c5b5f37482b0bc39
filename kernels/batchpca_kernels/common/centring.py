"""Centring a table's columns block by block, before anything is multiplied."""

from batchpca_kernels.common.ops import (
    Flag,
    Value,
    Values,
    by_precision,
    filled,
    select,
    shared_inline,
    sqrt,
)
from batchpca_kernels.limits import SAFE_LARGESTS, SAFE_SMALLESTS


@shared_inline
def centre_column(
    column: Values,
    p: int,
    rows: int,
    reference: Value,
    present: Value,
    weight: Value,
    target: Values,
    step: int,
) -> tuple[Value, Value]:
    """Copy the first `present` of `rows` entries, `p` apart, less `reference` and then their mean.

    `weight` is one over their number, or zero to leave the mean in. Absent entries become
    zero, and must equal `reference` unless the mean stays in. Returns that mean and about the
    largest distance from `reference`.
    """
    # Two sums halve the chain of dependent additions.
    even = odd = peak = filled(reference, 0.0)
    for pair in range(rows >> 1):
        a, b = column[2 * pair * p] - reference, column[(2 * pair + 1) * p] - reference
        even, odd, peak = even + a, odd + b, max(peak, abs(a) + abs(b))
    if rows & 1:
        a = column[(rows - 1) * p] - reference
        even, peak = even + a, max(peak, abs(a))
    mean = (even + odd) * weight
    for r in range(rows):
        target[r * step] = select(present > r, column[r * p] - reference - mean, 0.0)
    return mean, peak


@shared_inline
def block_weights(present: Value, earlier: Value, center: bool) -> tuple[Value, Value, Value]:
    """Return the weights for a block of `present` rows that follows `earlier` ones.

    They are the `weight` of `centre_column`; the block's share in the running mean; and the
    factor that turns the gap between the two means into one more row, which adds their scatter.
    """
    share = select(present > 0.0, present / (present + earlier), 0.0)
    weight = select(present > 0.0, filled(present, center) / present, 0.0)
    return weight, share, sqrt(share * earlier)


@shared_inline
def is_safe(squares: Value, peak: Value) -> Flag:
    """Whether a column's sum of squares is a number that kept its digits."""
    return (squares <= by_precision(squares, SAFE_LARGESTS)) & (
        (squares >= by_precision(squares, SAFE_SMALLESTS)) | (peak == 0.0)
    )


@shared_inline
def centre_weighted(
    column: Values,
    p: int,
    rows: int,
    reference: Value,
    weights: Values,
    roots: Values,
    weight: Value,
    target: Values,
) -> tuple[Value, Value]:
    """Do what `centre_column` does, and multiply the rows by the `roots` of their `weights`.

    A row of weight 0 becomes zero, whatever it holds.
    """
    total = peak = filled(reference, 0.0)
    for r in range(rows):
        value = target[r] = select(weights[r] > 0.0, column[r * p] - reference, 0.0)
        total += weights[r] * value
        peak = max(peak, abs(value))
    mean = total * weight
    for r in range(rows):
        target[r] = (target[r] - mean) * roots[r]
    return mean, peak
