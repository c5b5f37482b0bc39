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
from batchpca import memory, progress
from batchpca.backends import threads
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
