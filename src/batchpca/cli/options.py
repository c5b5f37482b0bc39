"""The command's options."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import batchpca as bp
from batchpca.cli.terminal import tell
from batchpca.numerics.rules import RULES

Options = argparse.Namespace

_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_CONFLICTS = {
    "eigenvalues": ("standardize", "group_by", "window", "scores", "covariance", "drop_missing"),
    "covariance": ("group_by", "window", "scores", "drop_missing"),
    "window": ("group_by",),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        tell(f"{message}; see batchpca --help")
        sys.exit(2)


def _components(text: str) -> int | float | str:
    if text in RULES:
        return text
    if re.fullmatch(r"\+?\d+", text.strip()):
        return int(text)
    if re.fullmatch(r"0?\.\d*[1-9]\d*", text.strip()):
        return float(text)
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a count such as 1, a fraction such as 0.9, or one of {', '.join(RULES)}"
    )


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _lines(text: str) -> list[range]:
    if not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of line numbers such as 2,50-53")
    ends = [list(map(int, part.split("-"))) for part in text.split(",")]
    return [range(min(pair), max(pair) + 1) for pair in ends]


def _first_lines(text: str) -> list[range]:
    return [] if text == "0" else [range(1, _count(text) + 1)]


def _delimiter(text: str) -> str:
    mark = _DELIMITERS.get(text, text)
    if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one punctuation mark, tab or space")
    return mark


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="batchpca",
        usage="batchpca FILE [options]",
        description="Print the PCA quality metrics of a table, of its groups or windows, or of "
        "each table in a stack.",
        epilog="COLUMNS are names, positions from 1, or ranges FIRST:LAST, with commas between.",
    )
    either = argparse.BooleanOptionalAction
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", help="CSV, TSV, Parquet, xlsx or .npy; - for stdin")
    add("--version", action="version", version=f"batchpca {bp.__version__}")
    add("--show-config", action="store_true", help="print the versions and back ends, and exit")

    add = parser.add_argument_group("analysis").add_argument
    add(
        "-k",
        type=_components,
        help=f"components to keep: a count, a fraction of the variance, or {', '.join(RULES)} "
        "(default: all)",
    )
    add("--standardize", action="store_true", help="scale each column to variance 1")
    add("--group-by", metavar="COLUMN", help="one PCA for each label in this column")
    add("--window", metavar="N", type=_count, help="one PCA for each window of N rows")
    add("--step", metavar="N", type=_count, help="rows from one window to the next (default: 1)")
    add("--eigenvalues", action="store_true", help="each row, or the one column, is a spectrum")
    add("--covariance", action=either, help="the table is a covariance matrix (default: detect)")
    add("--n-samples", metavar="N", type=_count, help="the rows behind a spectrum or a matrix")
    add(
        "--on-invalid",
        choices=["nan", "raise"],
        default="nan",
        help="mark a batch's items that have no result (default), or stop at them",
    )
    add("--backend", choices=["auto", "cpu", "cuda"], default="auto", help="where to compute")

    add = parser.add_argument_group("reading").add_argument
    add("--columns", action="append", default=[], help="use only these, in this order")
    add("--exclude", metavar="COLUMNS", action="append", default=[], help="take these as labels")
    add("--drop-missing", action="store_true", help="leave out the rows with a missing value")
    add(
        "--na-values",
        metavar="VALUES",
        action="append",
        default=[],
        help="more words or numbers that mean missing, with commas between",
    )
    add("--allow-codes", action="store_true", help="take an outlying -999 or 999 as a number")
    add("--header", action=either, help="whether the first row holds names (default: detect)")
    add("--delimiter", metavar="MARK", type=_delimiter, help="a character, tab or space")
    add("--decimal", metavar="MARK", choices=[".", ","], help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="for text not in UTF-8, UTF-16 or Windows-1252")
    add("--sheet", metavar="NAME", help="a workbook's sheet, by name or position from 1")
    lines: dict[str, Any] = {"dest": "skipped", "action": "extend", "default": []}
    add("--skip-rows", metavar="N", type=_first_lines, help="ignore the first N lines", **lines)
    add("--drop-rows", metavar="LINES", type=_lines, help="ignore lines such as 2,50-53", **lines)

    add = parser.add_argument_group("output").add_argument
    add("--format", choices=["table", "csv", "json"], help="default: by --output's name, or table")
    add("--output", "-o", metavar="FILE", type=Path, help="write the metrics here, not to stdout")
    add("--scores", metavar="FILE", type=Path, help="write the rows' scores here, as CSV")
    add("--plot", metavar="FILE", type=Path, help="draw a picture: .png, .svg or .pdf")
    return parser


def parse(argv: Sequence[str]) -> Options:
    parser, words = _parser(), iter(argv)
    # argparse would take a value such as -99,-999 for an option.
    options = parser.parse_args(
        [f"{word}={next(words, '')}" if word == "--na-values" else word for word in words]
    )
    if options.file is None and not options.show_config and sys.stdin.isatty():
        parser.error("give a FILE, or pipe a table in")
    for name, others in _CONFLICTS.items():
        for other in others:
            if getattr(options, name) and getattr(options, other):
                parser.error(f"--{name} cannot go with --{other.replace('_', '-')}")
    if options.step and not options.window:
        parser.error("--step needs --window")
    options.file = options.file or "-"
    if options.format is None:
        suffix = options.output.suffix.lower() if options.output else ""
        options.format = {".csv": "csv", ".json": "json"}.get(suffix, "table")
    return options
