"""Writing output: whole or not at all, and never over the input."""

import contextlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from batchpca.cli.options import Options

_NOT_WRITTEN = (".xlsx", ".xls", ".parquet", ".npy")


def check_targets(options: Options) -> None:
    """Refuse bad targets before the work is done."""
    source = 0 if options.file == "-" else options.file
    # A file that the shell has opened for a stream would lose what is in it, or what follows.
    taken = {
        _identity(2): "standard error",
        _identity(1): "standard output",
        _identity(source): "the input",
    }
    for option in "output", "scores", "plot":
        if (path := getattr(options, option)) is None:
            continue
        if path.is_dir() or not path.resolve().parent.is_dir() or str(path) == "-":
            raise ValueError(f"--{option} {path} is not a file name in an existing folder.")
        if (identity := _identity(path)) in taken and not _is_stream(path):
            raise ValueError(f"--{option} {path} would overwrite {taken[identity]}; rename it.")
        if path.suffix.lower() in _NOT_WRITTEN:
            raise ValueError(f"--{option} cannot write {path.suffix} files; see batchpca --help.")
        taken[identity] = f"--{option}"


def _identity(file: Path | str | int) -> object:
    try:
        about = os.stat(file)
    except OSError:
        return os.path.realpath(str(file))
    return about.st_dev, about.st_ino


def _is_stream(path: Path) -> bool:
    """Whether it is a device or a pipe, which must not be replaced."""
    return path.exists() and not stat.S_ISREG(path.stat().st_mode)


def write_files(contents: Mapping[Path, Iterable[bytes]]) -> None:
    """Write each beside its target, and move them into place once all are complete."""
    with contextlib.ExitStack() as stack:
        drafts = {}
        try:
            for path, pieces in contents.items():
                draft = path
                if not _is_stream(path):
                    beside = tempfile.TemporaryDirectory(prefix=".", dir=path.resolve().parent)
                    draft = drafts[path] = Path(stack.enter_context(beside), "draft")
                with draft.open("wb") as file:
                    file.writelines(pieces)
            for path, draft in drafts.items():
                if path.exists():
                    shutil.copymode(path, draft)
                draft.replace(path.resolve())
        except OSError as error:
            raise ValueError(f"cannot write {path}: {error.strerror}") from None


def write_stdout(pieces: Iterable[str]) -> None:
    encoding = sys.stdout.encoding
    try:
        sys.stdout.buffer.writelines(piece.encode(encoding, "backslashreplace") for piece in pieces)
        sys.stdout.flush()
    except OSError as error:
        # Python would fail again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as `head` may simply have had enough.
        if not isinstance(error, BrokenPipeError):
            raise ValueError(f"cannot write the output: {error.strerror}") from None
