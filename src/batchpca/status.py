"""Why an item has no result."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from batchpca.arrays import Array, move, put


class Status(IntEnum):
    """The values of a result's `status`."""

    OK = 0
    NOT_FINITE = 1
    NO_VARIANCE = 2
    TOO_FEW_ROWS = 3
    NEGATIVE_EIGENVALUE = 4
    ASYMMETRIC = 5
    OUT_OF_RANGE = 6
    NO_CONVERGENCE = 7
    TOTAL_MISMATCH = 8
    TAIL_CANCELS = 9
    FRACTION_NOT_REACHED = 10

    @property
    def cause(self) -> str:
        """The status in words."""
        return _CAUSES[self]


_CAUSES = {
    Status.OK: "it is valid",
    Status.NOT_FINITE: "it holds NaN or infinity",
    Status.NO_VARIANCE: "it has no variance (its largest eigenvalue is zero)",
    Status.TOO_FEW_ROWS: (
        "it has too few rows (it needs two, and one for each component; their number or the sum "
        'of their weights must exceed ddof, and for "mle" reach the number of features)'
    ),
    Status.NEGATIVE_EIGENVALUE: "it has a negative eigenvalue, beyond round-off",
    Status.ASYMMETRIC: "its covariance matrix is not symmetric",
    Status.OUT_OF_RANGE: (
        "the dtype of the results cannot hold its variance, mean or scale "
        "(rescale the data, or use float64)"
    ),
    Status.NO_CONVERGENCE: "the eigensolver did not converge",
    Status.TOTAL_MISMATCH: (
        "total_variance does not match its eigenvalues (it must be their sum, plus that of "
        "any smaller ones that n_features says are left out)"
    ),
    Status.TAIL_CANCELS: (
        "total_variance minus the kept eigenvalues cancels too far to give the noise variance "
        "(pass the whole spectrum)"
    ),
    Status.FRACTION_NOT_REACHED: (
        "its eigenvalues do not reach that fraction of total_variance (pass more of them)"
    ),
}


class InvalidInputError(ValueError):
    """At least one item of a batch has no result.

    Attributes
    ----------
    item : tuple of int
        The index of the first such item; empty for a single problem.
    status : Status
        Its cause.
    count : int
        The number of invalid items.
    where : str
        The item's `index`, or a table's first entry that is not finite; else empty.
    """

    def __init__(
        self, item: tuple[int, ...], status: Status, count: int, size: int, where: str = ""
    ) -> None:
        super().__init__(item, status, count, size, where)
        self.where = where
        self.item, self.status, self.count, self._size = item, status, count, size

    @property
    def description(self) -> str:
        """The first invalid item, its cause and the count."""
        where = f" ({self.where})" if self.where else ""
        if not self.item:
            return f"The input is invalid: {self.status.cause}{where}"
        name = self.item[0] if len(self.item) == 1 else self.item
        verb = "is" if self.count == 1 else "are"
        tally = f"{self.count} of {self._size} items {verb} invalid"
        return f"Invalid item {name}{where}: {self.status.cause}. {tally}"

    def __str__(self) -> str:
        remedy = '; on_invalid="nan" gives NaN for those and solves the rest' if self.item else ""
        if self.status == Status.NOT_FINITE:
            remedy += '; nan_policy="omit" leaves out a table\'s rows with NaN'
        return f"{self.description}{remedy}."


def mark(status: Array, condition: Any, cause: Status) -> None:
    """Give `cause` to the items that meet `condition` and have no status yet."""
    put(status, int(cause), condition & (status == 0))


Where: TypeAlias = Callable[[int, Status], str]
"""Describes the invalid item at a place of the flattened batch."""


def at_label(labels: Any, item: int) -> str:
    return "" if labels is None else f"index {str(labels[item])!r}"


def invalid_input(
    status: Array, shape: tuple[int, ...], where: Where | None = None
) -> InvalidInputError:
    """Return the error for statuses of which at least one is not OK."""
    codes = move(status, np)
    bad = np.flatnonzero(codes)
    item = tuple(map(int, np.unravel_index(bad[0], shape)))
    cause = Status(codes[bad[0]])
    place = where(int(bad[0]), cause) if where else ""
    return InvalidInputError(item, cause, len(bad), len(codes), place)
