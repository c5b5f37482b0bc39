"""What the real CuPy and numba-cuda can confirm without a GPU."""

import importlib.metadata
import os

import pytest

_INSTALLED = {distribution.name for distribution in importlib.metadata.distributions()}
pytestmark = pytest.mark.skipif(
    "numba-cuda" not in _INSTALLED and not os.environ.get("REQUIRE_CUDA_PACKAGES"),
    reason="needs CuPy and numba-cuda (see .ci/run), but no GPU",
)

COMPILE = """
import types, numpy
from batchpca_kernels.cuda import metrics
from numba import cuda, types as t
import numba.cuda.dispatcher

assert numpy.lib.NumpyVersion(numpy.__version__) < "2.5.0" or not hasattr(numpy, "row_stack")
capability = {capability}
device = types.SimpleNamespace(compute_capability=capability)
numba.cuda.dispatcher.get_current_device = lambda: device
table, counts = t.float64[:, ::1], t.int64[::1]
signature = (
    table, counts, counts, t.float64[::1], t.int64, t.float64, t.UniTuple(t.float64, 3), t.boolean,
    *[table] * 7, t.int8[::1],
)
print(cuda.compile_ptx(metrics.reduce.py_func, signature, cc=capability)[0])
"""

NAMES = """
import cupy, fake_cupy
owners = [
    (cupy, fake_cupy.FUNCTIONS), (cupy.linalg, fake_cupy.LINALG), (cupy.ndarray, fake_cupy.METHODS),
    (cupy.cuda.runtime, ["memGetInfo", "getDeviceCount", "getDeviceProperties"]),
    (cupy.cuda.runtime, ["driverGetVersion"]),
    (cupy.cuda.MemoryPool, ["free_bytes"]), (cupy.cuda.device, ["from_pointer"]),
]
print([name for owner, names in owners for name in names if not hasattr(owner, name)])
"""


@pytest.mark.parametrize("capability", [(7, 5), (9, 0)])
def test_the_kernel_compiles(run_python, capability):
    ptx = run_python("-c", COMPILE.format(capability=capability))
    assert ".target sm_{}{}".format(*capability) in ptx
    assert ".entry" in ptx


def test_cupy_has_all_that_the_stand_in_offers(run_python):
    assert run_python("-c", NAMES) == "[]\n"


def test_the_config_with_the_real_packages(run_python):
    text = run_python("-c", "import batchpca; batchpca.show_config()")
    assert "CuPy" in text.splitlines()[-1]
