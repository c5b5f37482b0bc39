"""One large table: tall, wide, truncated, mapped from disk, and too large."""

import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
import reference
from batchpca import loading, memory, progress
from batchpca.backends import cpu, host_linalg, lapack, partial_solver
from batchpca.backends.cuda import policy
from batchpca.numerics import tile, truncated
from reference import G


def with_spectrum(n, p, values, seed=0):
    """Return a table with these eigenvalues, and zeros after them."""
    left = G(n, len(values), seed=seed)
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    return (
        left
        * np.sqrt((n - 1) * np.asarray(values))
        @ np.linalg.qr(G(p, len(values), seed=seed + 1))[0].T
    )


def assert_truncated(result, table, k, **options):
    """Check the promises of a truncated solve."""
    factor, values = reference.prepared(table, **options)[0], reference.spectrum(table, **options)
    reference.assert_metrics(result, values, k, rtol=1e-8, atol=1e-28)
    rows = result.components
    assert_allclose(rows @ rows.T, np.eye(k), 0, 1e-12)
    residual = rows @ factor.T @ factor - result.explained_variance[:, None] * rows
    assert np.linalg.norm(residual, axis=1).max() <= 1e-6 * values[0]
    assert all(reference.deciding_entry(row) > 0 for row in rows)


@pytest.fixture
def small_blocks(monkeypatch):
    for name in (
        "_BLOCK_ELEMENTS",
        "DEVICE_BLOCK_ELEMENTS",
        "_UPLOADED_ELEMENTS",
        "_MOST_BLOCK_ELEMENTS",
    ):
        monkeypatch.setattr(tile, name, 300)
    monkeypatch.setattr(tile, "FEWEST_BLOCK_ROWS", 7)
    monkeypatch.setattr(host_linalg, "_LANE_BLOCK_ENTRIES", 999)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("form", ["C", "F", "f4", "uncentred", "outlier"])
@pytest.mark.parametrize(("n", "p"), [(1003, 5), (405, 56), (405, 57), (700, 80)])
def test_a_tall_table_in_blocks(monkeypatch, n, p, form, threads, compiles):
    monkeypatch.setattr(cpu, "_SECONDS_WORTH_THREADS", 0)
    monkeypatch.setattr(lapack, "LONG_TABLE", 0)
    monkeypatch.setattr(loading, "may_use", lambda *_: compiles)
    bp.set_num_threads(threads)
    center = form != "uncentred"
    table = G(n, p) + np.arange(n)[:, None] / 99 + 1.7e9 * (form in ("C", "F"))
    table[0] *= 1e6 if form == "outlier" else 1
    table = np.asarray(table, "f4" if form == "f4" else "f8", order="F" if form == "F" else "C")
    reference.assert_pca(bp.pca(table, 3, center=center, dtype="f8"), table, 3, center=center)


@pytest.mark.usefixtures("small_blocks", "engine")
@pytest.mark.parametrize("standardize", [False, True])
def test_a_wide_table_in_blocks(standardize):
    table = G(6, 140) + 1e6
    reference.assert_pca(bp.pca(table, standardize=standardize), table, 6, standardize=standardize)
    table = G(6, 140) * 10.0 ** np.r_[np.zeros(137), 10, 6, 3][::-1]
    result = bp.pca(table, 5)
    assert_allclose(result.explained_variance, reference.exact_spectrum(table)[:5], 1e-9)
    assert_allclose(result.transform(table, whiten=True).var(axis=0, ddof=1), 1, 1e-6)


@pytest.fixture
def routes(monkeypatch):
    """Makes small problems count as large, and lists the truncated solves that succeed."""
    taken = []
    monkeypatch.setattr(truncated, "SMALLEST_ORDER", 130)
    monkeypatch.setattr(truncated, "_step_cost", lambda *args: 2e5)
    monkeypatch.setattr(partial_solver, "_SMALLEST_PARTIAL_ORDER", 130)
    monkeypatch.setenv("BATCHPCA_KERNELS", "never")
    for name in ("from_rows", "from_matrix"):
        original = getattr(truncated, name)

        def watched(*args, name=name, solve=original):
            found = solve(*args)
            taken.extend([name] * (found is not None))
            return found

        monkeypatch.setattr(truncated, name, watched)
    return taken


SPECTRA = {
    "decaying": 1 / np.arange(1, 140) ** 2,
    "repeated": np.r_[[5.0] * 7, 0.9 ** np.arange(130)],
    "cut in a cluster": np.r_[9, 8, 7, 2 + 1e-7 * np.arange(6), 0.8 ** np.arange(130)],
    "tiny tail": np.r_[5, 4, 3, 2, 1, np.full(130, 1e-13)],
}


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize("shape", [(200, 150), (150, 200)])
@pytest.mark.parametrize("name", SPECTRA)
def test_a_few_components(cupy, routes, name, shape, backend):
    table = with_spectrum(*shape, SPECTRA[name]) + 10
    result = bp.pca(table, 5, backend=backend)
    assert routes == ["from_rows"]
    assert result.eigenvalues is None
    assert_truncated(result, table, 5)
    assert_array_equal(result.components, bp.pca(table, 5, backend=backend).components)


