"""The shortcuts that a job's size, layout or dtype selects on the CPU."""

from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
import reference
from batchpca import loading
from batchpca.arrays import column_extremes
from batchpca.backends import host_linalg
from batchpca.batches import padding, sparse, windows
from reference import G


def test_a_small_call_keeps_its_bits_once_the_kernels_are_loaded(engines_used):
    tables = G(50, 9, 3)
    first = bp.pca(tables, 2)
    bp.pca(G(40_000, 9, 3), 2)
    engines_used.clear()
    assert_array_equal(bp.pca(tables.copy(), 2).components, first.components)
    assert engines_used == {"NumpyEngine"}
    bp.pca(tables + 1, 2)
    assert "LaneEngine" in engines_used


def test_many_different_small_calls_add_up_to_the_kernels(engines_used, monkeypatch):
    monkeypatch.setattr(loading, "_TOTAL_WORTH_COMPILING", 0.01)
    for _ in range(40):
        bp.spectrum(G(1000, 9, 3))
    assert engines_used == {"NumpyEngine"}
    for seed in range(40):
        bp.spectrum(G(1000, 9, 3, seed=seed))
    assert "LaneEngine" in engines_used


def test_a_small_call_compiles_nothing_after_any_large_one(run_python):
    code = """
import numpy as np, batchpca as bp
from batchpca_kernels.cpu import compiler
rng = np.random.default_rng(0)
def calls(n):
    X = rng.standard_normal((n, 4))
    yield lambda: bp.pca(np.tile(X, (3, 1)), 2)
    yield lambda: bp.spectrum(X.reshape(-1, 8, 4))
    yield lambda: bp.pca(X.reshape(-1, 8, 4), 2)
    yield lambda: bp.spectrum(X.reshape(-1, 2, 8))
    yield lambda: bp.pca(X.reshape(-1, 2, 8), 1)
    yield lambda: bp.pca(bp.groups(X, np.arange(n) % 50), 2)
    yield lambda: bp.pca(bp.rolling(X, 100), 2)
    yield lambda: bp.effective_rank(np.where(X > 3, np.nan, abs(X)).astype("f4"), on_invalid="nan")
    yield lambda: bp.pca((X * 99).astype("i8").reshape(-1, 8, 4) + 2**60 * (n > 800), 2)
    yield lambda: bp.pca(X.astype("f4").reshape(-1, 8, 4), 2)
for large in list(calls(400_000))[:-1]:
    large()
    allowed, compiler.run_compiler = compiler.run_compiler, None
    for small in calls(800):
        small()
    compiler.run_compiler = allowed
"""
    assert run_python("-c", code) == ""


@pytest.mark.usefixtures("lanes")
@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_the_kernels_read_integers(dtype):
    limits = np.iinfo(dtype)
    tables = np.random.default_rng(0).integers(limits.min, limits.max, (11, 20, 9), dtype)
    result = bp.pca(tables, 2)
    reference.assert_pca(result[-1], tables[-1], 2)
    assert_allclose(result.transform(tables), result.transform(tables.astype(float)), 0, 1e-9)


@pytest.mark.usefixtures("cpu_engine")
def test_groups_of_timestamps_keep_their_digits():
    table, labels = (G(60, 3) * 100).astype(np.int64), np.arange(60) % 5
    expected = bp.spectrum(bp.groups(table, labels))
    assert_allclose(bp.spectrum(bp.groups(table + 2**60, labels)), expected, 1e-12)


@pytest.mark.usefixtures("lanes")
@pytest.mark.parametrize("axes", [(0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)])
@pytest.mark.parametrize("shape", [(11, 70, 3), (19, 9, 12), (9, 45, 1)])
def test_every_order_of_axes(shape, axes):
    tables = G(*shape)
    stored = tables.transpose(axes).copy().transpose(np.argsort(axes))
    result, expected = bp.pca(stored, 1), bp.pca(tables, 1)
    assert_array_equal(result.components, expected.components)
    assert_array_equal(result.transform(stored), expected.transform(tables))


