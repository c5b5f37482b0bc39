"""What hosts do to a library: threads, forks, workers, bad caches, Ctrl-C and memory caps."""

import gc
import os
import shutil
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse  # noqa: F401 (importing it adds a warning filter)
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
from batchpca import memory, progress, threads
from conftest import ROOT
from host_jobs import JOBS, assert_close, blas_threads, global_state, run, table

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

# Its one kernel is the quickest to compile.
LARGE_JOB = """
import numpy, batchpca
values = numpy.random.default_rng(0).random((300_000, 4))
ratios = batchpca.quality_metrics(values, 1).explained_variance_ratio
assert numpy.allclose(ratios[:, 0], values.max(axis=1) / values.sum(axis=1))
"""


@pytest.fixture
def state_is_kept():
    before = global_state()
    yield
    after = global_state()
    assert [name for name in before if before[name] != after[name]] == []


@pytest.mark.parametrize("name", JOBS)
def test_threads_repeats_and_strict_errors_give_the_same_result(name, cpu_engine, state_is_kept):
    bp.set_num_threads(1)
    with np.errstate(all="raise"):
        one = run(name)
        bp.set_num_threads(8)
        first, second = run(name), run(name)
    assert_close(first, one)
    assert [array.tobytes() for array in first] == [array.tobytes() for array in second]


def test_eight_callers_at_once_some_of_which_fail(cpu_engine, state_is_kept):
    bp.set_num_threads(3)

    def call(name):
        with pytest.raises(bp.InvalidInputError):
            bp.pca(np.zeros((3000, 12, 5)))
        return run(name)

    with ThreadPoolExecutor(8) as callers:
        results = list(callers.map(call, JOBS))
    for name, result in zip(JOBS, results, strict=True):
        assert_close(result, run(name))


def test_eight_callers_load_the_kernels_at_once(run_python):
    code = """
from concurrent.futures import ThreadPoolExecutor
import host_jobs as jobs
names = ["stack", "groups", "long table", "broad table", "rolling", "metrics", "wide", "methods"]
before = jobs.global_state()
with ThreadPoolExecutor(8) as callers:
    results = list(callers.map(jobs.run, names))
for name, result in zip(names, results):
    jobs.assert_close(result, jobs.run(name))
print([name for name, value in jobs.global_state().items() if value != before.get(name, value)])
"""
    assert run_python("-W", "error", "-c", code) == "[]\n"


@on_linux
def test_fork_while_another_thread_imports_compiles_or_is_in_lapack(run_python):
    code = f"""
import os, signal, sys, threading, time
import batchpca as bp, host_jobs as jobs
from batchpca import threads

def fork_during(work, has_begun):
    thread = threading.Thread(target=work)
    thread.start()
    while thread.is_alive() and not has_begun():
        time.sleep(0.001)
    if not (child := os.fork()):
        signal.alarm(100)
        assert blas.items() <= jobs.blas_threads().items()
        work()
        os._exit(0)
    thread.join()
    print(os.waitpid(child, 0)[1])

blas = jobs.blas_threads()
fork_during(lambda: exec({LARGE_JOB!r}), lambda: "numba.core" in sys.modules)

from numba.core import event

class Lingering(event.Listener):
    # The first thread to enter LLVM stays there, with the compiler locked.
    on_start = lambda self, event: in_llvm or in_llvm.append(True) or time.sleep(0.3)
    on_end = lambda self, event: None

in_llvm = []
event.register("numba:llvm_lock", Lingering())
fork_during(lambda: jobs.run("stack"), lambda: in_llvm)

os.environ["BATCHPCA_KERNELS"] = "never"
fork_during(lambda: jobs.run("order 30"), lambda: threads.single_threaded_blas._before)
fork_during(lambda: bp.pca(jobs.table(700, 600)), lambda: bp.progress._steps)
"""
    assert run_python("-c", code, BATCHPCA_NUM_THREADS="2") == "0\n" * 4


@on_linux
def test_joblib_workers_with_read_only_memory_maps(run_python):
    code = """
import joblib, host_jobs as jobs
tables = jobs.table(8000, 12, 5)
expected = jobs.fit(tables)
for backend in ("multiprocessing", "threading", "loky"):
    parallel = joblib.Parallel(2, backend, max_nbytes=1000, mmap_mode="r")
    for result in parallel(joblib.delayed(jobs.fit)(tables) for _ in range(4)):
        jobs.assert_close(result, expected)
    print(backend)
"""
    assert run_python("-c", code).split() == ["multiprocessing", "threading", "loky"]


