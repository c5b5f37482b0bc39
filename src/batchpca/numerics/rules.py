"""Rules that choose the number of components from descending float64 spectra, in any unit.

Each takes `(b, length)` ratios, which sum to 1 and may end in padding zeros, and returns `(b,)`
counts. Invalid items hold anything, and may get any count.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batchpca import progress
from batchpca.arrays import Array, move, namespace
from batchpca.threads import as_one_task

_BISECTIONS = 60
_CENTILE = 95
_MOST_DRAWS, _FEWEST_DRAWS = 2000, 50
_DRAWN_ENTRIES = 2**22
_DRAWS_AT_ONCE = 2**20
# Beyond this many rows, thresholds are simulated at four sizes for each doubling, and interpolated.
_MOST_EXACT_ROWS = 32
_SIZES_PER_DOUBLING = 4
_simulating = threading.Lock()


class Facts(NamedTuple):
    """What else a rule knows. Each array has an entry for each item, or one for all."""

    n_features: Array
    """On the host."""
    n_variables: Array
    """On the host: the same, less the constant columns of a correlation matrix."""
    n_samples: Array
    """On the host; None for a rule that needs none."""
    floor: Callable[[], Array]
    """Returns `(b, 1)` or `(b, length)`: ratios up to this are round-off."""
    slack: float
    """The relative round-off of a ratio."""
    seed: int


def _column(numbers: Array, like: Array) -> Array:
    return move(numbers.astype(np.float64), namespace(like))[:, None]


def _leading(passes: Array) -> Array:
    """Count the components from the first on that pass."""
    first = passes.argmin(axis=1)
    return namespace(passes).where(passes[:, 0] & (first == 0), passes.shape[1], first)


def kaiser(ratios: Array, facts: Facts) -> Array:
    return _leading(ratios > (1 + facts.slack) / _column(facts.n_variables, ratios))


def broken_stick(ratios: Array, facts: Facts) -> Array:
    xp, length = namespace(ratios), ratios.shape[1]
    p, places = _column(facts.n_variables, ratios), xp.arange(1.0, length + 1)
    pieces = ((places <= p) / places)[:, ::-1].cumsum(axis=1)[:, ::-1] / p
    return _leading((ratios > pieces * (1 + facts.slack)) & (places <= p))


def _marchenko_pastur_median(aspect: Array) -> Array:
    """With t = 1 + b - 2 sqrt(b) cos(angle), the distribution function has a closed form."""
    root, low, high = np.sqrt(aspect), np.zeros_like(aspect), np.full_like(aspect, math.pi)
    for _ in range(_BISECTIONS):
        angle = (low + high) / 2
        turn = np.arctan2(root * np.sin(angle), 1 - root * np.cos(angle))
        is_below = angle + (root * np.sin(angle) - (1 - aspect) * turn) / aspect < math.pi / 2
        low, high = np.where(is_below, angle, low), np.where(is_below, high, angle)
    return 1 + aspect - 2 * root * np.cos(low)


def omega(aspect: Array) -> Array:
    """Return Gavish and Donoho's factor for tables whose sides have this ratio, at most 1."""
    if len(aspect) == 1:
        return _omegas(aspect.tobytes())
    distinct, places = np.unique(aspect, return_inverse=True)
    return _omegas(distinct.tobytes())[places]


@functools.lru_cache(maxsize=16)
def _omegas(packed: bytes) -> Array:
    """Each tile of a batch asks for the same."""
    distinct = np.frombuffer(packed)
    optimal = 2 * (distinct + 1) + 8 * distinct / (
        distinct + 1 + np.sqrt(distinct**2 + 14 * distinct + 1)
    )
    return np.sqrt(optimal / _marchenko_pastur_median(distinct))


