import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
import reference
from batchpca import summary
from reference import G

pytestmark = pytest.mark.usefixtures("engine")


def assert_batch(result, tables, k, **options):
    for item, table in zip(result, tables, strict=True):
        reference.assert_pca(item, table, k, **options)


@pytest.mark.parametrize(
    ("count", "n", "p"),
    [
        (1, 2, 1),
        (9, 300, 1),
        (37, 5, 2),
        (70, 20, 3),
        (8, 4, 4),
        (33, 140, 7),
        (5, 33, 9),
        (9, 70, 33),
        (3, 90, 70),
        (2, 2500, 60),
        (9, 2, 3),
        (35, 5, 12),
        (9, 10, 150),
        (3, 40, 65),
    ],
)
def test_shapes(count, n, p):
    tables = G(count, n, p) * np.linspace(1, 3, p) + 5
    assert_batch(bp.pca(tables), tables, min(n, p))
    assert_batch(bp.pca(tables, 1), tables, 1)
    expected = np.array([reference.spectrum(table) for table in tables])
    assert_allclose(bp.spectrum(tables), expected, 0, 1e-12 * expected[:, 0].min())


@pytest.mark.parametrize("shape", [(11, 50, 5), (11, 4, 9)])
@pytest.mark.parametrize(
    ("center", "standardize", "ddof"),
    list(itertools.product([True, False], [True, False], [0, 1, 3])),
)
def test_options(shape, center, standardize, ddof):
    tables = G(*shape) * np.arange(1, shape[2] + 1) + 2
    tables[:, :, 2] = 0.1 * center
    options = {"center": center, "standardize": standardize, "ddof": ddof}
    assert_batch(bp.pca(tables, 3, keep_spectrum=True, **options), tables, 3, **options)


@pytest.mark.parametrize("shape", [(10, 30, 6), (10, 5, 11)])
def test_components_and_signs_match_the_svd(shape):
    tables = G(*shape)
    expected = [reference.components(table)[:4] for table in tables]
    assert_allclose(bp.pca(tables, 4).components, expected, 0, 1e-10)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_first_of_two_tied_entries_is_positive(dtype):
    components = bp.pca(G(40, 9, 2).astype(dtype), standardize=True).components
    assert_allclose(components[:, :, 0], np.sqrt(0.5), 1e-6)


def _unaligned(tables):
    memory = np.zeros(tables.nbytes + 1, np.uint8)[1:].view(float).reshape(tables.shape)
    memory[...] = tables
    return memory


LAYOUTS = {
    "fortran": np.asfortranarray,
    "transposed": lambda X: X.swapaxes(1, 2).copy().swapaxes(1, 2),
    "every other": lambda X: X.repeat(2, 0).repeat(2, 1).repeat(2, 2)[::2, ::2, ::2],
    "some columns": lambda X: np.concatenate([X, X], axis=2)[:, :, : X.shape[2]],
    "reversed": lambda X: X[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
    "broadcast": lambda X: np.broadcast_to(X[0], X.shape),
    "windows": lambda X: sliding_window_view(
        X[:4].reshape(-1, X.shape[2]), X.shape[1], axis=0
    ).swapaxes(1, 2),
    "unaligned": _unaligned,
    "big-endian": lambda X: X.astype(">f8"),
}


@pytest.mark.parametrize("shape", [(19, 12, 3), (19, 12, 10), (19, 4, 10)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_read_only_input(layout, shape):
    tables = LAYOUTS[layout](G(*shape))
    tables.flags.writeable = False
    result = bp.pca(tables, 2)
    assert_batch(result, tables, 2)
    assert_allclose(result.transform(tables), result.transform(tables.copy()), 0, 1e-13)


@pytest.mark.parametrize("order", ["C", "F"])
def test_several_leading_axes(order):
    tables = np.asarray(G(3, 1, 4, 10, 2), order=order)
    result = bp.pca(tables, 1)
    assert result.components.shape == (3, 1, 4, 1, 2)
    assert bp.spectrum(tables).shape == (3, 1, 4, 2)
    for index in np.ndindex(3, 1, 4):
        reference.assert_pca(result[index], tables[index], 1)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "g"])
@pytest.mark.parametrize("shape", [(9, 30, 4), (9, 5, 8)])
def test_dtypes(dtype, shape, engine):
    tables = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 120, shape).astype(dtype)
    if engine == "cuda" and tables.itemsize > 8:
        with pytest.raises(TypeError, match="CUDA has no"):
            bp.pca(tables, 2)
        return
    result = bp.pca(tables, 2)
    expected = np.float32 if dtype in ("f2", "f4") else np.float64
    for name in ("components", "mean", "scale", "noise_variance", "explained_variance"):
        assert getattr(result, name).dtype == expected
    assert bp.spectrum(tables).dtype == result.transform(tables).dtype == expected
    assert_batch(bp.pca(tables, 2, dtype=float), tables, 2)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("k", [None, 2, 0.8, "each"])
