import os
import subprocess
import sys
from pathlib import Path

# numba reads this once, on import. The CPU kernels are compiled as usual beside the simulator.
os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import pytest
from hypothesis import HealthCheck, settings

import batchpca as bp

ROOT = Path(__file__).parents[1]
PUBLIC_DATA = ROOT.parent / "shared" / "data"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    for name in ("BATCHPCA_BACKEND", "BATCHPCA_KERNELS", "BATCHPCA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    yield
    bp.set_num_threads(None)


@pytest.fixture
def cupy(monkeypatch):
    """A stand-in for CuPy, with kernels run by numba's CUDA simulator."""
    import fake_cupy

    return fake_cupy.install(monkeypatch)


def _use(request, monkeypatch):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
        monkeypatch.setenv("BATCHPCA_BACKEND", "cuda")
    else:
        monkeypatch.setenv("BATCHPCA_KERNELS", "always" if request.param == "lanes" else "never")
    return request.param


@pytest.fixture(params=["numpy", "lanes", "cuda"])
def engine(request, monkeypatch):
    """Run the test once on each engine."""
    return _use(request, monkeypatch)


@pytest.fixture(params=["numpy", "lanes"])
def cpu_engine(request, monkeypatch):
    return _use(request, monkeypatch)


@pytest.fixture
def lanes(monkeypatch):
    monkeypatch.setenv("BATCHPCA_KERNELS", "always")


@pytest.fixture
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the published data sets are not in ../shared/data")
    return PUBLIC_DATA


@pytest.fixture
def run_python():
    """Run Python in a fresh process, outside the simulator, and return what it prints."""

    def run(*arguments, **variables):
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(ROOT / name) for name in ("src", "kernels", "tests"))
        }
        del environment["NUMBA_ENABLE_CUDASIM"]
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def engines_used(monkeypatch):
    """The names of the CPU engines that the test's calls were given."""
    from batchpca.backends.cpu import CpuBackend

    names, choose = set(), CpuBackend.engine

    def engine(backend, job):
        chosen = choose(backend, job)
        names.add(type(chosen).__name__)
        return chosen

    monkeypatch.setattr(CpuBackend, "engine", engine)
    return names
