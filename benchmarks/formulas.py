"""The jobs as users write them today, over NumPy, CuPy, torch or JAX."""


def descending(xp, values):
    return values.flip(-1) if xp.__name__ == "torch" else values[..., ::-1]


def _solved(eigh, matrices):
    """CuPy gives any stack to Jacobi's method, and only a lone matrix to divide and conquer."""
    if len(matrices) > 1:
        return eigh(matrices)
    return [part[None] for part in eigh(matrices[0])]


def row_sums(xp, values, by_product):
    return values @ xp.ones(values.shape[-1], dtype=values.dtype) if by_product else values.sum(-1)


def centred(xp, tables, by_product):
    n = tables.shape[1]
    sums = xp.ones(n, dtype=tables.dtype) @ tables if by_product else tables.sum(1)
    return tables - (sums / n)[:, None]


def _small_side_products(rows):
    n, p = rows.shape[1:]
    transposed = rows.swapaxes(1, 2)
    return (rows @ transposed if n < p else transposed @ rows) / (n - 1)


def in_order(xp, values, order):
    if order != "shuffled":
        return descending(xp, values) if order == "ascending" else values
    if xp.__name__ == "torch":
        return values.sort(-1, descending=True)[0]
    return xp.sort(values)[:, ::-1]


# Every formula's first output is compared with ours. `by_product` sums by a matrix product,
# which is often faster; both ways are timed.


def eigenvalues(xp, matrices, by_product):
    return (descending(xp, xp.linalg.eigvalsh(matrices)),)


def spectrum(xp, tables, by_product):
    return eigenvalues(xp, _small_side_products(centred(xp, tables, by_product)), by_product)


def metrics(xp, values, by_product, k, order="descending"):
    values = in_order(xp, values, order)
    head, tail = values[:, :k], row_sums(xp, values[:, k:], by_product)
    total = row_sums(xp, head, by_product) + tail
    ratios = head / total[:, None]
    return ratios, head, ratios.cumsum(-1), tail / max(values.shape[1] - k, 1), total


def pca(xp, tables, by_product, k):
    rows = centred(xp, tables, by_product)
    values, vectors = _solved(xp.linalg.eigh, _small_side_products(rows))
    components = descending(xp, vectors[:, :, -k:]).swapaxes(1, 2)
    if tables.shape[1] < tables.shape[2]:
        components = components @ rows
        components = components / xp.sqrt((components * components).sum(-1))[:, :, None]
    return *metrics(xp, descending(xp, values), by_product, k), components


def transform(xp, tables, mean, components, by_product):
    return ((tables - mean[:, None]) @ components.swapaxes(1, 2),)


def windows(xp, table, window, start, stop):
    """Return a view of the windows that start at these rows."""
    rows = table[start : stop + window - 1]
    if xp.__name__ == "torch":
        return rows.unfold(0, window, 1).swapaxes(1, 2)
    shape, strides = (stop - start, window, rows.shape[1]), (rows.strides[0], *rows.strides)
    return xp.lib.stride_tricks.as_strided(rows, shape, strides)


def gathered(xp, table, indices):
    if xp.__name__ == "torch":
        return table.index_select(0, indices.reshape(-1)).reshape(*indices.shape, -1)
    return table.take(indices, axis=0)


def of_covariances(xp, matrices, k):
    if not k:
        return eigenvalues(xp, matrices, False)
    values, vectors = xp.linalg.eigh(matrices)
    return *metrics(xp, descending(xp, values), True, k), descending(xp, vectors[:, :, -k:])


def padded_groups(xp, table, indices, present, k):
    """`present` is 1 where `indices` holds a row of the group, and 0 for its padding."""
    rows, sizes = gathered(xp, table, indices), present.sum(-1)[:, None, None]
    rows = (rows - present[:, None] @ rows / sizes) * present[:, :, None]
    return of_covariances(xp, rows.swapaxes(1, 2) @ rows / (sizes - 1), k)
