"""Hands results from the connection's thread to a caller's thread or event loop."""

import asyncio
import contextlib
import copy
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from .._waiting import LONGEST_SLEEP_SECONDS
from .twin import is_blocking

_Item = TypeVar("_Item")


class EndedError(Exception):
    """Nothing more will come."""


class OverdueError(Exception):
    """Nothing came before the deadline."""


class Mailbox(Generic[_Item]):
    """It holds no lock, so Ctrl-C, cancellation and finalizers are safe at any point."""

    def __init__(self) -> None:
        self.items: deque[_Item] = deque()
        self._ending: BaseException | None = None
        self._waiters: set[Callable[[], None]] = set()

    @property
    def has_ended(self) -> bool:
        return self._ending is not None

    def put(self, item: _Item) -> None:
        self.items.append(item)
        self.notify()

    def end(self, failure: BaseException | None = None) -> None:
        """The first ending stands. It is raised after the items."""
        self._ending = self._ending or failure or EndedError()
        self.notify()

    async def take(self, deadline: float | None = None) -> _Item:
        """`deadline` is a time of time.monotonic()."""
        if self.items and not is_blocking():
            await asyncio.sleep(0)  # A stream that never runs dry must not starve the loop.
        while True:
            ending = self._ending
            with contextlib.suppress(IndexError):
                return self.items.popleft()
            if ending:
                # Kept with a traceback, it would keep the caller's frames and their streams.
                raise copy.copy(ending)
            seconds = None if deadline is None else deadline - time.monotonic()
            if seconds is not None and seconds <= 0:
                raise OverdueError
            if is_blocking():
                self._block(seconds)
            else:
                await self._suspend(seconds)

    def forget_waiters(self) -> None:
        self._waiters.clear()

    def notify(self) -> None:
        for waiter in self._waiters.copy():
            waiter()

    def _block(self, seconds: float | None) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        longest = LONGEST_SLEEP_SECONDS if is_main else threading.TIMEOUT_MAX / 2
        bell: queue.SimpleQueue[None] = queue.SimpleQueue()

        def ring() -> None:
            bell.put(None)

        try:
            self._waiters.add(ring)
            if not self.items and not self._ending:
                with contextlib.suppress(queue.Empty):
                    bell.get(timeout=min(seconds or longest, longest))
        finally:
            self._waiters.discard(ring)

    async def _suspend(self, seconds: float | None) -> None:
        loop, bell = asyncio.get_running_loop(), asyncio.Event()

        def ring() -> None:
            self._waiters.discard(ring)
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(bell.set)

        timer = None if seconds is None else loop.call_later(seconds, bell.set)
        try:
            self._waiters.add(ring)
            if not self.items and not self._ending:
                await bell.wait()
        finally:
            self._waiters.discard(ring)
            if timer:
                timer.cancel()
