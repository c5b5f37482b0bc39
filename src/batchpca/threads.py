"""Spreading tiles over the cores."""

import contextlib
import contextvars
import functools
import importlib.util
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np

from batchpca import memory, progress
from batchpca.arguments import check_count

Sum = TypeVar("Sum")

SCRATCH_BYTES = 192 * 2**20
"""What all threads together may hold, beyond the input and the result."""

_MOST_WORKERS = 1024
# What a thread may map: a stack, an arena of malloc, a buffer of BLAS and its scratch.
_THREAD_BYTES = 2**28
_chosen: int | None = None
_is_in_task = contextvars.ContextVar("is_in_task", default=False)


def set_num_threads(count: int | None) -> None:
    """Set the number of threads that batchpca uses in this process; None restores the default."""
    global _chosen
    _chosen = None if count is None else check_count(count, "count", least=1)


def get_num_threads() -> int:
    """Return the number of threads that batchpca uses.

    That is the number given to `set_num_threads`, else BATCHPCA_NUM_THREADS, else the number
    of cores that the process may run on.
    """
    return threads_and_reason()[0]


def threads_and_reason() -> tuple[int, str]:
    if _is_in_task.get():
        return 1, "a task of Dask"
    if _chosen is not None:
        return _chosen, "set_num_threads"
    if text := os.environ.get("BATCHPCA_NUM_THREADS"):
        if not text.strip().isdecimal() or int(text) < 1:
            raise ValueError(f"BATCHPCA_NUM_THREADS must be a positive integer, not {text!r}.")
        return int(text), "BATCHPCA_NUM_THREADS"
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0)), "CPU affinity"
    return os.cpu_count() or 1, "number of cores"


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """Return the workers. They stay, because a new thread often starts on a busy core."""
    return ThreadPoolExecutor(_MOST_WORKERS, "batchpca")


def for_each_span(work: Callable[[slice], None], count: int, step: int, workers: int = 1) -> None:
    """Call `work` on each span of `step` items, from this thread and `workers - 1` others."""
    starts = range(0, count, step)
    if len(starts) == 1:
        progress.check()
        _drain(work, starts, count, step, [])
        return
    with progress.loop(len(starts)) as advance:

        def step_by_step(span: slice) -> None:
            work(span)
            advance(1)

        _spread(step_by_step, starts, count, min(workers, len(starts)))


def fold(
    work: Callable[[slice], Sum],
    add: Callable[[Sum, Sum], Sum],
    spans: Sequence[slice],
    workers: int,
) -> Sum:
    """Add up what `work` gives for each span. The order depends on nothing but `workers`."""
    sums: list[Any] = [None] * workers
    with progress.loop(len(spans)) as advance:

        def term(span: slice) -> Sum:
            result = work(span)
            advance(1)
            return result

        if workers == 1:
            return functools.reduce(add, map(term, spans))

        def add_up(own: slice) -> None:
            stretch = spans[len(spans) * own.start // workers : len(spans) * own.stop // workers]
            sums[own.start] = functools.reduce(add, map(term, stretch))

        _spread(add_up, range(workers), workers, workers)
    return functools.reduce(add, sums)  # type: ignore[no-any-return]


def _spread(work: Callable[[slice], None], starts: range, count: int, workers: int) -> None:
    errors: list[BaseException] = []
    step = starts.step
    if workers > 1:
        workers = int(min(workers, 1 + memory.room_under_cap() / _THREAD_BYTES))
    if workers <= 1:
        _drain(work, starts, count, step, errors)
        return
    # Each thread begins with a stretch of its own, so that no two wait for the same fresh page.
    edges = [len(starts) * worker // workers for worker in range(workers + 1)]
    stretches = [iter(starts[begin:end]) for begin, end in pairwise(edges)]
    # A helper holds its lock while it works. One that comes late finds nothing left to do.
    busy = [threading.Lock() for _ in range(workers)]

    def drain(worker: int, caught: type[BaseException] = BaseException) -> None:
        with busy[worker]:
            try:
                _drain(work, chain(*stretches[worker:], *stretches[:worker]), count, step, errors)
            except caught as error:
                errors.append(error)

    try:
        _call_helpers(drain, workers)
        # Ctrl-C need not wait for the helpers, which may be inside LAPACK or the compiler.
        drain(0, Exception)
        for lock in busy:
            while not lock.acquire(timeout=progress.WAKE_SECONDS):
                pass
            lock.release()
        if errors:
            raise errors[0]
    finally:
        # This stops the helpers, and breaks a cycle that would keep a failed call's memory.
        errors[:] = [progress.Abandoned()]


def _call_helpers(drain: Callable[[int], None], workers: int) -> None:
    pool = _pool()
    try:
        for worker in range(1, workers):
            pool.submit(contextvars.copy_context().run, drain, worker)
    except BaseException as error:
        # The pool has lost count of its threads.
        _pool.cache_clear()
        pool.shutdown(wait=False, cancel_futures=True)
        # At exit, or at a limit of the system, no thread starts; the others then do it all.
        if not isinstance(error, RuntimeError):
            raise


# Bad items overflow and divide by zero on the way to their status.
_ignoring_errors = np.errstate(all="ignore")
quietly = _ignoring_errors(operator.call)
"""Calls a step that needs neither a thread nor BLAS, with the arguments that follow."""


@_ignoring_errors
def _drain(
    work: Callable[[slice], None],
    starts: Iterable[int],
    count: int,
    step: int,
    errors: list[BaseException],
) -> None:
    memory.require_reserve()
    for start in starts:
        if errors:
            break
        progress.step(work, slice(start, min(start + step, count)))


def can_limit_blas() -> bool:
    return importlib.util.find_spec("threadpoolctl") is not None


class _BlasLimit:
    """Holds BLAS to one thread while any caller's workers are inside it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: list[None] = []
        self._libraries: list[Any] = []
        self._is_stale = True
        self._before: list[int] = []

    def __enter__(self) -> None:
        try:
            self._users.append(None)
            progress.step(self._settle)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error: object) -> None:
        try:
            self._users.pop()
            progress.step(self._settle)
        except KeyboardInterrupt:
            self._settle()
            raise

    def look_again(self) -> None:
        """Take in the libraries that have been loaded since, when the limit is next set."""
        self._is_stale = True

    def after_fork(self) -> None:
        """The users were other threads, which a child does not have."""
        self._lock, self._users = threading.Lock(), []
        if self._before:
            self._settle()

    def _settle(self) -> None:
        """Set or lift the limit, as the users need. After an interruption this can run again."""
        with self._lock:
            if self._is_stale and not self._before:
                from threadpoolctl import ThreadpoolController

                self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
                self._is_stale = False
            if self._users and not self._before:
                self._before = [library.num_threads for library in self._libraries]
                _set_threads(self._libraries, [1] * len(self._before))
            elif self._before and not self._users:
                _set_threads(self._libraries, self._before)
                self._before = []


def _set_threads(libraries: list[Any], counts: list[int]) -> None:
    for library, count in zip(libraries, counts, strict=True):
        library.set_num_threads(count)
        # From version 3.8, threadpoolctl would ignore every other thread's limits after ours.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


single_threaded_blas = _BlasLimit()


@contextlib.contextmanager
def as_one_task() -> Iterator[None]:
    """Use only this thread, because a scheduler has other tasks for the other cores."""
    token = _is_in_task.set(True)
    try:
        with single_threaded_blas if can_limit_blas() else contextlib.nullcontext():
            yield
    finally:
        _is_in_task.reset(token)


if hasattr(os, "register_at_fork"):
    # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=single_threaded_blas.after_fork)
