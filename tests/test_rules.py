"""The rules for k, against published values and against their formulas written out."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
from batchpca import summary
from batchpca.numerics import rules
from reference import G, S

every_rule = pytest.mark.parametrize("rule", rules.RULES)


def factor_tables(count, n, p, rank, seed=0):
    return (
        G(count, n, rank, seed=seed) @ G(count, rank, p, seed=seed + 1)
        + G(count, n, p, seed=seed + 2) / 2
    )


def published(public_data, name, columns):
    return np.loadtxt(
        public_data / "classic" / name, delimiter=",", skiprows=1, usecols=range(1, columns + 1)
    )


@pytest.mark.parametrize("rule", ["kaiser", "parallel"])
def test_published_counts(engine, public_data, rule):
    harman = published(public_data, "Harman23_cor.csv", 8)
    assert bp.pca(bp.covariances(harman, 305), rule).n_components == 2
    assert bp.quality_metrics(np.linalg.eigvalsh(harman), rule, n_samples=305).n_components == 2
    assert (
        bp.pca(published(public_data, "USArrests.csv", 4), rule, standardize=True).n_components == 1
    )


def test_the_broken_stick_for_seven_features():
    def count(*head):
        tail = [(1 - sum(head)) / (7 - len(head))] * (7 - len(head))
        return bp.quality_metrics([*head, *tail], "broken-stick").n_components

    assert [count(0.370), count(0.371), count(0.371, 0.227), count(0.371, 0.228)] == [0, 1, 1, 2]
    assert [count(0.371, 0.228, 0.156), count(0.371, 0.228, 0.157), count(0.36, 0.3)] == [2, 3, 0]


def test_random_eigenvalues():
    expected = [1.240, 1.158, 1.098, 1.044, 0.994, 0.946, 0.897, 0.844, 0.779]
    assert_allclose(rules.random_spectra(390, 9, 0).mean(axis=0), expected, 0, 0.005)


@pytest.mark.parametrize(("n", "p"), [(6, 10), (20, 4), (390, 9)])
def test_parallel_thresholds_are_those_of_random_tables(n, p):
    spectra = bp.spectrum(G(3000, n, p), standardize=True)
    assert_allclose(
        rules._thresholds(np.array([n]), p, 0)[0], np.percentile(spectra, 95, axis=0), 0.025, 1e-12
    )


def test_omega():
    assert rules.omega(np.ones(1)) == pytest.approx(2.858, abs=5e-4)
    assert_allclose(
        rules.omega(np.array([0.5, 0.1, 1e-9])), [2.171185, 1.608772, math.sqrt(2)], 1e-6
    )


@pytest.mark.parametrize(("n", "p"), [(40, 20), (10, 20), (9, 9)])
def test_gavish_donoho(engine, n, p):
    tables = factor_tables(4, n, p, 3) * np.linspace(0.2, 1, p)
    singular = np.linalg.svd(tables - tables.mean(axis=1, keepdims=True), compute_uv=False)
    threshold = rules.omega(np.array([min(n, p) / max(n, p)])) * np.median(singular, axis=1)
    assert_array_equal(
        bp.pca(tables, "gavish-donoho").n_components, (singular > threshold[:, None]).sum(axis=1)
    )


def evidence(e, k, n):
    p, log = len(e), math.log
    v, m = sum(e[k:]) / (p - k), p * k - k * (k + 1) / 2
    h = [*e[:k], *[v] * (p - k)]
    return (
        -k * log(2)
        + sum(
            math.lgamma((p - i) / 2) - (p - i) / 2 * log(math.pi) - n / 2 * log(e[i])
            for i in range(k)
        )
        - n * (p - k) / 2 * log(v)
        + (m + k) / 2 * log(2 * math.pi)
        - sum(
            log(n * (e[i] - e[j]) * (1 / h[j] - 1 / h[i]))
            for i in range(k)
            for j in range(i + 1, p)
        )
        / 2
        - k / 2 * log(n)
    )


def test_mle_maximises_minka_s_evidence(engine):
    rng = np.random.default_rng(0)
    sizes = [(int(n), int(p)) for p in rng.integers(2, 13, 60) for n in [p + rng.integers(1, 40)]]
    spectra = [bp.spectrum(G(n, p, seed=n) * rng.uniform(1, 4, p), backend="cpu") for n, p in sizes]
    expected = [
        1 + np.argmax([evidence(e, k, n) for k in range(1, p)])
        for e, (n, p) in zip(spectra, sizes, strict=True)
    ]
    assert len(set(expected)) > 4
    assert_array_equal(
        bp.quality_metrics(spectra, "mle", n_samples=[n for n, _ in sizes]).n_components, expected
    )


def test_mle_agrees_with_scikit_learn():
    PCA = pytest.importorskip("sklearn.decomposition").PCA
    tables = G(40, 60, 10) * np.random.default_rng(0).uniform(1, 3, (40, 1, 10))
    assert_array_equal(
        bp.pca(tables, "mle").n_components, [PCA("mle").fit(t).n_components_ for t in tables]
    )


def test_mle_on_ties_and_units(engine):
    assert 1 <= bp.pca(S(2, 2, 1, 1), "mle").n_components <= 3
    assert bp.quality_metrics([9, 9, 1, 1, 1, 1], "mle", n_samples=100).n_components == 2
    for c in (1, 1e-9, 1e6):
        table = G(200, 3) @ G(3, 8) * c
        assert [bp.pca(table.astype(dtype), "mle").n_components for dtype in "fd"] == [3, 3]
    assert bp.pca(G(9, 1), "mle").n_components == 1


def test_small_columns_are_not_round_off():
    assert (
        bp.pca(factor_tables(1, 300, 8, 2)[0] * [1e9, 1, 1, 1, 1, 1, 1, 1], "mle").n_components == 3
    )


@every_rule
def test_no_rule_depends_on_the_unit(engine, rule):
    tables = factor_tables(3, 60, 8, 2)
    result = bp.pca(tables, rule, standardize=rule == "parallel")
    assert result.n_components.min() > 0
    for c in (1e-140, 1e-9, 1e140):
        found = bp.pca(tables * c, rule, standardize=rule == "parallel").n_components
        assert_array_equal(found, result.n_components)
        found = bp.quality_metrics(
            result.eigenvalues[:, ::-1] * c * c, rule, n_samples=60
        ).n_components
        assert_array_equal(found, result.n_components)


@every_rule
@pytest.mark.parametrize("passes", [1, 2])
def test_a_rule_gives_what_its_counts_give(engine, monkeypatch, rule, passes):
    monkeypatch.setattr(summary, "_ONE_PASS_BYTES", 2**23 if passes == 1 else 0)
    tables = [
        factor_tables(1, n, 6, rank)[0] for n, rank in [(30, 1), (33, 3), (90, 2), (30, 2), (1, 1)]
    ]
    tables[3][0, 0] = np.nan
    options = {"standardize": True, "on_invalid": "nan"}
    result = bp.pca(tables, rule, **options)
    assert_array_equal(result.status, [0, 0, 0, bp.Status.NOT_FINITE, bp.Status.TOO_FEW_ROWS])
    assert_array_equal(
        result.n_components[:3], [bp.pca(t, rule, **options).n_components for t in tables[:3]]
    )
    again = bp.pca(tables, result.n_components, **options)
    for name in ("components", "noise_variance", "cumulative_ratio", "eigenvalues"):
        assert_allclose(getattr(result, name), getattr(again, name), 1e-12, 1e-13)


@every_rule
def test_invalid_spectra_keep_their_status(engine, rule):
    spectra = [[5, 1, 1.1], [0, 0, 0], [1, np.nan, 2], [1, -1, 0], [1e308] * 3]
    result = bp.quality_metrics(spectra, rule, n_samples=50, on_invalid="nan")
    assert_array_equal(result.status, [0, 2, 1, 4, 6])
    assert_array_equal(result.n_components[1:], 0)


@pytest.mark.parametrize("rule", ["kaiser", "broken-stick", "gavish-donoho", "parallel"])
def test_a_flat_spectrum_keeps_none(engine, rule):
    result = bp.pca(S(1, 1, 1, 1, 1) @ np.linalg.qr(G(5, 5))[0], rule, standardize=True)
    assert (result.n_components, result.components.shape) == (0, (0, 5))
    assert result.noise_variance == pytest.approx(1)


@pytest.mark.parametrize("rule", ["kaiser", "broken-stick", "gavish-donoho", "parallel"])
def test_constant_columns_are_no_variables_of_a_correlation(rule):
    tables = factor_tables(20, 40, 6, 2)
    padded = np.concatenate([tables, np.ones((20, 40, 9))], axis=2)
    assert_array_equal(
        *(bp.pca(data, rule, standardize=True).n_components for data in (tables, padded))
    )


def test_parallel_is_seeded():
    spectra = np.column_stack([np.linspace(1.2, 1.4, 2001), np.linspace(0.8, 0.6, 2001)])
    counts = [
        bp.quality_metrics(spectra, "parallel", n_samples=40, rng=rng).n_components.sum()
        for rng in (None, None, 1, 1)
    ]
    assert counts[0] == counts[1] != counts[2] == counts[3]


def test_ewm_counts_the_rows_that_still_weigh():
    batch = bp.ewm(G(3000, 5), 10, 500)
    assert_allclose(batch.effective_samples(), 20 / math.log(2), 1e-3)
    assert bp.pca(batch, "parallel", standardize=True).n_components.mean() < 0.2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bp.pca(G(9, 3), "scree"), "'kaiser', 'broken-stick'.*not 'scree'"),
        (lambda: bp.quality_metrics([2, 1], "mle"), "pass n_samples"),
        (lambda: bp.pca(bp.covariances(np.eye(2)), "gavish-donoho"), "pass n_samples"),
        (lambda: bp.pca(G(3, 9), "mle"), "3 rows and 9 features"),
        (lambda: bp.pca([G(9, 4), G(3, 4)], "mle"), "item 1: it has too few rows"),
        (lambda: bp.pca(G(9, 3), "parallel"), "pass standardize=True"),
        (lambda: bp.pca(bp.covariances(np.diag([1, 2]), 9), "parallel"), "pass standardize=True"),
        (lambda: bp.quality_metrics([2], "kaiser", n_features=3, total_variance=3), "cut short"),
        (lambda: bp.quality_metrics([2, 1], "mle", n_samples=-2.5), "n_samples must be finite"),
        (lambda: bp.pca(G(9, 3), 1, rng=-1), "rng must be"),
    ],
)
def test_what_a_rule_needs(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("rule", ["mle", "gavish-donoho"])
def test_round_off_among_large_columns_is_no_component(cpu_engine, rule):
    assert bp.pca(G(200, 3) @ G(3, 8, seed=9) * np.logspace(-4, 4, 8), rule).n_components == 3
    tables = G(50, 200, 4) * [1, 1, 1, 1e-4]
    tables = np.concatenate([tables, tables[..., :1] + tables[..., 1:3]], axis=2)
    assert bp.pca(tables, rule).n_components.max() <= 4


def test_one_short_group_is_a_bad_item_for_mle():
    assert (
        bp.pca(bp.groups(G(5, 10), [0] * 5), "mle", on_invalid="nan").status
        == bp.Status.TOO_FEW_ROWS
    )
