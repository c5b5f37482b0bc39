"""Showing how far a long job is, and stopping it on Ctrl-C."""

import contextlib
import contextvars
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

Result = TypeVar("Result")

_SECONDS_BETWEEN_LINES = {True: 0.1, False: 5.0}
"""On a terminal, where a line is overwritten, and elsewhere."""
_BAR = 24
# Windows does not interrupt a wait that has no limit.
_WAKE_SECONDS = 0.1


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


_abandoned: list[threading.Thread] = []


def _wait_for_abandoned() -> None:
    while _abandoned:
        if (thread := _abandoned.pop()).is_alive():
            thread.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_abandoned)


def interruptibly(work: Callable[[], None]) -> None:
    """Run `work` on another thread, so that Ctrl-C need not wait for a long call of LAPACK.

    Such a call then finishes in the background, and the work stops at its next step. Exit and fork
    wait for it, since OpenBLAS hangs or crashes if it is shut down under a call.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    watch, context = _watch.get() or Watch(shows=False), contextvars.copy_context()
    errors: list[BaseException] = []
    done = threading.Event()

    def run() -> None:
        _watch.set(watch)
        try:
            work()
        except BaseException as error:
            errors.append(error)
        done.set()

    thread = threading.Thread(target=context.run, args=(run,), name="batchpca")
    try:
        thread.start()
        while not done.wait(_WAKE_SECONDS):
            pass
    except BaseException:
        watch.is_abandoned = True
        _abandoned.append(thread)
        raise
    if errors:
        raise errors.pop()
