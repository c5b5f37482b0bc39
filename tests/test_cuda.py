"""Dispatch and device arrays, on a stand-in for CuPy and numba's CUDA simulator.

The `engine` fixture also sends most other tests through this back end, with host arrays.
"""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import batchpca as bp
import reference
from batchpca.backends import cuda, dispatch
from reference import G

FIELDS = [
    "components",
    "mean",
    "scale",
    "eigenvalues",
    "explained_variance",
    "noise_variance",
    "n_components",
    "n_samples",
    "status",
    "valid",
]


@pytest.mark.parametrize(("backend", "used"), [("auto", "cuda"), ("cuda", "cuda"), ("cpu", "cpu")])
@pytest.mark.parametrize("k", [None, 0.8, np.arange(6) % 3])
def test_device_arrays_come_back_as_device_arrays(cupy, backend, used, k):
    tables = G(6, 10, 4) * [1, 1, 1, 1e6]
    tables[3, 0, 0] = np.nan
    options = {"standardize": k is not None, "on_invalid": "nan"}
    result, expected = (
        bp.pca(cupy.asarray(tables), k, backend=backend, **options),
        bp.pca(tables, k, **options),
    )
    assert (result.backend, expected.backend) == (used, "cpu")
    assert "invalid=1" in repr(result)
    assert "noise_variance" in repr(result[0])
    for name in FIELDS:
        assert_allclose(getattr(result, name).get(), getattr(expected, name), 1e-9, 1e-12)


def test_methods_return_the_kind_of_their_argument(cupy):
    tables = G(5, 10, 4)
    on_device, on_host = bp.pca(cupy.asarray(tables), 2), bp.pca(tables, 2)
    for method, data in [
        ("transform", tables),
        ("score_samples", tables),
        ("reconstruction_error", tables[0]),
        ("inverse_transform", tables[..., :2]),
    ]:
        expected = getattr(on_host, method)(data)
        assert_allclose(getattr(on_device, method)(cupy.asarray(data)).get(), expected, 0, 1e-12)
        assert_allclose(getattr(on_host, method)(cupy.asarray(data)).get(), expected, 0, 1e-12)
        assert_allclose(getattr(on_device, method)(data), expected, 0, 1e-12)
    assert_allclose(
        on_device[1:3].transform(tables[0], whiten=True),
        on_host[1:3].transform(tables[0], whiten=True),
    )


def test_lists_and_spectra_on_the_device(cupy):
    tables = [G(n, 3, seed=n) for n in (9, 2, 10, 30)]
    moved = [cupy.asarray(table) for table in tables]
    values = bp.spectrum(moved)
    assert_allclose(values.get(), [reference.spectrum(table) for table in tables], 0, 1e-13)
    assert_allclose(
        bp.pca(moved, 1).transform(moved)[2].get(), bp.pca(tables[2], 1).transform(tables[2])
    )
    assert_allclose(bp.effective_rank(values).get(), bp.effective_rank(values.get()))
    assert_allclose(
        bp.quality_curve(values).noise_variance.get(), bp.quality_curve(values.get()).noise_variance
    )
    ragged = bp.quality_metrics([values[0], values[1, :2]], cupy.asarray([2, 1]))
    assert_allclose(ragged.noise_variance.get(), [values.get()[0, 2], 0])
    with pytest.raises(ValueError, match="not on the device"):
        bp.pca([moved[0], tables[0]])


@pytest.mark.parametrize("limit", ["matrices", "memory"])
def test_long_batches_reach_cusolver_in_chunks_and_without_nan(cupy, monkeypatch, limit):
    if limit == "matrices":
        monkeypatch.setattr(cuda, "_MOST_MATRICES", 4)
    else:
        cupy.cuda.runtime.memGetInfo = lambda: (4 * 8 * 30 * cuda._COPIES, 0)
    eigh, sizes = cupy.linalg.eigh, []

    def watched(matrices):
        assert np.isfinite(matrices.get()).all()
        sizes.append(len(matrices))
        return eigh(matrices)

    cupy.linalg.eigh = watched
    tables = G(10, 10, 3)
    tables[5, 0, 0] = np.nan
    result = bp.pca(tables, 2, backend="cuda", on_invalid="nan")
    assert sizes == [4, 4, 2]
    reference.assert_pca(result[9], tables[9], 2)


