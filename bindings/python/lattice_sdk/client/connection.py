"""One C client, and the only thread that touches it, which lives while a call is open."""

import contextlib
import logging
import os
import select
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from .._ffi import CData, Struct, call, call_for, ffi, from_c, lib, logger
from ..errors import LatticeStateError
from .mailbox import EndedError, Mailbox, OverdueError

_Item = TypeVar("_Item")
# The library cannot abandon the look-up of a host's name.
_CLOSE_PATIENCE_SECONDS = 2
# Any more wait their turn, since a server limits a user's open calls.
_MOST_BRIEF_CALLS = 200
_listeners = threading.local()
_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def _log(level: int, message: CData, _userdata: CData) -> None:
    kept: list[str] | None = getattr(_listeners, "warnings", None)
    if kept is None:
        logger.log(level * logging.DEBUG, "%s", from_c(message))
    else:
        kept.append(from_c(message))


_LOG_CALLBACK = ffi.callback("lattice_log_fn", _log)


@contextlib.contextmanager
def library_warnings() -> Iterator[list[str]]:
    """Collects what a client logs on this thread."""
    _listeners.warnings = []
    try:
        yield _listeners.warnings
    finally:
        del _listeners.warnings


def when_collected(owner: object, release: Callable[..., None], *arguments: object) -> Any:
    """A finalizer that does not run at exit, when another thread may still be in a call."""
    finalizer: Any = weakref.finalize(owner, release, *arguments)
    finalizer.atexit = False
    return finalizer


class Operation(Generic[_Item]):
    """Something that the connection drives. The methods but `take` and `stop` run on its thread."""

    is_brief = False

    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        self.mailbox: Mailbox[_Item] = Mailbox()
        self.pointer: CData = None

    def open(self, client: CData) -> None:
        raise NotImplementedError

    def advance(self) -> None:
        """Moves results to the mailbox, but only an empty one, so that a slow reader is felt."""

    def free(self) -> None:
        pass

    def own_loop(self) -> tuple[int, int] | None:
        """A descriptor and a timeout in ms, if it has a loop of its own to be advanced for."""
        return None

    async def take(self, deadline: float | None = None) -> _Item:
        self.connection.check_thread()
        item = await self.mailbox.take(deadline)
        if not self.mailbox.items and not self.mailbox.has_ended:
            self.connection.act(self, self.advance)
        return item

    def stop(self) -> None:
        """Safe in a finalizer."""
        if not self.mailbox.has_ended:
            self.connection.act(self, self.mailbox.end)


class _Errand(Operation[_Item]):
    def __init__(self, connection: "Connection", work: Callable[[CData], _Item]) -> None:
        super().__init__(connection)
        self._work = work

    def open(self, client: CData) -> None:
        self.mailbox.put(self._work(client))
        self.mailbox.end()


class _Native:
    """The C client, and the descriptor that wakes its thread."""

    def __init__(self, options: Mapping[str, object]) -> None:
        given = Struct("lattice_client_options", log=_LOG_CALLBACK, **options)
        self.bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        try:
            self.client = call_for("lattice_client *", lib.lattice_client_new, given.pointer)
        except BaseException:
            os.close(self.bell)
            raise
        self.free = when_collected(self, self._free, self.client, self.bell)

    @staticmethod
    def _free(client: CData, bell: int) -> None:
        lib.lattice_client_free(client)
        os.close(bell)