def test_a_list_of_tables(k, center):
    lengths = [3, 50, 7, 8, 8, 45, 2, 9, 10, 300, 12, 3, 280, 6, 1300, 1100, 9000, 9100]
    tables = [G(n, 9, seed=i) + 4 for i, n in enumerate(lengths)]
    counts = np.arange(len(tables)) % 3
    result = bp.pca(tables, counts if k == "each" else k, center=center)
    for i, table in enumerate(tables):
        alone = bp.pca(table, np.asarray(counts[i]) if k == "each" else k, center=center)
        reference.assert_pca(result[i], table, int(alone.n_components), center=center)
        assert_array_equal(result.components[i, alone.n_components :], 0)
    assert_allclose(
        bp.spectrum(tables, center=center),
        [reference.spectrum(t, center=center) for t in tables],
        0,
        1e-11,
    )


def test_a_padded_table_alone_in_its_tile(monkeypatch):
    from batchpca import threads

    for_each_span = threads.for_each_span
    monkeypatch.setattr(
        threads, "for_each_span", lambda work, count, *_: for_each_span(work, count, 1)
    )
    tables = [G(n, 3) + 9 for n in (45, 50)]
    assert_batch(bp.pca(tables, 2), tables, 2)


def test_integers_beside_float32_give_float64():
    assert bp.spectrum([G(5, 2).astype("f4"), np.eye(2, dtype="i2")]).dtype == np.float64


def test_nested_lists():
    table = [[1, 2], [3, 5], [4, 4]]
    reference.assert_pca(bp.pca(table), np.array(table), 2)
    assert bp.pca([table, table[:2]]).n_samples.tolist() == [3, 2]


@pytest.mark.parametrize("two_passes", [False, True])
def test_a_fraction(two_passes, monkeypatch):
    if two_passes:
        monkeypatch.setattr(summary, "_ONE_PASS_BYTES", 0)
    tables = G(20, 12, 8)
    tables[7] = 1
    result = bp.pca(tables, 0.8, on_invalid="nan")
    assert result.status[7] == bp.Status.NO_VARIANCE
    assert result.components.shape[1] == result.n_components.max() < 8
    for i in set(range(20)) - {7}:
        shares = np.cumsum(reference.spectrum(tables[i]))
        reference.assert_pca(result[i], tables[i], (shares < 0.8 * shares[-1]).sum() + 1)
        assert_array_equal(result.components[i, result.n_components[i] :], 0)


@pytest.mark.parametrize(
    ("k", "keep", "is_kept"),
    [
        (2, False, False),
        (2, True, True),
        (None, False, True),
        (0, False, True),
        (0.5, False, True),
        (np.array(2), False, True),
    ],
)
def test_when_the_eigenvalues_are_kept(k, keep, is_kept):
    assert (bp.pca(G(9, 3), k, keep_spectrum=keep).eigenvalues is not None) == is_kept


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("p", [1, 3, 8, 21])
def test_covariance_matrices(p, standardize):
    tables = G(10, 40, p) * np.arange(1, p + 1)
    tables -= tables.mean(axis=1, keepdims=True)
    matrices = tables.swapaxes(1, 2) @ tables / 39
    for layout in (np.asarray, np.asfortranarray):
        result = bp.pca(bp.covariances(layout(matrices), n_samples=40), standardize=standardize)
        assert_batch(result, tables, p, standardize=standardize)
    assert bp.pca(bp.covariances(matrices)).n_samples is None


def test_slight_asymmetry_is_averaged():
    assert_allclose(
        bp.spectrum(bp.covariances([[2, 1 + 2e-6], [1, 2]])), [3 + 1e-6, 1 - 1e-6], 1e-13
    )


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 5, 3), (0, 2, 3)])
@pytest.mark.parametrize("k", [None, 2, 0.5])
def test_an_empty_batch(shape, k):
    result = bp.pca(np.empty(shape), k)
    assert result.noise_variance.shape == shape[:-2]
    assert result.transform(np.empty(shape)).shape[:-1] == shape[:-1]
    assert bp.spectrum(np.empty(shape)).shape == (*shape[:-2], 3)
    assert "shape" in repr(result)