@pytest.mark.parametrize("routine", ["eigh", "svd"])
def test_unconverged_results_are_caught(cupy, routine):
    exact = getattr(cupy.linalg, routine)

    def unconverged(*args, **keywords):
        *values, vectors = exact(*args, **keywords)
        return *values, vectors + 1e-9

    setattr(cupy.linalg, routine, unconverged)
    with pytest.raises(bp.InvalidInputError, match="did not converge"):
        bp.spectrum(G(20, 3) * [1, 1e5, 1e5], backend="cuda")


def test_a_cuda_failure_is_not_swallowed(cupy):
    def fail(matrices):
        raise RuntimeError("cuSOLVER failed")

    cupy.linalg.eigh = fail
    with pytest.raises(RuntimeError, match="cuSOLVER failed"):
        bp.pca(cupy.asarray(G(9, 3)))


def test_auto_sends_only_long_jobs_on_large_matrices(cupy, monkeypatch):
    monkeypatch.setattr(dispatch, "_GPU_SECONDS", 1e-9)
    assert bp.pca(G(30, 9)).backend == "cpu"
    monkeypatch.setattr(dispatch, "_GPU_ORDER", 9)
    assert bp.pca(G(30, 9)).backend == "cuda"
    cupy.cuda.is_available = lambda: False
    assert bp.pca(G(30, 9)).backend == "cpu"


def test_the_argument_overrides_the_environment(cupy, monkeypatch):
    monkeypatch.setenv("BATCHPCA_BACKEND", "cuda")
    assert bp.quality_metrics([2, 1]).backend == "cuda"
    assert bp.quality_metrics([2, 1], backend="cpu").backend == "cpu"
    monkeypatch.setenv("BATCHPCA_BACKEND", "gpu")
    with pytest.raises(ValueError, match="BATCHPCA_BACKEND must be"):
        bp.quality_metrics([2, 1])


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("cupy", "cupy is not installed.*cuda13"),
        ("numba_cuda", "numba-cuda is not installed"),
        ("device", "finds no CUDA device"),
    ],
)
def test_without_a_gpu_the_error_and_the_config_say_why(
    cupy, monkeypatch, capsys, missing, message
):
    if missing == "device":
        cupy.cuda.is_available = lambda: False
    else:
        monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(RuntimeError, match=message):
        bp.pca(G(9, 3), backend="cuda")
    bp.show_config()
    assert cuda.problem() in capsys.readouterr().out


def test_the_config_names_the_device_and_the_threads(cupy, capsys):
    bp.set_num_threads(3)
    bp.show_config()
    text = capsys.readouterr().out
    assert "Stand-in GPU; CuPy 14.2.0, driver for CUDA 13.0" in text
    assert "3 (set_num_threads)" in text


def test_a_foreign_device_array_is_viewed_on_its_own_device(cupy):
    table, pointers = G(9, 3), []
    cupy.cuda.device.from_pointer = lambda pointer: pointers.append(pointer) or nullcontext()
    foreign = SimpleNamespace(host=table, __cuda_array_interface__=table.__array_interface__)
    assert_allclose(bp.spectrum(foreign).get(), reference.spectrum(table))
    assert pointers == [table.ctypes.data]


def test_rows_on_another_gpu_are_refused(cupy):
    result, rows = bp.pca(cupy.asarray(G(9, 3))), cupy.asarray(G(2, 3))
    rows.device = nullcontext()
    with pytest.raises(ValueError, match="another GPU"):
        result.transform(rows)


def test_a_device_index_is_checked_on_the_host(cupy):
    result = bp.pca(cupy.asarray(G(5, 9, 3)))
    assert result[cupy.asarray([0, 4])].shape == (2,)
    with pytest.raises(IndexError):
        result[cupy.asarray([0, 7])]


def test_large_matrices_reach_cusolver_one_at_a_time(cupy, monkeypatch):
    monkeypatch.setattr(cuda, "_LARGEST_BATCHED_ORDER", 3)
    eigh, shapes, tables = cupy.linalg.eigh, [], G(2, 9, 4)
    cupy.linalg.eigh = lambda matrix: shapes.append(matrix.shape) or eigh(matrix)
    reference.assert_pca(bp.pca(tables, 2, backend="cuda")[1], tables[1], 2)
    assert shapes == [(4, 4)] * 2
