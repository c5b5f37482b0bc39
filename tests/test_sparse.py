"""Sparse tables, against their dense forms."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import batchpca as bp
import reference
from batchpca import memory
from batchpca.numerics import sparse, sparse_table
from reference import G
from test_large import assert_truncated, routes  # noqa: F401


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(sparse_table, "CHUNK_ENTRIES", 300)
    monkeypatch.setattr(sparse, "CHUNK_ENTRIES", 300)


def table_of(n, p, density=0.06):
    """Return a mostly empty table with a column of timestamps, a constant one and an empty one."""
    table = G(n, p) * (np.random.default_rng(1).random((n, p)) < density)
    table[:, 1], table[:, 2], table[:, 3] = 1.7e9 + G(n, seed=2), 0.1, 0
    return table


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
@pytest.mark.parametrize(("n", "p", "density"), [(200, 60, 0.06), (20, 150, 0.06), (50, 8, 0.6)])
def test_the_same_as_dense(engine, n, p, density, options):
    table = table_of(n, p, density)
    reference.assert_pca(bp.pca(sp.csr_array(table), **options), table, min(n, p), **options)


@pytest.mark.parametrize(
    "form", [sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_array, sp.dok_matrix]
)
@pytest.mark.parametrize("dtype", ["f4", "i2", "?"])
def test_any_format_and_dtype(cpu_engine, form, dtype):
    table = (np.random.default_rng(0).random((90, 20)) < 0.08).astype(dtype)
    values = bp.spectrum(form(table))
    assert values.dtype == ("f4" if dtype == "f4" else "f8")
    assert_allclose(values, reference.spectrum(table), 1e-6, 1e-15)


def test_repeated_and_unsorted_entries_are_summed_and_left_alone(cpu_engine):
    matrix = sp.csr_array(([1.0, 2, 3, 4], [9, 0, 9, 5], [0, 3, 3, 4]), (3, 30))
    for shape in [(3, 30), (60, 30)]:
        matrix.resize(shape)
        assert_allclose(bp.spectrum(matrix), reference.spectrum(matrix.copy().toarray()), 0, 1e-14)
        assert matrix.indices.tolist() == [9, 0, 9, 5]


@pytest.mark.parametrize("shape", [(200, 60), (20, 150)])
def test_weights_missing_values_and_moments(engine, shape):
    table, weights = table_of(*shape), np.arange(shape[0]) % 3
    table[[0, 4], 9] = np.nan
    weights_left = weights * ~np.isnan(table).any(axis=1)
    matrix, repeated = sp.csr_array(table), table.repeat(weights_left, axis=0)
    reference.assert_pca(bp.pca(matrix, 3, weights=weights, nan_policy="omit"), repeated, 3)
    reference.assert_pca(bp.pca(bp.Moments().update(matrix, weights_left), 3), repeated, 3)
    with pytest.raises(bp.InvalidInputError, match="NaN"):
        bp.pca(matrix)


def test_a_column_that_the_sample_misjudges():
    table, weights = table_of(200, 60), np.full(200, 1e-20)
    table[:9, 5], weights[:9] = 1e5 + G(9), 1
    assert_allclose(
        bp.spectrum(sp.csr_array(table), weights=weights)[:8],
        bp.spectrum(table, weights=weights)[:8],
        1e-12,
    )


@pytest.mark.parametrize("shape", [(200, 60), (12, 150)])
def test_scales_units_and_no_variance(engine, shape):
    table = table_of(*shape)
    table[:, 1] = 0
    for power in (-505, 505):
        assert_allclose(
            bp.spectrum(sp.csr_array(table * 2.0**power)) / 4.0**power,
            reference.spectrum(table),
            0,
            1e-13,
        )
    table[:, 0] = G(len(table)) * 1e9
    assert_allclose(
        bp.pca(sp.csr_array(table), 5).explained_variance, bp.pca(table, 5).explained_variance, 1e-8
    )
    with pytest.raises(bp.InvalidInputError, match="no variance"):
        bp.pca(sp.csr_array(shape))


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", [(400, 150), (150, 400)])
def test_a_few_components(cupy, routes, monkeypatch, shape, standardize, backend):  # noqa: F811
    monkeypatch.setattr("batchpca.numerics.truncated._step_cost", lambda *args: 2e4)
    table = table_of(*shape) / np.arange(1, shape[1] + 1)
    result = bp.pca(sp.csr_array(table), 4, standardize=standardize, backend=backend)
    assert routes == ["from_rows"]
    assert_truncated(result, table, 4, standardize=standardize)


def test_a_table_whose_matrix_would_not_fit(monkeypatch):
    monkeypatch.setattr(sparse_table, "CHUNK_ENTRIES", 2**19)
    monkeypatch.setattr(memory, "capacity", lambda: 2**30)
    n, rng = 60_000, np.random.default_rng(0)
    matrix = sp.csr_array(
        (np.ones(5 * n), (rng.integers(n, size=5 * n), rng.zipf(1.3, 5 * n) % n)), (n, n)
    )
    tracemalloc.start()
    result = bp.pca(matrix, 3)
    scores = result.transform(matrix)
    assert tracemalloc.get_traced_memory()[1] < 2**28
    tracemalloc.stop()
    assert_allclose(np.cov(scores.T), np.diag(result.explained_variance), 0, 1e-8)
    with pytest.raises(MemoryError, match="order 60,000 needs 201"):
        bp.spectrum(matrix)


@pytest.mark.parametrize("batched", [False, True])
def test_methods_take_sparse_rows(batched):
    table = table_of(200, 60)
    result = bp.pca([table, table[:99]] if batched else table, 3, standardize=True)
    for method in ("transform", "reconstruction_error", "score_samples"):
        assert_allclose(
            getattr(result, method)(sp.coo_array(table)),
            getattr(result, method)(table),
            1e-10,
            1e-10,
        )
    assert_allclose(
        result.transform(sp.csr_array(table), True), result.transform(table, True), 0, 1e-10
    )
    assert result.transform(sp.csr_array((0, 60))).shape[-2:] == (0, 3)
    with pytest.raises(ValueError, match="must have length 60"):
        result.transform(sp.csr_array((3, 4)))


def test_on_a_device(cupy):
    from cupyx.scipy.sparse import csr_matrix

    table = table_of(200, 60)
    result = bp.pca(csr_matrix(sp.csr_array(table)), 3)
    reference.assert_pca(reference.on_host(result), table, 3)
    assert_allclose(
        result.transform(csr_matrix(sp.csr_array(table))).get(),
        bp.pca(table, 3).transform(table),
        0,
        1e-6,
    )


def test_only_a_whole_table_may_be_sparse():
    with pytest.raises(TypeError, match="X is sparse"):
        bp.rolling(sp.eye_array(5), 3)
    with pytest.raises(TypeError, match="more digits than float64"):
        bp.pca(sp.csr_array([[2**60, 0], [1, 1]]))


@pytest.mark.parametrize("shape", [(900, 700), (600, 2000)])
@pytest.mark.parametrize("units", [[1e3, 1], [1e6, 1e3], [1e6, 1e6]])
def test_mixed_units_need_no_full_solve(monkeypatch, engine, shape, units):
    monkeypatch.setattr(sparse_table, "CHUNK_ENTRIES", 10_000)
    monkeypatch.setattr(memory, "fits", lambda size: size < 7 * 8 * min(shape) ** 2)
    table = table_of(*shape, density=0.01) / np.sqrt(np.arange(1, shape[1] + 1))
    table[:, 4:6] = G(shape[0], 2, seed=3) * units
    result = bp.pca(sp.csr_array(table), 4)
    assert_truncated(result, table, 4)
    if min(units) == 1e6:
        # The reference cannot resolve larger units, which leave the small values as they are.
        table[:, 4:6] *= 1e3
        further = bp.pca(sp.csr_array(table), 4)
        assert_allclose(further.explained_variance[2:], result.explained_variance[2:], 1e-8)
        assert_allclose(further.noise_variance, result.noise_variance, 1e-8)


def test_nan_is_named_where_the_matrix_would_not_fit(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 2**30)
    matrix = sp.eye_array(20_000, format="csr")
    matrix.data[-1] = np.nan
    with pytest.raises(bp.InvalidInputError, match="NaN"):
        bp.pca(matrix, 2, standardize=True)
