"""The `batchpca` command."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import batchpca as bp
from batchpca.cli.reading import read_csv, read_npy


def _count_or_fraction(text: str) -> int | float:
    try:
        return int(text) if text.strip().lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a fraction") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="batchpca",
        description="Print the PCA quality metrics of a table, or of each table in a stack.",
    )
    parser.add_argument(
        "file", metavar="FILE", type=Path, help="a CSV table, or a .npy array of shape (..., n, p)"
    )
    parser.add_argument(
        "-k",
        type=_count_or_fraction,
        help="components to keep: a count, or a fraction of the variance (default: all)",
    )
    parser.add_argument(
        "--standardize", action="store_true", help="scale each column to variance 1"
    )
    parser.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether a CSV's first row holds names (default: detect)",
    )
    parser.add_argument("--version", action="version", version=f"batchpca {bp.__version__}")
    return parser


def _table(result: bp.PCAResult) -> Iterator[str]:
    """Yield a heading, then a line for each component of each item."""
    names = ["component", "explained_variance", "ratio", "cumulative", "noise_variance"]
    line = "{:>9}  {:>18.7g}  {:>8.6f}  {:>10.6f}  {:>14}"
    heading = "{:>9}  {:>18}  {:>8}  {:>10}  {:>14}".format(*names)
    width = max(len("item"), len(",".join(map(str, result.shape))))
    yield f"{'item':>{width}}  {heading}" if result.shape else heading
    columns = result.explained_variance, result.explained_variance_ratio, result.cumulative_ratio
    for index in np.ndindex(result.shape):
        item = f"{','.join(map(str, index)):>{width}}  " if index else ""
        k = int(result.n_components[index])
        for j, numbers in enumerate(
            zip(*(column[index][:k].tolist() for column in columns), strict=True), 1
        ):
            noise = f"{result.noise_variance[index]:.7g}" if j == k else ""
            yield item + line.format(j, *numbers, noise).rstrip()


def _tell(message: str) -> None:
    """Print a line to standard error, with any control character spelled out."""
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
    print(f"batchpca: {printable}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        if options.file.suffix.lower() == ".npy":
            data = read_npy(options.file)
        else:
            data, notes = read_csv(options.file, options.header)
            for note in notes:
                _tell(note)
        result = bp.pca(data, options.k, standardize=options.standardize)
    except bp.InvalidInputError as error:
        _tell(f"{options.file}: {error.description}.")
        return 1
    except (OSError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        _tell(
            f"{options.file}: {getattr(error, 'strerror', None) or str(error) or 'out of memory'}"
        )
        return 1
    try:
        sys.stdout.writelines(line + "\n" for line in _table(result))
        sys.stdout.flush()
    except OSError as error:
        # Python would fail again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as `head` may simply have had enough.
        if not isinstance(error, BrokenPipeError):
            _tell(f"cannot write the output: {error.strerror}")
            return 1
    return 0
