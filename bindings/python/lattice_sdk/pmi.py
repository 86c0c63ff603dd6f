"""A PMI-1 and PMI-2 server for a launcher of MPI programs."""

import operator
from collections.abc import Callable, Iterable
from enum import StrEnum, auto

from ._callbacks import Inbox
from ._enums import Codes
from ._ffi import CData, Handle, Struct, call_for, ffi, from_c, lib
from .errors import LatticeError, LatticeInvalidError, LatticeNotFoundError
from .units import Size, setting_bytes

__all__ = ["PmiServer", "RankState"]


class RankState(StrEnum):
    """A rank that exits while JOINED or IN_FENCE leaves the others waiting for ever."""

    SILENT = auto()
    JOINED = auto()
    IN_FENCE = auto()
    FINALIZED = auto()
    FAILED = auto()


_STATES = Codes(RankState, "LATTICE_PMI_RANK_")


class PmiServer(Handle):
    """Serves the ranks of one job on one node. It does no I/O.

    `ranks` is their number, if all are here, or else the node of each; this one is `node`.

    - `on_reply(rank, data)` writes to the rank's PMI_FD.
    - `on_fence(data)` joins the data of all nodes, in one order, and gives each `finish_fence` the
      whole. A job on one node needs none.
    - `on_abort(rank, exit_code, message)` ends the job.

    They may call any method, and what they raise comes out of the call that caused them.
    """

    def __init__(
        self,
        job_name: str,
        ranks: int | Iterable[int],
        *,
        on_reply: Callable[[int, bytes], object],
        on_abort: Callable[[int, int, str], object],
        on_fence: Callable[[bytes], object] | None = None,
        node: int = 0,
        limit: Size | None = None,
    ) -> None:
        nodes = list(ranks) if isinstance(ranks, Iterable) else None
        if nodes and not all(0 <= each < 2**32 for each in nodes):
            raise LatticeInvalidError("a rank's node is out of range", "Number them from 0.")
        if not (callable(on_reply) and callable(on_abort)):
            raise TypeError("on_reply and on_abort must be functions")
        inbox = self._inbox = Inbox()
        self._receivers = {"reply": on_reply, "fence": on_fence, "abort": on_abort}

        def reply(rank: int, data: CData, size: int, _userdata: CData) -> None:
            inbox.put("reply", rank, ffi.buffer(data, size)[:])

        def fence(data: CData, size: int, _userdata: CData) -> None:
            inbox.put("fence", ffi.buffer(data, size)[:])

        def abort(rank: int, exit_code: int, message: CData, _userdata: CData) -> None:
            inbox.put("abort", rank, exit_code, from_c(message))

        options = Struct(
            "lattice_pmi_options",
            job_name=job_name,
            rank_count=ranks if nodes is None else len(nodes),
            node=node,
            rank_nodes=None if nodes is None else ffi.new("uint32_t[]", nodes),
            limit_bytes=setting_bytes(limit),
            on_reply=inbox.callback("void(uint32_t, void *, size_t, void *)", reply),
            on_fence=on_fence and inbox.callback("void(void *, size_t, void *)", fence),
            on_abort=inbox.callback("void(uint32_t, int, char *, void *)", abort),
        )
        pointer = call_for("lattice_pmi *", lib.lattice_pmi_new, options.pointer)
        super().__init__(pointer, lib.lattice_pmi_free)
        self.node = node
        self.rank_count: int = options.pointer.rank_count
        self.local_ranks = [
            rank for rank in range(self.rank_count) if nodes is None or nodes[rank] == node
        ]

    def receive(self, rank: int, data: bytes) -> None:
        """Takes what the rank wrote, cut anywhere.

        Malformed input fails the rank and raises LatticeInvalidError. A request to spawn or to
        publish a name is refused, and raises with the status "unsupported" once the rest has been
        served. After LatticeLimitError, end the job.
        """
        whole, taken = ffi.from_buffer(data), ffi.new("size_t *")
        at, refusal = 0, None
        try:
            while True:
                try:
                    self._call(lib.lattice_pmi_receive, rank, whole + at, len(whole) - at, taken)
                    break
                except LatticeError as failure:
                    if failure.status != "unsupported":
                        raise
                    at, refusal = at + taken[0], refusal or failure
        finally:
            self._inbox.deliver(**self._receivers)
        if refusal:
            raise refusal

    def finish_fence(self, data: bytes) -> None:
        """Stores the data of all nodes, and lets the ranks go on."""
        whole = ffi.from_buffer(data)
        try:
            self._call(lib.lattice_pmi_finish_fence, whole, len(whole))
        finally:
            self._inbox.deliver(**self._receivers)

    def state(self, rank: int) -> RankState:
        with self._use() as pmi:
            is_known = 0 <= operator.index(rank) < self.rank_count
            if is_known and (code := lib.lattice_pmi_get_rank_state(pmi, rank)):
                return _STATES.from_c(code)
        raise LatticeNotFoundError(f"rank {rank} is not on node {self.node}", "See `local_ranks`.")

    def environment(self, rank: int, fd: int) -> dict[str, str]:
        """The variables of a rank that inherits `fd`, its end of a socket pair."""
        self.state(rank)
        return {"PMI_FD": str(fd), "PMI_RANK": str(rank), "PMI_SIZE": str(self.rank_count)}
