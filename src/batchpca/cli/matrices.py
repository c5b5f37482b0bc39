"""Telling a covariance or correlation matrix from a table of observations."""

from typing import Any

import numpy as np

from batchpca.cli.options import Options
from batchpca.cli.terminal import tell

# Looser than the library, so that it refuses a flawed matrix, which would otherwise pass for data.
_ASYMMETRY = 1e-3
_ITEMS_TESTED = 4


def may_be_covariance(options: Options) -> bool:
    others = options.eigenvalues or options.group_by or options.window
    return options.covariance is not False and not others


def is_covariance(squares: Any, is_named: bool, options: Options) -> bool:
    """Whether these (..., p, p) numbers are matrices. `is_named`: rows have the columns' names."""
    if options.covariance:
        return True
    first = squares[(0,) * (squares.ndim - 3)][:_ITEMS_TESTED] if squares.ndim > 2 else squares
    diagonal = first.diagonal(0, -2, -1).astype(float)
    if first.shape[-1] < 2 or (diagonal < 0).any() or not (diagonal > 0).any():
        return False
    sizes = np.sqrt(_ASYMMETRY * diagonal)
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = abs(np.subtract(first, first.swapaxes(-1, -2), dtype=float))
        excess = gaps - sizes[..., None] * sizes[..., None, :]
    # A named matrix with an empty cell must not pass for data once its row is dropped.
    is_symmetric = not (excess > 0).any() if is_named else (excess <= 0).all()
    if is_named and (is_symmetric or (diagonal == 1).all()):
        tell("taken as a covariance or correlation matrix; if it is data, pass --no-covariance")
        return True
    if is_symmetric:
        raise ValueError(
            "it is square and symmetric, so could be a covariance or correlation matrix; pass "
            "--covariance, or --no-covariance if its rows are observations."
        )
    return False
