"""Work that a monitor does off the workload's threads."""

import atexit
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from .._ffi import logger

Item = TypeVar("Item")
EXIT_SECONDS = 5.0
_IDLE_SECONDS = 5.0
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 8.0
_MOST_NOTICES = 100


class Backlog(Generic[Item]):
    """A bounded queue, with a thread while there is work. The child of a fork starts empty.

    `work` gets the oldest items, once `batch` of them wait or the first has for `delay` seconds.
    It returns how many it is done with; after 0 it gets them again, with a growing pause.
    """

    def __init__(
        self,
        name: str,
        work: Callable[[list[Item]], int],
        *,
        capacity: int,
        batch: int = 1,
        delay: float = 0,
    ) -> None:
        self._name = name
        self._work = work
        self._capacity = capacity
        self._batch = batch
        self._delay = delay
        self._reset()
        _backlogs[self] = None

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._items: deque[Item] = deque()
        self._thread: threading.Thread | None = None
        self._due = 0.0
        self._pause = 0.0
        self._accepted = 0
        self._hurried = 0
        self._closed = False

    def __len__(self) -> int:
        return len(self._items)

    @property
    def has_room(self) -> bool:
        return len(self._items) < self._capacity and not self._closed

    def offer(self, item: Item) -> bool:
        """False if there is no room."""
        with self._changed:
            if not self.has_room:
                return False
            if not self._items:
                self._due = time.monotonic() + self._delay
            self._items.append(item)
            self._accepted += 1
            self._wake()
            return True

    def flush(self, seconds: float) -> bool:
        """Waits until all that has been offered so far is done, and says whether it is."""
        deadline = time.monotonic() + seconds
        with self._changed:
            wanted = self._hurried = self._accepted
            if not self._items:
                return True
            if self._thread is threading.current_thread():
                return False
            self._due = self._pause = 0
            if self._wake():
                return self._changed.wait_for(lambda: self._finished() >= wanted, seconds)
            self._thread = threading.current_thread()
        self._run(deadline)
        return self._finished() >= wanted

    def close(self, seconds: float) -> int:
        """Flushes, and returns how many items it then gave up on."""
        self.flush(seconds)
        with self._changed:
            self._closed = True
            abandoned = len(self._items)
            self._items.clear()
            self._changed.notify_all()
            return abandoned

    def _finished(self) -> int:
        return self._accepted - len(self._items)

    def _wake(self) -> bool:
        self._changed.notify_all()
        if not self._thread:
            thread = threading.Thread(target=self._run, name=self._name, daemon=True)
            # There are no new threads while the interpreter ends, or past a limit.
            with suppress(RuntimeError):
                thread.start()
                self._thread = thread
                _flush_when_worker_process_ends()
        return self._thread is not None

    def _run(self, deadline: float | None = None) -> None:
        while items := self._await_items(deadline):
            try:
                done = self._work(items)
            except BaseException:
                logger.exception("%s failed", self._name)
                done = 1
            del items
            with self._changed:
                for _ in range(min(done, len(self._items))):
                    self._items.popleft()
                longer = min(self._pause * 2 or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
                self._pause = 0 if done else longer
                self._due = time.monotonic() + self._pause
                self._changed.notify_all()

    def _await_items(self, deadline: float | None) -> list[Item]:
        """Empty when the thread should end. With a deadline, that is the flushing caller's."""
        with self._changed:
            if deadline is None:
                self._changed.wait_for(lambda: self._items or self._closed, _IDLE_SECONDS)
            while self._items and (deadline is None or max(self._due, time.monotonic()) < deadline):
                is_ripe = len(self._items) >= self._batch or self._finished() < self._hurried
                wait = self._due - time.monotonic()
                if wait <= 0 or (is_ripe and not self._pause):
                    return [self._items[i] for i in range(min(self._batch, len(self._items)))]
                self._changed.wait(wait)
            self._thread = None
            return []


class Notices:
    """Warns of each thing once, since a workload may repeat it thousands of times a second."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def warn(self, text: str) -> None:
        if text not in self._said and len(self._said) < _MOST_NOTICES:
            self._said.add(text)
            with suppress(Exception):
                logger.warning("%s", text)


# In the order that they were made.
_backlogs: "weakref.WeakKeyDictionary[Backlog[Any], None]" = weakref.WeakKeyDictionary()
_finalized_pids: set[int] = set()


def _flush_all() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    # One may feed another: the later ones feed the earlier, as a rule.
    for backlog in [*reversed(list(_backlogs)), *_backlogs]:
        backlog.flush(max(deadline - time.monotonic(), 0))
    for backlog in list(_backlogs):
        if abandoned := backlog.close(0):
            logger.warning("%s gave up on %d at exit", backlog._name, abandoned)


def _flush_when_worker_process_ends() -> None:
    """A process that multiprocessing forks ends without running what atexit holds."""
    util = sys.modules.get("multiprocessing.util")
    if util and util.process.parent_process() and os.getpid() not in _finalized_pids:
        _finalized_pids.add(os.getpid())
        util.Finalize(None, _flush_all, exitpriority=0)


def _reset_all() -> None:
    for backlog in _backlogs:
        backlog._reset()


atexit.register(_flush_all)
os.register_at_fork(after_in_child=_reset_all)
