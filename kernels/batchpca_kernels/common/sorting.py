"""A sorting network: the same comparisons for every item."""

from batchpca_kernels.common.ops import Values, select, shared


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
            for block in range(start, length - distance, 2 * bit):
                for i in range(block, min(block + bit, length - distance)):
                    j = i + distance
                    a, b = keys[i], keys[j]
                    keys[i], keys[j] = min(a, b), max(b, a)
                    if track:
                        first, second = origins[i], origins[j]
                        origins[i] = select(b < a, second, first)
                        origins[j] = select(b < a, first, second)
            span, start, distance = span // 2, bit, span - bit
        bit //= 2
