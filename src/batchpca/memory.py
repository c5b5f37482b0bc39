"""Refusing at once what the host's memory cannot hold."""

import contextlib
import math
import os
import sys

_ALWAYS_FITS = 2**28
_GROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# OpenBLAS ends the process if it cannot map its buffer.
_RESERVE = 64 * 10**6

if sys.platform == "linux":
    from resource import RLIM_INFINITY, RLIMIT_AS, RLIMIT_DATA, getrlimit

    def room_under_cap() -> float:
        """Return what `ulimit -v` and `ulimit -d` still let the process allocate."""
        room = math.inf
        for kind, field in ((RLIMIT_AS, b"VmSize:"), (RLIMIT_DATA, b"VmData:")):
            if (cap := getrlimit(kind)[0]) != RLIM_INFINITY:
                room = min(room, cap - _held(field) - _RESERVE)
        return room

else:

    def room_under_cap() -> float:
        return math.inf


def _held(field: bytes) -> int:
    """Return one of Linux's figures for the memory of this process; 0 if that is not known."""
    with contextlib.suppress(OSError, IndexError), open("/proc/self/status", "rb") as file:
        return 1024 * int(file.read().partition(field)[2].split()[0])
    return 0


def capacity() -> float:
    """Return what the process has left of the machine's memory, or of a container's share of it.

    The pages of a memory map do not count, since the system can drop them.
    """
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _GROUP_LIMITS:
        # A file may be absent, or say "max".
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            limits.append(int(file.read()))
    return min(limits) - _held(b"RssAnon:")


def fits(size: float) -> bool:
    return size <= room_under_cap() and (size <= _ALWAYS_FITS or size <= capacity())


def require(size: float, what: str, advice: str) -> None:
    """The system would grant the memory, and end the process once it is used."""
    if not fits(size):
        left = max(0, min(capacity(), room_under_cap()))
        raise MemoryError(
            f"{what} needs {_in_units(size)}, but only {_in_units(left)} of memory is left; "
            f"{advice}."
        )


def require_reserve() -> None:
    if room_under_cap() < 0:
        raise MemoryError(
            f"The process is within {_in_units(_RESERVE)} of its memory limit, which BLAS needs "
            "to work; free some memory, or raise the limit (ulimit -v and -d)."
        )


def _in_units(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
