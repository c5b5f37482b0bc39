import collections
import os
import signal
import subprocess
import sys
from pathlib import Path

# numba reads this once, on import. The CPU kernels are compiled as usual beside the simulator.
os.environ["NUMBA_ENABLE_CUDASIM"] = "0" if os.environ.get("BATCHPCA_TEST_GPU") == "1" else "1"

import pytest
from hypothesis import HealthCheck, settings

import batchpca as bp
from batchpca import availability, loading, plans
from batchpca.backends.cuda import costs, policy
from batchpca.batches import sparse, windows

ON_GPU = os.environ["NUMBA_ENABLE_CUDASIM"] == "0"
"""Whether the CUDA tests use a real card, as they do in benchmarks/gpu.py."""
ROOT = Path(__file__).parents[1]
PUBLIC_DATA = ROOT / "shared/data" if (ROOT / "shared").is_dir() else ROOT.parent / "shared/data"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def monkeypatch(monkeypatch):
    """A plan that is kept would hide a threshold that a test changes."""
    patch = monkeypatch.setattr

    def setattr(*arguments, **options):
        plans._kept.clear()
        patch(*arguments, **options)

    monkeypatch.setattr = setattr
    return monkeypatch


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    for name in ("BATCHPCA_BACKEND", "BATCHPCA_KERNELS", "BATCHPCA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    # Host arrays stay on the CPU unless a test says otherwise, whatever ran before it.
    monkeypatch.setattr(costs, "CALL_SECONDS", float("inf"))
    # Nor does a small job's engine depend on that.
    monkeypatch.setattr(loading, "_loaded", set())
    monkeypatch.setattr(loading, "_calls_without", {})
    monkeypatch.setattr(loading, "_seconds_without", collections.defaultdict(float))
    # Small tables must reach the code for long ones.
    monkeypatch.setattr(windows, "FEWEST_SCANNED", 0)
    monkeypatch.setattr(sparse, "FEWEST_SPARSE", 0)
    yield
    bp.set_num_threads(None)


def pytest_addoption(parser):
    parser.addoption("--share", default="0/1", help="I/N runs every N-th test, from the I-th on")


def pytest_configure():
    # A shell's background job ignores Ctrl-C, for which some tests wait.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if ON_GPU and (reason := availability.problem()):
        raise pytest.UsageError(f"BATCHPCA_TEST_GPU=1 needs a GPU: {reason}.")


def pytest_collection_modifyitems(config, items):
    """On a card, keep the tests that use it; without one, drop those that need it."""

    def is_wanted(item):
        if not ON_GPU:
            return not item.get_closest_marker("hardware")
        engine = getattr(item, "callspec", None) and item.callspec.params.get("engine")
        uses_cuda = engine == "cuda" or "cupy" in item.fixturenames
        return uses_cuda and "stand_in" not in item.fixturenames

    share, shares = map(int, config.getoption("share").split("/"))
    wanted = dict.fromkeys(list(filter(is_wanted, items))[share::shares])
    config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
    items[:] = wanted


@pytest.fixture
def cupy(monkeypatch):
    """CuPy on a real card; else a stand-in, with kernels run by numba's CUDA simulator."""
    if ON_GPU:
        module = availability.require_cupy()
        yield module
        module.get_default_memory_pool().set_limit(size=0)
    else:
        import fake_cupy
        import simulator

        with simulator.installed(monkeypatch):
            yield fake_cupy.install(monkeypatch)


@pytest.fixture
def float32_first(monkeypatch):
    """Treat small float32 jobs on a GPU as large ones are."""
    monkeypatch.setattr(policy, "SECONDS_WORTH_FLOAT32", 0)


@pytest.fixture
def launches(stand_in):
    """Returns the name and the arithmetic of each kernel launched so far."""
    import simulator
    from compile_kernels import arithmetic_of

    return lambda: [(k.name, arithmetic_of(k, signature)) for k, signature, _ in simulator.launches]


@pytest.fixture
def stand_in(cupy):
    """For tests that look inside the stand-in for CuPy, or break it."""
    return cupy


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

    def engine(backend, job, sample):
        chosen = choose(backend, job, sample)
        names.add(type(chosen).__name__)
        return chosen

    monkeypatch.setattr(CpuBackend, "engine", engine)
    return names
