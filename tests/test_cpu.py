"""The CPU back end: which engine runs, threads, memory, and compilation."""

import os
import threading
import tracemalloc

import numpy as np
import pytest

import batchpca as bp
import reference
from batchpca import threads
from conftest import ROOT
from reference import G, S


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
def test_the_engine_follows_the_size(shape, expected, engines_used):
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


def test_lapack_sizes_without_threadpoolctl(run_python):
    code = """
import sys; sys.modules["threadpoolctl"] = None
import batchpca, reference
tables = reference.G(3, 300, 200)
reference.assert_pca(batchpca.pca(tables, 2)[2], tables[2], 2)
print("agrees")
"""
    assert run_python("-c", code) == "agrees\n"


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