@pytest.mark.parametrize("shape", [(2, 3001, 3), (9, 300, 5), (3, 301, 60)])
@pytest.mark.parametrize("center", [False, True])
def test_kernels_sum_a_few_long_tables_for_lapack(monkeypatch, shape, center):
    monkeypatch.setattr("batchpca.backends.cpu.lanes_win", lambda *_: False)
    monkeypatch.setattr("batchpca.backends.lapack.LONG_TABLE", 0)
    monkeypatch.setattr(loading, "may_use", lambda *_: True)
    tables = G(*shape) + 1e6 * center
    for item, table in zip(bp.pca(tables, 2, center=center), tables, strict=True):
        reference.assert_pca(item, table, 2, center=center)
    assert loading._loaded


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("spare", [0, 200, 2**18])
@pytest.mark.parametrize("gathered", [0, 128])
def test_lengths_share_parts_or_not(monkeypatch, spare, gathered):
    monkeypatch.setattr(padding, "_ENTRIES_PER_PART", spare)
    monkeypatch.setattr(padding, "_MOST_GATHERED_ROWS", gathered)
    monkeypatch.setattr(padding, "_LONG_ITEM", 200)
    tables = [G(n, 3, seed=n) + 9 for n in (5, 90, 2, 40, 6, 38, 7, 20, 80)]
    result, labels = bp.pca(tables, 1), np.repeat(np.arange(9), list(map(len, tables)))
    grouped = bp.pca(bp.groups(np.concatenate(tables), labels), 1)
    for i, (table, scores) in enumerate(zip(tables, result.transform(tables), strict=True)):
        reference.assert_pca(result[i], table, 1)
        reference.assert_pca(grouped[i], table, 1)
        assert_allclose(scores, (table - table.mean(axis=0)) @ result.components[i].T, 0, 1e-12)
    spectra = [abs(table[:, 0]) for table in tables]
    assert_allclose(bp.quality_metrics(spectra, 1).total_variance, list(map(sum, spectra)))


@pytest.mark.usefixtures("cpu_engine")
@pytest.mark.parametrize("options", [{}, {"weights": np.arange(1500) % 3}, {"center": False}])
@pytest.mark.parametrize(
    "make",
    [
        lambda X: bp.rolling(X, 1480),
        lambda X: bp.rolling(X, 1100),
        lambda X: bp.rolling(X, 800),
        lambda X: bp.rolling(X, 1200, 2),
        lambda X: bp.expanding(X, 1495),
        lambda X: bp.expanding(X, 700),
        lambda X: bp.ewm(X, 200, 900),
    ],
)
def test_scanned_windows_are_those_solved_afresh(monkeypatch, make, options):
    monkeypatch.setattr("batchpca.batches.scanning._BLOCK_ELEMENTS", 900)
    table = G(1500, 2) + np.arange(1500)[:, None] / 99 + 1e6
    scanned = bp.pca(make(table), 1, **options)
    monkeypatch.setattr(windows, "FEWEST_SCANNED", np.inf)
    fresh = bp.pca(make(table), 1, **options)
    for name in ("explained_variance", "mean", "n_samples", "components"):
        assert_allclose(getattr(scanned, name), getattr(fresh, name), 1e-11, err_msg=name)


@pytest.mark.parametrize("rank", [39, 20, 1])
@pytest.mark.parametrize("rounded", [False, True])
def test_many_components_of_a_wide_table_are_orthonormal(rank, rounded):
    table = G(40, rank) @ G(rank, 200, seed=1)
    table = np.repeat(table[:20].round(), 2, axis=0) if rounded else table
    reference.assert_pca(bp.pca(table), table, 40)


@pytest.mark.parametrize("units", [np.geomspace(1, 1e8, 40), np.tile([1, 1e7], 20)])
@pytest.mark.parametrize("is_trusted", [False, True])
def test_mixed_units_with_and_without_the_shortcut(monkeypatch, units, is_trusted):
    if not is_trusted:
        monkeypatch.setattr(host_linalg, "DETERMINANT_TOLERANCE", -1)
    table = G(90, 40) * units
    expected, result = reference.exact_spectrum(table), bp.pca(table, 1, keep_spectrum=True)
    assert_allclose(result.eigenvalues, expected, 1e-9)
    assert_allclose(bp.pca(table, 20).noise_variance, expected[20:].mean(), 1e-9)


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("scale", [1e-305, 1.0, 1e307])
def test_measures_at_any_scale(scale):
    spectra = np.exp(-abs(G(11, 9)) * np.arange(9) / 3)
    ratios = spectra / spectra.sum(axis=1, keepdims=True)
    ranks = np.exp(-(ratios * np.log(ratios)).sum(axis=1))
    assert_allclose(bp.effective_rank(spectra * scale), ranks, 1e-13)
    assert_allclose(bp.participation_ratio(spectra * scale), 1 / (ratios**2).sum(axis=1), 1e-13)


@pytest.mark.usefixtures("cpu_engine")
def test_indices_that_change_later_are_not_followed():
    indices = np.arange(12).reshape(3, 4)
    batch = bp.subsets(G(12, 2), indices)
    indices[1, 1] = 10**12
    with pytest.raises(ValueError, match="indices has changed"):
        bp.spectrum(batch)


@pytest.mark.usefixtures("engine")
def test_a_nan_is_reported_with_its_place():
    table = G(30, 4)
    table[3, 0], table[17, 2] = np.nan, np.inf
    with pytest.raises(bp.InvalidInputError, match="inf in column 2 of row 17"):
        bp.pca(table, nan_policy="omit")


