"""Dask arrays, on the local scheduler and on a cluster of processes on this machine."""

import os
import signal

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
import reference
from conftest import ROOT
from reference import G

FIELDS = [
    "components",
    "cumulative_ratio",
    "noise_variance",
    "n_components",
    "status",
    "mean",
    "scale",
    "eigenvalues",
]


@pytest.mark.parametrize("chunks", [(7, 4), (100, 3), ((1, 0, 299), 4)])
@pytest.mark.parametrize("options", [{}, {"standardize": True, "ddof": 0}])
def test_a_table(chunks, options):
    table = G(300, 4) + 1.7e9
    data = da.from_array(table, chunks)
    result = bp.pca(data, 2, **options)
    reference.assert_pca(result, table, 2, **options)
    for method, rows in [
        ("transform", table),
        ("score_samples", table),
        ("inverse_transform", table[:, :2]),
    ]:
        lazy = getattr(result, method)(da.from_array(rows, chunks))
        assert_allclose(lazy.compute(), getattr(result, method)(rows), 1e-12, 1e-12)
        assert lazy.shape == lazy.compute().shape


def test_weights_unknown_chunks_and_a_wide_table():
    table, weights = G(90, 3), np.arange(90) % 3
    data = da.from_array(table, (20, 3))
    reference.assert_pca(bp.pca(data, weights=weights), table.repeat(weights, axis=0), 3)
    reference.assert_pca(bp.pca(data[data[:, 0] > 0]), table[table[:, 0] > 0], 3)
    reference.assert_pca(bp.pca(data.T, 2), table.T, 2)


def test_nan_in_a_late_chunk_is_named():
    table = G(300, 4).astype("f4")
    table[[255, 290], 2] = np.nan
    data = da.from_array(table, (10, 4))
    with pytest.raises(
        bp.InvalidInputError, match="column 2 of row 5 of chunk 25, which starts at row 250"
    ):
        bp.pca(data)
    result = bp.pca(data, 2, on_invalid="nan")
    assert (result.status, result.components.dtype, result.n_samples) == (
        bp.Status.NOT_FINITE,
        "f4",
        300,
    )
    assert_allclose(
        bp.spectrum(data, nan_policy="omit"), bp.spectrum(table, nan_policy="omit"), 1e-6
    )


def test_wrong_arguments_are_refused_before_any_work():
    def never(block):
        raise AssertionError

    for shape in [(9, 3), (4, 9, 3)]:
        data = da.zeros(shape).map_blocks(never, meta=np.empty((0,) * len(shape)))
        with pytest.raises(ValueError, match="at most 3"):
            bp.pca(data, 4)
        with pytest.raises(ValueError, match="weights has shape"):
            bp.spectrum(data, weights=[1, 2])
    with pytest.raises(ValueError, match="must be"):
        bp.pca(da.zeros(4))


@pytest.mark.parametrize("k", [None, 2, 0.7, "kaiser", np.arange(30).reshape(5, 6) % 3])
def test_a_stack(k):
    tables = G(5, 6, 12, 4).astype("f4") * np.linspace(1, 9, 30, dtype="f4").reshape(
        5, 6, 1, 1
    ) ** (np.arange(4) == 0)
    tables[3, 4, 0, 0] = np.nan
    data, options = (
        da.from_array(tables, (2, 4, 5, 4)),
        {"on_invalid": "nan", "weights": np.arange(12) % 2 + 1},
    )
    lazy, expected = bp.pca(data, k, **options), bp.pca(tables, k, **options)
    result, width = lazy.compute(), expected.components.shape[-2]
    for name in FIELDS:
        wanted = getattr(expected, name)
        if wanted is None:
            assert getattr(lazy, name) is None
            continue
        assert_allclose(getattr(result, name), wanted, 1e-5, 1e-6)
        found = getattr(lazy, name).compute()
        assert (found.shape, found.dtype) == (getattr(lazy, name).shape, wanted.dtype)
        assert_allclose(found[tuple(map(slice, wanted.shape))], wanted, 1e-5, 1e-6)
    scores = lazy.persist().transform(data, whiten=True)
    assert_allclose(scores.compute()[..., :width], expected.transform(tables, True), 1e-4, 1e-5)
    assert_allclose(result.transform(tables), expected.transform(tables), 1e-4, 1e-5)
    assert_allclose(
        lazy.reconstruction_error(tables[0, 0]).compute(),
        expected.reconstruction_error(tables[0, 0]),
        1e-4,
        1e-5,
    )
    assert_allclose(
        lazy.inverse_transform(lazy.transform(data)).compute(),
        expected.inverse_transform(expected.transform(tables)),
        1e-4,
        1e-5,
    )


def test_a_bad_item_of_a_stack_is_named_by_its_place_in_the_whole():
    tables = G(5, 6, 12, 4)
    tables[3, 4] = 1
    with pytest.raises(bp.InvalidInputError, match=r"item \(3, 4\).*it has no variance"):
        bp.spectrum(da.from_array(tables, (2, 4, 12, 4))).compute()


