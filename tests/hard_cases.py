"""Seeded batches of hard matrices and tables, and every promise of docs/accuracy.md for them.

A family returns `(b, p, p)` factors F, from which come covariances F'F, or tables.
"""

from typing import NamedTuple

import mpmath
import numpy as np
from scipy.linalg.lapack import dgejsv

import batchpca as bp
from batchpca_kernels import limits
from batchpca_kernels.common.resolution import resolved_share

WELL_CONDITIONED = 1e3
"""The largest condition number of a correlation matrix that is promised relative accuracy."""


def powers(rng, low, high, *shape):
    return 10.0 ** rng.uniform(low, high, shape)


def plain(rng, b, p):
    return rng.standard_normal((b, p, p))


def turned(rng, values):
    """Return factors with these eigenvalues, and random eigenvectors."""
    b, p = values.shape
    bases = np.linalg.qr(plain(rng, min(b, 64), p))[0]
    return np.sqrt(values)[:, :, None] * bases[rng.integers(len(bases), size=b)]


def banded(diagonal, off):
    """Return factors of the tridiagonal matrices, which must be definite."""
    axes = np.eye(diagonal.shape[1])
    lower = off[:, None, :] * np.eye(len(axes), k=-1)
    return np.linalg.cholesky(diagonal[:, None] * axes + lower + lower.mT).mT


def repeated(rng, b, p):
    levels = powers(rng, -rng.choice([1, 12]), 0, b, rng.integers(1, 4))
    return turned(rng, levels[:, rng.integers(levels.shape[1], size=p)])


def clustered(rng, b, p):
    return repeated(rng, b, p) * (1 + powers(rng, -17, -5, b, 1, 1) * rng.random((b, p, 1)))


def decaying(rng, b, p):
    return turned(rng, powers(rng, -40, -1, b, 1) ** np.linspace(0, 1, p))


def deficient(rng, b, p):
    base = rng.choice([plain, repeated, integers, graded])(rng, b, p)
    if rng.random() < 0.5:
        return base[:, :, rng.integers(p, size=p)]
    return base * (np.arange(p)[:, None] < rng.integers(1, p + 1, (b, 1, 1)))


def zeros(rng, b, p):
    kept = rng.random((b, rng.choice([1, p]), p)) < rng.random((b, 1, 1))
    return rng.choice([plain, graded])(rng, b, p) * kept


def integers(rng, b, p):
    """Exact ties, between eigenvalues and between the entries of a component."""
    if rng.random() < 0.5:
        return rng.integers(-1, 2, (b, p, p)).astype(float)
    return rng.integers(0, 4, (b, 1, 1)) * np.eye(p) + rng.integers(-2, 3, (b, 1, 1))


def near_diagonal(rng, b, p):
    diagonal = rng.integers(1, rng.choice([2, 4, 1000]), (b, 1, p)) * np.eye(p)
    size = powers(rng, -rng.choice([20, 170, 330]), -1, b, 1, rng.choice([1, p]))
    return diagonal + plain(rng, b, p) * size * (rng.random((b, 1, 1)) < 0.9) / p


def tridiagonal(rng, b, p):
    off = 0.49 * powers(rng, -rng.choice([0, 1, 20, 200]), 0, b, p)
    factors = banded(1 + rng.choice([0, 1e-14, 1]) * rng.random((b, p)), off)
    return factors * powers(rng, -rng.choice([0, 10, 70]), 0, b, 1, 1) ** rng.choice(
        [np.linspace(0, 1, p), np.linspace(1, 0, p), abs(np.linspace(-1, 1, p)), rng.random(p)]
    )


def wilkinson(rng, b, p):
    """Wilkinson's matrices, shifted to be definite, and copies of them glued together."""
    size = rng.choice([p, min(p, 21), rng.integers(1, p + 1)])
    place = np.arange(p) % size
    off = np.where(place == size - 1, powers(rng, -17, 0, b, 1), 1.0)
    return banded(abs(place - (size - 1) / 2) + rng.integers(2, 50, (b, 1)), off)


