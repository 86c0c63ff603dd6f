"""Follows all the jobs of an Executor from one thread."""

import asyncio
import atexit
import contextlib
import itertools
import os
import shutil
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._ffi import logger
from .._waiting import short_sleeps
from ..client import BlockingClient
from ..errors import (
    LatticeError,
    LatticeLimitError,
    LatticeNotFoundError,
    LatticeStateError,
    LatticeTimeoutError,
    LatticeUnavailableError,
    error_for,
)
from .exchange import Parcel
from .future import JobFuture

_ENDED = ("Completed", "Failed", "Cancelled")
_ASKED_ONE_BY_ONE = 4
_CANCELLED_AT_ONCE = 256
_SHORTEST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 1.0
_EXIT_SECONDS = 10.0


class Tracker:
    """Its thread runs only while there are jobs, and the interpreter waits for it."""

    def __init__(self, client: BlockingClient, directory: Path, patience_seconds: float) -> None:
        self.client = client
        self._directory = directory
        self._patience_seconds = patience_seconds
        self._owner = os.getpid()
        self._numbers = itertools.count(1)
        self._ended_since_ms = 0
        self._changed = threading.Condition()
        self._futures: OrderedDict[int, JobFuture[Any]] = OrderedDict()
        self._to_cancel: list[int] = []
        self._submitting = 0
        self._is_closed = False
        self._cancels_waiting = False
        self._news_time = 0.0
        self._thread: threading.Thread | None = None
        atexit.register(self._abandon)

    @contextlib.contextmanager
    def submitting(self) -> Iterator[Parcel]:
        if os.getpid() != self._owner:
            raise RuntimeError("a forked child cannot use its parent's Executor")
        parcel = Parcel(self._directory / str(next(self._numbers)))
        with self._changed:
            if self._is_closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._submitting += 1
        try:
            yield parcel
        except BaseException:
            parcel.remove()  # If its job was accepted after all, that now cannot start.
            raise
        finally:
            with self._changed:
                self._submitting -= 1
                self._finish_if_idle()

    def add(self, job_id: int, future: JobFuture[Any]) -> None:
        with self._changed:
            self._futures[job_id] = future
            self._news_time = time.monotonic()
            if not self._thread:
                thread = threading.Thread(target=self._run, name="lattice-executor", daemon=False)
                thread.start()
                self._thread = thread

    def cancel_job(self, future: JobFuture[Any]) -> None:
        with self._changed:
            if future.job_id:
                self._to_cancel.append(future.job_id)
                self._changed.notify_all()

    def cancel_waiting(self) -> None:
        """Left to the thread, which first asks again which jobs run."""
        with self._changed:
            self._cancels_waiting = True
            self._changed.notify_all()

    def cancel_futures(self, *, also_running: bool = True) -> None:
        with self._changed:
            futures = [*self._futures.values()]
        for future in reversed(futures):  # Else each would start in the place of the one before.
            if also_running or not future.running():
                future.cancel()

    def close(self) -> None:
        if os.getpid() == self._owner:
            with self._changed:
                self._is_closed = True
                self._finish_if_idle()

    def wait(self, timeout: float | None = None) -> None:
        if os.getpid() == self._owner and threading.current_thread() is not self._thread:
            with self._changed:
                for seconds in short_sleeps(timeout):
                    if self._changed.wait_for(self._is_idle, seconds):
                        return

    def _is_idle(self) -> bool:
        return not self._thread and not self._submitting

    def _finish_if_idle(self) -> None:
        if self._is_closed and self._is_idle():
            shutil.rmtree(self._directory, ignore_errors=True)
            atexit.unregister(self._abandon)
            self._changed.notify_all()

    def _abandon(self) -> None:
        """At exit. Jobs are left only if Ctrl-C ended the wait for them."""
        if os.getpid() == self._owner:
            self.close()
            self.cancel_futures()
            self.wait(_EXIT_SECONDS)
            shutil.rmtree(self._directory, ignore_errors=True)

    def _run(self) -> None:
        answer_time = time.monotonic()
        while True:
            began = time.monotonic()
            try:
                self._look()
                answer_time = time.monotonic()
            # The limit is on the open calls of all of the user's programs.
            except (LatticeUnavailableError, LatticeTimeoutError, LatticeLimitError) as error:
                if time.monotonic() - answer_time >= self._patience_seconds:
                    self._give_up(error)
            except BaseException as error:
                self._give_up(error)
            with self._changed:
                if not self._futures:
                    self._thread, self._ended_since_ms = None, 0
                    self._finish_if_idle()
                    return
                # Seldom when little happens, or when looking is costly.
                now = time.monotonic()
                pause = max((now - self._news_time) / 10, now - began, _SHORTEST_PAUSE_SECONDS)
                if not self._to_cancel or answer_time < began:
                    self._changed.wait(min(pause, _LONGEST_PAUSE_SECONDS))

    def _look(self) -> None:
        if self._cancels_waiting and not self._submitting:
            self._list(["Running"])
            self.cancel_futures(also_running=False)
            self._cancels_waiting = False
        while batch := self._to_cancel[:_CANCELLED_AT_ONCE]:
            asyncio.run(self._cancel_jobs(batch))
            del self._to_cancel[: len(batch)]
            self._news_time = time.monotonic()

        # Taking turns, these also find any job whose end fell between two listings.
        with self._changed:
            turn = [*itertools.islice(self._futures, _ASKED_ONE_BY_ONE)]
            for job_id in turn:
                self._futures.move_to_end(job_id)
        for job_id in turn:
            try:
                job = self.client.call("GetAllocation", {"id": job_id})
            except LatticeNotFoundError as error:
                self._take(job_id)._fail(error)
                continue
            self._ended_since_ms = self._ended_since_ms or job["submit_time_ms"]
            self._note(job)
        if len(self._futures) > _ASKED_ONE_BY_ONE:
            self._list(["Running", "Suspended", *_ENDED])

    async def _cancel_jobs(self, job_ids: list[int]) -> None:
        """Side by side, so that they share a commit."""

        async def cancel(job_id: int) -> None:
            with contextlib.suppress(LatticeStateError, LatticeNotFoundError):  # It has ended.
                await self.client._twin.call("Cancel", {"id": job_id})

        await asyncio.gather(*map(cancel, job_ids))

    def _list(self, states: list[str]) -> None:
        """Costs as much as runs or has just ended, however many jobs wait."""
        request = {"mine": True, "state": states, "since_time_ms": self._ended_since_ms}
        while True:
            page = self.client.call("ListAllocations", request)
            for job in page["allocations"]:
                self._ended_since_ms = max(self._ended_since_ms, job["end_time_ms"])
                self._note(job)
            if not page["next_page_token"]:
                return
            request["page_token"] = page["next_page_token"]

    def _note(self, job: dict[str, Any]) -> None:
        if not (future := self._futures.get(job["id"])):
            return
        future._is_running = job["state"] in ("Running", "Checkpointing")
        if job["state"] in _ENDED:
            try:
                self._take(job["id"])._end(job)
            except BaseException as error:
                if future.done():
                    logger.exception("cannot finish with job %d", job["id"])
                future._fail(error)

    def _take(self, job_id: int) -> JobFuture[Any]:
        with self._changed:
            self._news_time = time.monotonic()
            return self._futures.pop(job_id)

    def _give_up(self, cause: BaseException) -> None:
        with self._changed:
            futures, self._futures = self._futures, OrderedDict()
            self._to_cancel.clear()
        known = cause if isinstance(cause, LatticeError) else LatticeError(repr(cause))
        for job_id, future in futures.items():
            message = f"job {job_id} can no longer be followed: {known.message}"
            error = error_for(known.status, message, "If the cluster is up, the job may still run.")
            error.__cause__ = cause
            with contextlib.suppress(BaseException):  # From a callback, which must not end this.
                future._fail(error)
