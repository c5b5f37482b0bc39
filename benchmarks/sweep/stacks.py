"""Jobs on stacks and lists of tables, on covariance matrices and on spectra."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.decomposition._pca import _infer_dimension

import batchpca as bp
import formulas
from sweep import rivals
from sweep.cuts import Cut
from sweep.draws import MOST_ENTRIES, assert_close, fits_stack, is_quick
from sweep.solving import Call, covariance

_LOOPED_ITEMS = 20


def scikit_learn(call, table):
    """Return its default solver as a peer, where it can do the call."""
    k = call.cut.argument if call.cut else None
    if call.options or isinstance(k, str):
        return {}
    return {"scikit-learn": lambda: PCA(k).fit(table)}


def tables(draw):
    shape = count, n, p = draw.shape(fits_stack)
    call = Call(draw, count, n, p)
    stack = draw.rows(shape, draw.spectrum_kind())
    stack = draw.stored(stack) if count > 1 else draw.stored(stack[0])[None]
    call.spoil(stack)
    arrays, weights = [stack], np.ones((count, n))
    if draw.perhaps("weights", 0.07):
        weights = draw.rng.integers(1, 4, (count, n)).astype(float)
        call.options["weights"] = weights if count > 1 else weights[0]
        arrays.append(weights)
    elif n > p + 2 and stack.dtype.kind == "f" and draw.perhaps("omitted rows", 0.07):
        stack[:: draw.size(1, 100), n // 2, 0] = np.nan
        call.options["nan_policy"], weights = "omit", ~np.isnan(stack).any(axis=2)
    peers = rivals.of_items(call.of_tables, *arrays)
    data = stack if count > 1 else stack[0]
    if count == 1:
        peers |= scikit_learn(call, data)
    return call.job(
        "tables", shape, lambda: data, lambda i: covariance(stack[i], weights[i]), peers
    )


def table_list(draw):
    shape = count, n, p = draw.shape(lambda *shape: fits_stack(*shape) and shape[0] <= 10**5, 0)
    fewest = max(2, n // 2)
    call, stack = Call(draw, count, fewest, p, rules=False), draw.rows(shape, draw.spectrum_kind())
    lengths = draw.rng.integers(fewest, n + 1, count)
    items = [table[:length] for table, length in zip(draw.stored(stack), lengths, strict=True)]

    def padded():
        sizes = np.fromiter(map(len, items), int, count)
        present = np.arange(sizes.max()) < sizes[:, None]
        rows = np.zeros((*present.shape, p), items[0].dtype)
        rows[present] = np.concatenate(items)
        return call.of_tables(np, rows, present)

    def looped():
        centred = [table - table.mean(axis=0) for table in items]
        return call.of_matrices(np, np.array([rows.T @ rows / (len(rows) - 1) for rows in centred]))

    peers = {"numpy, padded": padded} | ({"numpy, loop": looped} if n >= p else {})
    return call.job("a list", shape, lambda: items, lambda i: covariance(items[i]), peers)


def matrices(draw):
    count, _, p = draw.shape(lambda count, _, p: fits_stack(count, p + 8, p))
    call = Call(draw, count, p + 8, p)
    rows = draw.rows((count, p + 8, p), draw.spectrum_kind())
    rows -= rows.mean(axis=1, keepdims=True)
    stack = draw.stored(rows.swapaxes(1, 2) @ rows / (p + 7), integers=False)
    call.spoil(stack)
    data, peers = stack if count > 1 else stack[0], rivals.of_items(call.of_matrices, stack)
    make = lambda: bp.covariances(data, p + 8)  # noqa: E731
    return call.job("covariances", (count, p, p), make, lambda i: stack[i].astype(float), peers)


def spectra(draw):
    count, n, p = draw.shape(lambda count, n, p: count * p <= MOST_ENTRIES and n >= p)
    verb = draw.pick(quality_metrics=7, quality_curve=1, effective_rank=1, participation_ratio=1)
    order = draw.noted(descending=6, ascending=2, shuffled=2)
    values = np.exp(draw.rng.uniform(0, draw.rng.choice([2, 10]), (count, p)))
    if order != "shuffled":
        values.sort()
    values = draw.stored(values[:, ::-1].copy() if order == "descending" else values)
    options = {"on_invalid": "nan"} if draw.spoil(values) else {}
    data, cut = values if count > 1 else values[0], None
    if verb == "quality_metrics":
        cut = Cut(draw, count, n, p, p)
        options |= {"n_components": cut.argument} | ({"n_samples": n} if cut.is_rule else {})

    def formula(xp, values, by_product):
        values = rivals.as_floats(xp, values)
        if verb in ("effective_rank", "participation_ratio"):
            ratios = values / formulas.row_sums(xp, values, by_product)[:, None]
            if verb == "effective_rank":
                return (xp.exp(-formulas.row_sums(xp, ratios * xp.log(ratios), by_product)),)
            return (1 / formulas.row_sums(xp, ratios * ratios, by_product),)
        values = formulas.in_order(xp, values, order)
        if cut:
            return cut.metrics(xp, values, by_product)
        running = values.cumsum(-1)
        tails = formulas.descending(xp, formulas.descending(xp, values[:, 1:]).cumsum(-1))
        return running / running[:, -1:], tails / rivals.constant(
            xp, np.arange(p - 1, 0, -1), values
        )

    def check(result):
        found = getattr(result, "cumulative_ratio", result)
        found = np.asarray(found).reshape(count, found.size // count)
        if cut:
            cut.width = max(1, found.shape[1])
        for i in draw.sample(count):
            spectrum = values[i].astype(float)
            if np.isnan(spectrum).any():
                assert np.isnan(found[i]).all()
            elif cut:
                k, spectrum = np.ravel(result.n_components)[i], np.sort(spectrum)[::-1]
                cut.check_counts(k, spectrum)
                assert_close(found[i, :k], spectrum[:k].cumsum() / spectrum.sum(), found.dtype)
            else:
                assert_close(found[i], formula(np, spectrum[None], False)[0][0], found.dtype)

    ours = lambda: getattr(bp, verb)(data, **options)  # noqa: E731
    return draw.job(verb, (count, p), ours, check, rivals.of_items(formula, values))


def minka(draw):
    count, n, p = draw.shape(lambda count, n, p: n >= p and 1 < p <= 100 and is_quick(count, p, p))
    values = np.sort(np.exp(draw.rng.uniform(0, 3, (count, p)) ** 2 / 3))[:, ::-1].copy()
    some = values[: max(1, _LOOPED_ITEMS * 10 // max(p, 10))]

    def loop():
        return [_infer_dimension(spectrum, n) for spectrum in some]

    def check(result):
        assert result.n_components[: len(some)].tolist() == loop()

    ours = lambda: bp.quality_metrics(values, "mle", n_samples=n)  # noqa: E731
    scales = {"scikit-learn": count / len(some)}
    return draw.job(
        "quality_metrics, k=mle", (count, p), ours, check, {"scikit-learn": loop}, scales
    )
