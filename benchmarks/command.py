"""The command's time on a small file and on a 200 MB CSV: python benchmarks/command.py."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

_BY_HAND = """
import sys, polars, batchpca
frame = polars.read_csv(sys.argv[1])
print(batchpca.pca(frame.select(polars.selectors.numeric()).to_numpy(), 3).noise_variance)
"""
_REPEATS = 5
_FILES = [
    (150, "east", "2 labels"),
    (1_030_000, None, "no labels"),
    (950_000, "east", "2 labels"),
    (950_000, "Zürich", "2 labels with accents"),
]


def _write(path, n, site):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.standard_normal((n, 20)) * np.arange(1, 21))
    if site:
        frame = frame.with_columns(
            day=pl.Series(np.datetime64("2000-01-01") + np.arange(n) // 100),
            site=pl.Series(rng.choice(["north", "south", site], n)),
        )
    frame.write_csv(path, float_precision=6)


def _timed(*arguments):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start, json.loads(done.stdout)


def _compare(path):
    """Return the median seconds of the command and of a script, each as a whole process."""
    ours, theirs = [], []
    for _ in range(1 + _REPEATS):
        seconds, report = _timed("-m", "batchpca", path, "-k", "3", "--format", "json")
        ours.append(seconds)
        seconds, noise = _timed("-c", _BY_HAND, path)
        theirs.append(seconds)
        if not np.isclose(report["items"][0]["noise_variance"], noise, rtol=1e-12):
            raise SystemExit("the command and the script disagree")
    # The first run may compile kernels.
    return statistics.median(ours[1:]), statistics.median(theirs[1:])


def main():
    print(f"{'file':<44}{'command, s':>12}{'polars + pca, s':>17}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for n, site, labels in _FILES:
            _write(path, n, site)
            ours, theirs = _compare(path)
            name = f"{path.stat().st_size / 1e6:.3g} MB, 20 numbers, {labels}"
            print(f"{name:<44}{ours:>12.2f}{theirs:>17.2f}{ours / theirs:>7.2f}")


if __name__ == "__main__":
    main()
