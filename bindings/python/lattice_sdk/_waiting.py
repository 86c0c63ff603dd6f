"""Waits for an engine in a thread or in a task, where Ctrl-C and cancelling work."""

import errno
import math
import os
import queue
import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias, TypeVar

_Result = TypeVar("_Result")
Step: TypeAlias = Callable[[], float | None]
"""Does what is ready. Gives None when the wait is over, or else the most seconds to sleep."""

# A signal that comes just before a sleep, or to another thread, does not end it.
LONGEST_SLEEP_SECONDS = 0.5


class Waiters:
    """Those who wait for one engine. Any of them may take what the others were waiting for."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._bells: set[int] = set()

    def wake(self) -> None:
        with self._lock:
            for bell in self._bells:
                os.eventfd_write(bell, 1)

    def wait(self, step: Step, fd: int | None, seconds: float = math.inf) -> bool:
        """Steps whenever `fd` is readable or there is a wake. False if the time runs out."""
        with self._watch(fd) as (watch, bell):
            for sleep in _sleeps(step, bell, seconds):
                if sleep < 0:
                    return False
                watch.poll(sleep)
        return True

    async def wait_async(self, step: Step, fd: int | None) -> None:
        import asyncio

        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        with self._watch(fd) as (watch, bell):
            loop.add_reader(watch, ready.set)
            try:
                for sleep in _sleeps(step, bell, math.inf):
                    ready.clear()
                    timer = loop.call_later(sleep, ready.set)
                    try:
                        await ready.wait()
                    finally:
                        timer.cancel()
            finally:
                loop.remove_reader(watch)

    @contextmanager
    def _watch(self, fd: int | None) -> Iterator[tuple[select.epoll, int]]:
        # An epoll of one's own is not disturbed by other waiters, nor by the closing of `fd`.
        bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        try:
            with select.epoll() as watch:
                watch.register(bell, select.EPOLLIN)
                if fd is not None:
                    _register_if_open(watch, fd)
                with self._lock:
                    self._bells.add(bell)
                yield watch, bell
        finally:
            with self._lock:
                self._bells.discard(bell)
            os.close(bell)


def _register_if_open(watch: select.epoll, fd: int) -> None:
    try:
        watch.register(fd, select.EPOLLIN)
    except OSError as failure:
        # With these another thread has just closed the engine, as the first step will find.
        if failure.errno not in (errno.EBADF, errno.EEXIST, errno.EINVAL, errno.EPERM):
            raise


def _sleeps(step: Step, bell: int, seconds: float) -> Iterator[float]:
    """How long to sleep after each step; less than 0 once the time has run out."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(BlockingIOError):
            os.eventfd_read(bell)
        if (sleep := step()) is None:
            return
        yield min(sleep, deadline - time.monotonic(), LONGEST_SLEEP_SECONDS)


def short_sleeps(timeout: float | None) -> Iterator[float]:
    """Cuts a wait into at least one sleep, so that no Ctrl-C is missed."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while (left := deadline - time.monotonic()) > LONGEST_SLEEP_SECONDS:
        yield LONGEST_SLEEP_SECONDS
    yield max(left, 0)


def interruptibly(work: Callable[[], _Result]) -> _Result:
    """For a long call that changes nothing. After Ctrl-C it runs to its end unheard."""
    results: list[_Result] = []
    ended: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def run() -> None:
        try:
            results.append(work())
            ended.put(None)
        except BaseException as failure:
            ended.put(failure)

    threading.Thread(target=run, name="lattice-call", daemon=True).start()
    while True:
        try:
            failure = ended.get(timeout=LONGEST_SLEEP_SECONDS)
        except queue.Empty:
            continue
        if failure is None:
            return results.pop()
        raise failure
