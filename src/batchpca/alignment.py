"""Signs for components that agree with their neighbours', or with a reference."""

from batchpca.arrays import Array, dots, namespace, perhaps


def signs_along_batch(components: Array) -> Array:
    """Return `(..., b, k)` signs under which no component points against the item's before it.

    Items that are invalid, or keep fewer components, are passed over.
    """
    xp = namespace(components)
    count = components.shape[-3]
    signs = xp.ones(components.shape[:-1])
    products = dots(components[..., 1:, :, :], components[..., :-1, :, :])
    if not perhaps(~(abs(products) > 0)):
        signs[..., 1:, :] = xp.sign(products).cumprod(axis=-2)
        return signs
    for c in range(components.shape[-2]):
        rows = components[..., c, :].reshape(-1, components.shape[-1])
        places = xp.flatnonzero(dots(rows, rows) > 0)
        if not len(places):
            continue
        rows = rows if len(places) == len(rows) else rows[places]
        is_flipped = dots(rows[1:], rows[:-1]) < 0
        flips = xp.zeros(signs.size // signs.shape[-1], int)
        flips[places[1:]] = is_flipped & (places[1:] // count == places[:-1] // count)
        signs[..., c] -= 2 * (flips.reshape(signs.shape[:-1]).cumsum(axis=-1) % 2)
    return signs


def signs_towards(components: Array, reference: Array) -> Array:
    """Return `(..., k)` signs under which no component points against its `reference`.

    Components beyond the reference's keep their sign.
    """
    xp, k = namespace(components), min(components.shape[-2], reference.shape[-2])
    signs = xp.ones(components.shape[:-1])
    products = dots(components[..., :k, :], reference[..., :k, :])
    signs[..., :k] -= 2 * (products < 0)
    return signs
