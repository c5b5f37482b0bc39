import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import batchpca as bp
import reference
from batchpca import Status
from reference import G


@pytest.mark.usefixtures("engine")
class TestBadItems:
    @pytest.mark.parametrize("standardize", [False, True])
    @pytest.mark.parametrize(
        ("table", "status"),
        [
            (np.full((40, 3), 7.0), Status.NO_VARIANCE),
            (np.full((40, 3), 0.1), Status.NO_VARIANCE),
            (np.full((2, 5), 0.1), Status.NO_VARIANCE),
            (np.array([[1.0, 2, 3]]), Status.TOO_FEW_ROWS),
            (np.full((2000, 2), 0.1), Status.NO_VARIANCE),
            (np.empty((0, 3)), Status.TOO_FEW_ROWS),
            (np.array([[np.nan], [1]]), Status.NOT_FINITE),
        ],
    )
    def test_one_table(self, table, status, standardize):
        for verb in (bp.pca, bp.spectrum):
            with pytest.raises(bp.InvalidInputError, match="The input is invalid") as caught:
                verb(table, standardize=standardize)
            assert caught.value.status == status
        result = bp.pca(table, 1, standardize=standardize, on_invalid="nan")
        assert not result.valid
        assert np.isnan(result.noise_variance)

    def test_the_error_names_the_item_the_cause_and_the_count(self):
        tables = G(5, 20, 3)
        tables[2, 0, 0], tables[4] = np.nan, 1
        with pytest.raises(
            ValueError,
            match=r"item 2 \(nan in column 0 of row 0\): it holds NaN or infinity\. 2 of 5",
        ) as caught:
            bp.pca(tables)
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.item, error.status, error.count) == ((2,), Status.NOT_FINITE, 2)
        with pytest.raises(bp.InvalidInputError, match=r"item \(1, 0\)"):
            bp.spectrum(tables[:4].reshape(2, 2, 20, 3))

    @pytest.mark.parametrize("shape", [(40, 20, 3), (40, 4, 9)])
    @pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
    def test_other_items_are_unaffected(self, shape, options):
        tables = G(*shape)
        tables[2, 0, 0], tables[9, -1, -1], tables[10, 1], tables[39] = np.nan, np.inf, -np.inf, 0
        before = tables.copy()
        result = bp.pca(tables, 2, keep_spectrum=True, on_invalid="nan", **options)
        np.testing.assert_array_equal(tables, before)
        assert {i: s for i, s in enumerate(result.status) if s} == {2: 1, 9: 1, 10: 1, 39: 2}
        for name in (
            "explained_variance",
            "cumulative_ratio",
            "total_variance",
            "components",
            "mean",
            "scale",
            "eigenvalues",
        ):
            assert np.isnan(getattr(result, name)[~result.valid]).all(), name
        for i in np.flatnonzero(result.valid):
            reference.assert_pca(result[i], tables[i], 2, **options)
        for values in (
            bp.spectrum(tables, on_invalid="nan", **options),
            result.transform(tables, whiten=True)[:, 2],
            result.score_samples(tables),
        ):
            assert (np.isnan(values).all(axis=1) == ~result.valid).all()

    def test_too_few_rows_in_a_list(self):
        tables = [G(n, 4) for n in (9, 0, 1, 2, 3)]
        assert bp.pca(tables, on_invalid="nan").status.tolist() == [0, 3, 3, 0, 0]
        assert bp.pca(tables, 3, on_invalid="nan").status.tolist() == [0, 3, 3, 3, 0]
        assert bp.pca(tables[4:], 4, on_invalid="nan").status.tolist() == [3]
        assert bp.pca(tables, ddof=2, on_invalid="nan").status.tolist() == [0, 3, 3, 3, 0]
        assert bp.pca(tables, ddof=0, on_invalid="nan").status.tolist() == [0, 3, 3, 0, 0]
        assert bp.pca(tables, ddof=0, center=False, on_invalid="nan").status.tolist() == [
            0,
            3,
            0,
            0,
            0,
        ]

    @pytest.mark.parametrize("standardize", [False, True])
    @pytest.mark.parametrize(
        ("matrix", "status"),
        [
            (np.diag([np.nan, 2.0]), "NOT_FINITE"),
            ([[1, np.nan], [0, 1]], "NOT_FINITE"),
            ([[1, 0], [np.inf, 1]], "NOT_FINITE"),
            ([[1, 0.5], [0.4, 1]], "ASYMMETRIC"),
            ([[1e12, 0], [100, 1]], "ASYMMETRIC"),
            ([[1e12, 0], [1, 1]], "OK"),
            ([[1, 2], [2, 1]], "NEGATIVE_EIGENVALUE"),
            ([[1, 0], [0, -1]], "NEGATIVE_EIGENVALUE"),
            ([[-1, 0], [0, -1]], "NEGATIVE_EIGENVALUE"),
            ([[0, 1], [1, 0]], "NEGATIVE_EIGENVALUE"),
            ([[1e-200, 1e200], [1e200, 1e-200]], "NEGATIVE_EIGENVALUE"),
            ([[0, 0], [0, 0]], "NO_VARIANCE"),
            ([[1, 0], [0, -1e-9]], "OK"),
            ([[1, 1 + 1e-9], [1 + 1e-9, 1]], "OK"),
        ],
    )
    def test_covariances(self, matrix, status, standardize):
        result = bp.pca(
            bp.covariances([np.eye(2), matrix]), standardize=standardize, on_invalid="nan"
        )
        assert result.status.tolist() == [0, Status[status]]
        assert result.eigenvalues[0].tolist() == [1, 1]
        assert not result.eigenvalues[1].min() < 0


