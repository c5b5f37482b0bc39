"""Peak memory of one large PCA beyond its input and result, also at ten times the rows."""

import tracemalloc

import batchpca as bp
from large_jobs import TABLES


def scratch_megabytes(X, k):
    bp.pca(X, k)  # Compiling would count too.
    tracemalloc.start()
    result = bp.pca(X, k)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.valid
    return (peak - held) / 1e6


if __name__ == "__main__":
    print("| table | k | MB | MB at ten times the rows |\n|---|--:|--:|--:|")
    for name, (n, p), k, _, make in TABLES:
        usual, tenfold = (scratch_megabytes(*make((rows, p), "f8"), k) for rows in (n, 10 * n))
        print(f"| {name}, {n:,} x {p:,} | {k} | {usual:.0f} | {tenfold:.0f} |", flush=True)
