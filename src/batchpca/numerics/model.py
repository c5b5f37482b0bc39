"""A tile of fitted PCAs, applied to rows in array operations."""

import math
from typing import NamedTuple

import numpy as np

from batchpca.arrays import Array, dots, namespace, perhaps
from batchpca_kernels.limits import EPSILON, GRADED_SPREAD
from batchpca_kernels.records import Model, Operation

# Round-off grows with p; this covers the few roundings that even p = 1 takes.
_ROUND_OFF_MARGIN = 4


class Fit(NamedTuple):
    """The arrays of a result for some items, with one leading axis."""

    components: Array
    mean: Array
    deviations: Array
    explained: Array
    noise: Array
    n_components: Array
    mean_low: Array
    """It may have no columns."""


def scales(deviations: Array, standardized: bool) -> Array:
    xp = namespace(deviations)
    return xp.where(deviations == 0, 1.0, deviations) if standardized else deviations * 0 + 1


def relative_round_off(p: int, epsilon: float, has_rows: bool) -> float:
    """Return the round-off of covariances whose input, rows or matrices, is good to `epsilon`."""
    return _ROUND_OFF_MARGIN * p * EPSILON + ((p * epsilon) ** 2 if has_rows else p * epsilon)


def _levels(fit: Fit, standardized: bool, round_off: float) -> tuple[Array, Array]:
    """Return the deviations at round-off level: for each component, and for any direction.

    The level follows the columns that a component draws on, so a small component in mixed
    units is not taken for round-off.
    """
    xp = namespace(fit.deviations)
    p = fit.deviations.shape[1]
    sizes = xp.sign(fit.deviations) if standardized else fit.deviations
    # Unless the columns are graded, the solver's error is relative to the largest eigenvalue.
    smallest = xp.where(sizes > 0, sizes, np.inf).min(axis=1)
    reach = xp.minimum(sizes @ xp.ones(p), math.sqrt(GRADED_SPREAD) * smallest)
    floor = math.sqrt(_ROUND_OFF_MARGIN * p * EPSILON) * reach
    drawn = dots(abs(fit.components), sizes[:, None])
    own = math.sqrt(round_off) * drawn
    return xp.maximum(own, floor[:, None]), floor


def model_for(
    fit: Fit, operation: Operation, whiten: bool, standardized: bool, round_off: float
) -> Model:
    xp = namespace(fit.components)
    _, k, p = fit.components.shape
    scale = scales(fit.deviations, True) if standardized else xp.ones((1, p))
    weights, noise_weight, constant = xp.ones((1, k)), xp.ones(1), xp.zeros(1)
    if whiten or operation == Operation.LIKELIHOODS:
        deviations, noise = (xp.sqrt(own, dtype=np.float64) for own in (fit.explained, fit.noise))
        smallest = deviations[:, -1:] if whiten else xp.minimum(deviations[:, -1:], noise[:, None])
        # No level is above this share of the first deviation, and few PCAs come near it.
        highest = math.sqrt(p * max(round_off, _ROUND_OFF_MARGIN * p * p * EPSILON))
        levels: Array = 0.0
        floor: Array = 0.0
        if not k or perhaps(smallest <= highest * deviations[:, :1]):
            levels, floor = _levels(fit, standardized, round_off)
        if whiten:
            weights = xp.where(deviations <= levels, 0.0, 1 / deviations)
        else:
            is_kept = xp.arange(k) < fit.n_components[:, None]
            weights = xp.where(is_kept, 1 / xp.maximum(deviations, levels), 1.0)
            noise_weight = 1 / xp.maximum(noise, floor)
            left = p - fit.n_components
            constant = (
                xp.log(weights) @ xp.ones(k)
                + left * xp.log(noise_weight)
                - p * math.log(2 * math.pi) / 2
            )
            noise_weight = noise_weight * (left > 0)
    return Model(fit.components, fit.mean, scale, weights, noise_weight, constant)


def project(rows: Array, model: Model, operation: Operation, out: Array) -> None:
    """Fill `out`, `(b, m, columns)`, from `(b, m, p)` rows or from their scores."""
    xp = namespace(rows)
    components, mean, scale = model.components, model.mean[:, None], model.scale[:, None]
    if operation == Operation.ROWS:
        xp.add(rows @ (components * scale), mean, out=out)
        return
    centred = rows - mean
    if operation == Operation.SCORES:
        out[...] = centred @ (components / scale * model.weights[:, :, None]).swapaxes(1, 2)
        return
    centred /= scale
    scores = centred @ components.swapaxes(1, 2)
    centred -= scores @ components
    if operation == Operation.ERRORS:
        centred *= scale
        out[:, :, 0] = dots(centred, centred)
    else:
        centred *= model.noise_weight[:, None, None]
        scores *= model.weights[:, None]
        distance = dots(centred, centred) + (scores * scores) @ xp.ones(scores.shape[2])
        out[:, :, 0] = model.constant[:, None] - distance / 2
