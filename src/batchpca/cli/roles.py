"""Which columns the options name."""

import difflib
import re
from collections.abc import Sequence

from batchpca.cli.options import Options
from batchpca.cli.terminal import listed

_ROW_NAMES = re.compile(r"|Unnamed: 0")


def pick(lists: Sequence[str], names: Sequence[str] | None, width: int) -> list[int]:
    """Return the columns in lists of names, positions from 1, and ranges FIRST:LAST."""
    names = (names or [])[:width]

    def find(word: str) -> int | None:
        word = word.strip()
        if word and word in names:
            if names.count(word) > 1:
                raise ValueError(f"several columns are named {word!r}; give a position from 1.")
            return names.index(word)
        position = re.fullmatch(r"#?([0-9]+)", word)
        return int(position[1]) - 1 if position and 1 <= int(position[1]) <= width else None

    def expand(text: str) -> list[int]:
        if (column := find(text)) is not None:
            return [column]
        if "," in text:
            return [column for word in text.split(",") for column in expand(word)]
        first, last = map(find, text.partition(":")[::2])
        if first is not None and last is not None and first <= last:
            return list(range(first, last + 1))
        close = difflib.get_close_matches(text, names, 1)
        known = listed([repr(name) for name in names if name]) or f"1 to {width}"
        hint = f"did you mean {close[0]!r}?" if close else f"the columns are {known}."
        raise ValueError(f"there is no column {text!r}; {hint}")

    return list(dict.fromkeys(column for text in lists for column in expand(text)))


def group_column(names: Sequence[str] | None, width: int, options: Options) -> int | None:
    if options.group_by is None:
        return None
    column, *others = pick([options.group_by], names, width)
    if others:
        raise ValueError(f"--group-by takes one column, not {options.group_by!r}.")
    return column


def named_as_labels(
    names: Sequence[str] | None, width: int, options: Options, first: int = 0
) -> set[int]:
    """Return the columns that are labels whatever they hold. `first` is the first in use."""
    labels = set(pick(options.exclude, names, width))
    if (group := group_column(names, width, options)) is not None:
        labels.add(group)
    if options.columns:
        labels |= set(range(width)) - set(pick(options.columns, names, width))
    elif names and first < len(names) and _ROW_NAMES.fullmatch(names[first]):
        # Data frames write their row labels so.
        labels.add(first)
    return labels
