"""What was read, as the library and the writers need it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Texts = Callable[[Any], list[str]]
"""Gives a label column's cells in these rows. Most runs need few of them, or none."""


class Label(NamedTuple):
    name: str
    texts: Texts


class Groups(NamedTuple):
    name: str
    labels: Sequence[str]
    codes: Any
    """For each row, its label's place in `labels`."""


@dataclass
class Dataset:
    values: Any
    """Shape (..., n, p)."""
    names: list[str]
    lines: Any
    """Each row's number in the file."""
    line_word: str = "row"
    labels: list[Label] = field(default_factory=list)
    groups: Groups | None = None
    origin: Any = 0
    """What was taken from each column so that float64 holds its digits."""
    is_covariance: bool = False
