"""Spreading tiles over the cores."""

import contextlib
import contextvars
import functools
import importlib.util
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from batchpca import progress
from batchpca.arguments import check_count
from batchpca.numerics.linalg import Sum, reported

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

SCRATCH_BYTES = 192 * 2**20
"""What all threads together may hold, beyond the input and the result."""

_MOST_WORKERS = 1024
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
def _pool() -> "ThreadPoolExecutor":
    """Return the workers. They stay, because a new thread often starts on a busy core."""
    from concurrent.futures import ThreadPoolExecutor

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

        def add_up(own: slice) -> None:
            stretch = spans[len(spans) * own.start // workers : len(spans) * own.stop // workers]
            sums[own.start] = functools.reduce(add, (reported(work(s), advance) for s in stretch))

        _spread(add_up, range(workers), workers, workers)
    return functools.reduce(add, sums)  # type: ignore[no-any-return]


def _spread(work: Callable[[slice], None], starts: range, count: int, workers: int) -> None:
    errors: list[BaseException] = []
    step = starts.step
    if workers <= 1:
        _drain(work, starts, count, step, errors)
        return
    # Each thread begins with a stretch of its own, so that no two wait for the same fresh page.
    edges = [len(starts) * worker // workers for worker in range(workers + 1)]
    stretches = [iter(starts[begin:end]) for begin, end in pairwise(edges)]

    def drain(worker: int) -> None:
        try:
            _drain(work, chain(*stretches[worker:], *stretches[:worker]), count, step, errors)
        except BaseException as error:
            errors.append(error)

    helpers = []
    # A pool takes no work once the interpreter is exiting; this thread then does it all.
    with contextlib.suppress(RuntimeError):
        for worker in range(1, workers):
            helpers.append(_pool().submit(contextvars.copy_context().run, drain, worker))
    drain(0)
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[0]


# Bad items overflow and divide by zero on the way to their status.
@np.errstate(all="ignore")
def _drain(
    work: Callable[[slice], None],
    starts: Iterable[int],
    count: int,
    step: int,
    errors: list[BaseException],
) -> None:
    for start in starts:
        if errors:
            break
        work(slice(start, min(start + step, count)))


def can_limit_blas() -> bool:
    return importlib.util.find_spec("threadpoolctl") is not None


class _BlasLimit:
    """Holds BLAS to one thread while any caller's workers are inside it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._controller: Any = None
        self._limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._controller is None:
                from threadpoolctl import ThreadpoolController

                self._controller = ThreadpoolController().select(user_api="blas")
            if not self._users:
                self._limiter = self._controller.limit(limits=1)
                self._let_go()
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limiter.restore_original_limits()
                self._let_go()

    def _let_go(self) -> None:
        """From version 3.8, threadpoolctl would ignore every other thread's limits after ours."""
        for library in self._controller.lib_controllers:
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
