"""What was read, as the library and the writers need it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

Texts = Callable[[Any], list[str]]
"""Gives a label column's cells in these rows. Most runs need few of them, or none."""


class Label(NamedTuple):
    name: str
    texts: Texts

    def with_rows(self, rows: Any) -> "Label":
        return Label(self.name, lambda some: self.texts(rows[some]))


class Groups(NamedTuple):
    name: str
    labels: Sequence[str]
    codes: Any
    """For each row, its label's place in `labels`, or -1 for none."""

    def with_rows(self, rows: Any) -> "Groups":
        codes = self.codes[rows]
        is_left = np.bincount(codes, minlength=len(self.labels)) > 0
        labels = [label for label, left in zip(self.labels, is_left, strict=True) if left]
        return Groups(self.name, labels, (is_left.cumsum() - 1)[codes])


@dataclass
class Dataset:
    values: Any
    """Shape (..., n, p), or (p,) for one spectrum."""
    names: list[str]
    lines: Any
    """Each row's number in the file."""
    line_word: str = "row"
    labels: list[Label] = field(default_factory=list)
    groups: Groups | None = None
    origin: Any = 0
    """What was taken from each column so that float64 holds its digits."""
    is_covariance: bool = False
    lengths: Any = None
    """How many eigenvalues each row holds, where they differ."""

    def quoted(self, column: int) -> str:
        name = self.names[column]
        return name if name[:1] == "#" and name[1:].isdecimal() else repr(name)

    def place(self, index: Sequence[Any]) -> str:
        *item, row, column = map(int, index)
        start = f"item {','.join(map(str, item))}, " * bool(item)
        return f"{start}{self.line_word} {self.lines[row]}, column {self.quoted(column)}"

    def with_rows(self, rows: Any) -> "Dataset":
        return replace(
            self,
            values=self.values[rows],
            lines=self.lines[rows],
            labels=[label.with_rows(rows) for label in self.labels],
            groups=self.groups and self.groups.with_rows(rows),
        )
