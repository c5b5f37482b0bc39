"""Turning a formula over NumPy, torch or JAX into calls, one for each library and idiom."""

import functools

import numpy as np

import peers

_CHUNK_BYTES = 2**21
_LIBRARIES = ("numpy", "torch", "jax")


def as_floats(xp, array):
    return array if "float" in str(array.dtype) else xp.asarray(array, dtype=xp.float64)


def of_items(formula, *arrays, ways=(True, False)):
    """Return calls of `formula(xp, *arrays, by_product)`; the arrays share their first axis."""
    calls = {}
    for by_product in ways:
        bound = functools.partial(formula, by_product=by_product)
        for name in _LIBRARIES:
            calls[f"{name}, {by_product=}"] = peers.BATCHED[name](bound, arrays)

    def chunk(xp, start, stop, *whole):
        return formula(xp, *(array[start:stop] for array in whole), by_product=ways[0])

    if arrays[0].nbytes > 2 * _CHUNK_BYTES and len(arrays[0]) > 1:
        calls |= in_chunks("chunks", chunk, len(arrays[0]), arrays[0][0].nbytes, *arrays)
    return calls


def in_chunks(idiom, chunk, count, item_bytes, *arrays):
    """Return calls of `chunk(xp, start, stop, *arrays)` over cache-sized chunks."""
    step = max(1, _CHUNK_BYTES // item_bytes)
    if step >= count:
        whole = lambda xp, *arrays: chunk(xp, 0, count, *arrays)  # noqa: E731
        calls = {name: peers.BATCHED[name](whole, arrays) for name in ("numpy", "torch")}
    else:
        calls = peers.in_chunks(chunk, count, step, *arrays)
    return {f"{name}, {idiom}": calls[name] for name in ("numpy", "torch")}


def after(prepare, calls):
    """Return the calls with work that must come first, such as sorting labels."""
    return {name: lambda call=call: (prepare(), call()) for name, call in calls.items()}


def constant(xp, numbers, like):
    return xp.asarray(np.asarray(numbers), dtype=like.dtype)


def of_whole(idiom, formula, *arrays):
    """Return calls of a formula that cannot be cut into chunks."""
    bound = functools.partial(formula, by_product=True)
    return {f"{name}, {idiom}": peers.BATCHED[name](bound, arrays) for name in _LIBRARIES}