def test_processes_compile_into_one_cache(run_python, tmp_path):
    def compile_or_load(_=None):
        variables = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
        return run_python("-W", "error", "-c", LARGE_JOB, **variables)

    with ThreadPoolExecutor(2) as starters:
        assert "data saved" in "".join(starters.map(compile_or_load, range(2)))
    assert "data saved" not in compile_or_load()


def double(values):
    values[0] *= 2


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Returns whether a tiny kernel has to be compiled, with its cache in `tmp_path`."""
    from batchpca_kernels.cpu.compiler import _cached_dispatcher

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def call():
        dispatcher, values = _cached_dispatcher(double), np.ones(1)
        dispatcher(values)
        assert values[0] == 2
        return not dispatcher.stats.cache_hits

    return call


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: np.random.default_rng(0).bytes(len(data)),
    "a hole": lambda data: data[:200] + bytes(len(data[200:400])) + data[400:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
def test_a_damaged_file_is_replaced(compiles, tmp_path, files, damage):
    assert compiles()
    (path,) = tmp_path.rglob(files)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert compiles()
    assert not compiles()


@on_linux
def test_a_cache_that_takes_no_more_data(compiles, tmp_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Writing fails as on a full disk, also for root.
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        outcomes = [compiles(), compiles()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [*outcomes, compiles(), compiles()] == [True, True, True, False]
    assert not list(tmp_path.rglob("*.tmp.*"))


def test_kernels_are_cached_also_when_the_package_is_read_only(run_python, tmp_path):
    package = tmp_path / "batchpca_kernels"
    shutil.copytree(
        ROOT / "kernels/batchpca_kernels", package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file in the cache folder's place stops root too, which permissions do not.
    (package / "cpu/__pycache__").touch()
    home = str(tmp_path / "home")
    variables = {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "src")]),
        "NUMBA_DEBUG_CACHE": "1",
        "NUMBA_CACHE_DIR": "",
        "HOME": home,
        "XDG_CACHE_HOME": home,
    }
    assert "data saved" in run_python("-c", LARGE_JOB, **variables)
    again = run_python("-c", LARGE_JOB, **variables)
    assert "data loaded" in again
    assert "data saved" not in again

    with (package / "common/metrics.py").open("a") as helper:
        helper.write("# edited\n")
    assert "data loaded" not in run_python("-c", LARGE_JOB, **variables)

    nowhere = str(package / "cpu/__pycache__")
    variables |= {"HOME": nowhere, "XDG_CACHE_HOME": nowhere}
    assert "none is writable" in run_python("-c", LARGE_JOB + "batchpca.show_config()", **variables)


def test_blas_is_restored_by_whichever_thread_leaves_last():
    before = blas_threads()
    threads.single_threaded_blas.__enter__()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threads.single_threaded_blas.__exit__).result()
    assert blas_threads() == before


def test_ctrl_c_while_numba_is_imported_or_compiles(run_python):
    code = f"""
import signal, sys, threading
pressed, caught = [], threading.Event()

def press():
    pressed.append(True)
    signal.raise_signal(signal.SIGINT)
    assert caught.wait(60)

def interrupted():
    caught.clear()
    try:
        exec({LARGE_JOB!r})
    except KeyboardInterrupt:
        print("interrupted")
    caught.set()

def on_event(name, args):
    if name == "import" and args[0] == "numba.core.types" and not pressed:
        press()

sys.addaudithook(on_event)
interrupted()

import batchpca.loading
batchpca.loading.load("numba")
from numba.core import event

class Pressing(event.Listener):
    on_start = lambda self, event: len(pressed) == 1 and press()
    on_end = lambda self, event: None

