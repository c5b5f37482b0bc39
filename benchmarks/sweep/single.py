"""Jobs on one table: frames, sparse matrices, files, chunks, the estimator and the command."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import polars
import scipy.sparse
from sklearn import decomposition

import batchpca as bp
from batchpca.estimator import PCA
from sweep import rivals
from sweep.draws import assert_close, fits_stack
from sweep.one_table import converting, table_of
from sweep.solving import Call, covariance
from sweep.stacks import scikit_learn

_SCRIPT = """
import sys, numpy, polars
X = polars.read_csv(sys.argv[1]).to_numpy()
X = X - X.mean(axis=0)
print(numpy.linalg.eigvalsh(X.T @ X if len(X) >= X.shape[1] else X @ X.T))
"""


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()


def _file(name):
    return Path(_folder().name, name)


def frame(draw):
    shape = _, n, p = draw.shape(fits_stack, 1)
    call = Call(draw, 1, n, p)
    data, array, convert = table_of(draw, n, p, frames=1)
    peers = converting(convert, rivals.of_items(call.of_tables, array[None]))
    peers |= scikit_learn(call, data)
    return call.job("a frame", shape, lambda: data, lambda _: covariance(array), peers)


def sparse(draw):
    shape = _, n, p = draw.shape(lambda _, n, p: n * p > 1000 and fits_stack(1, n, p), 1)
    call, density = Call(draw, 1, n, p), 10 ** draw.rng.uniform(-2, -0.7)
    draw.notes.append(f"{density:.0%} full")
    matrix = scipy.sparse.random_array((n, p), density=density, format="csr", rng=draw.rng)

    def products():
        mean = matrix.mean(axis=0)
        scatter = (matrix.T @ matrix).toarray() - n * np.outer(mean, mean)
        return call.of_matrices(np, scatter[None] / (n - 1))

    peers = {"scipy": products, "numpy": lambda: call.of_tables(np, matrix.toarray()[None])}
    if call.cut and call.cut.kind in ("few", "any") and call.cut.width < min(n, p):
        peers |= scikit_learn(call, matrix)
    return call.job(
        "a sparse table", shape, lambda: matrix, lambda _: covariance(matrix.toarray()), peers
    )


def stored(draw):
    shape = _, n, p = draw.shape(lambda _, n, p: n >= 4 * p + 64 and fits_stack(1, n, p), 1)
    kind, call = draw.pick(Moments=2, memory_map=1, Dask=1), Call(draw, 1, n, p)
    array = draw.stored(draw.rows((n, p), draw.spectrum_kind()))
    chunks = np.array_split(array, draw.size(1, 32))

    def accumulated():
        moments = bp.Moments()
        for chunk in chunks:
            moments.update(chunk)
        return moments

    def summed():
        sums, products = np.zeros(p), np.zeros((p, p))
        for chunk in chunks:
            chunk = rivals.as_floats(np, chunk - array[0])
            sums += np.ones(len(chunk), chunk.dtype) @ chunk
            products += chunk.T @ chunk
        return call.of_matrices(np, (products - np.outer(sums, sums) / n)[None] / (n - 1))

    if kind == "Moments":
        make, peers = accumulated, {"numpy": summed}
    elif kind == "memory_map":
        np.save(_file("table.npy"), array)
        mapped = np.load(_file("table.npy"), mmap_mode="r")
        make, peers = (
            lambda: mapped,
            {"numpy": lambda: call.of_tables(np, np.asarray(mapped)[None])},
        )
        peers |= scikit_learn(call, mapped)
    else:
        lazy = da.from_array(array, (len(chunks[0]), -1)).persist()
        make = lambda: lazy  # noqa: E731
        peers = {"dask": lambda: call.of_matrices(np, da.cov(lazy.T).compute().reshape(1, p, p))}
    return call.job(kind.replace("_", " "), shape, make, lambda _: covariance(array), peers)


def estimator(draw):
    shape = _, n, p = draw.shape(fits_stack, 1)
    method = draw.pick(fit=2, fit_transform=1, transform=1)
    k = Call(draw, 1, n, p, rules=False, verb="pca").cut.argument
    draw.notes[1:] = []
    data, array, _ = table_of(draw, n, p, frames=0.25)
    ours, theirs = PCA(k).fit(data), decomposition.PCA(k).fit(data)

    def check(found):
        values = np.linalg.eigvalsh(covariance(array))[::-1][: ours.n_components_]
        assert_close(ours.explained_variance_, values, ours.explained_variance_.dtype)
        if method != "fit":
            assert_close(found.var(axis=0, ddof=1, dtype=float), values, found.dtype)

    peers = {"scikit-learn": lambda: getattr(theirs, method)(data)}
    return draw.job(f"estimator {method}", shape, lambda: getattr(ours, method)(data), check, peers)


def command(draw):
    shape = _, n, p = draw.shape(lambda _, n, p: n > 2 and n * p < 2**21 and fits_stack(1, n, p), 1)
    array, path = draw.rows((n, p), draw.spectrum_kind()), _file("table.csv")
    polars.DataFrame(array, [f"x{j}" for j in range(p)], orient="row").write_csv(path)

    def run(*arguments):
        # An installed package has its bytecode, which a checkout may be unable to write.
        bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(_file("bytecode"))}
        command, environment = [sys.executable, *arguments], os.environ | bytecode
        return subprocess.run(command, env=environment, check=True, capture_output=True).stdout

    def check(report):
        total = json.loads(report)["items"][0]["total_variance"]
        assert_close(total, covariance(array).trace(), float)

    ours = lambda: run("-m", "batchpca", path, "-k", "1", "--format", "json")  # noqa: E731
    return draw.job("command", shape, ours, check, {"polars": lambda: run("-c", _SCRIPT, path)})
