"""Each CUDA kernel and solver against the reference, on both sides of each threshold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
import reference
from batchpca.backends.cuda import cusolver, policy
from batchpca_kernels.cuda import arguments, metrics, moments, runtime
from reference import G


def on_gpu(cupy, data, *args, **options):
    """Return the PCAs of device data, with their arrays on the host."""
    result = bp.pca(cupy.asarray(data), *args, **options)
    assert result.backend == "cuda"
    return reference.on_host(result)


@pytest.mark.parametrize(
    ("order", "count", "solver"),
    [(1, 9, "thread"), (6, 9, "thread"), (7, 9, "block"), (128, 1, "block"), (129, 9, "batched"),
     (256, 9, "batched"), (129, 1, "looped"), (257, 9, "looped")],
)  # fmt: skip
def test_the_choice_of_solver(order, count, solver):
    assert policy.choose_solver(order, count) == solver


@pytest.mark.parametrize(
    ("count", "n", "p", "k"),
    [(131, 5, 1, 1), (60, 9, 2, 2), (5, 70, 4, 3), (3, 9, 5, 5), (3, 9, 6, 2), (20, 9, 7, 7),
     (5, 40, 33, 4), (1, 56, 108, 1), (1, 66, 128, 2), (2, 140, 129, 2), (1, 270, 257, 2),
     (3, 4, 32, 4), (3, 4, 33, 4), (1, 8, 300, 8), (1, 130, 300, 2)],
)  # fmt: skip
def test_every_route(cupy, count, n, p, k):
    tables = G(count, n, p) + 1e3
    for item, table in zip(on_gpu(cupy, tables, k, keep_spectrum=True), tables, strict=True):
        reference.assert_pca(item, table, k)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1"])
@pytest.mark.parametrize("layout", ["C", "F", "strided", "reversed", "repeated"])
def test_any_layout_is_read_where_it_lies(cupy, layout, dtype, center):
    tables = np.asarray(abs(G(4, 12, 6)) * 30, dtype, order="F" if layout == "F" else "C")
    key = {"strided": np.s_[::2, 1::2, ::2], "reversed": np.s_[::-1, ::-1, ::-1]}.get(layout, ...)
    tables, moved = tables[key], cupy.asarray(tables)[key]
    if layout == "repeated":
        tables, moved = (
            np.broadcast_to(tables[0], tables.shape),
            cupy.broadcast_to(moved[0], tables.shape),
        )
    expected = [reference.spectrum(table, center=center) for table in tables]
    assert_allclose(
        bp.spectrum(moved, center=center).get(), expected, 1e-6 if dtype == "f4" else 1e-12
    )


@pytest.mark.parametrize("center", [True, False])
def test_long_tables_are_merged_from_segments(cupy, monkeypatch, center):
    monkeypatch.setattr(moments, "_SHORTEST_SEGMENT", 4)
    tables = [G(n, 3, seed=n) + np.arange(n)[:, None] + 1.7e9 * center for n in (150, 140, 131)]
    result = reference.on_host(bp.pca([cupy.asarray(table) for table in tables], center=center))
    for item, table in zip(result, tables, strict=True):
        reference.assert_pca(item, table, 3, center=center)


def test_segments_that_differ_by_too_little_to_square(cupy, monkeypatch):
    monkeypatch.setattr(moments, "_SHORTEST_SEGMENT", 4)
    table = np.column_stack([G(16), np.repeat([0, 1, 3, 2], 4)])
    result = on_gpu(cupy, table * [1, 1e-200], standardize=True)
    assert_allclose(result.eigenvalues, reference.spectrum(table, standardize=True))


@pytest.mark.parametrize("p", [7, 12])
def test_only_graded_matrices_go_to_jacobi(cupy, p):
    tables = G(4, 30, p) @ (np.eye(p) + 0.3)
    tables[1::2] *= np.logspace(0, 9, p)[np.random.default_rng(0).permutation(p)]
    for item, table in zip(on_gpu(cupy, tables), tables, strict=True):
        assert_allclose(item.eigenvalues, reference.exact_spectrum(table), 1e-10)
        reference.assert_pca(item, table, p)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("count", "length"), [(131, 3), (5, 32), (19, 33), (3, 300), (2, 1100)])
def test_metrics_of_short_and_long_spectra(cupy, count, length, dtype):
    values = np.sort(abs(G(count, length))).astype(dtype)
    values[0], values[1, :2] = values[0, ::-1], 0
    kept, tolerance = np.arange(count) * 29 % length + 1, 1e-6 if dtype == "f4" else 1e-13
    result = reference.on_host(bp.quality_metrics(cupy.asarray(values), kept))
    for item, spectrum, k in zip(result, values, kept, strict=True):
        reference.assert_metrics(item, spectrum, k, tolerance)
    curve = bp.quality_curve(cupy.asarray(values))
    assert_allclose(curve.noise_variance.get(), bp.quality_curve(values).noise_variance, tolerance)
    assert_array_equal(curve.cumulative_ratio.get()[:, -1], 1)
    found = bp.quality_metrics(cupy.asarray(values), 0.9).n_components
    assert_array_equal(found.get(), bp.quality_metrics(values, 0.9).n_components)


def test_many_long_spectra_get_a_warp_each(cupy, monkeypatch):
    monkeypatch.setattr(metrics, "_BUSY_THREADS", 1)
    values = np.sort(abs(G(5, 1100)))
    reference.assert_metrics(
        reference.on_host(bp.quality_metrics(cupy.asarray(values), 40))[4], values[4], 40
    )


def test_sorted_spectra_of_different_lengths_take_one_pass(stand_in, launches):
    spectra = [np.sort(abs(G(length))) for length in (41, 44, 50)]
    result = bp.quality_metrics(list(map(stand_in.asarray, spectra)), 3)
    assert launches() == [("reduce_long", "float64")]
    for item, spectrum in zip(reference.on_host(result), spectra, strict=True):
        reference.assert_metrics(item, spectrum, 3)


@pytest.mark.usefixtures("float32_first")
@pytest.mark.parametrize("k", [None, 2])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("n", "p"), [(300, 4), (30, 9), (6, 40), (300, 130)])
def test_float32_keeps_its_promise(cupy, n, p, standardize, k):
    decays = np.array([0, 0.5, 1, 1.5, 2, 4])[:, None, None]
    axes = np.linalg.qr(G(p, p))[0]
    tables = (G(6, n, p) * 10 ** (-decays * np.minimum(np.arange(p) / 3, 1))) @ axes
    tables = np.concatenate([tables + 10, tables[:1] * 1e-13, tables[:1] * 1e16]).astype("f4")
    for item, table in zip(on_gpu(cupy, tables, k, standardize=standardize), tables, strict=True):
        values, kept = reference.spectrum(table, standardize=standardize), k or min(n, p)
        assert item.explained_variance.dtype == np.float32
        reference.assert_metrics(item, values, kept, rtol=3e-4, atol=1e-13)
        assert_allclose(item.components @ item.components.T, np.eye(kept), 0, 1e-5)


@pytest.mark.usefixtures("float32_first")
def test_float64_redoes_only_the_items_that_need_it(stand_in, launches, monkeypatch):
    from batchpca_kernels.cuda import screening

    lists, screen = [], screening.inexact
    monkeypatch.setattr(
        screening, "inexact", lambda *args: lists.append(screen(*args)) or lists[-1]
    )
    tables = G(5, 30, 3).astype("f4")
    tables[[1, 4], :, 2] *= 1e-3
    bp.spectrum(stand_in.asarray(tables))
    assert stand_in.card.waits == 1
    assert [dtype for _, dtype in launches()] == ["float32"] * 3 + ["float64"] * 2
    count, *items = lists[0].listed.get()
    assert sorted(items[:count]) == [1, 4]
    # The small eigenvalue is only a part of the noise here.
    bp.pca(stand_in.asarray(tables), 1)
    assert lists[1].listed.get()[0] == 0


@pytest.mark.usefixtures("float32_first")
def test_a_fraction_is_decided_in_float64(stand_in, launches):
    assert (
        int(bp.pca(stand_in.asarray(reference.S(1, 1, 1, 1).astype("f4")), 0.5).n_components) == 2
    )
    assert {dtype for _, dtype in launches()} == {"float64"}


@pytest.fixture
def cusolver_for_all(monkeypatch):
    monkeypatch.setattr(policy, "LARGEST_THREAD_ORDER", 0)
    monkeypatch.setattr(policy, "LARGEST_BLOCK_ORDER", 0)


@pytest.mark.usefixtures("cusolver_for_all")
@pytest.mark.parametrize(
    ("module", "limit", "value", "calls"),
    [
        (cusolver, "_MOST_MATRICES", 4, [(4, 3, 3), (4, 3, 3), (2, 3, 3)]),
        (policy, "LARGEST_BATCHED_ORDER", 2, [(3, 3)] * 10),
    ],
)
def test_cusolver_gets_chunks_without_nan(cupy, monkeypatch, module, limit, value, calls):
    eigh, shapes = cupy.linalg.eigh, []

    def watched(matrices):
        assert np.isfinite(matrices.get()).all()
        shapes.append(matrices.shape)
        return eigh(matrices)

    monkeypatch.setattr(module, limit, value)
    monkeypatch.setattr(cupy.linalg, "eigh", watched)
    tables = G(10, 10, 3)
    tables[5, 0, 0] = np.nan
    result = bp.pca(tables, 2, backend="cuda", on_invalid="nan")
    assert shapes == calls
    assert result.status[5] == bp.Status.NOT_FINITE
    reference.assert_pca(result[9], tables[9], 2)


@pytest.mark.usefixtures("cusolver_for_all")
@pytest.mark.parametrize("shape", [(30, 5), (4, 9)])
def test_mixed_units_through_cusolver(cupy, shape):
    table = G(*shape) * np.logspace(0, 9, shape[1])
    assert_allclose(
        on_gpu(cupy, table, 3).explained_variance, reference.exact_spectrum(table)[:3], 1e-8
    )


@pytest.mark.usefixtures("cusolver_for_all")
@pytest.mark.parametrize("routine", ["eigh", "svd"])
def test_unconverged_results_are_caught(cupy, monkeypatch, routine):
    exact = getattr(cupy.linalg, routine)

    def unconverged(*args, **keywords):
        *values, vectors = exact(*args, **keywords)
        return *values, vectors + 1e-9

    monkeypatch.setattr(cupy.linalg, routine, unconverged)
    with pytest.raises(bp.InvalidInputError, match="did not converge"):
        bp.spectrum(G(20, 3) * [1, 1e5, 1e5], backend="cuda")


@pytest.mark.usefixtures("cusolver_for_all")
@pytest.mark.parametrize("routine", ["eigh", "svd"])
def test_what_a_batched_solver_gets_wrong_is_solved_singly(cupy, monkeypatch, routine):
    exact, singles = getattr(cupy.linalg, routine), []

    def wrong_for_the_last(matrices, **keywords):
        *values, vectors = exact(matrices, **keywords)
        if matrices.ndim == 2:
            singles.append(matrices)
        else:
            vectors[-1] += 1e-9
        return *values, vectors

    monkeypatch.setattr(cupy.linalg, routine, wrong_for_the_last)
    tables = G(4, 20, 3) * [1, 1e5, 1e5]
    for item, table in zip(on_gpu(cupy, tables), tables, strict=True):
        reference.assert_pca(item, table, 3)
        assert_allclose(item.explained_variance, reference.exact_spectrum(table), 1e-8)
    assert 1 <= len(singles) <= 2


@pytest.mark.parametrize(
    ("reported", "error", "passes"), [(1, 2e-5, True), (1, 1e-4, False), (4, 2e-5, False)]
)
def test_a_value_in_the_noise_needs_only_the_accuracy_of_the_noise(
    cupy, monkeypatch, reported, error, passes
):
    values = np.array([[0.01, 0.3, 0.3, 1]], "f4")
    found = (
        cupy.asarray(values + np.float32([error, 0, 0, 0])),
        cupy.asarray(np.eye(4, dtype="f4")[None]),
    )
    monkeypatch.setattr(cupy.linalg, "eigh", lambda matrices: found)
    solver = cusolver.CuSolver(cupy, np.dtype("f4"), reported)
    checked = solver.eigh(cupy.asarray(np.diag(values[0])[None]), 1)[0]
    assert np.isfinite(checked.get()).all() == passes


@pytest.mark.usefixtures("float32_first")
def test_float32_round_off_alone_causes_no_second_try(cupy, monkeypatch):
    eigh, dtypes = cupy.linalg.eigh, []
    monkeypatch.setattr(cupy.linalg, "eigh", lambda m: dtypes.append(m.dtype) or eigh(m))
    tables = (G(2, 390, 130) * np.repeat([6, 1], [5, 125])).astype("f4")
    for item, table in zip(on_gpu(cupy, tables, 5), tables, strict=True):
        reference.assert_metrics(item, reference.spectrum(table), 5, rtol=3e-4, atol=1e-13)
    assert dtypes == [np.float32]


def test_one_number_on_the_device_stands_for_all_items(stand_in):
    numbers = arguments.per_item(stand_in.full(1, 7), np.int64, runtime.Stream(0, stand_in))
    assert arguments.value_for(numbers._replace(data=numbers.data.get()), 5) == 7


def test_a_kernel_is_compiled_for_each_type_of_scalar(stand_in):
    kernel = runtime.kernel()(lambda number: None)
    for number in 1, 1.5, 2:
        kernel(runtime.Stream(0, stand_in), runtime.Grid(1, 1), number)
    assert len(kernel._compiled) == 2


def test_a_matrix_that_ql_gives_up_on_is_solved_again(cupy, monkeypatch):
    monkeypatch.setattr(
        "batchpca_kernels.cuda.block_solver._log_capacity", lambda p, width: 2 * p * p // 3
    )
    table = G(20, 8)
    reference.assert_pca(on_gpu(cupy, table, 3), table, 3)