def gavish_donoho(ratios: Array, facts: Facts) -> Array:
    xp, n, p = namespace(ratios), np.maximum(facts.n_samples, 1), np.maximum(facts.n_variables, 1)
    count, items = np.minimum(n, p).astype(np.int64), slice(None)
    if len(count) == 1:
        count = count.item()
    else:
        count, items = move(count, xp), xp.arange(len(ratios))
    median = (xp.sqrt(ratios[items, (count - 1) // 2]) + xp.sqrt(ratios[items, count // 2])) / 2
    threshold = _column(omega(np.minimum(n, p) / np.maximum(n, p)), ratios) * median[:, None]
    return _leading(ratios > xp.maximum(threshold**2, facts.floor()))


def mle(ratios: Array, facts: Facts) -> Array:
    """Minka's evidence for every k, from running sums over the pairs of eigenvalues."""
    xp, (count, length) = namespace(ratios), ratios.shape
    n, p = _column(facts.n_samples, ratios), _column(facts.n_features, ratios)
    is_resolved = ratios > facts.floor()
    rank, k = _leading(is_resolved), xp.arange(1.0, length)
    if length == 1:
        return rank
    is_listed = xp.arange(length) < p
    values = xp.where(is_resolved, ratios, 1.0)
    logs = xp.log(values[:, :-1]).cumsum(axis=1)
    noise = (values * is_listed)[:, :0:-1].cumsum(axis=1)[:, ::-1] / (p - k)

    # A tie has no curvature to tell of, and counts as the gap that n rows can just resolve.
    resolved, tie = 1 / xp.sqrt(n), max(facts.slack, 1e-9)

    def log_gaps(larger: Array, smaller: Array) -> Array:
        gaps = 1 - smaller / larger
        return xp.log(larger * xp.where(gaps > tie, gaps, resolved))

    from_each, to_each, to_noise = (xp.zeros((count, length - 1)) for _ in range(3))
    for i in range(length - 1):
        gaps = log_gaps(values[:, i : i + 1], values[:, i + 1 :]) * is_listed[:, i + 1 :]
        from_each[:, i] = gaps.sum(axis=1)
        to_each[:, i + 1 :] += gaps[:, :-1]
        to_noise[:, i:] += log_gaps(values[:, i : i + 1], noise[:, i:])
    pairs, log_noise = p * k - k * (k + 1) / 2, xp.log(noise)
    curvature = (
        pairs * xp.log(n)
        + (from_each + to_each).cumsum(axis=1)
        - (k - 1) * logs
        + (p - k) * (to_noise - logs - k * log_noise)
    )
    halves = np.arange(length + 1) / 2
    spheres = np.array([0, *map(math.lgamma, halves[1:])]) - halves * math.log(math.pi)
    sides = np.maximum(facts.n_features[:, None] - np.arange(length - 1), 0)
    evidence = (
        move(spheres[sides].cumsum(axis=1), xp)
        - k * math.log(2)
        - n / 2 * (logs + (p - k) * log_noise)
        + (pairs + k) / 2 * math.log(2 * math.pi)
        - curvature / 2
        - k / 2 * xp.log(n)
    )
    best = xp.where(k < p, evidence, -np.inf).argmax(axis=1) + 1
    return xp.where(rank < p[:, 0], rank, best)


def random_spectra(n: int, p: int, seed: int) -> Array:
    """Return the spectra of the correlation matrices of many random normal tables."""
    rng, side = np.random.default_rng([seed, n, p]), min(n - 1, p)
    draws = min(max(_DRAWN_ENTRIES // (side * p), _FEWEST_DRAWS), _MOST_DRAWS)
    spectra, step = np.zeros((draws, p)), max(1, _DRAWS_AT_ONCE // (side * p))
    for start in range(0, draws, step):
        # Bartlett's triangular factor stands for a centred table, whatever its length.
        count, diagonal = min(step, draws - start), np.arange(side)
        factors = np.triu(rng.standard_normal((count, side, p)), 1)
        factors[:, diagonal, diagonal] = np.sqrt(rng.chisquare(n - 1 - diagonal, (count, side)))
        factors /= np.linalg.norm(factors, axis=1, keepdims=True)
        values = np.linalg.eigvalsh(factors @ factors.swapaxes(1, 2))
        spectra[start : start + count, :side] = values[:, ::-1]
    return spectra


@functools.lru_cache(maxsize=1024)
def _centiles(n: int, p: int, seed: int) -> Array:
    with as_one_task():
        return np.percentile(progress.step(random_spectra, n, p, seed), _CENTILE, axis=0)


def _thresholds(n: Array, p: int, seed: int) -> Array:
    level = np.floor(_SIZES_PER_DOUBLING * np.log2(n))
    below, above = (np.round(2 ** (steps / _SIZES_PER_DOUBLING)) for steps in (level, level + 1))
    below, above = (np.where(n <= _MOST_EXACT_ROWS, np.round(n), size) for size in (below, above))
    sizes, places = np.unique([below, above], return_inverse=True)
    # The tiles' threads would all simulate the same.
    with _simulating:
        centiles = [_centiles(int(size), p, seed) for size in sizes]
    lower, upper = np.array(centiles)[places.reshape(2, -1)]
    # The spread of random eigenvalues falls with the root of n.
    span = below**-0.5 - above**-0.5
    return (
        lower + (upper - lower) * ((below**-0.5 - n**-0.5) / np.where(span > 0, span, 1))[:, None]
    )


def _shares_to_beat(n_samples: Any, n_variables: Any, length: int, seed: int) -> Array:
    n, p = np.broadcast_arrays(np.maximum([n_samples], 2.0), np.maximum([n_variables], 1))
    n, p = n.reshape(-1), p.reshape(-1)
    thresholds = np.full((len(n), length), np.inf)
    for width in np.unique(p).tolist():
        thresholds[p == width, :width] = _thresholds(n[p == width], width, seed) / width
    return thresholds


_shares_for_all = functools.lru_cache(maxsize=16)(_shares_to_beat)


def parallel(ratios: Array, facts: Facts) -> Array:
    n, p, rest = facts.n_samples, facts.n_variables, (ratios.shape[1], facts.seed)
    if len(n) == 1 and p.min() == p.max():
        thresholds = _shares_for_all(n.item(), int(p[0]), *rest)
    else:
        thresholds = _shares_to_beat(n, p, *rest)
    limits = move(thresholds * (1 + facts.slack), namespace(ratios))
    return _leading((ratios > limits) & (ratios > facts.floor()))


RULES: dict[str, Callable[[Array, Facts], Array]] = {
    "kaiser": kaiser,
    "broken-stick": broken_stick,
    "gavish-donoho": gavish_donoho,
    "mle": mle,
    "parallel": parallel,
}
NEED_SAMPLES = ("gavish-donoho", "mle", "parallel")