@pytest.mark.parametrize("shape", [(300, 4), (30, 10, 4)])
def test_progress_counts_tasks(capsys, monkeypatch, shape):
    monkeypatch.setitem(bp.progress._SECONDS_BETWEEN_LINES, False, 0)
    values = bp.spectrum(da.from_array(G(*shape), (3, *shape[1:])), progress=True)
    assert capsys.readouterr().err.count("%") > 10
    assert_allclose(values, bp.spectrum(G(*shape)))


def test_chunks_on_a_device(cupy):
    table = G(40, 3)
    chunks = [dask.delayed(cupy.asarray)(part) for part in np.split(table, 4)]
    data = da.concatenate([da.from_delayed(chunk, (10, 3), float) for chunk in chunks])
    with dask.config.set(scheduler="synchronous"):
        reference.assert_pca(reference.on_host(bp.pca(data)), table, 3)
        stack = da.concatenate(
            [da.from_delayed(chunk[None], (1, 10, 3), float) for chunk in chunks]
        )
        reference.assert_pca(reference.on_host(bp.pca(stack, 2).compute())[3], table[30:], 2)


def test_a_forced_back_end_sums_host_chunks_on_the_device(cupy, monkeypatch):
    from batchpca import accumulator

    table, places, summarise = G(40, 3), set(), accumulator._summarise

    def watched(batch, earlier_rows):
        places.add(type(batch.sample))
        return summarise(batch, earlier_rows)

    monkeypatch.setattr(accumulator, "_summarise", watched)
    with dask.config.set(scheduler="synchronous"):
        result = bp.pca(da.from_array(table, (10, 3)), backend="cuda")
    assert (places, result.backend, type(result.mean)) == ({cupy.ndarray}, "cuda", np.ndarray)
    reference.assert_pca(result, table, 3)


def dying_once(block, marker, block_id=None):
    if block_id[0] == 7:
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return block
        os.kill(os.getpid(), signal.SIGKILL)
    return block


def watch_threads():
    """On a worker: note the threads that batchpca and BLAS would use for each chunk."""
    from batchpca import accumulator

    summarise, seen = accumulator._summarise, set()

    def watched(*args):
        blas = [
            pool["num_threads"]
            for pool in threadpoolctl.threadpool_info()
            if "numpy" in pool["filepath"]
        ]
        seen.add((bp.get_num_threads(), *blas))
        return summarise(*args)

    accumulator._summarise, accumulator.seen = watched, seen


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_on_a_cluster_that_loses_a_worker(tmp_path, monkeypatch, capsys):
    from distributed import Client, LocalCluster, futures_of

    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(str(ROOT / name) for name in ("src", "kernels", "tests"))
    )
    table, marker = G(2000, 5) + 1e6, tmp_path / "died"
    # Dask itself would hold BLAS to one thread.
    settings = {
        "distributed.nanny.pre-spawn-environ": {"OPENBLAS_NUM_THREADS": 2},
        "temporary-directory": str(tmp_path),
    }
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    with (
        dask.config.set(settings),
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        Client(cluster) as client,
    ):
        client.run(watch_threads)
        data = da.from_array(table, (100, 5))
        reference.assert_pca(bp.pca(data, 2, progress=True), table, 2)
        assert "100%" in capsys.readouterr().err
        assert set().union(*client.run(lambda: bp.accumulator.seen).values()) == {(1, 1)}

        lazy = bp.pca(data.reshape(200, 10, 5), 2).persist()
        assert len(futures_of(lazy.noise_variance)) == 20
        reference.assert_pca(
            bp.pca(data.map_blocks(dying_once, marker, meta=table[:0]), 2), table, 2
        )
        assert marker.exists()
        assert_array_equal(lazy.compute().status, 0)
        assert_allclose(
            lazy.noise_variance.compute(),
            bp.pca(table.reshape(200, 10, 5), 2).noise_variance,
            1e-12,
        )


def test_weights_need_known_chunks():
    table = da.from_array(G(20, 3), (5, 3))
    kept = table[:, 0] > 0
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        bp.pca(table[kept], weights=da.ones(20, chunks=5)[kept])


def test_scores_of_sparse_chunks():
    table = scipy.sparse.random_array((40, 5), density=0.5, format="csr", rng=0)
    data = da.from_array(table.toarray(), (10, 5)).map_blocks(scipy.sparse.csr_array)
    result = bp.pca(data, 2)
    assert_allclose(result.transform(data).compute(), result.transform(table.toarray()), 0, 1e-12)


def test_a_stack_reports_sums_of_weights_as_floats():
    result = bp.pca(da.from_array(G(4, 5, 2), (2, 5, 2)), 1, weights=np.full(5, 0.5))
    assert result.n_samples.sum().compute() == 10


@pytest.mark.parametrize("shape", [(4, 5, 2), (20, 2)])
def test_a_wrong_backend_is_refused_at_once(shape):
    with pytest.raises(ValueError, match="backend must be"):
        bp.spectrum(da.from_array(G(*shape)), backend="gpu")
