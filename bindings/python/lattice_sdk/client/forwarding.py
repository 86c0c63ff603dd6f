"""A local port that leads to a job's."""

import contextlib
from dataclasses import dataclass
from typing import TypedDict

from _lattice_native.api.messages import JobPort

from .._ffi import CData, Struct, call_for, ffi, from_c, lib
from .connection import Connection, Operation
from .mailbox import EndedError, Mailbox


class ForwardOptions(TypedDict, total=False):
    """Each means what the option of `lattice forward` does."""

    local_port: int
    """By default a free one."""
    node: str
    address: str
    anyone: bool


@dataclass(frozen=True, slots=True)
class Forward:
    """Where to connect on this host."""

    host: str
    port: int
    url: str
    """Such as "http://127.0.0.1:40123". It is https for a port that is exposed as that."""

    @property
    def address(self) -> tuple[str, int]:
        """As socket.create_connection() takes it."""
        return self.host, self.port


class Forwarding(Operation[Forward]):
    """The connection's thread moves the bytes, within the library."""

    def __init__(self, connection: Connection, target: JobPort, options: ForwardOptions) -> None:
        super().__init__(connection)
        for name in options.keys() - ForwardOptions.__annotations__.keys():
            raise TypeError(f"a forward has no option {name!r}")
        self._target = target
        self._freed: Mailbox[None] = Mailbox()
        self._is_listening = False
        self._options = Struct(
            "lattice_forward_options",
            port=str(target.port),
            node=options.get("node"),
            address=options.get("address"),
            local_port=options.get("local_port", 0),
            flags=lib.LATTICE_FORWARD_UNCHECKED
            | (lib.LATTICE_FORWARD_ANYONE if options.get("anyone") else 0),
        )

    async def start(self) -> Forward:
        self.connection.start(self)
        return await self.take()

    async def close(self) -> None:
        """Returns once the port is free."""
        is_open = self._is_listening and not self.mailbox.has_ended
        self.stop()
        if is_open:
            with contextlib.suppress(EndedError):
                await self._freed.take()

    def open(self, client: CData) -> None:
        new = lib.lattice_forward_new, client, self._target.id, self._options.pointer
        self.pointer = call_for("lattice_forward *", *new)
        self._is_listening = True
        host = from_c(lib.lattice_forward_get_host(self.pointer))
        port = lib.lattice_forward_get_port(self.pointer)
        scheme = "https" if self._target.protocol == "https" else "http"
        authority = from_c(lib.lattice_forward_get_address(self.pointer))
        self.mailbox.put(Forward(host, port, f"{scheme}://{authority}"))

    def free(self) -> None:
        lib.lattice_forward_free(self.pointer or ffi.NULL)
        self._freed.end()