@pytest.mark.parametrize("is_along", [False, True])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize(("shape", "k"), [((11, 7, 3), 2), ((3, 13, 21), 9), ((9, 5, 16), 1)])
@pytest.mark.parametrize("standardize", [False, True])
def test_both_projection_kernels(monkeypatch, is_along, step, shape, k, standardize):
    tables = np.repeat(G(*shape) * np.arange(1, shape[2] + 1) + 50, step, axis=2)[..., ::step]
    result = bp.pca(tables, k, standardize=standardize)
    rows = tables + 0.5
    rows[1, 2, 0] = np.nan
    scores = np.repeat(G(*shape[:2], k), step, axis=2)[..., ::step]

    def answers(result):
        yield result.transform(rows, whiten=True)
        yield result.inverse_transform(scores)
        yield result.reconstruction_error(rows)
        yield result.score_samples(rows)

    monkeypatch.setenv("BATCHPCA_KERNELS", "never")
    expected = [*answers(result), *answers(result[0])]
    monkeypatch.setenv("BATCHPCA_KERNELS", "always")
    monkeypatch.setattr("batchpca.backends.lanes.projects_along_rows", lambda job: is_along)
    for found, wanted in zip([*answers(result), *answers(result[0])], expected, strict=True):
        assert_allclose(found, wanted, 1e-11, 1e-11)


def test_a_small_sparse_table_is_solved_densely(monkeypatch):
    monkeypatch.setattr(sparse, "FEWEST_SPARSE", 1000)
    monkeypatch.setattr(sparse, "Sparse", None)
    table = scipy.sparse.random_array((40, 6), density=0.1, format="coo", rng=0)
    reference.assert_pca(bp.pca(table, 2), table.toarray(), 2)


@pytest.mark.parametrize("shape", [(400, 120), (100, 130)])
@pytest.mark.parametrize("kind", ["plain", "tied", "low rank", "mixed units"])
def test_a_few_components_of_one_table_come_from_the_partial_solver(monkeypatch, shape, kind):
    monkeypatch.setattr(loading, "may_use", lambda *_: True)
    monkeypatch.setattr(
        host_linalg, "partial_eigh", spy := mock.Mock(wraps=host_linalg.partial_eigh)
    )
    table = G(*shape) + 7
    if kind == "tied":
        left, _, right = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)
        table = left * np.repeat([3.0, 2, 1], [4, 9, min(shape) - 13]) @ right
    elif kind == "low rank":
        table = table[:, :5] @ G(5, shape[1])
    elif kind == "mixed units":
        table *= np.geomspace(1, 1e9, shape[1])
    reference.assert_pca(bp.pca(table, 8), table, 8)
    assert spy.call_count == 1


def test_the_partial_solver_parts_close_eigenvalues_at_a_tiny_scale(monkeypatch):
    monkeypatch.setattr(loading, "may_use", lambda *_: True)
    turn, values = np.linalg.qr(G(140, 140))[0], np.r_[1 - 1e-10 * np.arange(17), np.full(123, 0.3)]
    matrix = turn * values @ turn.T
    result = bp.pca(bp.covariances(matrix * 2.0**-830), 14)
    assert_allclose(result.explained_variance * 2.0**830, values[:14], 1e-13)
    assert_allclose(result.components @ matrix, values[:14, None] * result.components, 0, 1e-13)


@pytest.mark.usefixtures("engine")
def test_lists_of_scores_with_no_components_give_the_means():
    result = bp.pca(G(2, 9, 3), np.array([0, 0]))
    rows = result.inverse_transform(result.transform([G(2, 3), G(1, 3)]))
    assert_allclose(rows[1], result.mean[1:])


@pytest.mark.usefixtures("engine")
def test_the_scores_of_timestamps_do_not_depend_on_other_rows():
    small = np.random.default_rng(0).integers(1000, size=(50, 3))
    table = small + 2**60
    result = bp.pca(table, 2)
    expected = (small - small.mean(axis=0)) @ result.components.T
    assert_allclose(result.transform(np.vstack([0 * table[:1], table]))[1:], expected, 0, 1e-9)


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
@pytest.mark.parametrize(
    "fit",
    [
        lambda X: bp.pca(X, 2),
        lambda X: bp.pca(X, 2, standardize=True),
        lambda X: bp.pca(X, 2, weights=np.arange(len(X)) % 3),
        lambda X: bp.pca(X[:3], 1),
        lambda X: bp.pca(X[:3], 1, weights=[1, 2, 3]),
        lambda X: bp.pca(X.reshape(4, 10, 4), 2),
        lambda X: bp.pca(X.reshape(2, 2, 10, 4), 2)[1],
        lambda X: bp.pca([X[:10], X[10:], X[:1]], 2, on_invalid="nan"),
        lambda X: bp.pca(bp.rolling(X, 20), 2),
        lambda X: bp.pca(bp.ewm(X, 5, 30), 2),
        lambda X: bp.pca(bp.groups(X, np.arange(len(X)) % 3), 2),
        lambda X: bp.pca(bp.Moments().update(X[:10]).update(X[10:]), 2),
    ],
)
def test_the_methods_see_every_digit_of_the_mean_of_timestamps(fit, dtype):
    small = np.random.default_rng(0).integers(1000, size=(40, 4)).astype(dtype)
    late = small + dtype(1_700_000_000_000_000_077)
    for method in ("transform", "reconstruction_error", "score_samples"):
        found, expected = (getattr(fit(X), method)(X[:7]) for X in (late, small))
        assert_allclose(found, expected, 1e-8, 1e-8)


