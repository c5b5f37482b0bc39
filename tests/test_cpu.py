"""The CPU back end: which engine runs, threads, memory, and compilation."""

import os
import shutil
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
import reference
from batchpca.backends import cpu, threads
from conftest import ROOT
from reference import G, S

LARGE_JOB = """
import numpy, batchpca
values = numpy.random.default_rng(0).random((300_000, 4))
ratios = batchpca.quality_metrics(values, 1).explained_variance_ratio
assert numpy.allclose(ratios[:, 0], values.max(axis=1) / values.sum(axis=1))
"""


def with_peak_memory(call):
    """Return the result, and the most memory that the call held beyond it."""
    tracemalloc.start()
    try:
        result = call()
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return result, peak - held


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((50, 20, 3), "NumpyEngine"),
        ((30_000, 20, 3), "LaneEngine"),
        ((3, 500_000, 4), "NumpyEngine"),
        ((40, 140, 128), "LaneEngine"),
        ((5, 450, 420), "NumpyEngine"),
        ((3_000, 6, 300), "LaneEngine"),
    ],
)
def test_the_engine_follows_the_size(shape, expected, engines_used, monkeypatch):
    monkeypatch.setattr(cpu, "_loaded", set())
    bp.set_num_threads(2)
    tables = G(*shape)
    result = bp.pca(tables, 2)
    assert engines_used == {expected}
    for i in (0, shape[0] // 2, -1):
        reference.assert_pca(result[i], tables[i], 2)


@pytest.mark.parametrize("shape", [(2000, 140, 128), (300, 300, 256), (40, 700, 600)])
def test_many_threads_stay_within_the_memory_limit(shape):
    tables = np.broadcast_to(G(*shape[1:]), shape)
    bp.set_num_threads(64)
    result, extra = with_peak_memory(lambda: bp.pca(tables, 2))
    reference.assert_pca(result[-1], tables[0], 2)
    assert extra < 256e6


def test_small_jobs_use_the_kernels_once_they_are_loaded(engines_used):
    bp.spectrum(G(40_000, 9, 3))
    bp.spectrum(G(10, 9, 3))
    assert engines_used == {"LaneEngine"}


def test_import_and_small_jobs_need_neither_numba_nor_cupy(run_python):
    code = """
import sys, numpy, batchpca as bp
X = numpy.random.default_rng(0).random((1000, 20, 3))
bp.pca(X, 2).transform(X), bp.quality_metrics(bp.spectrum(X), 0.5), bp.pca(X[0])
print(sorted({"numba", "llvmlite", "cupy", "scipy"} & sys.modules.keys()))
"""
    assert run_python("-c", code) == "[]\n"


@pytest.mark.parametrize("shape", [(20_000, 12, 5), (700, 40, 30), (3000, 5, 40)])
def test_threads_and_repeats_give_the_same_result(shape, cpu_engine):
    tables = G(*shape)
    bp.set_num_threads(1)
    one = bp.pca(tables, 2)
    bp.set_num_threads(3)
    first, second = bp.pca(tables, 2), bp.pca(tables, 2)
    assert_array_equal(first.components, second.components)
    assert_allclose(first.components, one.components, 0, 1e-9)
    assert_allclose(first.noise_variance, one.noise_variance, 1e-12)


def test_the_thread_count(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 3, 5}, raising=False)
    assert bp.get_num_threads() == 3
    monkeypatch.setenv("BATCHPCA_NUM_THREADS", "5")
    assert bp.get_num_threads() == 5
    bp.set_num_threads(7)
    assert bp.get_num_threads() == 7
    bp.set_num_threads(None)
    monkeypatch.setenv("BATCHPCA_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="positive integer, not 'many'"):
        bp.get_num_threads()


def test_spans_run_once_each_on_the_threads_asked_for():
    barrier, seen = threading.Barrier(3, timeout=60), []

    def work(span):
        if threading.get_ident() not in {thread for thread, _ in seen}:
            barrier.wait()
        seen.append((threading.get_ident(), span))

    threads.for_each_span(work, 100, 7, 3)
    assert len({thread for thread, _ in seen}) == 3
    assert sorted(i for _, span in seen for i in range(100)[span]) == list(range(100))


def test_an_error_in_any_thread_reaches_the_caller():
    def work(span):
        if span.start == 90:
            raise MemoryError

    with pytest.raises(MemoryError):
        threads.for_each_span(work, 100, 1, 2)


def test_concurrent_callers_leave_blas_as_it_was(cpu_engine):
    bp.set_num_threads(2)
    tables, before = G(300, 40, 20), threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(6) as callers:
        results = list(callers.map(bp.spectrum, [tables] * 12))
    assert_array_equal(results, [results[0]] * 12)
    assert threadpoolctl.threadpool_info()[: len(before)] == before


def test_lapack_sizes_without_threadpoolctl(run_python):
    code = """
import sys; sys.modules["threadpoolctl"] = None
import batchpca, reference
tables = reference.G(3, 300, 200)
reference.assert_pca(batchpca.pca(tables, 2)[2], tables[2], 2)
print("agrees")
"""
    assert run_python("-c", code) == "agrees\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_use_threads(run_python):
    code = f"""
import os
job = {LARGE_JOB!r}
exec(job)
if (child := os.fork()) == 0:
    exec(job)
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""
    assert run_python("-c", code, BATCHPCA_NUM_THREADS="2") == "0\n"


def test_a_huge_batch():
    values = bp.spectrum(np.tile(S(3, 2, 1), (2_200_000, 1, 1)))
    assert abs(values - [3.6, 1.6, 0.4]).max() < 1e-14


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.broadcast_to(G(20, 3), (3_000_000, 20, 3)),
        lambda: np.broadcast_to(G(300, 1, 400, 3).astype("i1"), (300, 200, 400, 3)),
        lambda: np.broadcast_to(G(2_000_000, 1), (2, 2_000_000, 16)),
        lambda: [G(500, 8)] * 20_000,
    ],
    ids=["many", "converted", "long", "list"],
)
@pytest.mark.parametrize("k", [2, 0.5])
def test_scratch_memory_does_not_grow_with_the_batch(make, k):
    data = make()
    bp.set_num_threads(4)
    bp.pca(data, k)
    result, extra = with_peak_memory(lambda: bp.pca(data, k))
    assert result.valid.all()
    assert extra < 64e6


def test_bad_items_are_not_copied_all_at_once(lanes):
    tables = G(8, 400_000, 4)
    tables[1:, 0, 0] = np.nan
    bp.spectrum(tables[:1])
    values, extra = with_peak_memory(lambda: bp.spectrum(tables, on_invalid="nan"))
    assert np.isnan(values[:, 0]).tolist() == [False] + [True] * 7
    assert extra < tables[0].nbytes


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


def test_the_kernels_with_four_lanes_and_bounds_checks(run_python, tmp_path):
    """Without AVX-512 the vectors are narrower, and the inverse square root is another."""
    variables = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    assert "4 lanes" in run_python("-c", "import batchpca; batchpca.show_config()", **variables)
    files = [
        ROOT / "tests" / f"test_{name}.py" for name in ("pca", "metrics", "accuracy", "results")
    ]
    chosen = "lanes and not (dtype or f4 or float32)"
    assert " passed" in run_python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *files, **variables
    )


def test_a_small_job_loads_no_kernel_that_a_large_one_skipped(run_python):
    code = """
import batchpca as bp, reference
bp.pca(reference.G(20_000, 4, 9), 2, standardize=True)
print("small job")
bp.pca(reference.G(8, 4, 9), 2)
"""
    before, after = run_python("-c", code, NUMBA_DEBUG_CACHE="1").split("small job\n")
    assert "[cache]" in before
    assert after == ""


def test_blas_is_restored_by_whichever_thread_leaves_last():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    before = threadpoolctl.threadpool_info()
    threads.single_threaded_blas.__enter__()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threads.single_threaded_blas.__exit__).result()
    assert threadpoolctl.threadpool_info() == before
