"""The accuracy that is promised, on input that other libraries get wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
import reference
from reference import G, S

pytestmark = pytest.mark.usefixtures("engine")

A = G(200, 3) * [3, 2, 1]
Q = np.linalg.qr(G(4, 4))[0]


def test_far_from_the_origin():
    assert_allclose(bp.spectrum((A + 1e4).astype("f4")), [9.3057, 4.0083, 0.94435], 1e-3)
    assert_allclose(bp.spectrum(A + 1.7e9), [9.3057, 4.0083, 0.94435], 1e-4)
    assert_allclose(bp.spectrum(A + 1.7e9), reference.exact_spectrum(A + 1.7e9), 1e-13)


@pytest.mark.parametrize("shape", [(30, 3), (3, 6)])
@pytest.mark.parametrize(
    "origin", [np.int64(1_700_000_000_000_000_000), np.int64(-(2**62)), np.uint64(2**63 + 5)]
)
def test_integers_with_more_digits_than_float64(origin, shape):
    small = np.random.default_rng(0).integers(0, 100, shape).astype(origin.dtype)
    result = bp.pca(small + origin)
    assert_allclose(result.eigenvalues, reference.spectrum(small), 1e-12, 1e-10)
    assert_allclose(result.mean, float(origin), 1e-15)
    scores = result.transform(small + origin)
    assert_allclose(scores.var(axis=0, ddof=1), result.explained_variance, 1e-10, 1e-10)


def test_an_outlier_in_the_first_row():
    table = G(5000, 3)
    table[0] = [1e9, -2e9, 3e9]
    reference.assert_pca(bp.pca(table), table, 3)


def test_small_scale_in_float32():
    result = bp.pca((A * 1e-4).astype("f4"), 2)
    assert_allclose(
        [*result.explained_variance, result.noise_variance], [9.31e-8, 4.01e-8, 9.44e-9], 1e-3
    )


@pytest.mark.parametrize("table", [A, G(4, 7)], ids=["tall", "wide"])
@pytest.mark.parametrize("power", [-508, -480, -300, 300, 480, 509])
def test_any_scale_that_float64_holds(table, power):
    scale, plain = 2.0**power, bp.pca(table, 2)
    result = bp.pca(np.stack([table, table * scale]), 2)[1]
    assert_allclose(result.explained_variance / scale**2, plain.explained_variance, 1e-12)
    assert_allclose(result.noise_variance / scale**2, plain.noise_variance, 1e-12)
    assert_allclose(result.components, plain.components, 0, 1e-12)
    assert_allclose(result.mean / scale, plain.mean, 1e-12)
    assert_allclose(
        result.transform(table * scale, whiten=True), plain.transform(table, whiten=True), 0, 1e-11
    )
    shift = table.shape[1] * np.log(scale)
    assert_allclose(result.score_samples(table * scale) + shift, plain.score_samples(table), 1e-9)
    matrix = np.cov(table.T)
    assert_allclose(
        bp.spectrum(bp.covariances(matrix * scale**2))[:2] / scale**2,
        plain.explained_variance,
        1e-12,
    )


@pytest.mark.parametrize("n", [20, 3])
@pytest.mark.parametrize("center", [True, False])
def test_standardized_columns_of_any_scale(n, center):
    table, units = G(n, 4), 2.0 ** np.array([-900, 1000, 0, -550])
    plain, result = (bp.pca(x, 2, standardize=True, center=center) for x in (table, table * units))
    assert_allclose(result.explained_variance, plain.explained_variance, 1e-12)
    assert_allclose(result.scale / units, plain.scale, 1e-12)
    assert_allclose(result.transform(table * units), plain.transform(table), 0, 1e-12)


def test_a_huge_constant_column_beside_tiny_ones():
    table = np.column_stack([A * 1e-145, np.full(200, 1e300)])
    assert_allclose(bp.spectrum(table), [*reference.spectrum(A) * 1e-290, 0], 0, 1e-301)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ((A * 1e19).astype("f4"), {}),
        ((A * 1e-25).astype("f4"), {}),
        (A * 1e160, {}),
        (A * 1e-170, {}),
        (A * 1e-158, {}),
        (A * 1e30, {"dtype": "f4"}),
        (A + np.array([1e40, 0, 0]), {"dtype": "f4"}),
        (A * 1e-60, {"dtype": "f4", "standardize": True}),
        (S(1.7e308, 1), {}),
    ],
)
def test_a_result_that_the_dtype_cannot_hold(table, options):
    with pytest.raises(bp.InvalidInputError, match="cannot hold"):
        bp.pca(table, **options)


def test_the_tail_survives_float32():
    table = (G(200, 4) * [1, 1e-2, 1e-4, 1e-4] @ Q).astype("f4")
    result = bp.pca(table, 2, keep_spectrum=True)
    assert result.noise_variance == pytest.approx(1.07e-8, 5e-3)
    assert_allclose(result.eigenvalues, reference.exact_spectrum(table.astype(float)), 1e-5)


def test_the_noise_is_never_negative():
    noise = bp.pca([G(200, 2, seed=i) @ G(2, 5, seed=i + 99) for i in range(50)], 2).noise_variance
    assert 0 <= noise.min() <= noise.max() < 1e-14


def test_mixed_units():
    table = G(500, 4) @ (np.eye(4) + 0.3) * [1e-3, 1e7, 1, 1e3]
    expected = reference.exact_spectrum(table)
    assert_allclose(bp.spectrum(table), expected, 1e-8)
    assert_allclose(bp.spectrum(bp.covariances(np.cov(table.T))), expected, 1e-8)
    assert_allclose(bp.pca(table).transform(table, whiten=True).var(axis=0, ddof=1), 1, 1e-7)


@pytest.mark.parametrize("units", ["spread", "two"])
@pytest.mark.parametrize(
    ("kind", "count", "n", "p"),
    [
        ("correlated", 10, 20, 5),
        ("orthogonal", 24, 12, 5),
        ("correlated", 2, 60, 28),
        ("orthogonal", 2, 40, 28),
        ("correlated", 10, 6, 14),
    ],
)
def test_each_eigenvalue_in_mixed_units(units, kind, count, n, p):
    rng, tables = np.random.default_rng(1), G(count, n, p)
    if kind == "orthogonal":
        # Nearly uncorrelated columns defeat ordering by variance.
        tables = np.linalg.qr(tables - tables.mean(axis=1, keepdims=True))[0]
        tables = tables @ (np.eye(p) + G(count, p, p) * 10 ** rng.uniform(-16, -2, (count, 1, 1)))
    else:
        tables = tables @ (np.eye(p) + 0.3)
    digits = rng.uniform(0, 10, (count, 1, p))
    tables = tables * 10 ** (digits if units == "spread" else 10.0 * (digits > 7))
    rank = min(n - 1, p)
    expected = np.array([reference.exact_spectrum(table)[:rank] for table in tables])
    result = bp.pca(tables, rank)
    assert_allclose(result.explained_variance, expected, 1e-8)
    assert_allclose(bp.spectrum(tables)[:, :rank], expected, 1e-8)
    assert_allclose(result.transform(tables, whiten=True).var(axis=1, ddof=1), 1, 1e-6)
    for item, table in zip(result, tables, strict=True):
        reference.assert_pca(item, table, rank)


def test_mixed_units_with_a_constant_and_a_repeated_column():
    table = G(50, 3) * [1, 1e9, 1e4]
    table = np.column_stack([table[:, 0], np.full(50, 0.1), table])
    result = bp.pca(table)
    assert_allclose(result.eigenvalues[:3], reference.exact_spectrum(table)[:3], 1e-8)
    assert_allclose(
        result.transform(table + 1, whiten=True).var(axis=0, ddof=1), [1, 1, 1, 0, 0], 1e-7
    )


def test_an_indefinite_matrix_in_mixed_units_keeps_its_large_eigenvalue():
    assert_allclose(bp.spectrum(bp.covariances([[1e10, 2e5], [2e5, 1]])), [1e10 + 4, 0], 1e-13)


def test_ratios_are_over_the_whole_spectrum():
    result = bp.pca(S(4, 3, 2, 1), 2)
    assert_allclose(
        [result.explained_variance_ratio.sum(), result.noise_variance], [5 / 6, 5 / 7], 1e-14
    )


def test_fewer_rows_than_features():
    assert bp.pca(G(10, 50), 2).noise_variance == pytest.approx(0.67035, 1e-5)
    assert_array_equal(bp.spectrum(G(10, 50))[9:], 0)


def test_very_wide():
    table = G(8, 200_000)
    rows = bp.pca(table, 2).components
    assert_allclose(rows, reference.components(table)[:2], 0, 1e-10)


def test_wide_in_mixed_units():
    table = G(10, 50)
    table[:, 7] *= 1e9
    assert bp.spectrum(table)[1] == pytest.approx(9.072912, 1e-7)
    assert bp.pca(table, 2).explained_variance[1] == pytest.approx(9.072912, 1e-7)


def test_correlation_eigenvalues_sum_to_p():
    assert bp.spectrum(G(50, 4), standardize=True).sum() == pytest.approx(4, 1e-14)


def test_a_fraction_at_a_boundary():
    assert bp.pca(S(1, 1, 1, 1), 0.5).n_components == 2
    assert bp.pca(G(100, 6).astype("f4"), 1 - 1e-9).n_components == 6


@pytest.mark.parametrize(
    "values",
    [
        [1] * 12,
        [1] * 6 + [0] * 6,
        [1] + [0] * 11,
        1 + 1e-15 * np.arange(12),
        [2, 2, 2 + 1e-9, 1, 1, 1 - 1e-12] * 2,
        10.0 ** -np.arange(0, 36, 3),
    ],
    ids=["equal", "half", "rank one", "cluster", "two clusters", "geometric"],
)
@pytest.mark.parametrize("n", [30, 13])
def test_hard_spectra(values, n):
    left = G(9, n, 12)
    left = np.linalg.qr(left - left.mean(axis=1, keepdims=True))[0] * np.sqrt(values)
    p = 12 if n == 30 else 20
    tables = left @ np.linalg.qr(G(9, p, 12, seed=1))[0].swapaxes(1, 2)
    tables[0] = left[0] @ np.eye(12, p)
    for item, table in zip(bp.pca(tables), tables, strict=True):
        reference.assert_pca(item, table, min(n, p))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("n", "p", "rank"), [(400, 2, 1), (50, 6, 3), (5, 9, 2), (4, 9, 3)])
def test_a_component_at_round_off_level_whitens_to_zero(n, p, rank, standardize, dtype):
    tables = (G(20, n, rank) @ G(20, rank, p, seed=1)).astype(dtype)
    result = bp.pca(tables, standardize=standardize)
    assert result.explained_variance.min() >= 0
    assert_array_equal(result.transform(G(7, p, seed=2), whiten=True)[:, :, rank:], 0)
    assert_allclose(result.transform(tables, whiten=True)[:, :, :rank].var(axis=1, ddof=1), 1, 1e-3)
    assert np.isfinite(result.score_samples(tables)).all()


@pytest.mark.parametrize("size", [1.0, 1e-100, 1e-135])
def test_a_correlated_column_whose_variance_is_subnormal(size):
    column = G(50, 1)
    tables = np.stack([column * [size, 10.0**-digits] for digits in np.linspace(155, 163, 24)])
    for item, table in zip(bp.pca(tables), tables, strict=True):
        assert item.explained_variance[0] == pytest.approx(column.var(ddof=1) * size**2, 1e-12, 0)
        assert_allclose(item.components[0], [1, table[0, 1] / table[0, 0]], 0, 1e-12)


def test_float32_methods_in_mixed_units():
    table = (G(500, 4) @ (np.eye(4) + 0.3) * [1e-3, 1e7, 1, 1e3]).astype("f4")
    single, double = bp.pca(table, 3), bp.pca(table.astype(float), 3)
    assert single.reconstruction_error(table).sum() / 499 == pytest.approx(
        single.noise_variance, 1e-5
    )
    assert_allclose(single.score_samples(table), double.score_samples(table), 1e-5)
    assert_allclose(
        single[...].transform(table, whiten=True), double.transform(table, whiten=True), 0, 1e-5
    )


def test_singular_float32_covariances_in_mixed_units_whiten_to_zero():
    rows = G(40, 30, 3) @ G(40, 3, 6, seed=1) * np.logspace(0, 5, 6)
    result = bp.pca(bp.covariances((rows.swapaxes(1, 2) @ rows).astype("f4")))
    assert_array_equal(result.transform(G(4, 6), whiten=True)[:, :, 3:], 0)


def test_small_eigenvalues_of_float32_covariances_that_rounding_made_indefinite():
    rows = G(30, 4, 8) * np.logspace(0, 4, 8)
    matrices = (rows.swapaxes(1, 2) @ rows).astype("f4")
    expected = np.maximum(np.linalg.eigvalsh(matrices.astype(float))[:, ::-1], 0)
    found = bp.spectrum(bp.covariances(matrices))
    assert (abs(found - expected) <= 1e-3 * expected + 1e-13 * expected[:, :1]).all()


def test_no_noise_is_left_beyond_the_features_of_a_short_spectrum():
    spectra = [np.arange(9.0, 0, -1), np.arange(10.0, 0, -1)]
    curve = bp.quality_curve(spectra, n_features=[10, 10], total_variance=[45.5, 55])
    assert_allclose(curve.noise_variance[0, 8:], [0.5, 0])


def test_correlations_of_subnormal_covariances():
    matrices = np.array([[[3, 1], [1, 3]], [[1, 1], [1, 1]]]) * 5e-324
    found = bp.spectrum(bp.covariances(matrices), standardize=True)
    assert_allclose(found, [[4 / 3, 2 / 3], [2, 0]], 0, 1e-14)


def test_small_eigenvalues_of_an_indefinite_matrix_in_mixed_units():
    correlations = [
        [1, 0.9, -0.9, 0.1],
        [0.9, 1, 0.9, 0.2],
        [-0.9, 0.9, 1, 0.3],
        [0.1, 0.2, 0.3, 1],
    ]
    units = np.array([1e-9, 1e-5, 1e-8, 1])
    matrices = np.stack([correlations * np.outer(units, units)] * 2)
    matrices[1] = matrices[1, ::-1, ::-1]
    result = bp.pca(bp.covariances(matrices))
    assert_allclose(result.eigenvalues[0], result.eigenvalues[1], 1e-8)
    assert_array_equal(result.transform(units[None], whiten=True)[:, 0, 3], 0)


def test_large_singular_float32_covariances_in_mixed_units_whiten_to_zero():
    rows = G(2, 40, 3) @ G(2, 3, 130, seed=1) * np.logspace(0, 9, 130)
    result = bp.pca(bp.covariances((rows.swapaxes(1, 2) @ rows).astype("f4")))
    assert_array_equal(result.transform(G(4, 130), whiten=True)[:, :, 3:], 0)


@pytest.mark.parametrize("n", [9, 3])
@pytest.mark.parametrize(("weight", "unit"), [(1e40, 1e-159), (1e-30, 1e154)])
def test_extreme_weights_on_a_standardized_column_of_extreme_scale(n, weight, unit):
    table, options = G(n, 4) * 3, {"standardize": True, "ddof": 0}
    plain = bp.pca(table, 2, **options)
    result = bp.pca(table * [1, unit, 1, 1], 2, weights=np.full(n, weight), **options)
    assert_allclose(result.explained_variance, plain.explained_variance, 1e-12)
    assert_allclose(result.scale / [1, unit, 1, 1], plain.scale, 1e-12)
