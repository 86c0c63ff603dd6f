"""Carries what the library tells a callback, and what a callback raises, past the C frames."""

from collections import deque
from collections.abc import Callable
from typing import Any

from ._ffi import CData, ffi


class Inbox:
    """What the library said in a call. Users hear of it afterwards, and so may call anything."""

    def __init__(self) -> None:
        self._messages: deque[tuple[str, tuple[Any, ...]]] = deque()
        self._callbacks: list[CData] = []
        self._failure: BaseException | None = None

    def callback(self, ctype: str, function: Callable[..., object], **error: CData) -> CData:
        """Lives as long as the inbox. `error` is what the library gets if `function` raises."""
        self._callbacks.append(ffi.callback(ctype, function, onerror=self._keep_failure, **error))
        return self._callbacks[-1]

    def put(self, name: str, *arguments: object) -> None:
        self._messages.append((name, arguments))

    @property
    def is_empty(self) -> bool:
        return not self._messages

    def take_failure(self) -> BaseException | None:
        failure, self._failure = self._failure, None
        return failure

    def raise_failure(self) -> None:
        if (failure := self.take_failure()) is not None:
            raise failure

    def deliver(self, **receivers: Callable[..., object] | None) -> None:
        """Delivers every message, and then raises the first exception that a receiver raised."""
        first: Exception | None = None
        while True:
            try:
                name, arguments = self._messages.popleft()
            except IndexError:
                break
            try:
                if receiver := receivers[name]:
                    receiver(*arguments)
            except Exception as failure:
                first = first or failure
        self.raise_failure()
        if first is not None:
            raise first

    def _keep_failure(self, _kind: object, failure: BaseException, traceback: Any) -> None:
        if self._failure is None:
            self._failure = failure.with_traceback(traceback)
