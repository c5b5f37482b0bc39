"""The jobs that are timed on a GPU, with their targets."""

import functools
import math

import numpy as np

import batchpca as bp
import formulas
from gpu_peers import available, median_seconds, peer_seconds

_GIGABYTE = 2**30


def tables(cupy, shape, dtype):
    """Return correlated rows, away from the origin."""
    rng, p = cupy.random.default_rng(0), shape[-1]
    mixing = rng.standard_normal((p, p), dtype=dtype) / (4 * math.sqrt(p))
    rows = rng.standard_normal(shape, dtype=dtype)
    rows += (rows.reshape(-1, p) @ mixing).reshape(shape)
    rows += 3
    return rows


def scaled(shape, scale):
    """Shorten the batch, or the rows of a single table."""
    count, n, p = shape
    return (max(1, round(count * scale)), n, p) if count > 1 else (1, max(4, round(n * scale)), p)


def beside_peers(cupy, ours, formula, arrays, target, whole=()):
    """`ours` returns the array that the first result of `formula` must agree with."""
    expected = ours()[:100].get()
    row = {"ours": median_seconds(cupy, ours), "peers": {}, "target": target}
    for name in available():
        try:
            row["peers"][name] = peer_seconds(cupy, name, formula, arrays, expected, whole)
        except Exception as error:
            # cuSOLVER refuses some batches that we take.
            row["peers"][name] = {"failed": f"{type(error).__name__}: {error}"[:300]}
    times = {name: peer["seconds"] for name, peer in row["peers"].items() if "seconds" in peer}
    if not times:
        raise RuntimeError(f"no peer ran: {row['peers']}")
    return row | {
        "fastest_peer": min(times, key=times.get),
        "ratio": min(times.values()) / row["ours"],
    }


def _metrics(cupy, p, dtype, scale):
    count, k = max(1, round(scale * _GIGABYTE / p / int(dtype[1]))), p // 4
    values = abs(cupy.random.default_rng(0).standard_normal((count, p), dtype=dtype))
    values = cupy.ascontiguousarray(values.cumsum(axis=1)[:, ::-1])
    row = beside_peers(
        cupy,
        lambda: bp.quality_metrics(values, k).explained_variance_ratio,
        functools.partial(formulas.metrics, by_product=False, k=k),
        [values],
        target=3,
    )
    copy = values.copy()
    bandwidth = 2 * values.nbytes / median_seconds(cupy, lambda: cupy.copyto(copy, values))
    moved = values.nbytes + count * (3 * k + 2) * values.dtype.itemsize
    return row | {"share_of_copy_bandwidth": moved / row["ours"] / bandwidth}


def harder(cupy, X, variant):
    """Give the rows a strong common factor, a decaying spectrum, or a column in another unit."""
    if variant == "spiked":
        X += X[:, :, :1] * 3
    elif variant == "decaying":
        X /= cupy.arange(1, X.shape[2] + 1, dtype=X.dtype)
    elif variant == "mixed units":
        X[:, :, 1] *= 1e-4
    return X


def _decomposition(cupy, shape, dtype, k, target, variant=""):
    X = harder(cupy, tables(cupy, shape, dtype), variant)
    k = min(k, *X.shape[1:])
    if k:
        formula = functools.partial(formulas.pca, by_product=False, k=k)
        return beside_peers(
            cupy, lambda: bp.pca(X, k).explained_variance_ratio, formula, [X], target
        )
    formula = functools.partial(formulas.spectrum, by_product=False)
    return beside_peers(cupy, lambda: bp.spectrum(X)[:, : shape[1]], formula, [X], target)


def _of_one_table(cupy, kind, shape, count, length, target):
    """`count` items of about `length` rows. Peers get the row numbers ready made."""
    (X,) = tables(cupy, (1, *shape), "f8")
    n, rng = len(X), np.random.default_rng(0)
    length = min(length, n - 1)
    if kind == "rolling":
        count, make = n - length + 1, functools.partial(bp.rolling, X, length)
        arrays = [cupy.arange(count)]
    elif kind == "groups":
        X = X[: n - n % count]
        labels = cupy.asarray(rng.permutation(len(X)) % count)
        make, arrays = (
            functools.partial(bp.groups, X, labels),
            [cupy.argsort(labels).reshape(count, -1)],
        )
    elif kind == "subsets":
        arrays = [cupy.asarray((np.arange(count)[:, None] + 1009 * np.arange(length)) % n)]
        make = functools.partial(bp.subsets, X, arrays[0])
    else:
        make = functools.partial(bp.bootstrap, X, count, 0)
        arrays = [make().rows_at(slice(0, count), slice(0, n), cupy)]

    def formula(xp, rows, X, positions):
        indices = rows[:, None] + positions if kind == "rolling" else rows
        return formulas.pca(xp, formulas.gathered(xp, X, indices), False, 3)

    ours = lambda: bp.pca(make(), 3).explained_variance_ratio  # noqa: E731
    return beside_peers(cupy, ours, formula, arrays, target, [X, cupy.arange(length)])


