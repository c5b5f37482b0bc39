"""Libraries that only some features need."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which of batchpca's extras installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is not installed; in a clone of batchpca, "
            f'run pip install ".[{extra}]".',
            name=error.name,
        ) from None
