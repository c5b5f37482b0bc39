"""Messages, and users' text made safe to show."""

import re
import sys
from collections.abc import Sequence

from batchpca import frames

# Control characters, those that reorder or break a line, and a file name's undecodable bytes.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_NAMES_SHOWN = 30


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def tell(message: str) -> None:
    print(f"batchpca: {printable(message)}", file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    """Return names that are quoted already."""
    return frames.listed(names, _MOST_NAMES_SHOWN, str)
