"""The products of a sparse matrix's columns."""

import numpy as np

from batchpca_kernels.cpu.compiler import Array, Input, kernel


@kernel
def add_products(
    row_starts: Input,
    columns: Input,
    row_values: Input,
    column_starts: Input,
    rows: Input,
    column_values: Input,
    start: int,
    stop: int,
    total: Array,
) -> None:
    """Add to rows of the lower triangle, from a matrix with sorted indices, stored both ways.

    Going by columns keeps the row of sums in the nearest cache.
    """
    # Unsigned indices spare numba's test for negative ones.
    for i in range(start, stop):
        sums = total[i]
        for entry in range(column_starts[i], column_starts[i + 1]):
            value, other = column_values[entry], np.uint64(row_starts[np.uint64(rows[entry])])
            while True:
                j = np.uint64(columns[other])
                sums[j] += value * row_values[other]
                # The row holds column i itself.
                if j == np.uint64(i):
                    break
                other += np.uint64(1)