@pytest.mark.parametrize("options", [{"standardize": True}, {"center": False, "ddof": 0}])
@pytest.mark.parametrize("scale", [1, 2.0**-500, 2.0**500])
def test_a_few_components_with_options_and_at_any_scale(routes, options, scale):
    table, weights = with_spectrum(200, 150, SPECTRA["decaying"]), np.arange(200) % 3
    table[:, 7] = 0
    result = bp.pca(
        np.where(weights[:, None], table * scale, np.nan), 4, weights=weights, **options
    )
    assert set(routes) == {"from_rows"}
    expected = reference.spectrum(table.repeat(weights, axis=0), **options)
    reference.assert_metrics(
        result, expected * (1 if "standardize" in options else scale**2), 4, 1e-8
    )


def test_a_flat_spectrum_falls_back(routes, monkeypatch):
    table = with_spectrum(200, 150, 1 + np.arange(149) / 1e4)
    table[0] *= 1.001
    monkeypatch.setattr(truncated, "_MOST_STEPS", 3)
    monkeypatch.setattr(loading, "may_use", lambda *_: True)
    reference.assert_pca(bp.pca(table, 5), table, 5)
    assert routes == ["from_matrix"]
    monkeypatch.setattr(partial_solver, "_SMALLEST_PARTIAL_ORDER", 1000)
    reference.assert_pca(bp.pca(table, 5), table, 5)
    assert routes == ["from_matrix"]


def test_mixed_units_and_low_rank_keep_their_promises(routes):
    table = with_spectrum(200, 150, SPECTRA["decaying"])
    table[:, 3] *= 1e9
    rest = table[:, 4:] - np.outer(
        table[:, 3], table[:, 3] @ table[:, 4:] / (table[:, 3] @ table[:, 3])
    )
    first = table[:, :3] - np.outer(
        table[:, 3], table[:, 3] @ table[:, :3] / (table[:, 3] @ table[:, 3])
    )
    assert_allclose(
        bp.pca(table, 5).explained_variance[1:],
        reference.spectrum(np.hstack([first, rest]))[:4],
        1e-8,
    )
    assert routes == []
    table = with_spectrum(200, 150, [3, 2, 1])
    reference.assert_pca(bp.pca(table, 5), table, 5)


def test_a_caller_s_matrix_is_still_checked(routes):
    matrix = np.cov(with_spectrum(200, 150, SPECTRA["decaying"]).T)
    assert_allclose(bp.pca(bp.covariances(matrix), 3).explained_variance, [1, 1 / 4, 1 / 9], 1e-8)
    assert routes == ["from_matrix"]
    matrix[0, 0] -= 0.1
    with pytest.raises(bp.InvalidInputError, match="negative eigenvalue"):
        bp.pca(bp.covariances(matrix), 3)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (1.0, "no variance")])
def test_a_bad_table_needs_no_matrix(routes, monkeypatch, value, cause):
    monkeypatch.setattr(memory, "require", None)
    table = np.ones((200, 150))
    table[-1, -1] = value
    with pytest.raises(bp.InvalidInputError, match=cause):
        bp.pca(table, 2)


def test_the_real_thresholds():
    table = with_spectrum(1500, 1200, 1 / np.arange(1, 200) ** 3)
    assert_truncated(bp.pca(table, 4), table, 4)


@pytest.mark.parametrize("shape", [(400_000, 20), (40, 200_000), (2000, 4000)])
def test_a_memory_map_is_not_copied(tmp_path, shape):
    table = np.lib.format.open_memmap(tmp_path / "table.npy", "w+", "f4", shape)
    table[...] = G(shape[0], 4) * [8, 4, 2, 1] @ G(4, shape[1], seed=1)
    table[:, 0] += G(shape[0], seed=2) * 30
    bp.set_num_threads(2)
    bp.pca(table, 2)
    tracemalloc.start()
    result = bp.pca(np.load(tmp_path / "table.npy", "r"), 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes
    assert_allclose(
        result.transform(table).var(axis=0, ddof=1, dtype=float), result.explained_variance, 1e-5
    )


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("shape", [(9000, 4), (6, 6000)])
def test_a_host_table_larger_than_the_card(cupy, monkeypatch, shape):
    monkeypatch.setattr(policy, "_NEGLIGIBLE_BYTES", 0)
    table, pool = G(*shape) + 1e6, cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + int(0.9 * table.nbytes) * (1 if shape[0] > 6 else 3))
    uploads, upload = [], cupy.asarray
    monkeypatch.setattr(cupy, "asarray", lambda array: uploads.append(array.size) or upload(array))
    reference.assert_pca(bp.pca(table, 1, backend="cuda"), table, 1)
    assert max(uploads) <= shape[1] + 300


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: bp.spectrum(np.broadcast_to(G(10**6), (10**6, 10**6))),
            r"order 1,000,000 needs 56,000.0 GB.*n_components",
        ),
        (
            lambda: bp.pca(np.broadcast_to(G(9, 9), (10**11, 9, 9))),
            "The result needs .* GB.*fewer components",
        ),
        (
            lambda: bp.Moments().update(G(1, 10**6)),
            "1,000,000 features needs .* GB.*a memory map",
        ),
    ],
)
def test_what_cannot_fit_is_refused_at_once(call, message):
    with pytest.raises(MemoryError, match=message):
        call()


