"""Running the command in the tests."""

import json

import numpy as np

from batchpca.cli import main


class Command:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def __call__(self, content, *options):
        """Return the exit status, the output and the notes for text, bytes, an array or a path."""
        path = content
        if isinstance(content, np.ndarray):
            np.save(path := self.folder / "data.npy", content)
        elif isinstance(content, str | bytes):
            path = self.folder / "data.csv"
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        try:
            status = main([str(path), *map(str, options)])
        except SystemExit as stop:
            status = stop.code
        return status, *self._capsys.readouterr()

    def report(self, content, *options):
        status, out, err = self(content, *options, "--format", "json")
        assert status == 0, err
        return json.loads(out, parse_constant=_refuse)

    def error(self, content, *options):
        status, out, err = self(content, *options)
        assert status != 0
        assert out == ""
        return err.splitlines()[-1]


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")
