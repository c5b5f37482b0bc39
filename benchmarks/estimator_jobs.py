"""The estimator, against scikit-learn's and against the array call that it wraps."""

import functools

import pandas
from sklearn import decomposition

import batchpca as bp
from batchpca.estimator import PCA
from jobs import Job, tables
from timing import checked_seconds

_SIZES = [((150, 4), 2), ((1_797, 64), 10), ((1_000_000, 10), 3), ((50_000, 100), 10)]
_SIZES += [((5_000, 500), 50)]
# The estimator may cost this much more than the array call: a share, or a time.
_EXTRA_SHARE, _EXTRA_SECONDS = 0.2, 100e-6


def _maker(shape, kind):
    def make():
        (X,) = tables(shape, "float32" if kind == "float32" else float)
        return (pandas.DataFrame(X).add_prefix("x") if kind == "frame" else X,)

    return make


def _jobs(name, shape, make, ours, theirs, array_call):
    """Yield a job for each rival. The calls return what they must agree on."""

    def rival(label, call, allowed=lambda seconds: seconds):
        return lambda X, expected: {
            label: allowed(checked_seconds(label, lambda: (call(X),), expected))
        }

    job = functools.partial(Job, shape=shape, target=1, make=make, formula=None)
    job = functools.partial(job, ours=lambda X: (ours(X),) * 2)
    yield job(f"estimator {name}", own_peers=rival("scikit-learn", theirs))
    allowance = rival(
        "array call + allowance", array_call, lambda s: s + max(_EXTRA_SHARE * s, _EXTRA_SECONDS)
    )
    yield job(f"estimator {name}, overhead", own_peers=allowance)


def _fit(shape, k, kind=""):
    return _jobs(
        f"fit k={k}" + f", {kind}" * bool(kind),
        shape,
        _maker(shape, kind),
        lambda X: PCA(k).fit(X).explained_variance_ratio_,
        lambda X: decomposition.PCA(k).fit(X).explained_variance_ratio_,
        lambda X: bp.pca(X, k).explained_variance_ratio,
    )


def _transform(shape, k, kind=""):
    fitted = {}

    def make():
        (X,) = _maker(shape, kind)()
        fitted.update(ours=PCA(k).fit(X), theirs=decomposition.PCA(k).fit(X), array=bp.pca(X, k))
        # Close eigenvalues leave the axes less certain than the comparison of scores allows.
        fitted["theirs"].components_ = fitted["ours"].components_
        return (X,)

    calls = [lambda X, who=who: fitted[who].transform(X) for who in ("ours", "theirs", "array")]
    return _jobs(f"transform k={k}" + f", {kind}" * bool(kind), shape, make, *calls)


def all_jobs():
    for method in _fit, _transform:
        for shape, k in _SIZES:
            yield from method(shape, k)
        yield from method((50_000, 100), 10, "float32")
        yield from method((150, 4), 2, "frame")
