"""Groups of kernel arguments. Importing them needs no numba."""

import math
from enum import IntEnum
from typing import Any, NamedTuple


class Bounds(NamedTuple):
    """What an ordinary spectrum satisfies."""

    negative: float
    """No eigenvalue is below minus this share of the largest."""
    smallest: float
    """The largest eigenvalue is at least this."""
    largest: float
    """The total is at most this."""


UNCHECKED = Bounds(math.inf, 0.0, math.inf)


class Cut(NamedTuple):
    """Where to cut spectra. Each host array has one entry for each item, or one for all."""

    kept: Any
    """int64: how many components to keep; with a fraction, the most to keep."""
    n_features: Any
    """int64."""
    unlisted: Any
    """float64: the variance that a spectrum cut short leaves out. It may be on the device."""
    width: int
    """The largest `kept` of the whole batch."""
    fraction: float
    """The cumulative ratio to reach, or 0."""


class Metrics(NamedTuple):
    """Arrays to fill, `(b, width)` and then `(b, 1)`. One without columns is skipped."""

    explained: Any
    ratios: Any
    cumulative: Any
    noise_curve: Any
    noise: Any
    total: Any
    found: Any
    """int64: the count that reaches the fraction; one more than there are values if none does."""


class Operation(IntEnum):
    """What to compute from rows and a fitted PCA."""

    SCORES = 0
    ROWS = 1
    """From scores."""
    ERRORS = 2
    LIKELIHOODS = 3


class Model(NamedTuple):
    """Fitted PCAs. Each array has one entry for each item, or one for all."""

    components: Any
    """`(b, k, p)`. All are float64."""
    mean: Any
    scale: Any
    weights: Any
    """`(b, k)`: what each score is multiplied by."""
    noise_weight: Any
    """`(b,)`: one over the noise's deviation."""
    constant: Any
    """`(b,)`: the log-likelihood of the mean."""


class Partials(NamedTuple):
    """The moments of some stretches of rows, in float64. They merge with no subtraction."""

    weight: Any
    """The sum of the rows' weights, as of the last row."""
    pairs: Any
    """The chance that two rows drawn by weight are different ones: 1 - 1/n for plain rows."""
    last: Any
    """The number of the last row with a weight."""
    high: Any
    """`(..., p)`: the mean is `high + low`, which keeps its digits far from the origin."""
    low: Any
    matrix: Any
    """`(..., p, p)`: the scatter over the weight, which overflows no sooner than the variance."""


class Stretch(NamedTuple):
    """Some neighbouring rows of a table."""

    rows: Any
    """float32 or float64."""
    low: Any
    """float64: what the rows lack of the table's digits; or empty."""
    weights: Any
    """float64, or empty."""
    first: int
    """The number of the first in the table."""


class Scan(NamedTuple):
    """Items whose windows end before row `item * step + reach`.

    The windows of a run overlap, and each is merged from three parts. For run r, which starts at
    row s = r * run * step, they are:

    - a head, from row `item * step` to the start of the next run; only rolling windows have one;
    - the run's seed, if there are seeds, from there or from row 0 up to row `s + skip`;
    - a tail, from there on.

    Heads grow backwards and tails forwards, so a window costs the same whatever its length.
    """

    first: int
    size: int
    """The number of items."""
    run: int
    step: int
    skip: int
    reach: int
    decay: float
    """What a row's weight is multiplied by with each later row."""
