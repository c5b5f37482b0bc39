"""Thresholds that the kernels share with the array code. Importing them needs no numba."""

EPSILON = 2.0**-52

# Sums of squares in this range have neither overflowed nor lost digits to underflow.
SAFE_SMALLEST = 1e-280
SAFE_LARGEST = 1e280
# The same for float64 and for float32.
SAFE_SMALLESTS = (SAFE_SMALLEST, 1e-28)
SAFE_LARGESTS = (SAFE_LARGEST, 1e30)

# A matrix is "graded" when its non-zero variances span more than this. A plain solve
# may then lose the small eigenvalues.
GRADED_SPREAD = 1e4

# An error of a few EPSILON x e1 is under 1e-8 of any eigenvalue above this share of e1.
RESOLVED_SHARE = 1e-6

# Far below the 1e-8 promised for each eigenvalue, so that errors cannot plausibly cancel to it.
DETERMINANT_TOLERANCE = 2e-11

# Moments and a solve in float32 are off by about 1e-6 x e1 at worst, which is well under 1e-3 of
# any variance above this share of e1.
FLOAT32_RESOLVED_SHARE = 4e-3

# What merging the lanes of one table costs, in rows.
_MERGING_ROWS = 12


def rows_to_read(count: int, n: int, lanes: int) -> tuple[float, bool]:
    """Return how many rows the CPU's lanes read for `count` tables, and whether they are dealt.

    Tables that would leave lanes empty are taken one at a time, with their rows dealt out.
    """
    together, dealt = -(-count // lanes) * n, 1.1 * count * (n / lanes + _MERGING_ROWS)
    return min(together, dealt), dealt < together