def test_lapack_failing_on_one_item(monkeypatch):
    eigh = np.linalg.eigh

    def fail_on_diagonal(matrices):
        if ((matrices[..., 0, 1] == 0) & (matrices[..., 0, 0] != 1)).any():
            raise np.linalg.LinAlgError
        return eigh(matrices)

    monkeypatch.setattr(np.linalg, "eigh", fail_on_diagonal)
    result = bp.pca(bp.covariances([[[2, 1], [1, 2]], 7 * np.eye(2)]), on_invalid="nan")
    assert result.status.tolist() == [0, Status.NO_CONVERGENCE]
    np.testing.assert_allclose(result.eigenvalues[0], [3, 1])


X = G(4, 6, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: bp.pca(X, 1.0), ValueError, "ambiguous"),
        (lambda: bp.pca(X, 2.0), ValueError, "not 2.0"),
        (lambda: bp.pca(X, -1), ValueError, "not -1"),
        (lambda: bp.pca(X, 10**30), ValueError, "not 1000"),
        (lambda: bp.pca(X, np.nan), ValueError, "not nan"),
        (lambda: bp.pca(X, True), TypeError, "not True"),
        (lambda: bp.pca(X, "two"), ValueError, "not 'two'"),
        (lambda: bp.pca(X, 4), ValueError, "is 4, but can be at most 3, the number of features"),
        (lambda: bp.pca(X[:, :2], 3), ValueError, "at most 2, the number of rows"),
        (lambda: bp.pca(X, [1, 2, 9, 1]), ValueError, "is 9 for item 2"),
        (lambda: bp.pca(X, [1, 2]), ValueError, r"shape \(2,\).*shape \(4,\)"),
        (lambda: bp.pca(X, [1, 2, -1, 1]), ValueError, "negative"),
        (lambda: bp.pca(X, [0.5] * 4), TypeError, "integers"),
        (lambda: bp.pca(X, ddof=-1), ValueError, "ddof must be at least 0"),
        (lambda: bp.pca(X, ddof=0.5), TypeError, "ddof must be an integer"),
        (lambda: bp.pca(X, center="no"), TypeError, "center must be True or False"),
        (lambda: bp.pca(X, dtype=int), ValueError, "float32, float64 or None, not int"),
        (lambda: bp.pca(X, dtype="real"), TypeError, "not 'real'"),
        (lambda: bp.pca(X, on_invalid="skip"), ValueError, "'raise', 'nan', not 'skip'"),
        (lambda: bp.pca(X, backend="gpu"), ValueError, "'cuda', not 'gpu'"),
        (lambda: bp.pca(X[0, 0]), ValueError, r"data\[:, None\]"),
        (lambda: bp.pca(np.empty((5, 0))), ValueError, "at least one feature"),
        (lambda: bp.pca([np.empty((5, 0))]), ValueError, "at least one feature"),
        (lambda: bp.pca([X[0], np.full((3, 3), 2**60)]), TypeError, "one dtype"),
        (lambda: bp.pca([]), ValueError, "empty list"),
        (lambda: bp.pca(X * 1j), TypeError, "complex128"),
        (lambda: bp.pca([["a", "b"], ["c", "d"]]), TypeError, "real numbers"),
        (lambda: bp.covariances(SimpleNamespace(tocsr=None)), TypeError, "sparse"),
        (lambda: bp.pca(None), TypeError, "NoneType"),
        (lambda: bp.pca([[1, 2], [3]]), ValueError, "not a rectangular array"),
        (lambda: bp.pca([X[0], X[1, :, :2]]), ValueError, r"data\[1\] has 2 columns"),
        (lambda: bp.pca([X[0], X[1, 0]]), ValueError, r"data\[1\] has shape \(3,\)"),
        (lambda: bp.pca(np.ma.masked_less(X, 0)), TypeError, "masked"),
        (lambda: bp.pca(list(np.ma.masked_less(X[0], 0))), TypeError, "masked"),
        (lambda: bp.covariances(X), ValueError, r"\(\.\.\., p, p\)"),
        (lambda: bp.covariances(np.eye(2), 2.5), TypeError, "n_samples"),
        (lambda: bp.quality_metrics(3.0), ValueError, r"shape \(\)"),
        (lambda: bp.quality_metrics([]), ValueError, "at least 1"),
        (lambda: bp.quality_metrics([[1], []]), ValueError, r"eigenvalues\[1\] is empty"),
        (
            lambda: bp.quality_metrics([[1, 2], [1]], 2),
            ValueError,
            "2 for item 1, but can be at most 1",
        ),
        (
            lambda: bp.quality_metrics([[1, 2]], total_variance=[3, 3]),
            ValueError,
            "total_variance has shape",
        ),
        (
            lambda: bp.pca(X, 2).transform(X[..., :2]),
            ValueError,
            "length 3, the number of features",
        ),
        (
            lambda: bp.pca(X, 2).inverse_transform(X),
            ValueError,
            "length 2, the number of components",
        ),
        (lambda: bp.pca(X, 2).transform(X[:3]), ValueError, "one table for each item"),
        (lambda: bp.pca(X, 2).transform(list(X[:3])), ValueError, "one table for each item"),
        (lambda: bp.pca(X, 2).transform(bp.covariances(np.eye(3))), TypeError, "must hold rows"),
        (lambda: bp.set_num_threads(0), ValueError, "at least 1"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
