"""Pairs the library's verdicts with the futures that wait for them."""

import itertools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeAlias

from .._callbacks import Inbox
from .._ffi import CData, call, error_from_c, ffi

Outcome: TypeAlias = tuple[Any, BaseException | None]
ReadVerdict: TypeAlias = Callable[[CData], Outcome]


class Verdict(Future[Any]):
    """Waits look at `has_come`. Ctrl-C in done() can leave a lock held, and so block the member."""

    has_come = False


class Requests:
    """Outlives its Quorum, since freeing that gives verdicts: `failure`, if that is why."""

    def __init__(self, inbox: Inbox) -> None:
        self.failure: BaseException | None = None
        self._inbox = inbox
        self._numbers = itertools.count(1)
        self._waiting: dict[int, tuple[Verdict, ReadVerdict]] = {}
        self._on_verdict = inbox.callback("lattice_verdict_fn", self._take_verdict)

    def make(self, read: ReadVerdict, function: Callable[..., int], *inputs: object) -> Verdict:
        number, future = next(self._numbers), Verdict()
        # What is proposed cannot be taken back.
        future.set_running_or_notify_cancel()
        self._waiting[number] = future, read
        try:
            call(function, *inputs, self._on_verdict, ffi.cast("void *", number))
        except Exception:
            del self._waiting[number]
            raise
        return future

    def give_up(self) -> None:
        """On those whose callback Ctrl-C cut short."""
        while self._waiting:
            future, _ = self._waiting.popitem()[1]
            self._inbox.put("verdict", future, None, self.failure or KeyboardInterrupt())

    def _take_verdict(self, verdict: CData, number: CData) -> None:
        key = int(ffi.cast("uintptr_t", number))
        future, read = self._waiting[key]
        result, refusal = read(verdict)
        self._inbox.put("verdict", future, result, refusal and (self.failure or refusal))
        del self._waiting[key]


def plain_outcome(verdict: CData, result: object = None) -> Outcome:
    return (None, error_from_c(verdict.refusal)) if verdict.refusal.status else (result, None)


def settle(future: Verdict, result: object, failure: BaseException | None) -> None:
    if future.has_come:
        return  # Ctrl-C came between its verdict and its removal from those that wait.
    if failure is None:
        future.set_result(result)
    else:
        future.set_exception(failure)
    future.has_come = True