def kahan(rng, b, p):
    angle = rng.uniform(0.1, 1.57, (b, 1, 1))
    upper = np.eye(p) - np.cos(angle) * np.triu(np.ones((p, p)), 1)
    factors = np.sin(angle) ** np.arange(p)[:, None] * upper
    return factors if rng.random() < 0.5 else factors.mT


def blocks(rng, b, p):
    size = rng.integers(1, p + 1)
    block, place = np.divmod(rng.choice([np.arange(p), rng.permutation(p)]), size)
    copies = (plain(rng, b, size) + rng.choice([0, size]) * np.eye(size))[:, place][:, :, place]
    return (
        copies
        * (block == block[:, None])
        * powers(rng, -rng.choice([0, 9]), 0, b, 1, p)[..., block]
    )


def correlated(rng, b, p):
    """Well conditioned, with columns of length 1 that may be almost orthogonal."""
    if rng.random() < 0.3:
        factors = turned(rng, powers(rng, -3, 0, b, p))
    else:
        size = powers(rng, rng.choice([-18, -3, -0.5]), -0.4, b, *rng.choice([1, p], 2))
        factors = np.eye(p) + plain(rng, b, p) * size / np.sqrt(p)
    return factors / np.linalg.norm(factors, axis=1, keepdims=True)


def graded(rng, b, p):
    digits = rng.random((b, 1, p))
    if steps := rng.integers(4):
        digits = np.round(digits * steps) / steps
    return correlated(rng, b, p) * 1e-10 ** (digits * rng.choice([1, rng.random()]))


def thresholds(rng, b, p):
    """Variances on either side of the ratios at which the solvers change their method."""
    ratios = [
        1 / limits.GRADED_SPREAD,
        limits.RESOLVED_SHARE,
        resolved_share(p),
        1e-10,
        1e-20,
        1e-120,
        1e-240,
    ]
    nudge = 1 + rng.choice([-1, 1], (b, 1, 1)) * powers(rng, -16, -0.1, b, 1, 1)
    small = np.sqrt(rng.choice(ratios, (b, 1, 1)) * nudge)
    return correlated(rng, b, p) * np.where(rng.random((b, 1, p)) < rng.random((b, 1, 1)), small, 1)


SHAPES = [
    *(plain, repeated, clustered, decaying, deficient, zeros, integers, near_diagonal),
    *(tridiagonal, wilkinson, kahan, blocks, graded, thresholds),
]


def extreme(rng, data, info, is_table):
    """Variances at the ends of the dtype's range, and of the range that needs no rescaling."""
    edges = [info.tiny, info.tiny * 1e10, info.max]
    if info.bits == 64:
        edges += [limits.SAFE_SMALLEST, limits.SAFE_SMALLEST * 1e30, limits.SAFE_LARGEST]
    digits = np.log10(rng.choice(np.array(edges, float), len(data))) + rng.normal(0, 2, len(data))
    unit = 10 ** (digits[:, None, None] / 2)
    return data * unit if is_table else data * unit * unit


def subnormal(rng, data, info, is_table):
    """Some columns whose entries or variances are subnormal."""
    b, _, p = data.shape
    small = float(info.tiny) * powers(rng, -info.precision - 1, 2, b, 1, p)
    small **= rng.choice([0.5, 1]) if is_table else 0.5
    units = np.where(rng.random((b, 1, p)) < 0.4, small, powers(rng, info.minexp / 7, 0, b, 1, 1))
    return data * units if is_table else data * units * units.mT


def far(rng, data, info, is_table):
    """Far from the origin, or with a first row far from the others."""
    if not is_table:
        return data + powers(rng, 0, info.precision + 1, len(data), 1, 1)
    offset = data.std(axis=1, keepdims=True) * powers(
        rng, 0, info.precision + 1, *data[:, :1].shape
    )
    return data + offset * (1 if rng.random() < 0.7 else np.arange(data.shape[1])[:, None] == 0)


def perturbed(rng, data, info, is_table):
    """Almost singular, or indefinite on either side of what is allowed."""
    return data * (1 + powers(rng, -17, -1, len(data), 1, 1) * rng.uniform(-1, 1, data.shape))