@pytest.mark.parametrize("is_terminal", [False, True])
@pytest.mark.parametrize("shape", [(3000, 50, 4), (300_000, 3)])
def test_progress(capsys, monkeypatch, shape, is_terminal):
    monkeypatch.setitem(progress._SECONDS_BETWEEN_LINES, is_terminal, 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    monkeypatch.setenv("BATCHPCA_KERNELS", "never")
    assert_array_equal(bp.spectrum(G(*shape), progress=True), bp.spectrum(G(*shape)))
    shown = capsys.readouterr()
    shares = [int(text[-3:]) for text in shown.err.split("%")[:-1]]
    assert shares == sorted(shares)
    assert shares[0] < 50 < shares[-1] == 100
    assert (shown.out, "\r" in shown.err, shown.err[-1]) == ("", is_terminal, "\n")


def test_ctrl_c_does_not_wait_for_lapack(monkeypatch):
    release, ended, eigh = threading.Event(), [], np.linalg.eigh

    def endless(matrices):
        signal.raise_signal(signal.SIGINT)
        release.wait(60)
        ended.append(True)
        return eigh(matrices)

    monkeypatch.setattr("batchpca.passes._SECONDS_WORTH_WATCHING", 0)
    monkeypatch.setenv("BATCHPCA_KERNELS", "never")
    with monkeypatch.context() as patch:
        patch.setattr(np.linalg, "eigh", endless)
        with pytest.raises(KeyboardInterrupt):
            bp.pca([G(n, 300) for n in (400, 900, 2000)])
        assert not ended
        release.set()
        while any(thread.name == "batchpca" for thread in threading.enumerate()):
            time.sleep(0.01)
    assert ended == [True]
    assert bp.pca(G(9, 3)).valid


@pytest.mark.parametrize("shape", [(2000, 520), (520, 1500)])
def test_a_tiny_tail_is_summed_also_after_forming_the_matrix(shape):
    values = np.r_[1, 0.5, 0.3, np.full(516, 1e-16)]
    result = bp.pca(with_spectrum(*shape, values), 3)
    assert_allclose(result.noise_variance, values[3:].sum() / (shape[1] - 3), 1e-7)


def test_a_value_just_above_a_plateau_is_found():
    result = bp.pca(with_spectrum(1500, 1400, np.r_[1 + 4e-8, np.ones(1399)]), 1)
    assert_allclose(result.explained_variance, 1 + 4e-8, 1e-8)


def test_mixed_units_are_refused_if_refining_would_not_fit(monkeypatch):
    monkeypatch.setattr(memory, "fits", lambda size: size < 10 * 8 * 600**2)
    table = G(700, 600)
    assert bp.spectrum(table).all()
    with pytest.raises(MemoryError, match="in mixed units"):
        bp.pca(table * np.geomspace(1, 1e8, 600))


INTERRUPTED = """
import atexit, os, signal, sys, time
import numpy as np, batchpca as bp, batchpca.passes

def slow(matrices, eigh=np.linalg.eigh):
    signal.raise_signal(signal.SIGINT)
    time.sleep(0.5)
    print("solved", flush=True)
    return eigh(matrices)

np.linalg.eigh, batchpca.passes._SECONDS_WORTH_WATCHING = slow, 0
try:
    bp.pca(np.random.default_rng(0).standard_normal((400, 300)))
except KeyboardInterrupt:
    if sys.argv[1] == "fork" and hasattr(os, "fork"):
        if not os.fork():
            os._exit(0)
        print("after")
    else:
        atexit.register(print, "after")
"""


@pytest.mark.parametrize("ending", ["exit", "fork"])
def test_exit_and_fork_wait_for_abandoned_lapack(run_python, ending):
    assert run_python("-c", INTERRUPTED, ending, BATCHPCA_KERNELS="never") == "solved\nafter\n"


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_late_nan_is_omitted_from_a_table_scanned_in_parts(monkeypatch, order):
    monkeypatch.setattr("batchpca.weights._BLOCK_ELEMENTS", 20)
    table = G(40, 3).copy(order)
    table[-1, -1] = np.nan
    assert_allclose(bp.spectrum(table, nan_policy="omit"), reference.spectrum(table[:-1]))
