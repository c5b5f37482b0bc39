"""The jobs that are timed, with their targets."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import batchpca as bp
import formulas


class Job(NamedTuple):
    name: str
    shape: tuple[int, ...]
    target: float | None
    """The least ratio to the fastest peer; None for a job that is only reported."""
    make: Callable
    """Returns the input arrays."""
    ours: Callable
    """Takes them; returns our result and the array that peers must agree with."""
    formula: Callable | None
    loop_components: int | None = None
    """The n_components of the scikit-learn loop, where there is one."""
    own_peers: Callable | None = None
    """Takes the arrays and the expected result; returns each peer's seconds, and any "errors"."""


def tables(shape, dtype=float, units=1.0, order="C"):
    rng = np.random.default_rng(0)
    p = shape[-1]
    mixing = np.eye(p) + rng.standard_normal((p, p)) / (2 * np.sqrt(p))
    return (np.asarray((rng.standard_normal(shape) @ mixing + 3) * units, dtype, order=order),)


def matrices(count, p):
    (rows,) = tables((count, p + 8, p))
    rows -= 3
    return (rows.swapaxes(1, 2) @ rows / p,)


def spectra(shape, order, dtype):
    values = np.random.default_rng(0).exponential(size=shape).astype(dtype)
    if order != "shuffled":
        values.sort()
    return (values[:, ::-1].copy() if order == "descending" else values,)


def _eigenvalues_job(count, p, target):
    def ours(C):
        values = bp.spectrum(bp.covariances(C))
        return values, values

    make = functools.partial(matrices, count, p)
    return Job("eigenvalues", (count, p, p), target, make, ours, formulas.eigenvalues)


def _spectrum_job(shape, target, note="", **options):
    def ours(X):
        values = bp.spectrum(X)
        return values, values[:, : min(shape[1:])]

    make = functools.partial(tables, shape, **options)
    return Job(f"spectrum{note}", shape, target, make, ours, formulas.spectrum)


def _pca_job(shape, target, k=3, note="", **options):
    def ours(X):
        result = bp.pca(X, k)
        return result, result.explained_variance_ratio

    make, formula = (
        functools.partial(tables, shape, **options),
        functools.partial(formulas.pca, k=k),
    )
    return Job(f"pca k={k}{note}", shape, target, make, ours, formula, k)


def _metrics_job(shape, k, target=None, order="descending", dtype="float64"):
    def ours(values):
        result = bp.quality_metrics(values, k)
        return result, result.explained_variance_ratio

    notes = [note for note in (order, dtype) if note not in ("descending", "float64")]
    make = functools.partial(spectra, shape, order, dtype)
    formula = functools.partial(formulas.metrics, k=k, order=order)
    return Job(", ".join([f"metrics k={k}", *notes]), shape, target, make, ours, formula)


def _transform_job(shape):
    fitted = []

    def make():
        (X,) = tables(shape)
        fitted[:] = [bp.pca(X, 3)]
        return X, fitted[0].mean.copy(), fitted[0].components.copy()

    def ours(X, *_):
        scores = fitted[0].transform(X)
        return scores, scores

    return Job("transform k=3", shape, None, make, ours, formulas.transform)


def all_jobs():
    for count, p, target in [
        (1_000_000, 2, 15), (500_000, 3, 15), (200_000, 5, 15), (100_000, 8, 15),
        (30_000, 16, 15), (10_000, 25, 15), (8_000, 32, 15), (2_000, 64, 10), (512, 128, 5),
        (256, 200, 2), (64, 512, 1.2),
    ]:  # fmt: skip
        yield _eigenvalues_job(count, p, target)
    for shape, for_spectrum, for_pca in [
        ((200_000, 20, 3), 15, 12), ((20_000, 64, 8), 8, 8), ((10_000, 100, 16), 7, 7),
        ((2_000, 250, 32), 5, 5), ((1_000, 125, 67), 6, 5),
    ]:  # fmt: skip
        yield _spectrum_job(shape, for_spectrum)
        yield _pca_job(shape, for_pca)
    for shape, target in [((1_000_000, 8), 2), ((200_000, 64), 1.5), ((10_000, 1024), 1.2)]:
        k = shape[1] // 3
        yield _metrics_job(shape, k, target)
        yield _metrics_job(shape, max(1, shape[1] // 16), target)
        yield _metrics_job(shape, k, order="ascending")
        yield _metrics_job(shape, k, order="shuffled")
        yield _metrics_job(shape, k, dtype="float32")
    yield _pca_job((150, 4), 2, k=2)._replace(formula=None)

    yield _pca_job((200_000, 20, 3), None, note=", float32", dtype="float32")
    yield _pca_job((10_000, 100, 16), None, note=", float32", dtype="float32")
    yield _pca_job((20_000, 64, 8), None, note=", Fortran order", order="F")
    yield _pca_job((10_000, 100, 16), None, note=", graded units", units=np.logspace(0, 8, 16))
    yield _pca_job((2_000, 250, 32), None, note=", two units", units=np.tile([1, 1e6], 16))
    yield _pca_job((2_000, 250, 32), None, k=32)
    yield _pca_job((20_000, 10, 50), None, note=", wide")
    yield _pca_job((64, 1_000, 200), None)
    yield _pca_job((1_000, 20, 3), None)
    yield _transform_job((200_000, 20, 3))
    yield _transform_job((10_000, 100, 16))
