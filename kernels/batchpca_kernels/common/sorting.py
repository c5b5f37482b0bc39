"""A sorting network: the same comparisons for every item."""

from batchpca_kernels.common.ops import Values, any_item, select, shared, shared_inline


@shared
def sort_ascending(keys: Values, origins: Values, length: int, track: bool) -> None:
    """Sort `keys` by Batcher's merge exchange; with `track`, note where each came from."""
    if track:
        for i in range(length):
            origins[i] = i
    top = 1
    while 2 * top < length:
        top *= 2
    bit = top
    while bit > 0:
        span, start, distance = top, 0, bit
        while distance > 0:
            # Each i whose `bit` equals that of `start`.
            i = start
            while i < length - distance:
                j = i + distance
                a, b = keys[i], keys[j]
                keys[i], keys[j] = select(b < a, b, a), select(b < a, a, b)
                if track:
                    first, second = origins[i], origins[j]
                    origins[i] = select(b < a, second, first)
                    origins[j] = select(b < a, first, second)
                i = ((i | bit) + 1) & ~bit | start
            span, start, distance = span // 2, bit, span - bit
        bit //= 2


@shared_inline
def any_rises(values: Values, length: int) -> bool:
    rises = values[0] > values[0]
    for j in range(1, length):
        rises |= values[j] > values[j - 1]
    return any_item(rises)


@shared
def reverse(values: Values, length: int) -> None:
    for j in range(length // 2):
        values[j], values[length - 1 - j] = values[length - 1 - j], values[j]


@shared_inline
def make_descending(values: Values, length: int) -> None:
    """Sort `values`, quickly where they are sorted already, either way."""
    if any_rises(values, length):
        reverse(values, length)
        if any_rises(values, length):
            sort_ascending(values, values, length, False)
            reverse(values, length)
