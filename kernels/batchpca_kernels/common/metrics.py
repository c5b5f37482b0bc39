"""The quality metrics of a descending spectrum."""

from batchpca_kernels.common.ops import (
    Flag,
    Value,
    Values,
    filled,
    positive,
    reciprocal,
    select,
    shared,
)


@shared
def is_ordinary(
    first: Value, last: Value, total: Value, bounds: tuple[float, float, float]
) -> Flag:
    """Whether a spectrum is within `records.Bounds`. A NaN anywhere must have reached `total`."""
    negative, smallest, largest = (
        filled(first, bounds[0]),
        filled(first, bounds[1]),
        filled(first, bounds[2]),
    )
    return (first >= smallest) & (total <= largest) & (last >= -negative * first)


@shared
def split_sum(
    values: Values, length: int, width: int, kept: Value, unlisted: Value
) -> tuple[Value, Value]:
    """Return the total, and the sum of the tail after `kept` values; `kept` is at most `width`.

    Negative values count as zero, and `unlisted` variance belongs to the tail.
    """
    head, tail = filled(unlisted, 0.0), unlisted
    for j in range(length - 1, width - 1, -1):
        tail += positive(values[j])
    for j in range(width):
        value = positive(values[j])
        head += select(kept > j, value, 0.0)
        tail += select(kept > j, 0.0, value)
    return head + tail, tail


@shared
def count_to_reach(values: Values, length: int, fraction: float, unlisted: Value) -> Value:
    """Return the fewest values that sum to `fraction` of the total, or `length` + 1."""
    count = filled(unlisted, 1.0)
    total, _ = split_sum(values, length, 0, count, unlisted)
    head = filled(unlisted, 0.0)
    for j in range(length):
        head += positive(values[j])
        count += select(head < filled(total, fraction) * total, filled(total, 1.0), 0.0)
    return count


@shared
def noise_variance(tail: Value, kept: Value, n_features: Value) -> Value:
    left = filled(tail, n_features - kept)
    return select(left > 0.0, tail / left, 0.0)


@shared
def share(part: Value, total: Value, inverse: Value) -> Value:
    """Return part / total. A corrected product rounds as well as a division, and is faster."""
    estimate = part * inverse
    return min(estimate + (part - estimate * total) * inverse, filled(total, 1.0))


@shared
def fill_ratios(
    values: Values,
    width: int,
    kept: Value,
    total: Value,
    explained: Values,
    ratios: Values,
    cumulative: Values,
) -> None:
    """Fill `width` entries of each output. `explained` may be `values` itself."""
    head, inverse = filled(total, 0.0), reciprocal(total)
    for j in range(width):
        value = select(kept > j, positive(values[j]), 0.0)
        head += value
        explained[j] = value
        ratios[j] = share(value, total, inverse)
        cumulative[j] = share(head, total, inverse)


@shared
def fill_noise_curve(
    values: Values, length: int, unlisted: Value, n_features: Value, curve: Values
) -> None:
    """Set `curve[j]` to the noise variance with j + 1 components kept."""
    tail = unlisted
    for j in range(length - 1, -1, -1):
        curve[j] = noise_variance(tail, j + 1, n_features)
        tail += positive(values[j])
