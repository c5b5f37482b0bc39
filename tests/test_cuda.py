"""Dispatch and device arrays.

The `engine` fixture also sends most other tests through this back end, with host arrays.
"""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import batchpca as bp
import reference
from batchpca import availability
from batchpca.backends import dispatch
from batchpca.backends.cuda import costs
from batchpca.backends.cuda.costs import CALL_SECONDS
from batchpca.backends.protocol import Job
from batchpca.batches.base import ReadPart
from batchpca.precision import FLOAT64, choose_precision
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


def test_a_cuda_failure_is_not_swallowed(stand_in, monkeypatch):
    def fail(*args):
        raise RuntimeError("the launch failed")

    monkeypatch.setattr("batchpca_kernels.cuda.runtime.Kernel.__call__", fail)
    with pytest.raises(RuntimeError, match="the launch failed"):
        bp.pca(stand_in.asarray(G(9, 3)))


def job(count, n, p, width=3, kind="tables"):
    part = ReadPart(count, (n, p) if kind == "tables" else (p,), None, True)
    return Job(kind, part, FLOAT64, choose_precision(FLOAT64, None), p, width)


@pytest.fixture
def cost_model(stand_in, monkeypatch):
    """The real costs, in a process that has used its GPU and has two cores."""
    monkeypatch.setattr(costs, "CALL_SECONDS", CALL_SECONDS)
    bp.pca(G(3, 2), backend="cuda")
    bp.set_num_threads(2)


@pytest.mark.usefixtures("cost_model")
@pytest.mark.parametrize(
    ("work", "pays"),
    [
        (job(1, 150, 4), False),
        (job(1_000_000, 20, 3), False),
        (job(10_000_000, 0, 64, kind="spectra"), False),
        (job(10_000, 128, 64, 64), True),
        (job(4, 5_000, 3_000), True),
        (job(1, 200_000, 100_000), False),
    ],
    ids=["small", "light", "metrics", "heavy", "large matrices", "larger than the card"],
)
def test_auto_sends_host_jobs_that_repay_the_transfer(work, pays):
    assert costs.repays_transfer([work]) == pays


@pytest.mark.usefixtures("cost_model")
def test_auto_counts_the_start_of_cuda_and_needs_a_gpu(monkeypatch):
    monkeypatch.delitem(sys.modules, "batchpca.backends.cuda.engine")
    assert not costs.repays_transfer([job(10_000, 128, 64, 64)])
    assert costs.repays_transfer([job(10_000_000, 128, 64, 64)])
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert not costs.repays_transfer([job(10_000_000, 128, 64, 64)])


def test_auto_follows_the_cost_model(stand_in, monkeypatch):
    assert bp.pca(G(30, 3)).backend == "cpu"
    monkeypatch.setattr(dispatch, "repays_transfer", lambda jobs: True)
    result = bp.pca(G(30, 3))
    assert (result.backend, type(result.components)) == ("cuda", np.ndarray)


def test_the_argument_overrides_the_environment(cupy, monkeypatch):
    monkeypatch.setenv("BATCHPCA_BACKEND", "cuda")
    assert bp.quality_metrics([2, 1]).backend == "cuda"
    assert bp.quality_metrics([2, 1], backend="cpu").backend == "cpu"
    monkeypatch.setenv("BATCHPCA_BACKEND", "gpu")
    with pytest.raises(ValueError, match="BATCHPCA_BACKEND must be"):
        bp.quality_metrics([2, 1])


def raiser(error):
    def fail(*args):
        raise error

    return fail


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("cupy", "cupy is not installed.*cuda13.*cuda12"),
        ("numba_cuda", r"numba-cuda is not installed.*\[cuda13\]"),
        ("import", "fails to load, as it does when built for another CUDA.*libcudart"),
        ("nvvm", "cannot load NVVM.*cuda13"),
        ("numba", r"numba-cuda fails to load \(libnvvm.*cuda13"),
        *[
            (name, f"libraries it cannot load.*{name}")
            for name in ("cublas", "cusolver", "cusparse")
        ],
        ("driver", "finds no NVIDIA driver"),
        ("old driver", r"built for a newer CUDA than the driver's 12.4.*\[cuda12\]"),
        ("device", "finds no CUDA device.*CUDA_VISIBLE_DEVICES"),
        ("toolkit", r"built for CUDA 13, whose libraries it cannot load.*\[cuda13\]"),
    ],
)
def test_without_a_gpu_the_error_and_the_config_say_why(
    stand_in, monkeypatch, capsys, fault, message
):
    runtime = stand_in.cuda.runtime
    if fault == "import":
        failing = SimpleNamespace(import_module=raiser(ImportError("libcudart.so.13")))
        monkeypatch.setattr(availability, "importlib", failing)
    elif fault == "nvvm":
        monkeypatch.setattr("batchpca_kernels.cuda.runtime.can_compile", lambda: False)
    elif fault == "numba":
        monkeypatch.setattr(
            "batchpca_kernels.cuda.runtime.can_compile", raiser(ImportError("libnvvm.so.4"))
        )
    elif fault in ("cublas", "cusolver", "cusparse"):
        delattr(stand_in.cuda, fault)
    elif fault == "toolkit":
        stand_in.cuda.nvrtc.getVersion = raiser(RuntimeError("libnvrtc.so.13"))
    elif fault in ("driver", "old driver", "device"):
        runtime.driverGetVersion = lambda: {"driver": 0, "old driver": 12040, "device": 13000}[
            fault
        ]
        runtime.getDeviceCount = raiser(runtime.CUDARuntimeError(100 if fault == "device" else 35))
    else:
        monkeypatch.setitem(sys.modules, fault, None)
    with pytest.raises(RuntimeError, match=message):
        bp.pca(G(9, 3), backend="cuda")
    bp.show_config()
    assert availability.problem() in capsys.readouterr().out


def test_the_config_names_the_device_and_the_threads(stand_in, capsys):
    bp.set_num_threads(3)
    bp.show_config()
    text = capsys.readouterr().out
    assert "Stand-in GPU; CuPy 14.2.0, driver for CUDA 13.0" in text
    assert "3 (set_num_threads)" in text


def test_work_and_results_stay_on_the_input_s_gpu(stand_in):
    with stand_in.cuda.Device(1):
        tables = stand_in.asarray(G(2, 9, 3))
    result = bp.pca(tables, 2)
    for array in (result.components, result.valid, result[0].mean, result.transform(tables)):
        assert array.device.id == 1
    with pytest.raises(ValueError, match="another GPU"):
        result.transform(stand_in.asarray(G(2, 3)))


def test_a_device_index_is_checked_on_the_host(cupy):
    result = bp.pca(cupy.asarray(G(5, 9, 3)))
    assert result[cupy.asarray([0, 4])].shape == (2,)
    with pytest.raises(IndexError):
        result[cupy.asarray([0, 7])]