TWISTS = [extreme, subnormal, far, perturbed]
FAMILIES = {family.__name__: family for family in SHAPES + TWISTS}


class Case(NamedTuple):
    family: str
    data: np.ndarray
    is_table: bool
    k: int
    center: bool = True
    standardize: bool = False
    ddof: int = 1
    weights: np.ndarray | None = None

    def take(self, items):
        weights = None if self.weights is None else self.weights[items]
        return self._replace(data=self.data[items], weights=weights)

    def call(self, verb, *arguments):
        data = self.data if self.is_table else bp.covariances(self.data)
        options = {"center": self.center, "standardize": self.standardize, "ddof": self.ddof}
        return verb(data, *arguments, weights=self.weights, on_invalid="nan", **options)

    def __str__(self):
        kind = f"{self.data.dtype} {'tables' if self.is_table else 'covariances'} {self.data.shape}"
        options = f"k={self.k} center={self.center} standardize={self.standardize} ddof={self.ddof}"
        return f"{self.family} {kind} {options} weighted={self.weights is not None}"


def draw(seed, family, largest_orders=(5, 12, 48, 300), entries=60_000):
    """Return a batch with about this many `entries`. Most orders are small."""
    rng = np.random.default_rng(seed)
    top = rng.choice(largest_orders, p=[0.5, 0.25, 0.18, 0.07])
    p = int(rng.integers(1, top + 1))
    is_table = rng.random() < 0.65
    rank = int(rng.integers(1, p + 1)) if is_table and rng.random() < 0.45 else p
    form = rng.choice(["rotated", "mirrored", "bare"], p=[0.6, 0.2, 0.2]) if is_table else "product"
    extra = int(rng.choice([1, 3, 70, 1500], p=[0.6, 0.3, 0.08, 0.02])) if rank == p else 1
    n = {"rotated": rank + extra, "mirrored": 2 * rank, "bare": max(rank, 2), "product": p}[form]
    b = max(entries // (max(n, p) * p + 8), 2) + int(rng.integers(8))

    twist = FAMILIES[family] if FAMILIES[family] in TWISTS else None
    factors = (rng.choice(SHAPES) if twist else FAMILIES[family])(rng, b, p)
    if form == "rotated":
        # Columns that are orthogonal to each other and to the mean keep the factors' spectrum.
        left = np.linalg.qr(np.c_[np.ones(n), rng.standard_normal((n, rank))])[0][:, 1:]
        data = left @ factors[:, :rank]
    elif form == "mirrored":
        data = np.concatenate([factors[:, :rank], -factors[:, :rank]], axis=1)
    else:
        data = factors[:, np.arange(n) % p] if is_table else factors.mT @ factors
    info = np.finfo(np.float32 if rng.random() < 0.25 else np.float64)
    with np.errstate(over="ignore"):
        data = twist(rng, data, info, is_table) if twist else data
        data = data if is_table else np.tril(data) + np.tril(data, -1).mT
        data = np.clip(data, -info.max, info.max).astype(info.dtype)

    weights, ddof = None, int(rng.random() < 0.7)
    if is_table and rng.random() < 0.2:
        weights = powers(rng, 0, rng.choice([0, 6, 40]), b, n) * rng.integers(1, 4, (b, n))
        weights *= 1 if ddof else powers(rng, -30, 55, b, 1)
        weights[:, rng.permutation(n)[: rng.integers(n - 1) * rng.integers(2)]] = 0
    most = min(p, n if weights is None else np.count_nonzero(weights[0]))
    k = int(rng.choice([most, rng.integers(1, most + 1)]))
    return Case(family, data, is_table, k, rng.random() < 0.8, rng.random() < 0.2, ddof, weights)


class Truth(NamedTuple):
    matrices: np.ndarray
    """The matrices to decompose, over 2 ** `exponents`; so are the `values`."""
    exponents: np.ndarray
    values: np.ndarray
    """Descending, and not yet clipped at zero."""
    is_relative: np.ndarray
    """The eigenvalues that are promised to 1e-8 of their own size."""
    log_scales: np.ndarray
    """The base-2 logarithms of the deviations that standardizing divides by."""


def _centred(case):
    """Return the factors of tables' covariances, with each column over its own power of two."""
    b, n, _ = case.data.shape
    weights = np.ones((b, n, 1)) if case.weights is None else case.weights[:, :, None]
    heaviest = np.take_along_axis(case.data, weights.argmax(axis=1, keepdims=True), axis=1)
    rows = np.where(weights > 0, case.data, heaviest).astype(float)
    exponents = np.frexp(abs(rows).max(axis=1, keepdims=True))[1]
    rows, total = np.ldexp(rows, -exponents), weights.sum(axis=1, keepdims=True)
    if case.center:
        rows -= np.ldexp(heaviest.astype(float), -exponents)
        for _ in range(2):
            rows -= weights.mT @ rows / total
    return rows * np.sqrt(weights / (total - case.ddof)), exponents[:, 0]


def _is_within_span(variances, varies):
    return variances.max(axis=1) < 1.01e20 * np.where(varies, variances, np.inf).min(axis=1)


def lapack(case):
    """Solve by LAPACK: plainly, and by Jacobi's method where small eigenvalues are promised."""
    case = case._replace(data=np.nan_to_num(case.data, posinf=0))
    rank = p = case.data.shape[2]
    if case.is_table:
        factors, exponents = _centred(case)
        matrices = factors.mT @ factors
        present = factors.shape[1] if case.weights is None else np.count_nonzero(case.weights[0])
        rank = min(p, present - case.center)
    else:
        sizes = case.data.diagonal(0, 1, 2)
        sizes = np.where(sizes > 0, sizes, 1 if case.standardize else sizes.max(1, keepdims=True))
        exponents = np.frexp(sizes)[1] // 2
        matrices = np.ldexp(case.data.astype(float), -exponents[:, None] - exponents[:, :, None])
    varies = matrices.diagonal(0, 1, 2) > 0
    deviations = np.sqrt(np.where(varies, matrices.diagonal(0, 1, 2), 1))
    correlations = matrices / deviations[:, None] / deviations[:, :, None]
    log_scales = np.where(varies, np.log2(deviations) + exponents, 0)
    if case.standardize:
        units, top = 1 / deviations, np.zeros(len(matrices), int)
    else:
        top = np.where(varies, log_scales, -2000).max(axis=1).astype(int)
        units = np.ldexp(1.0, np.minimum(exponents - top[:, None], 500))
    matrices = matrices * units[:, None] * units[:, :, None]
    values = np.linalg.eigvalsh(matrices)[:, ::-1]

    # A wide table is well conditioned if its largest columns are.
    variances = matrices.diagonal(0, 1, 2)
    largest = np.argsort(-variances, axis=1)[:, :rank]
    items = np.arange(len(values))[:, None, None]
    core = correlations[items, largest[:, :, None], largest[:, None]]
    core[:, range(rank), range(rank)] = 1
    spectra = np.linalg.eigvalsh(core)
    promised = (spectra[:, -1] < WELL_CONDITIONED * spectra[:, 0]) & (case.data.dtype == float)
    promised &= _is_within_span(variances, varies) & (varies | ~matrices.any(axis=1)).all(axis=1)
    is_relative = promised[:, None] & (np.arange(p) < np.minimum(varies.sum(axis=1), rank)[:, None])
    deep = np.flatnonzero((is_relative & (values < 1e-5 * values[:, :1])).any(axis=1))
    if case.is_table:
        roots = factors[deep] * units[deep, None]
    else:
        roots = np.linalg.cholesky(correlations[deep] + ~varies[deep, None] * np.eye(p)).mT
        roots *= (deviations * units * varies)[deep, None]
    for item, root in zip(deep, roots if roots.shape[1] >= p else roots.mT, strict=True):
        # Full pivoting, and no vectors.
        singular, _, _, work, _, _ = dgejsv(root, joba=2, jobu=3, jobv=3, jobr=0, jobp=0)
        values[item, :rank] = (singular[:rank] * (work[0] / work[1])) ** 2
    values[:, rank:] = 0
    return Truth(matrices, 2 * top, values, is_relative, log_scales)


def exact(case):
    """Return what `lapack` does, with eigenvalues from 60-digit arithmetic."""
    truth = lapack(case)
    numbers = np.frompyfunc(mpmath.mpf, 1, 1)
    with mpmath.workdps(60):
        for item, matrix in enumerate(numbers(case.data.astype(float))):
            if case.is_table:
                weights = numbers(
                    np.ones(len(matrix)) if case.weights is None else case.weights[item]
                )
                if case.center:
                    matrix = matrix - matrix[weights.argmax()]
                    matrix = matrix - weights @ matrix / weights.sum()
                matrix = (matrix.T * weights) @ matrix / (weights.sum() - case.ddof)
            if case.standardize:
                scales = np.array([mpmath.sqrt(variance or 1) for variance in matrix.diagonal()])
                matrix = matrix / np.outer(scales, scales)
            matrix = mpmath.matrix(matrix.tolist()) / mpmath.mpf(2) ** int(truth.exponents[item])
            truth.values[item] = sorted(map(float, mpmath.eigsy(matrix, eigvals_only=True)))[::-1]
    return truth


def _wrong_status(case, truth, is_valid):
    """Whether an item is refused or accepted wrongly. Near a limit, either is right."""
    info, values = np.finfo(case.data.dtype), truth.values
    first, sizes = values[:, 0], np.log2(np.maximum(values, 0)) + truth.exponents[:, None]
    total = np.log2(np.maximum(values, 0).sum(axis=1)) + truth.exponents
    promised = values >= (0.99e-10 if info.bits == 32 else 1) * first[:, None]
    smallest = np.where(promised, sizes, np.inf).min(axis=1)
    negative = -values[:, -1] / first / (1e-3 if info.bits == 32 else 1e-5)
    good = (smallest > info.minexp + 0.01) & (total < info.maxexp - 0.01) & (negative < 0.99)
    bad = (first <= 0) | (total > info.maxexp + 0.01) | (negative > 1.01)
    if case.standardize:
        good &= (
            (truth.log_scales > info.minexp + 0.01) & (truth.log_scales < info.maxexp - 0.01)
        ).all(1)
    return np.where(is_valid, bad, good)


def _value_errors(found, expected, first, is_relative, truth):
    """Return the errors of `(b, m)` variances, for the promises that their dtype has."""
    error = abs(np.ldexp(found.astype(float), -truth.exponents[:, None]) - expected)
    error[found < 0] = np.inf
    if found.dtype == np.float32:
        smallest = np.ldexp(float(np.finfo(np.float32).tiny), -truth.exponents[:, None])
        return {"float32": error / np.maximum(expected, np.maximum(1e-10 * first, smallest))}
    is_held = np.ldexp(expected, truth.exponents[:, None]) >= np.finfo(float).tiny
    return {
        "values": error / first,
        "relative": np.where(is_relative & is_held, error / expected, 0),
    }


def _component_errors(case, truth, result):
    rows = result.components.astype(float)
    single = result.components.dtype == np.float32
    images = rows @ truth.matrices
    explained = np.ldexp(result.explained_variance.astype(float), -truth.exponents[:, None])
    residual = np.linalg.norm(images - explained[:, :, None] * rows, axis=2)
    # A negative eigenvalue of the input is reported as zero.
    residual = (residual + np.minimum(truth.values[:, -1:], 0)) / truth.values[:, :1]
    skew = abs(rows @ rows.mT - np.eye(case.k)).max(axis=2)

    # Rounding may move an entry across the edge of a tie.
    is_signed = False
    for tie in (0.9998e-3, 1.0002e-3) if single else (0.9999e-6, 1.0001e-6):
        first = (abs(rows) >= abs(rows).max(axis=2, keepdims=True) - tie).argmax(2, keepdims=True)
        is_signed |= np.take_along_axis(rows, first, axis=2)[:, :, 0] > 0

    vectors = {"residual": residual, "orthonormal": skew}
    if single:
        vectors = {"vectors32": np.maximum(residual, skew)}
    return vectors | {"sign": ~is_signed, "whiten": _wrongly_whitened(case, truth, result)}


def _wrongly_whitened(case, truth, result):
    """Whether a component at round-off level has a score, or a real one has none or a huge one."""
    rows, variances = result.components.astype(float), truth.matrices.diagonal(0, 1, 2)
    along = (rows @ truth.matrices * rows).sum(axis=2)
    explained = np.ldexp(result.explained_variance.astype(float), -truth.exponents[:, None])
    level = (
        rows.shape[2] * limits.EPSILON * (abs(rows) @ np.sqrt(variances)[..., None])[..., 0] ** 2
    )
    sizes = abs(case.data).max(axis=1, keepdims=True) ** (1 if case.is_table else 0.5)
    probe = np.random.default_rng(0).uniform(0, 0.5, sizes.shape) * sizes
    is_zero = result.transform(probe, whiten=True)[:, 0] == 0
    is_real = truth.is_relative[:, : case.k] & (explained > 0)
    wrong = np.where(is_zero, is_real, (along < level / 2) | (along > 100 * explained))
    wrong &= _is_within_span(variances, variances > 0)[:, None]
    # A matrix that is indefinite beyond round-off has noise of its own above that level.
    for item in np.flatnonzero(wrong.any(axis=1)):
        slack = 4 * rows.shape[2] * np.finfo(case.data.dtype).eps
        sizes = np.sqrt(np.maximum(variances[item], 1e-100))
        wrong[item] &= np.linalg.eigvalsh(truth.matrices[item] / np.outer(sizes, sizes))[0] > -slack
    return wrong


LIMITS = {
    "values": 1e-12,
    "relative": 1e-8,
    "orthonormal": 1e-12,
    "residual": 1e-12,
    "float32": 1e-3,
    "vectors32": 1e-5,
    "sign": 0,
    "whiten": 0,
    "status": 0,
}


@np.errstate(all="ignore")
def errors(case, truth):
    """Return each item's worst error for the `LIMITS` that apply; a broken rule counts as 1."""
    k, p = case.k, case.data.shape[2]
    with np.errstate(all="warn", under="ignore"):
        spectrum = case.call(bp.spectrum)
        result = case.call(bp.pca, k)
    values, is_relative = np.maximum(truth.values, 0), truth.is_relative
    noise = values[:, k:].sum(axis=1, keepdims=True) / max(p - k, 1)
    found = _component_errors(case, truth, result) | _value_errors(
        np.c_[spectrum, result.explained_variance, result.noise_variance],
        np.c_[values, values[:, :k], noise],
        values[:, :1],
        np.c_[is_relative, is_relative[:, :k], is_relative[:, k:].any(axis=1)],
        truth,
    )
    has_spectrum = ~np.isnan(spectrum).all(axis=1)
    worst = {
        name: np.where(result.valid & has_spectrum, np.nan_to_num(error.max(axis=1), nan=np.inf), 0)
        for name, error in found.items()
    }
    wrong = _wrong_status(case, truth, result.valid) | _wrong_status(case, truth, has_spectrum)
    return worst | {"status": wrong.astype(float)}


def among_strangers(case, seed):
    """Return some of the items, shuffled among easy, graded and invalid neighbours."""
    rng = np.random.default_rng(seed)
    some = case.take(rng.integers(len(case.data), size=len(case.data) // 8 + 3))
    b, n, p = some.data.shape
    easy = rng.standard_normal((b, n, p)) * powers(rng, -rng.choice([0, 9]), 0, b, 1, p)
    easy = (easy if case.is_table else easy.mT @ easy).astype(case.data.dtype)
    data = np.where(rng.random((b, 1, 1)) < 0.5, some.data, easy)
    data[rng.random(b) < 0.1] = rng.choice([np.nan, np.inf, 0])
    return some._replace(data=data)
