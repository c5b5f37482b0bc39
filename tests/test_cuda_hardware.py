"""What only a real card can show."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
from reference import G, S

pytestmark = pytest.mark.hardware


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "shape", [(50_000, 20, 3), (5_000, 40, 13), (500, 100, 64), (50, 200, 128), (1, 500_000, 20)]
)
def test_repeated_calls_give_the_same_bits(cupy, shape, dtype):
    tables = G(*shape).astype(dtype)
    tables[1::7] *= np.logspace(0, 4, shape[2]).astype(dtype)
    moved = cupy.asarray(tables)
    first = bp.pca(moved, 3)
    expected = bp.pca(tables, 3, backend="cpu")
    for name in ("explained_variance", "noise_variance"):
        assert_allclose(
            getattr(first, name).get(), getattr(expected, name), 1e-3 if dtype == "f4" else 1e-8
        )
    for _ in range(5):
        assert_array_equal(bp.pca(moved, 3).components.get(), first.components.get())


def test_millions_of_matrices(cupy):
    values = bp.spectrum(cupy.tile(cupy.asarray(S(3, 2, 1)), (2_200_000, 1, 1)))
    assert_allclose(values.get(), np.broadcast_to([3.6, 1.6, 0.4], values.shape), 1e-13)


def test_more_than_two_billion_entries(cupy):
    if cupy.cuda.runtime.memGetInfo()[0] < 2**34:
        pytest.skip("needs 16 GB of free GPU memory")
    tables = cupy.empty((2**21 + 1, 256, 4), "f4")
    tables[...] = cupy.asarray(G(256, 4), "f4")
    tables[-1] *= 2
    values = bp.spectrum(tables)
    assert_allclose(values[-1].get(), 4 * values[0].get(), 1e-5)


def test_work_is_ordered_on_the_current_stream(cupy):
    table = G(2_000_000, 8)
    with cupy.cuda.Stream(non_blocking=True):
        moved = cupy.asarray(table)
        for _ in range(200):
            moved *= 1.01
        found = bp.spectrum(moved).get()
    assert_allclose(found, bp.spectrum(table, backend="cpu") * 1.01**400, 1e-10)


def test_torch_tensors_on_their_own_stream(cupy):
    torch = pytest.importorskip("torch")
    table = G(2_000_000, 8)
    with torch.cuda.stream(torch.cuda.Stream()):
        moved = torch.from_numpy(table).cuda()
        for _ in range(200):
            moved *= 1.01
        result = bp.pca(moved, 2)
        scores = result.transform(moved)
        assert scores.is_cuda
        assert_allclose(scores.var(0).cpu(), result.explained_variance.cpu(), 1e-10)
        expected = bp.pca(table, 2, backend="cpu").noise_variance * 1.01**400
        assert result.noise_variance.item() == pytest.approx(expected, 1e-10)


def test_jax_arrays(cupy):
    jax = pytest.importorskip("jax")
    tables = G(100, 30, 4).astype("f4")
    result = bp.pca(jax.device_put(tables, jax.devices("gpu")[0]), 2)
    assert isinstance(result.components, jax.Array)
    assert_allclose(result.noise_variance, bp.pca(tables, 2).noise_variance, 1e-4)
    assert_array_equal(result.n_components, 2)
    assert_array_equal(result[1].explained_variance * 2, result.explained_variance[1] * 2)


def test_numba_arrays(cupy):
    from batchpca_kernels.cuda.runtime import cuda

    tables = G(100, 30, 4)
    result = bp.pca(cuda.to_device(tables, cuda.stream()), 2)
    assert_allclose(result.components.copy_to_host(), bp.pca(tables, 2).components, 0, 1e-10)
