"""Public data sets with published answers."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import batchpca as bp
import reference

TRIDIAGONAL = [
    "Barlow_4", "Fournier_100", "Julien_30", "Orti", "T_0010_stexrfailure_TGK", "T_Godunov_073",
    "T_bug032", "T_bug056", "T_bug113_38-47", "T_bug414", "sinc41",
]  # fmt: skip


@pytest.fixture
def load(public_data, engine):
    def load(name, columns, delimiter=",", skip=1):
        return np.loadtxt(
            public_data / name,
            delimiter=delimiter,
            skiprows=skip,
            usecols=columns,
            encoding="latin-1",
        )

    return load


def up_to_sign(rows, like):
    return rows * np.sign((rows * like).sum(axis=1, keepdims=True))


def test_onedal_quality_metrics_example(load):
    result = bp.pca(load("onedal/pca_normalized.csv", range(10), skip=0), standardize=True)
    expected = load("onedal/expected_pca_eigenvectors.csv", range(10), skip=0)
    assert_allclose(up_to_sign(result.components, expected), expected, 0, 2e-7)
    metrics = bp.quality_metrics(result.eigenvalues, 5, n_features=10)
    assert_allclose(
        metrics.explained_variance, [3.492694, 1.677875, 1.529460, 1.147213, 0.769543], 1e-6
    )
    assert metrics.noise_variance == pytest.approx(0.2766429, 1e-6)


def test_onedal_whitened_scores(load):
    table = load("onedal/pca_transform.csv", range(3), skip=0)
    expected = load("onedal/expected_pca_transform.csv", range(2), skip=0).T
    scores = bp.pca(table, 2, standardize=True).transform(table, whiten=True).T
    assert_allclose(up_to_sign(scores, expected), expected, 0, 1e-6)


def test_us_arrests(load):
    table = load("classic/USArrests.csv", range(1, 5))
    result = bp.pca(table, standardize=True)
    assert_allclose(
        result.explained_variance**0.5, [1.5748783, 0.9948694, 0.5971291, 0.4164494], 0, 1e-7
    )
    assert_allclose(
        result.explained_variance_ratio, [0.6200604, 0.2474413, 0.0891408, 0.0433575], 0, 1e-7
    )
    assert_allclose(
        bp.spectrum(table, ddof=0) ** 0.5, [82.890847, 14.069560, 6.424204, 2.457837], 0, 1e-6
    )


def test_iris(load):
    table = load("classic/iris.csv", range(4))
    assert_allclose(
        bp.spectrum(table) ** 0.5, [2.0562689, 0.4926162, 0.2796596, 0.1543862], 0, 1e-7
    )
    assert bp.pca(table, 2).score_samples(table).mean() == pytest.approx(-2.6997965107, abs=1e-9)


def test_decathlon(load):
    values = bp.spectrum(load("classic/decathlon.csv", range(1, 11), ";"), standardize=True)
    assert_allclose(
        values, [3.272, 1.737, 1.405, 1.057, 0.685, 0.599, 0.451, 0.397, 0.215, 0.182], 0, 5e-4
    )


def test_harman(load):
    physical = bp.spectrum(bp.covariances(load("classic/Harman23_cor.csv", range(1, 9)), 305))
    assert_allclose(physical[:2], [4.67, 1.77], 0, 5e-3)
    mental = bp.spectrum(bp.covariances(load("classic/Harman74_cor.csv", range(1, 25)), 145))
    assert_allclose(mental[:5], [8.135, 2.096, 1.693, 1.502, 1.025], 0, 5e-4)


@pytest.mark.parametrize(("name", "mean"), [("NumAcc3", 1000000.2), ("NumAcc4", 10000000.2)])
def test_nist(public_data, engine, name, mean):
    numbers = (public_data / f"nist/{name}.dat").read_text().split()[-1001:]
    result = bp.pca(np.array(numbers, float)[:, None])
    assert_allclose(result.explained_variance**0.5, 0.1, 1e-8)
    assert_allclose(result.mean, mean, 1e-15)


@pytest.mark.parametrize("name", TRIDIAGONAL)
def test_matrices_that_have_broken_eigensolvers(load, name):
    diagonal, off = load(f"tridiagonal/{name}.dat", [1, 2], None).T
    expected = np.sort(load(f"tridiagonal/{name}.eig", [0], None))[::-1]
    shift = max(0, -expected[-1])
    matrix = np.diag(diagonal + shift) + np.diag(off[:-1], 1) + np.diag(off[:-1], -1)
    matrices = np.stack([matrix, matrix[::-1, ::-1]])
    result, size = bp.pca(bp.covariances(matrices)), expected[0] + shift
    for values, rows, given in zip(result.eigenvalues, result.components, matrices, strict=True):
        assert_allclose(values, expected + shift, 0, 1e-13 * size)
        assert_allclose(rows @ rows.T, np.eye(len(rows)), 0, 1e-13)
        assert_allclose(rows @ given, values[:, None] * rows, 0, 1e-13 * size)


def test_100_000_tables_cut_from_real_data(public_data, engines_used):
    text = (public_data / "tables/AirQualityUCI.csv").read_text().replace(",", ".")
    rows = np.array([line.split(";")[2:15] for line in text.splitlines()[1:9358]], float)
    # Every 24 hours of every three neighbouring sensors. Missing values, -200, stay in.
    tables = sliding_window_view(rows, (24, 3)).reshape(-1, 24, 3)[:100_000]
    result = bp.pca(tables, 2, keep_spectrum=True, on_invalid="nan")
    assert engines_used == {"LaneEngine"}
    constant = (tables == tables[:, :1]).all(axis=(1, 2))
    assert (result.status == constant * bp.Status.NO_VARIANCE).all()
    centred = tables[~constant] - tables[~constant].mean(axis=1, keepdims=True)
    expected = np.linalg.svd(centred, compute_uv=False) ** 2 / 23
    valid = result[result.valid]
    assert len(tables) == 100_000
    assert (abs(valid.eigenvalues - expected) <= 1e-12 * expected[:, :1]).all()
    images = valid.components @ centred.swapaxes(1, 2) @ centred / 23
    assert (
        abs(images - expected[:, :2, None] * valid.components) <= 1e-12 * expected[:, :1, None]
    ).all()
    for i in np.flatnonzero(~constant)[::499]:
        reference.assert_pca(result[i], tables[i], 2)
