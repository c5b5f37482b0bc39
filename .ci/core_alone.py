"""Check an installation that has NumPy and numba and nothing else."""

import importlib
import importlib.util
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numba
import numpy as np

import batchpca as bp

assert Path(bp.__file__).is_relative_to(sys.prefix), bp.__file__
for package in "batchpca", "batchpca_kernels":
    assert (files(package) / "py.typed").is_file(), package
for library in "threadpoolctl", "scipy", "narwhals", "sklearn", "matplotlib":
    assert importlib.util.find_spec(library) is None, library

rng = np.random.default_rng(0)
# For NumPy, for the kernels, and for LAPACK over a batch.
for shape in (50, 4), (50_000, 20, 3), (3, 500, 300):
    tables = rng.standard_normal(shape)
    result = bp.pca(tables, 2)
    centred = tables - tables.mean(axis=-2, keepdims=True)
    expected = np.linalg.svd(centred, compute_uv=False)[..., :2] ** 2 / (shape[-2] - 1)
    np.testing.assert_allclose(result.explained_variance, expected, rtol=1e-10)
    np.testing.assert_allclose(result.transform(tables).var(axis=-2, ddof=1), expected, rtol=1e-10)

table = rng.standard_normal((200, 4))
np.testing.assert_allclose(bp.spectrum(bp.rolling(table, 50))[-1], bp.spectrum(table[-50:]))
moments = bp.Moments().update(table[:70]).update(table[70:])
np.testing.assert_allclose(bp.spectrum(moments), bp.spectrum(table))

for extra, use in {
    "sklearn": lambda: importlib.import_module("batchpca.estimator"),
    "frames": lambda: bp.pca(table).to_frame(),
    "plot": lambda: importlib.import_module("batchpca.plot").scree(bp.pca(table)),
}.items():
    message = "no error"
    try:
        use()
    except ImportError as error:
        message = str(error)
    assert f"[{extra}]" in message, message

Path("table.csv").write_text("a,b\n1,2\n3,5\n4,4\n")
done = subprocess.run(
    [sys.executable, "-m", "batchpca", "table.csv"], capture_output=True, text=True
)
assert done.returncode == 1
assert "[cli]" in done.stderr, done.stderr

print(f"Python {sys.version.split()[0]}, NumPy {np.__version__}, numba {numba.__version__}")
