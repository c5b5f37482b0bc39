"""Jobs on a result's methods."""

import numpy as np
import pandas

import batchpca as bp
import formulas
from sweep import rivals
from sweep.draws import MOST_ENTRIES, assert_close, fits_stack


def _fitted(draw, method):
    shape = count, n, p = draw.shape(lambda b, n, p: fits_stack(b, max(n, 4), p))
    rows = draw.rows((count, max(n, 4), p), "easy")
    most = max(1, min(rows.shape[1] - 2, p - (method == "score_samples")))
    k = int(draw.rng.integers(1, (min(most, 5) if draw.rng.random() < 0.7 else most) + 1))
    draw.notes.append(f"k={k}")
    rows = draw.stored(rows if count > 1 else rows[0])
    return shape, rows[..., :n, :], bp.pca(rows, k)


def projection(draw):
    method = draw.pick(transform=4, inverse_transform=1, reconstruction_error=2, score_samples=1)
    (count, n, p), rows, result = _fitted(draw, method)
    whiten = method == "transform" and draw.perhaps("whitened", 0.3)
    data = result.transform(rows) if method == "inverse_transform" else rows
    k = result.components.shape[-2]

    def formula(xp, X, mean, components, variances, noise, by_product):
        if method == "inverse_transform":
            return (X @ components + mean[:, None],)
        axes = (components * variances[:, :, None] ** -0.5 if whiten else components).swapaxes(1, 2)
        if method == "transform" and by_product:
            # As scikit-learn does; this loses digits far from the origin.
            return (rivals.as_floats(xp, X) @ axes - mean[:, None] @ axes,)
        centred = X - mean[:, None]
        scores = centred @ axes
        if method == "transform":
            return (scores,)
        left = centred - scores @ components
        errors = formulas.row_sums(xp, left * left, by_product)
        if method == "reconstruction_error":
            return (errors,)
        distances = ((scores * scores) @ (1 / variances[:, :, None]))[:, :, 0]
        logs = xp.log(variances).sum(-1)[:, None] + p * np.log(2 * np.pi)
        if k < p:
            distances = distances + errors / noise[:, None]
            logs = logs + (p - k) * xp.log(noise)[:, None]
        return (-0.5 * (distances + logs),)

    fields = result.mean, result.components, result.explained_variance, result.noise_variance
    arrays = [
        data if count > 1 else data[None],
        *(np.array(a if count > 1 else a[None]) for a in fields),
    ]

    def check(found):
        for i in draw.sample(count):
            (expected,) = formula(np, *(a[i : i + 1].astype(float) for a in arrays), False)
            size = abs(expected).max() + np.ravel(result.total_variance)[i] * ("error" in method)
            assert_close(found[i] if count > 1 else found, expected[0], found.dtype, size)

    options = {"whiten": True} if whiten else {}
    ours = lambda: getattr(result, method)(data, **options)  # noqa: E731
    return draw.job(method, (count, n, p), ours, check, rivals.of_items(formula, *arrays))


def _batched_result(draw):
    count, _, p = draw.shape(lambda b, _, p: 8 * b * p <= MOST_ENTRIES and fits_stack(b, 6, p), 0)
    k = int(draw.rng.integers(1, min(p, 5) + 1))
    return bp.pca(draw.rows((count, 6, p), "easy"), k), (count, k, p)


def aligned(draw):
    result, shape = _batched_result(draw)

    def formula(xp, components, by_product):
        turns = xp.sign(formulas.row_sums(xp, components[1:] * components[:-1], by_product))
        signs = xp.concatenate([xp.ones_like(turns[:1]), turns.cumprod(0)])
        return (components * signs[:, :, None],)

    def check(found):
        assert_close(found.components, formula(np, result.components, False)[0], float)

    peers = rivals.of_whole("signs", formula, np.array(result.components))
    return draw.job("aligned", shape, result.aligned, check, peers)


def to_frame(draw):
    result, (count, k, p) = _batched_result(draw)

    def by_hand():
        columns = {
            "item": np.arange(count).repeat(k),
            "component": np.tile(np.arange(1, k + 1), count),
        }
        for name in ("explained_variance", "explained_variance_ratio", "cumulative_ratio"):
            columns[name] = getattr(result, name).ravel()
        loadings = pandas.DataFrame(
            result.components.reshape(-1, p), columns=[f"x{j}" for j in range(p)]
        )
        return pandas.concat([pandas.DataFrame(columns), loadings], axis=1)

    def check(frame):
        assert_close(frame.iloc[:, -p:], result.components.reshape(-1, p), float)

    return draw.job("to_frame", (count, k, p), result.to_frame, check, {"pandas": by_hand})
