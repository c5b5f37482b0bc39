"""Refusing at once what the host's memory cannot hold."""

import contextlib
import os

_ALWAYS_FITS = 2**28
_GROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def capacity() -> float:
    """Return the machine's memory, or a container's share of it; infinity if that is not known."""
    limits = [float("inf")]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _GROUP_LIMITS:
        # A file may be absent, or say "max".
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            limits.append(int(file.read()))
    return min(limits)


def fits(size: float) -> bool:
    return size <= _ALWAYS_FITS or size <= capacity()


def require(size: float, what: str, advice: str) -> None:
    """The system would grant the memory, and end the process once it is used."""
    if not fits(size):
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, but there are only {capacity() / 1e9:,.1f} GB of "
            f"memory; {advice}."
        )