class Connection:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self.is_closed = False
        self.timeout: float = options["timeout_ms"] / 1000
        self._options = options
        self._reset()
        self._native: _Native | None = _Native(options)
        self.endpoint = from_c(lib.lattice_client_get_setting(self._native.client, b"api_url"))
        _connections.add(self)

    def _reset(self) -> None:
        # Reentrant, since a stream's finalizer can run at any point.
        self._lock = threading.RLock()
        self._inbox: deque[tuple[Operation[Any], Callable[[], None] | None]] = deque()
        self._open: set[Operation[Any]] = set()
        self._by_pointer: dict[CData, Operation[Any]] = {}
        self._with_loops: set[Operation[Any]] = set()
        self._brief: set[Operation[Any]] = set()
        self._queued: deque[Operation[Any]] = deque()
        self._is_starting = False
        self._thread: threading.Thread | None = None
        self._driver: int | None = None
        self._finished: Mailbox[None] = Mailbox()

    def start(self, operation: Operation[Any]) -> None:
        self.check_thread()
        with self._lock:
            if self.is_closed:
                raise _closed()
            if not self._native:
                self._native = _Native(self._options)
            self._inbox.append((operation, None))
            self._wake()

    def act(self, operation: Operation[Any], action: Callable[[], None]) -> None:
        """Has the thread do `action`, if the operation is still open by then."""
        with self._lock:
            if not operation.mailbox.has_ended:
                self._inbox.append((operation, action))
                self._wake()

    async def run(self, work: Callable[[CData], _Item]) -> _Item:
        """What `work` makes of the C client."""
        errand = _Errand(self, work)
        self.start(errand)
        return await errand.take()

    async def pause(self, seconds: float) -> None:
        with contextlib.suppress(OverdueError):
            await Mailbox().take(time.monotonic() + seconds)

    def check_thread(self) -> None:
        if threading.get_ident() == self._driver:
            raise LatticeStateError(
                "the client's own thread cannot wait for a call",
                "Do not use the client in a log handler or a finalizer.",
            )

    async def close(self) -> None:
        with self._lock:
            self.is_closed = True
            is_driven = self._driver is not None or bool(self._inbox)
            if is_driven:
                self._wake()
            else:
                self._release()
        if threading.get_ident() == self._driver:
            return
        try:
            await self._finished.take(time.monotonic() + _CLOSE_PATIENCE_SECONDS)
        except OverdueError:
            return
        except EndedError:
            if self._thread:
                self._thread.join()

    def _release(self) -> None:
        native, self._native = self._native, None
        if native:
            native.free()
        self._finished.end()

    def _wake(self) -> None:
        """With the lock held."""
        if self._driver is not None and self._native:
            os.eventfd_write(self._native.bell, 1)
        elif self._driver is None and not self._is_starting:
            threading.Thread(target=self._drive, name="lattice-client", daemon=True).start()
            self._is_starting = True

    def _drive(self) -> None:
        with self._lock:
            native, self._is_starting = self._native, False
            # After Ctrl-C in the midst of a start, there can be two.
            if self._driver is not None or not native:
                return
            self._driver = threading.get_ident()
            earlier, self._thread = self._thread, threading.current_thread()
        if earlier:
            earlier.join()
        while True:
            timeout_ms = self._turn(native)
            with self._lock:
                if self._inbox or self._may_admit() or (self.is_closed and self._open):
                    continue
                if self.is_closed:
                    self._native = None
                    break
                if not self._open and timeout_ms != 0:
                    self._driver = None
                    return
            self._poll(native, timeout_ms)
        native.free()
        self._driver = None
        self._finished.end()

    def _turn(self, native: _Native) -> int:
        for _ in range(len(self._inbox)):
            operation, action = self._inbox.popleft()
            if action is None:
                self._open.add(operation)
                if operation.is_brief:
                    self._queued.append(operation)
                else:
                    self._begin(operation, native.client)
            elif operation in self._open:
                self._attempt(operation, action)
        while self._may_admit():
            if (operation := self._queued.popleft()) in self._open and not self.is_closed:
                self._brief.add(operation)
                self._begin(operation, native.client)
        for operation in [*self._with_loops]:
            self._attempt(operation, operation.advance)
        try:
            if self.is_closed:
                raise _closed()
            call(lib.lattice_client_process, native.client)
        except Exception as failure:
            for operation in [*self._open]:
                self._finish(operation, failure)
            # The servers are told, since a forked child may keep the sockets open.
            lib.lattice_client_process(native.client, ffi.NULL)
        while pointer := lib.lattice_client_next_news(native.client):
            operation = self._by_pointer[pointer]
            self._attempt(operation, operation.advance)
        return int(lib.lattice_client_get_timeout_ms(native.client))

    def _poll(self, native: _Native, timeout_ms: int) -> None:
        loops = [(native.bell, -1), (lib.lattice_client_get_fd(native.client), timeout_ms)]
        loops += filter(None, (operation.own_loop() for operation in self._with_loops))
        poller = select.poll()
        for descriptor, _ in loops:
            poller.register(descriptor, select.POLLIN)
        ready = poller.poll(min((ms for _, ms in loops if ms >= 0), default=None))
        if any(descriptor == native.bell for descriptor, _ in ready):
            os.eventfd_read(native.bell)

    def _may_admit(self) -> bool:
        return bool(self._queued) and len(self._brief) < _MOST_BRIEF_CALLS

    def _begin(self, operation: Operation[Any], client: CData) -> None:
        self._attempt(operation, lambda: operation.open(client))
        if operation in self._open:
            self._by_pointer[operation.pointer] = operation
            if operation.own_loop():
                self._with_loops.add(operation)

    def _attempt(self, operation: Operation[Any], action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as failure:
            self._finish(operation, failure)
        else:
            if operation.mailbox.has_ended:
                self._finish(operation, None)

    def _finish(self, operation: Operation[Any], failure: Exception | None) -> None:
        self._open.discard(operation)
        self._brief.discard(operation)
        self._with_loops.discard(operation)
        self._by_pointer.pop(operation.pointer, None)
        operation.mailbox.end(failure and failure.with_traceback(None))
        operation.free()

    def _leave_to_parent(self) -> None:
        """The sockets and the poller are shared with the parent, which freeing would disturb."""
        if self._native:
            self._native.free.detach()
        self._native = None
        inherited = [*self._open, *(operation for operation, _ in self._inbox)]
        self._reset()
        if self.is_closed:
            self._finished.end()
        failure = LatticeStateError("the call belongs to the parent process", "Make it again.")
        for operation in inherited:
            operation.mailbox.forget_waiters()
            operation.mailbox.end(failure)


def _closed() -> LatticeStateError:
    return LatticeStateError("the client is closed", "Make another.")


def _after_fork() -> None:
    for connection in [*_connections]:
        connection._leave_to_parent()


os.register_at_fork(after_in_child=_after_fork)