def _mle(cupy, shape):
    """No GPU library has this, so it stands beside our own CPU back end."""
    spectra, seconds = bp.spectrum(tables(cupy, shape, "f8")), {}
    for backend, values in [("cuda", spectra), ("cpu", spectra.get())]:
        call = functools.partial(
            bp.quality_metrics, values, "mle", n_samples=shape[1], backend=backend
        )
        call()
        seconds[backend] = median_seconds(cupy, call)
    return {
        "ours": seconds["cuda"],
        "fastest_peer": "cpu",
        "ratio": seconds["cpu"] / seconds["cuda"],
        "target": None,
    }


def _from_host(cupy, shape, k):
    X, seconds = tables(cupy, shape, "f8").get(), {}
    k = min(k, X.shape[2])
    for backend in ("cuda", "cpu", "auto"):
        chosen = bp.pca(X, k, backend=backend).backend
        seconds[backend] = median_seconds(cupy, functools.partial(bp.pca, X, k, backend=backend))
    best = min(seconds["cuda"], seconds["cpu"])
    return {
        "ours": seconds["auto"],
        "seconds": seconds,
        "chosen": chosen,
        "over_best": seconds["auto"] / best,
    }


def _named(name, shape, *notes):
    return ", ".join([name, " x ".join(map(str, shape)), *notes])


def measurements(cupy, scale):
    """Yield each job's name, and a function that measures it. The headline jobs come first."""
    shapes = [
        ((1_000_000, 20, 3), 10), ((200_000, 64, 8), 10), ((100_000, 64, 32), 10),
        ((10_000, 128, 64), 3), ((10_000, 256, 128), 3), ((1, 20_000_000, 64), 2),
        ((100, 512, 256), 1), ((10_000, 16, 256), None),
    ]  # fmt: skip
    for shape, target in shapes:
        shape = scaled(shape, scale)
        for dtype in ("f4", "f8"):
            for k in (3, 0) if (target or 0) >= 3 else (3,):
                name = _named("pca k=3" if k else "spectrum", shape, dtype)
                yield name, functools.partial(_decomposition, cupy, shape, dtype, k, target)
    for p in (8, 64, 1024):
        for dtype in ("f4", "f8"):
            yield (
                f"metrics k={p // 4}, p={p}, {dtype}",
                functools.partial(_metrics, cupy, p, dtype, scale),
            )
    for kind, shape, count, length, target in [
        ("rolling", (1_000_000, 16), 1, 250, 10),
        ("groups", (20_000_000, 8), 200_000, 100, 10),
        ("subsets", (10_000_000, 3), 10_000_000, 16, 10),
        ("bootstrap", (1_000, 20), 20_000, 1_000, None),
    ]:
        shape, count = scaled((1, *shape), scale)[1:], max(1, round(count * scale))
        yield (
            _named(kind, shape),
            functools.partial(_of_one_table, cupy, kind, shape, count, length, target),
        )
    for shape, k in [((1, 1_000_000, 16), 3), ((1, 200_000, 128), 10), ((1, 60_000, 784), 50),
                     ((1, 500, 10_000), 10), ((1, 6_000, 4_000), 20)]:  # fmt: skip
        for dtype in ("f4", "f8"):
            shape = scaled(shape, scale)
            name = _named(f"one table k={k}", shape, dtype)
            yield name, functools.partial(_decomposition, cupy, shape, dtype, k, 1, "decaying")
    yield "rule mle, 100000 x 50", functools.partial(_mle, cupy, scaled((100_000, 100, 50), scale))
    for variant, dtype in [("spiked", "f4"), ("mixed units", "f8")]:
        shape = scaled((10_000, 128, 64), scale)
        name = _named("spectrum", shape, dtype, variant)
        yield name, functools.partial(_decomposition, cupy, shape, dtype, 0, 3, variant)
    for shape in [(1, 150, 4), (100, 50, 16)]:
        shape = scaled(shape, scale)
        yield (
            _named("small call", shape),
            functools.partial(_decomposition, cupy, shape, "f8", 2, None),
        )
    for shape, k in [((1_000, 20, 3), 2), ((1_000_000, 20, 3), 2), ((10_000, 128, 64), 64),
                     ((1_000, 256, 128), 3), ((8, 1_024, 512), 3)]:  # fmt: skip
        shape = scaled(shape, scale)
        yield _named(f"from the host k={k}", shape), functools.partial(_from_host, cupy, shape, k)


def describe(row):
    text = f"{row['job']:48}{row['ours'] * 1e3:9.3f} ms"
    if "ratio" in row:
        text += f"{row['ratio']:8.1f}x {row['fastest_peer']}"
        text += f", MISSES {row['target']}x" * (row["ratio"] < (row["target"] or 0))
    if "share_of_copy_bandwidth" in row:
        text += f", {row['share_of_copy_bandwidth']:.0%} of the copy bandwidth"
    if "chosen" in row:
        text += (
            f"  auto chose {row['chosen']}, and took {row['over_best']:.2f} of the better's time"
        )
    return text
