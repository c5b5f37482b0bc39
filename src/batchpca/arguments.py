"""Checks of the arguments that the public functions share."""

import os
from typing import Any

import numpy as np

from batchpca.arrays import Array, move, one_for_all
from batchpca.inputs import as_real_array

_INTEGERS, _FLAGS = (int, np.integer), (bool, np.bool_)


def is_integer(value: Any) -> bool:
    return isinstance(value, _INTEGERS) and type(value) is not bool


def check_flag(value: Any, name: str) -> bool:
    if not isinstance(value, _FLAGS):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_count(value: Any, name: str, least: int = 0) -> int:
    if not is_integer(value):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if not least <= value < 2**53:
        raise ValueError(f"{name} must be at least {least} and below 2**53, not {value}.")
    return int(value)


def check_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def chosen_by_variable(name: str, choices: tuple[str, ...]) -> str:
    """Return the choice that an environment variable makes, or else the first."""
    value = os.environ.get(name)
    return check_choice(value, name, choices) if value else choices[0]


def raises_on_invalid(on_invalid: Any) -> bool:
    return check_choice(on_invalid, "on_invalid", ("raise", "nan")) == "raise"


def check_per_item(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    """Return a flat host array with one entry for each item, or one for all."""
    array = move(as_real_array(value, name), np)
    if array.ndim and array.shape != shape:
        raise ValueError(
            f"{name} has shape {array.shape}; it must be one number, "
            f"or one for each item in an array of shape {shape}."
        )
    return array.reshape(-1)


def check_counts(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    """Return our own int64 array with one count for each item, or one for all."""
    if type(value) is int and 0 <= value < 2**63:
        return one_for_all(value)
    counts = check_per_item(value, name, shape)
    if counts.dtype.kind not in "iu" and counts.size:
        raise TypeError(f"{name} must be an integer or hold integers, not {counts.dtype}.")
    counts = counts.astype(np.int64)
    if counts.min(initial=0) < 0:
        raise ValueError(f"{name} must not be negative, but holds {counts.min()}.")
    return counts


def seed_from(rng: Any) -> int:
    """Return a seed drawn from `rng`, which is whatever `numpy.random.default_rng` takes."""
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be None, a seed of 0 or more, or a numpy.random.Generator, not {rng!r}."
        ) from None


def check_samples(value: Any, shape: tuple[int, ...]) -> Array:
    """Return numbers of rows, which are sums of weights if they are not integers."""
    samples = check_per_item(value, "n_samples", shape)
    if samples.dtype.kind != "f":
        return check_counts(value, "n_samples", shape)
    if not ((samples >= 0) & (samples < np.inf)).all():
        raise ValueError(f"n_samples must be finite and not negative, not {value!r}.")
    return samples.astype(np.float64)