event.register("numba:llvm_lock", Pressing())
interrupted()
interrupted()
"""
    assert run_python("-c", code) == "interrupted\n" * 2


@pytest.mark.parametrize("own_tiles", [0, 1], ids=["working", "waiting"])
def test_ctrl_c_stops_the_helpers_without_waiting_for_them(own_tiles, state_is_kept):
    started, release, done = threading.Event(), threading.Event(), []

    def work(span):
        if threading.current_thread() is not threading.main_thread():
            started.set()
            while own_tiles and len(done) < 99:
                time.sleep(0.001)
            signal.raise_signal(signal.SIGINT)
            release.wait(60)
        else:
            started.wait(60)
            while not own_tiles:
                time.sleep(0.001)
        done.append(span)

    with pytest.raises(KeyboardInterrupt), threads.single_threaded_blas:
        threads.for_each_span(work, 100, 1, 2)
    assert len(done) == 99 * own_tiles
    release.set()
    while progress._steps:
        time.sleep(0.001)
    assert len(done) == 99 * own_tiles + 1


@pytest.mark.parametrize("call", [1, 2], ids=["limiting", "restoring"])
def test_ctrl_c_while_blas_is_being_set(monkeypatch, call, state_is_kept):
    calls, set_threads = [], threads._set_threads

    def interrupted(libraries, counts):
        calls.append(counts)
        if len(calls) == call:
            set_threads(libraries, [1] * len(counts))
            raise KeyboardInterrupt
        set_threads(libraries, counts)

    monkeypatch.setattr(threads, "_set_threads", interrupted)
    with pytest.raises(KeyboardInterrupt), threads.single_threaded_blas:
        pass


def test_ctrl_c_and_other_threads_work_beside_dask_s_progress(capsys):
    import dask.array as da
    from dask.callbacks import Callback

    seen = []

    def interrupting(block):
        seen.append(set(Callback.active))
        if len(seen) == 3:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.01)
        return block

    values = table(3000, 4)
    data = da.from_array(values, (10, 4))
    with pytest.raises(KeyboardInterrupt):
        bp.pca(data.map_blocks(interrupting, meta=values[:0]), progress=True)
    assert len(seen) < 100
    with ThreadPoolExecutor(4) as callers:
        for found in callers.map(lambda _: bp.spectrum(data[:300], progress=True), range(8)):
            assert_allclose(found, bp.spectrum(values[:300]))
    assert not Callback.active.union(*seen)


@on_linux
def test_a_memory_cap(run_python):
    code = """
import os, resource, sys
import numpy as np, batchpca as bp, host_jobs as jobs

def outcome(room, call):
    cap = bp.memory._held(b"VmSize:") + room * 10**6
    resource.setrlimit(resource.RLIMIT_AS, (cap, resource.getrlimit(resource.RLIMIT_AS)[1]))
    try:
        return call()
    except MemoryError as error:
        print(error)

bp.set_num_threads(8)
tables = jobs.table(8000, 12, 5)
outcome(20, lambda: bp.pca(tables))
outcome(200, lambda: bp.pca(np.broadcast_to(tables[0], (10**6, 12, 5))))
outcome(200, lambda: bp.spectrum(np.broadcast_to(np.arange(3000.0), (3000, 3000))))
capped = {name: outcome(200, jobs.JOBS[name]) for name in ("stack", "groups", "truncated")}
print("numba" in sys.modules)
for name, result in capped.items():
    jobs.assert_close(result, outcome(10**5, jobs.JOBS[name]))
"""
    reserve, result, solve, has_numba = run_python("-c", code).splitlines()
    assert "within 64 MB of its memory limit" in reserve
    assert result.startswith("The result needs")
    assert solve.startswith("A full solve of order 3,000 needs 504 MB")
    assert has_numba == "False"


@on_linux
def test_memory_in_use_counts_but_a_memory_map_does_not(tmp_path):
    before = memory.capacity()
    mapped = np.memmap(tmp_path / "mapped", "u1", "w+", shape=10**8)
    mapped[:] = 1
    held = np.ones(2 * 10**8, "u1")
    assert_allclose(before - memory.capacity(), held.nbytes, 0.2)


@pytest.mark.parametrize("name", ["stack", "long table", "truncated"])
def test_threads_that_cannot_start(monkeypatch, name):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    bp.set_num_threads(4)
    expected = run(name)
    threads._pool.cache_clear()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr("batchpca.passes._SECONDS_WORTH_WATCHING", 0)
    for found, array in zip(run(name), expected, strict=True):
        assert_array_equal(found, array)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    "batch",
    [
        lambda X: X.reshape(4, 10, 3),
        lambda X: bp.rolling(X, 20),
        lambda X: bp.groups(X, np.arange(40) % 4),
        lambda X: bp.bootstrap(X, 4),
    ],
)
def test_the_input_is_let_go_without_the_collector(batch, cpu_engine, no_collector):
    values = table(40, 3).copy()
    reference = weakref.ref(values)
    bp.pca(batch(table(40, 3)))  # Compiling makes cycles.
    bp.pca(batch(values))
    del values
    assert reference() is None


def test_a_failed_call_frees_its_memory_without_the_collector(no_collector):
    both, references = threading.Barrier(2, timeout=60), []

    def work(span):
        scratch = np.empty(1)
        references.append(weakref.ref(scratch))
        both.wait()
        raise MemoryError

    with pytest.raises(MemoryError):
        threads.for_each_span(work, 2, 1, 2)
    assert [reference() for reference in references] == [None, None]