@pytest.mark.usefixtures("lanes")
@pytest.mark.parametrize("is_dealt", [True, False])
@pytest.mark.parametrize(("count", "n"), [(1, 8), (1, 15), (3, 64), (2, 71), (11, 300), (1, 1031)])
@pytest.mark.parametrize("options", [{}, {"center": False}, {"standardize": True}])
def test_rows_may_be_dealt_out_to_the_lanes(monkeypatch, is_dealt, count, n, options):
    from batchpca_kernels.cpu import moments

    monkeypatch.setattr(moments, "rows_to_read", lambda *_: (0, is_dealt))
    tables = G(count, n, 5) * [5, 4, 3, 2, 0] + 100
    weights = np.random.default_rng(0).integers(3, size=(count, n)) + (np.arange(n) < 3)
    spoilt = np.where(weights[:, :, None] > 0, tables, np.nan)
    ragged = [table[: n - i * n // (2 * count)] for i, table in enumerate(tables)]
    labels = np.repeat(np.arange(count), list(map(len, ragged)))
    repeated = [table.repeat(own, axis=0) for table, own in zip(tables, weights, strict=True)]
    for result, expected in [
        (bp.pca(tables, 2, **options), tables),
        (bp.pca(np.asfortranarray(tables)[:, ::-1], 2, **options), tables),
        (bp.pca(spoilt, 2, weights=weights, **options), repeated),
        (bp.pca(ragged, 2, **options), ragged),
        (bp.pca(bp.groups(np.concatenate(ragged)[::-1], labels[::-1]), 2, **options), ragged),
    ]:
        for item, table in zip(result, expected, strict=True):
            reference.assert_pca(item, table, 2, **options)


@pytest.mark.usefixtures("lanes")
@pytest.mark.parametrize("row", [0, 500, 1002])
def test_a_dealt_table_s_nan_stays_its_own(row):
    tables = G(3, 1003, 4).copy()
    tables[1, row, 2] = np.nan
    result = bp.pca(tables, 2, on_invalid="nan")
    assert result.status.tolist() == [0, bp.Status.NOT_FINITE, 0]
    for i in (0, 2):
        reference.assert_pca(result[i], tables[i], 2)


@pytest.mark.usefixtures("lanes")
@pytest.mark.parametrize("p", [5, 70])
@pytest.mark.parametrize("origin", [0, 2**60])
def test_kernels_sum_a_long_table_of_64_bit_integers(p, origin):
    small = np.random.default_rng(0).integers(1000, size=(70_000 // p * 3, p))
    result = bp.pca(bp.Moments().update(small + origin), 2)
    expected = bp.pca(small.astype(float), 2)
    assert_allclose(result.explained_variance, expected.explained_variance, 1e-12)
    assert_allclose(result.transform(small[:5] + origin), expected.transform(small[:5]), 0, 1e-7)


@pytest.mark.parametrize(
    "shape", [(1, 5, 3), (2, 300, 1), (3, 1001, 7), (1, 700, 9), (1, 400, 130)]
)
@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, lambda rows: rows[:, ::-1]])
@pytest.mark.parametrize("extreme", [np.maximum, np.fmin])
def test_the_extremes_of_columns(shape, layout, extreme):
    rows = G(*shape).copy()
    rows[0, -1, 0] = rows[-1, 2, -1] = np.nan
    assert_array_equal(column_extremes(layout(rows), extreme), extreme.reduce(rows, axis=1))


@pytest.mark.usefixtures("lanes")
@pytest.mark.parametrize("count", [2, 3])
def test_a_few_wide_tables_in_mixed_units_keep_their_small_variances(count):
    tables = G(count, 33, 40) * np.logspace(0, 8, 40)
    result = bp.pca(tables, 32)
    for item, table in zip(result, tables, strict=True):
        roots = scipy.linalg.lapack.dgejsv((table - table.mean(axis=0)).T, joba=3)[0]
        assert_allclose(item.explained_variance, roots[:32] ** 2 / 32, 1e-8)
    assert_allclose(result.transform(tables, whiten=True).var(axis=1, ddof=1), 1, 1e-6)
