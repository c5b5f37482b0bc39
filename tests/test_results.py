import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
from reference import G

METHODS = ["transform", "reconstruction_error", "score_samples"]


def expected_outputs(item, rows):
    k, p = item.components.shape
    scaled = (rows - item.mean) / item.scale
    scores = scaled @ item.components.T
    restored = scores @ item.components * item.scale + item.mean
    kept = item.components.T @ item.components
    model = item.components.T * item.explained_variance @ item.components
    model += item.noise_variance * (np.eye(p) - kept)
    distances = (scaled * np.linalg.solve(model, scaled.T).T).sum(axis=1)
    return {
        "transform": scores,
        "whitened": scores / np.sqrt(item.explained_variance[:k]),
        "restored": restored,
        "reconstruction_error": ((rows - restored) ** 2).sum(axis=1),
        "score_samples": -(distances + np.linalg.slogdet(2 * np.pi * model)[1]) / 2,
    }


def assert_outputs(result, data, rows_of):
    found = {name: getattr(result, name)(data) for name in METHODS}
    found["whitened"] = result.transform(data, whiten=True)
    found["restored"] = result.inverse_transform(found["transform"])
    for i, item in enumerate(result):
        for name, expected in expected_outputs(item, rows_of(i)).items():
            values = found[name][i]
            if name in ("transform", "whitened"):
                assert_array_equal(values[:, item.n_components :], 0)
                values = values[:, : item.n_components]
            assert_allclose(values, expected, 1e-9, 1e-10, err_msg=name)


@pytest.mark.usefixtures("cpu_engine")
class TestMethods:
    @pytest.mark.parametrize("standardize", [False, True])
    @pytest.mark.parametrize(
        ("p", "k"),
        [(1, 1), (3, 1), (3, 3), (10, 4), (20, 18), (5, np.arange(11) % 6), (5, np.zeros(11, int))],
    )
    def test_item_by_item_and_for_every_item(self, p, k, standardize):
        tables, others = G(11, 70, p) * np.arange(1, p + 1) + 3, G(5, p, seed=1)
        result = bp.pca(tables, k, standardize=standardize)
        assert_outputs(result, tables, lambda i: tables[i])
        assert_outputs(result, others, lambda i: others)

    def test_a_list_gives_a_list(self):
        tables = [G(n, 4, seed=n) for n in (9, 30, 10, 5, 28)]
        result = bp.pca(tables, 2)
        assert isinstance(result.transform(tables), list)
        assert_outputs(result, tables, lambda i: tables[i])
        assert [len(scores) for scores in result[0].transform([tables[1], tables[0][:0]])] == [
            30,
            0,
        ]

    @pytest.mark.parametrize("m", [70_001, 513 * 130])
    def test_long_tables(self, m):
        tables = G(2, m, 4) + 1
        assert_outputs(bp.pca(tables, 2), tables, lambda i: tables[i])

    def test_shapes(self):
        batch, single = bp.pca(G(2, 3, 9, 4), 2), bp.pca(G(9, 4), 2)
        assert batch.transform(G(4)).shape == (2, 3, 2)
        assert batch.transform(G(0, 4)).shape == (2, 3, 0, 2)
        assert batch.score_samples(G(3, 5, 4)).shape == (2, 3, 5)
        assert single.transform(G(6, 5, 4)).shape == (6, 5, 2)
        assert single.reconstruction_error(G(4)).shape == ()
        assert_allclose(batch.transform(G(3, 5, 4))[1, 2], batch[1, 2].transform(G(3, 5, 4)[2]))

    def test_float32_results_centre_far_data_exactly(self):
        table = G(50, 3) + 1.7e9
        assert_allclose(
            bp.pca(table, dtype="f4").transform(table), bp.pca(table).transform(table), 0, 1e-5
        )

    def test_a_row_with_nan_gives_nan(self):
        rows = G(3, 4)
        rows[1, 2] = np.nan
        assert np.isnan(bp.pca(G(9, 4), 2).transform(rows)).all(axis=1).tolist() == [
            False,
            True,
            False,
        ]


@pytest.mark.parametrize(
    "key",
    [
        1,
        -1,
        (1, 2),
        slice(1, None),
        (slice(None), 0),
        ...,
        (..., 1),
        [1, 0],
        ([0, 1], [2, 0]),
        None,
        np.arange(6).reshape(2, 3) > 3,
        slice(0),
    ],
    ids=str,
)
def test_indexing_follows_numpy(key):
    tables = G(2, 3, 9, 4)
    result, places = bp.pca(tables, 2, keep_spectrum=True), np.arange(6).reshape(2, 3)[key]
    assert result[key].shape == places.shape
    for name in (
        "components",
        "mean",
        "scale",
        "eigenvalues",
        "noise_variance",
        "n_samples",
        "valid",
    ):
        values = getattr(result, name)
        assert_array_equal(getattr(result[key], name), values.reshape(6, *values.shape[2:])[places])


def test_indexing_stops_at_the_batch_axes():
    result = bp.pca(G(3, 9, 4), 2)
    assert len(result) == len(list(result)) == 3
    for key in (3, (0, 0)):
        with pytest.raises(IndexError):
            result[key]
    with pytest.raises(IndexError):
        result[0][0]
    with pytest.raises(TypeError, match="single problem"):
        len(result[0])


@pytest.mark.parametrize(
    "make", [bp.pca, lambda X: bp.quality_metrics(X**2), lambda X: bp.quality_curve(X**2)]
)
def test_results_are_immutable_and_picklable(make):
    result = make(G(3, 9, 4))
    for version in (result, pickle.loads(pickle.dumps(result))):
        assert_array_equal(version.cumulative_ratio, result.cumulative_ratio)
        with pytest.raises(dataclasses.FrozenInstanceError):
            version.backend = "other"
        for name in ("status", "noise_variance", "components", "mean", "scale"):
            if hasattr(version, name):
                assert not getattr(version, name).flags.writeable


def test_results_share_no_memory_with_the_arguments():
    values, counts = np.array([[3.0, 1.0]]), np.array([2])
    result = bp.quality_metrics(values, counts)
    values[...], counts[...] = 0, 0
    assert (result.explained_variance.tolist(), result.n_components.tolist()) == ([[3, 1]], [2])


def test_repr_is_short():
    assert repr(bp.quality_metrics([3, 1], 1)) == (
        "QualityMetrics(n_components=1, explained_variance_ratio=[0.75], "
        "noise_variance=1, backend='cpu')"
    )
    tables = G(3, 9, 4)
    tables[0] = 0
    assert repr(bp.pca(tables, [1, 2, 3], on_invalid="nan")) == (
        "PCAResult(shape=(3,), n_features=4, n_components=1..3, invalid=1, backend='cpu')"
    )
    assert repr(bp.quality_curve([1, 2])) == "QualityCurve(length=2, backend='cpu')"
