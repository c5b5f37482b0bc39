"""Showing how far a long job is, stopping it on Ctrl-C, and pausing it for a fork."""

import contextlib
import contextvars
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")

_SECONDS_BETWEEN_LINES = {True: 0.1, False: 5.0}
"""On a terminal, where a line is overwritten, and elsewhere."""
_BAR = 24
# Windows does not interrupt a wait that has no limit.
WAKE_SECONDS = 0.1
_FORK_POLL_SECONDS = 1e-3


class Abandoned(BaseException):
    """The caller has gone."""


class Watch:
    """What one call's threads share."""

    def __init__(self, shows: bool) -> None:
        self.is_abandoned = False
        self._shows, self._is_terminal = shows, shows and sys.stderr.isatty()
        self._lock = threading.Lock()
        self._start = self._shown = time.monotonic()
        self._passes = self._done = self._total = 0

    @contextlib.contextmanager
    def loop(self, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function to call after each step. Only the outermost loop of several is shown."""
        with self._lock:
            is_shown = self._shows and not self._total and total > 1
            if is_shown:
                self._passes, self._done, self._total = self._passes + 1, 0, total
        try:
            yield self._advance if is_shown else self.check
        finally:
            if is_shown:
                self._total = 0

    def check(self, steps: int) -> None:
        if self.is_abandoned:
            raise Abandoned

    def _advance(self, steps: int) -> None:
        self.check(steps)
        with self._lock:
            self._done += steps
            if time.monotonic() - self._shown >= _SECONDS_BETWEEN_LINES[self._is_terminal]:
                self._show(self._done / self._total, f", pass {self._passes}" * (self._passes > 1))

    def _show(self, share: float, note: str) -> None:
        self._shown = time.monotonic()
        bar = "#" * round(_BAR * share)
        line = f"batchpca: [{bar:{_BAR}}] {share:4.0%}, {self._shown - self._start:.0f} s{note}"
        sys.stderr.write(f"\r{line}\x1b[K" if self._is_terminal else line + "\n")
        sys.stderr.flush()

    def close(self, is_done: bool) -> None:
        with self._lock:
            self.is_abandoned = True
            if is_done:
                self._show(1.0, "")
            if self._is_terminal:
                sys.stderr.write("\n")


_watch: contextvars.ContextVar[Watch | None] = contextvars.ContextVar("watch", default=None)
_UNWATCHED = contextlib.nullcontext(lambda steps: None)


def loop(total: int) -> contextlib.AbstractContextManager[Callable[[int], None]]:
    """Report on a loop of `total` steps, which the function yielded also stops when it must."""
    watch = _watch.get()
    return watch.loop(total) if watch else _UNWATCHED


def check() -> None:
    """Stop here if the caller has gone."""
    if watch := _watch.get():
        watch.check(0)


def is_shown() -> bool:
    watch = _watch.get()
    return watch is not None and watch._shows


def shown(work: Callable[[], Result]) -> Result:
    """Return `work()`, and meanwhile write its progress to standard error."""
    watch, is_done = Watch(shows=True), False
    token = _watch.set(watch)
    try:
        result, is_done = work(), True
    finally:
        _watch.reset(token)
        watch.close(is_done)
    return result


_is_in_step = contextvars.ContextVar("is_in_step", default=False)
_steps: set[object] = set()
"""A mark for each step under way."""
_forking = threading.RLock()


def step(work: Callable[..., Result], *arguments: Any) -> Result:
    """Return what `work` does, and make any other thread's fork wait for its end.

    OpenBLAS hangs or crashes if a fork shuts it down under a call, and a child would never get
    the locks that an import or the compiler held.
    """
    context, mark = contextvars.copy_context(), object()
    try:
        if _is_in_step.get():
            # The fork is waiting for the outer step, which must be able to end.
            _steps.add(mark)
        else:
            context.run(_is_in_step.set, True)
            with _forking:
                _steps.add(mark)
        return context.run(work, *arguments)
    finally:
        _steps.discard(mark)


def _pause_steps() -> None:
    _forking.acquire()
    while _steps and not _is_in_step.get():
        time.sleep(_FORK_POLL_SECONDS)


def _resume_alone() -> None:
    global _forking
    _forking = threading.RLock()
    _steps.clear()


if hasattr(os, "register_at_fork"):
    # Before a fork this module and `logging`, which it imports, take locks that a step may need.
    # The hook that was registered last runs first.
    importlib.import_module("concurrent.futures.thread")
    os.register_at_fork(
        before=_pause_steps,
        after_in_parent=lambda: _forking.release(),
        after_in_child=_resume_alone,
    )


def interruptibly(work: Callable[[], None]) -> None:
    """Run `work` on another thread, so that Ctrl-C need not wait for a long call of LAPACK.

    Such a call then finishes in the background, and the work stops at its next check. Exit and fork
    wait for it.
    """
    if threading.current_thread() is not threading.main_thread():
        return step(work)
    watch, context = _watch.get() or Watch(shows=False), contextvars.copy_context()
    errors: list[BaseException] = []
    done = threading.Event()

    def run() -> None:
        _watch.set(watch)
        try:
            step(work)
        except BaseException as error:
            errors.append(error)
        done.set()

    try:
        has_started = _start(threading.Thread(target=context.run, args=(run,), name="batchpca"))
        while has_started and not done.wait(WAKE_SECONDS):
            pass
    except BaseException:
        watch.is_abandoned = True
        raise
    if not has_started:
        step(work)
    elif errors:
        raise errors.pop()


def _start(thread: threading.Thread) -> bool:
    try:
        thread.start()
    except RuntimeError:
        return False
    return True
