"""What the real CuPy and numba-cuda can confirm without a GPU."""

import importlib.metadata
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from conftest import ROOT

_INSTALLED = {distribution.name for distribution in importlib.metadata.distributions()}
_IS_REQUIRED = bool(os.environ.get("REQUIRE_CUDA_PACKAGES"))
pytestmark = pytest.mark.skipif(
    not {"numba-cuda", "nvidia-nvjitlink"} <= _INSTALLED and not _IS_REQUIRED,
    reason="needs CuPy and numba-cuda (see .ci/run), but no GPU",
)

# A table's mean is kept in float64, and so are the sums that merge a long table's segments.
ASKED_FOR_FLOAT64 = {"scatter": 3, "merge": 200}
FLOAT64_ONLY = {"orthonormalise", "solve_graded", "scan_heads", "scan_tails"}

NAMES = """
import cupy, cupyx.scipy.sparse, fake_cupy, pytest, sys, types
fake = fake_cupy.install(pytest.MonkeyPatch())

def missing(ours, theirs):
    for name, value in vars(ours).items():
        if name.startswith("_") or name in ("card", "cublas", "cusolver", "cusparse"):
            continue
        if not hasattr(theirs, name):
            yield name
        elif type(value) is types.SimpleNamespace:
            yield from missing(value, getattr(theirs, name))

print([
    *missing(fake, cupy), *missing(sys.modules["cupyx"], cupyx),
    *missing(fake.ndarray, cupy.ndarray), *missing(fake.cuda.Stream, cupy.cuda.Stream),
    *missing(fake_cupy.SparseMatrix, cupyx.scipy.sparse.csr_matrix),
    *missing(fake_cupy.Pool, cupy.cuda.MemoryPool),
])
"""
LIBRARIES = """
import cupy
from batchpca import availability
reason = availability._toolkit_problem(cupy)
try:
    import cupyx.cusolver
except ImportError:
    print("Failure finding" in reason or reason)
else:
    print(reason is None or reason)
"""


def test_every_kernel_compiles_without_spills_or_stray_float64(run_python):
    script, parts = Path(__file__).with_name("compile_kernels.py"), min(4, os.cpu_count())
    with ThreadPoolExecutor(parts) as pool:
        lines = "".join(pool.map(lambda part: run_python(script, part, parts), range(parts)))
    reports = list(map(json.loads, lines.splitlines()))
    sources = "".join(map(Path.read_text, (ROOT / "kernels/batchpca_kernels/cuda").glob("*.py")))
    defined = set(re.findall(r"@kernel\(.*\)\s+def _?(\w+)", sources))
    for card in ("sm_75", "sm_90"):
        assert {r["kernel"].split("-")[0] for r in reports if r["card"] == card} == defined
    assert [r for r in reports if r["spilled_bytes"]] == []
    singles = [r for r in reports if r["arithmetic"] == "float32"]
    assert {r["kernel"].split("-")[0] for r in singles} == defined - FLOAT64_ONLY
    assert [
        r
        for r in singles
        if r["float64_operations"] > ASKED_FOR_FLOAT64.get(r["kernel"].split("-")[0], 0)
    ] == []
    # Only the eigenvalues and their order may be in memory; a matrix there would be far slower.
    assert max(r["stack_bytes"] for r in reports) <= 2 * 6 * 8


@pytest.mark.skipif(not _IS_REQUIRED, reason="only CI is held to a version")
def test_numpy_is_one_that_numba_cuda_needs_help_with(run_python):
    code = "import numpy, batchpca_kernels.cuda.runtime; print(hasattr(numpy, 'row_stack'))"
    assert run_python("-c", code) == "False\n"


def test_cupy_has_all_that_the_stand_in_offers(run_python):
    assert run_python("-c", NAMES) == "[]\n"


def test_cupy_is_usable_only_if_its_solvers_load(run_python):
    assert run_python("-c", LIBRARIES) == "True\n"


def test_the_config_with_the_real_packages(run_python):
    text = run_python("-c", "import batchpca; batchpca.show_config()")
    assert "CuPy" in text.splitlines()[-1]
