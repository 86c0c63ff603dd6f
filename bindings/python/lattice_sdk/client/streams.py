"""Calls in progress, and the iterators over what they give."""

import functools
import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from .._ffi import CData, call_for, ffi, lib, to_c
from ..errors import LatticeTimeoutError
from ..units import Duration, to_milliseconds
from .codec import Json, dumps
from .connection import Connection, Operation, when_collected
from .mailbox import EndedError, OverdueError
from .twin import finish

_P = ParamSpec("_P")
_Item = TypeVar("_Item")


def deadline_after(timeout: Duration | None) -> float | None:
    return None if timeout is None else time.monotonic() + to_milliseconds(timeout) / 1000


class Call(Operation[bytes]):
    def __init__(
        self, connection: Connection, method: str, request: Mapping[str, Any], flags: int = 0
    ) -> None:
        super().__init__(connection)
        self.is_brief = not flags & lib.LATTICE_CALL_STREAM
        self._arguments = to_c(method), to_c(dumps(request)), flags

    def open(self, client: CData) -> None:
        self.pointer = call_for("lattice_call *", lib.lattice_call_new, client, *self._arguments)
        self._arguments = b"", b"", 0

    def advance(self) -> None:
        if self.mailbox.items:
            return
        replies = []
        try:
            while reply := call_for("char *", lib.lattice_call_next_reply, self.pointer):
                replies.append(ffi.string(reply))
        finally:
            self.mailbox.items.extend(replies)
        if lib.lattice_call_is_over(self.pointer):
            self.mailbox.end()
        elif replies:
            self.mailbox.notify()

    def free(self) -> None:
        lib.lattice_call_free(self.pointer or ffi.NULL)

    async def reply(self, deadline: float | None = None) -> Json:
        reply: Json = json.loads(await self.take(deadline))
        return reply


class Stream(Generic[_Item]):
    """An async iterator. Its call ends when it is closed, dropped, or cancelled while it waits."""

    def __init__(self, call: Call, read: Callable[[Json | None], Iterable[_Item]]) -> None:
        """`read` turns a reply, and None at the end, into items."""
        self._call = call
        self._read = read
        self._items: deque[_Item] = deque()
        self._is_over = False
        self._stop = when_collected(self, call.stop)
        try:
            call.connection.start(call)
        except BaseException:
            self.close()
            raise

    async def next(self, timeout: Duration | None = None) -> _Item | None:
        """None at the end. After a LatticeTimeoutError the stream goes on."""
        try:
            return await self._next(deadline_after(timeout))
        except OverdueError:
            raise LatticeTimeoutError("nothing came in the time allowed", "Ask again.") from None

    async def _next(self, deadline: float | None) -> _Item | None:
        try:
            while not self._items and not self._is_over:
                self._items.extend(self._read(await self._call.reply(deadline)))
        except EndedError:
            self._items.extend(() if self._is_over else self._read(None))
            self._is_over = True
        except OverdueError:
            raise
        except BaseException:
            self.close()
            raise
        try:
            return self._items.popleft()
        except IndexError:
            return None

    def close(self) -> None:
        """From any thread. An iteration that waits then ends."""
        self._is_over = True
        self._items.clear()
        self._stop()

    async def aclose(self) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Item:
        item = await self._next(None)
        if item is None:
            raise StopAsyncIteration
        return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class BlockingStream(Generic[_Item]):
    """An iterator. Its call ends when it is closed, dropped, or interrupted while it waits."""

    def __init__(self, twin: Stream[_Item]) -> None:
        self._twin = twin

    def next(self, timeout: Duration | None = None) -> _Item | None:
        """None at the end. After a LatticeTimeoutError the stream goes on."""
        return finish(self._twin.next(timeout))

    def close(self) -> None:
        """From any thread. An iteration that waits then ends."""
        self._twin.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Item:
        item = self.next()
        if item is None:
            raise StopIteration
        return item

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def blocking_stream(
    method: Callable[Concatenate[Any, _P], Stream[_Item]],
) -> Callable[Concatenate[Any, _P], BlockingStream[_Item]]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: _P.args, **keywords: _P.kwargs) -> BlockingStream[_Item]:
        return BlockingStream(method(self._twin, *arguments, **keywords))

    return call
