"""Random sizes, dtypes, layouts and spectra."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Sizes at which the product changes its way of working; a quarter of the draws snap to one.
_EDGES = np.array([4, 8, 16, 25, 32, 56, 64, 128, 256, 512, 1000, 1024, 2048, 2**16])
MOST_ENTRIES = 2**23
_MOST_SECONDS = 0.25


class Job(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """The number of items, and an item's shape."""
    ours: Callable
    check: Callable
    """Takes what `ours` returns, and fails if that is wrong."""
    peers: dict[str, Callable]
    """Each name starts with the library."""
    scales: dict[str, float] | None = None
    """By what to multiply the time of a peer that does only some of the items."""


class Draw:
    """The choices for one job. Those that are not the usual ones go into its name."""

    def __init__(self, seed, number):
        self.rng, self.notes = np.random.default_rng([seed, number]), []

    def pick(self, **odds):
        shares = np.array(list(odds.values()))
        return str(self.rng.choice(list(odds), p=shares / shares.sum()))

    def noted(self, **odds):
        choice = self.pick(**odds)
        if choice != next(iter(odds)):
            self.notes.append(choice.replace("_", " "))
        return choice

    def perhaps(self, note, chance):
        return self.noted(no=1 - chance, **{note: chance}) == note

    def size(self, least, most):
        size = np.exp(self.rng.uniform(np.log(least), np.log(most + 1)))
        if self.rng.random() < 0.25:
            size = _EDGES[abs(np.log(_EDGES / size)).argmin()] + self.rng.integers(-1, 2)
        return int(np.clip(size, least, most))

    def shape(self, fits, single=0.12, fewest=1):
        """Return a log-uniform (items, n, p) among those that `fits` allows."""
        is_single = self.rng.random() < single
        while True:
            count = 1 if is_single else self.size(max(2, fewest), 1_000_000)
            shape = count, self.size(2, 100_000), self.size(1, 1000)
            if fits(*shape):
                return shape

    def spectrum_kind(self):
        return self.noted(easy=6, clustered=1, rank_deficient=1, mixed_units=1.5, far_away=0.5)

    def rows(self, shape, kind):
        """Return float64 tables with that kind of spectrum."""
        rng, p = self.rng, shape[-1]
        mixing = np.eye(p) + rng.standard_normal((p, p)) / (2 * np.sqrt(p))
        if kind == "rank_deficient":
            mixing[(p + 1) // 2 :] = 0
        if kind == "clustered":
            turn = np.linalg.qr(mixing)[0]
            mixing = (1 + np.arange(p) // 4 % 3)[:, None] * turn
        rows = (rng.standard_normal(shape).reshape(-1, p) @ mixing).reshape(shape)
        rows += 1e5 if kind == "far_away" else 3
        return rows * 10 ** rng.uniform(0, 6, p) if kind == "mixed_units" else rows

    def stored(self, array, integers=True):
        """Return the array in a random dtype and layout."""
        dtype = self.noted(float64=6, float32=3, int32=0.5 * integers, int64=0.5 * integers)
        array = (
            np.round(array * (1000 if abs(array).max() < 1e6 else 10))
            if dtype.startswith("int")
            else array
        )
        layout = self.noted(C=7, Fortran_order=1.5, strided=1.5)
        if layout != "strided":
            return np.asarray(array, dtype, order=layout[0])
        axis = self.rng.integers(array.ndim)
        spaced = np.repeat(array.astype(dtype), 2, axis)
        return spaced[(slice(None),) * axis + (slice(None, None, 2),)]

    def spoil(self, items):
        """Perhaps put a NaN into a few items, though never the first; return whether it did."""
        if len(items) < 3 or items.dtype.kind != "f" or not self.perhaps("bad_items", 0.08):
            return False
        bad = self.rng.integers(1, len(items), 1 + len(items) // 1000)
        items[(bad, *[0] * (items.ndim - 1))] = np.nan
        return True

    def sample(self, count):
        """Return a few items to check."""
        return np.unique([0, count - 1, *self.rng.integers(count, size=4)]).tolist()

    def job(self, name, *fields):
        return Job(", ".join([name, *self.notes]), *fields)


def is_quick(count, n, p):
    """Whether NumPy solves this many tables in about a quarter of a second."""
    order = min(n, p)
    each = 2e-7 + 2.5e-8 * order**2 + 4e-11 * order**3 + n * p * (2e-9 + 1.5e-11 * order)
    return count * each <= _MOST_SECONDS


def fits_stack(count, n, p):
    return count * n * p <= MOST_ENTRIES and is_quick(count, n, p)


def assert_close(found, expected, dtype, size=None):
    tolerance = 2e-3 if dtype == np.float32 else 1e-9
    size = np.abs(expected).max(initial=0) if size is None else size
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * size)
