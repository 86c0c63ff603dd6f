"""Lets the caller put off an automatic quarantine."""

from collections.abc import Callable
from typing import TypeAlias

from .._callbacks import Inbox
from .._ffi import CData, ffi, from_c, to_c

Gate: TypeAlias = Callable[[str, str], str | None]
"""Takes a node and a UUID. Gives None to let it happen, or why it must await approval."""


class Gatekeeper:
    """Keeps what the library needs of a gate alive, and what the gate raises."""

    def __init__(self, gate: Gate) -> None:
        self.inbox = Inbox()
        self.is_asking = False
        self._gate = gate
        self._reason = self._failed = ffi.new("char[]", b"the gate has failed")
        self.callback = self.inbox.callback("lattice_trust_gate_fn", self._ask, error=self._failed)

    def _ask(self, node: CData, uuid: CData, _userdata: CData) -> CData:
        self.is_asking = True
        try:
            reason = self._gate(from_c(node), from_c(uuid))
        finally:
            self.is_asking = False
        if reason is None:
            return ffi.NULL
        self._reason = ffi.new("char[]", to_c(reason))
        return self._reason
