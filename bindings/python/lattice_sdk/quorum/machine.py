"""What a quorum replicates, and how the library reaches it."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, Protocol, runtime_checkable

from .._callbacks import Inbox
from .._ffi import CData, Struct, ffi, lib
from ..errors import LatticeStateError
from ..state import State
from .requests import Outcome, plain_outcome


class Refusal(LatticeStateError):
    """Raised by a machine's `apply`, before it changes anything, and then to the proposer."""


@runtime_checkable
class Machine(Protocol):
    """The same commands must give the same state on every member.

    It may also have `check(command)`, which keeps a command out of the log by raising.
    """

    def apply(self, command: bytes, /) -> Any:
        """The proposer gets the result, or a Refusal. Any other exception stops the member."""

    def save(self) -> bytes: ...

    def restore(self, saved: bytes, /) -> object:
        """Replaces the whole state."""


class StateLink:
    """The library applies commands to a State by itself."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.options = {"state": state._lend()}

    def hold(self) -> AbstractContextManager[object]:
        return self._state._use()

    def check(self, command: bytes) -> None:
        pass

    def outcome(self, verdict: CData) -> Outcome:
        return plain_outcome(verdict, verdict.result)

    def tell_changes(self) -> None:
        self._state._tell_changes()

    def release(self) -> None:
        self._state._take_back()


class MachineLink:
    """The library calls back into Python. What is raised there goes to the inbox."""

    def __init__(self, machine: Machine, inbox: Inbox) -> None:
        if isinstance(machine, type) or not isinstance(machine, Machine):
            raise TypeError(
                f"{machine!r} is neither a State nor an object with apply, save and restore"
            )
        self._machine = machine
        self._latest: Outcome = (None, None)
        types = dict(ffi.typeof("lattice_machine").fields)
        calls: dict[str, Any] = {"apply": self._apply, "save": self._save, "restore": self._restore}
        callbacks = {
            name: inbox.callback(types[name].type, function, error=lib.LATTICE_ERR_STATE)
            for name, function in calls.items()
        }
        self.options = {"machine": Struct("lattice_machine", **callbacks)}

    def hold(self) -> AbstractContextManager[object]:
        return nullcontext()

    def check(self, command: bytes) -> None:
        if check := getattr(self._machine, "check", None):
            check(command)

    def outcome(self, verdict: CData) -> Outcome:
        """A command's verdict comes straight after its `apply`, so results need no encoding."""
        return plain_outcome(verdict) if verdict.refusal.status else self._latest

    def tell_changes(self) -> None:
        pass

    def release(self) -> None:
        self._latest = (None, None)

    def _apply(self, command: CData, *_: CData) -> Any:
        try:
            self._latest = self._machine.apply(ffi.buffer(command.data, command.size)[:]), None
        except Refusal as refusal:
            self._latest = None, refusal
        return lib.LATTICE_OK

    def _save(self, data: CData, size: CData, *_: CData) -> Any:
        saved = self._machine.save()
        if not isinstance(saved, bytes | bytearray):
            raise TypeError(f"save() must return bytes, not {type(saved).__name__}")
        if not (copy := _malloc()(len(saved) + 1)):
            raise MemoryError
        ffi.memmove(copy, saved, len(saved))
        data[0], size[0] = copy, len(saved)
        return lib.LATTICE_OK

    def _restore(self, data: CData, size: int, *_: CData) -> Any:
        self._machine.restore(ffi.buffer(data, size)[:])
        return lib.LATTICE_OK


@cache
def _malloc() -> Any:
    import ctypes

    address = ctypes.cast(ctypes.CDLL(None).malloc, ctypes.c_void_p).value
    return ffi.cast("void *(*)(size_t)", address)
