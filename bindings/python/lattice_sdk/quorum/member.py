"""One member of a quorum."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, Generic, TypeVar

from .._callbacks import Inbox
from .._enums import Codes
from .._ffi import (
    LOG_CALLBACK,
    CData,
    Handle,
    PathLike,
    Struct,
    call,
    ffi,
    from_c,
    lib,
    logger,
    optional_to_c,
)
from .._waiting import Step, Waiters
from ..errors import LatticeError, LatticeInvalidError, LatticeStateError, LatticeTimeoutError
from ..pki import Credentials
from ..state import State
from ..state.commands import command_to_c
from ..table import Table
from ..units import Duration, Size, setting_bytes, setting_milliseconds, to_milliseconds
from .machine import Machine, MachineLink, StateLink
from .requests import ReadVerdict, Requests, Verdict, plain_outcome, settle

_Machine = TypeVar("_Machine", bound=Machine)


class Role(StrEnum):
    """A STANDBY copies everything, and does not vote. NONE is no member."""

    NONE = auto()
    STANDBY = auto()
    VOTER = auto()
    LEADER = auto()


_ROLES = Codes(Role, "LATTICE_MEMBER_")


@dataclass(frozen=True)
class Member:
    """A wiped one returns under a new `raft_id`, and is listed twice meanwhile."""

    id: int
    role: Role
    address: str
    is_reachable: bool
    applied_index: int
    raft_id: int


class Quorum(Handle, Generic[_Machine]):
    """One member. Alone it makes `machine` durable, and three or five outlive any minority.

    Several each need `listen`, as "HOST:PORT", and a member's `credentials`, which hold its id. One
    of them is given `bootstrap` for its first start, and `assign`s the others.

    It runs on a thread of its own until it is closed. With `background=False` it runs only while
    you wait for it, `serve` it or `process` it. `on_leadership(quorum, is_leading)` may call
    anything. An exception from that or from the machine stops the member: those who wait get it,
    and it is the cause of what later calls raise.
    """

    def __init__(
        self,
        directory: PathLike,
        machine: _Machine,
        *,
        listen: str | None = None,
        credentials: Credentials | None = None,
        bootstrap: bool = False,
        advertise: str | None = None,
        interface: str | None = None,
        election_timeout: Duration | None = None,
        snapshot_entries: int | None = None,
        reserve: Size | None = None,
        on_leadership: "Callable[[Quorum[_Machine], bool], object] | None" = None,
        background: bool = True,
    ) -> None:
        if (listen is None) != (credentials is None):
            raise LatticeInvalidError(
                "`listen` and `credentials` go together",
                "A lone member needs neither. CertificateAuthority.issue() makes credentials.",
            )
        self.machine = machine
        self.failure: BaseException | None = None
        """What stopped it."""
        self._on_leadership = on_leadership
        self._waiters = Waiters()
        self._holder: int | None = None
        self._thread: threading.Thread | None = None
        self._known_leader: int | None = None
        inbox = self._inbox = Inbox()
        requests = self._requests = Requests(inbox)
        options = Struct(
            "lattice_quorum_options",
            directory=Path(directory).absolute(),
            listen=listen,
            advertise=advertise,
            interface=interface,
            tls_ca=credentials and Path(credentials.ca).absolute(),
            tls_cert=credentials and Path(credentials.certificate).absolute(),
            tls_key=credentials and Path(credentials.key).absolute(),
            bootstrap=bootstrap,
            election_timeout_ms=setting_milliseconds(election_timeout),
            snapshot_entries=snapshot_entries,
            reserve_bytes=setting_bytes(reserve),
            log=LOG_CALLBACK,
            on_leadership=inbox.callback(
                "lattice_leadership_fn", lambda leads, _: inbox.put("leadership", bool(leads))
            ),
        )
        link = StateLink(machine) if isinstance(machine, State) else MachineLink(machine, inbox)
        self._link = link
        for name, value in link.options.items():
            options.set(name, value)

        def free(pointer: CData, _kept: object = options) -> None:
            with link.hold():
                lib.lattice_quorum_free(pointer)
            link.release()
            requests.give_up()
            inbox.deliver(verdict=settle, leadership=None)

        made = ffi.new("lattice_quorum **")
        try:
            with link.hold():
                call(lib.lattice_quorum_new, options.pointer, made)
            inbox.raise_failure()
        except BaseException:
            free(made[0])
            raise
        super().__init__(made[0], free)
        self.id: int = lib.lattice_quorum_get_id(made[0])
        self.address = from_c(lib.lattice_quorum_get_address(made[0])) or None
        """What the others dial, with the port that was chosen for 0."""
        self._fd: int = lib.lattice_quorum_get_fd(made[0])
        if background:
            self._thread = threading.Thread(target=self._run, name="lattice-quorum", daemon=True)
            self._thread.start()

    # Who is who

    @property
    def leader(self) -> int | None:
        """Its id, as far as this member knows."""
        with self._use() as quorum:
            return int(lib.lattice_quorum_get_leader(quorum)) or None

    @property
    def is_leader(self) -> bool:
        return self.leader == self.id

    def members(self) -> Table[Member]:
        with self._use() as quorum:
            found = ffi.new("lattice_member[]", lib.lattice_quorum_get_members(quorum, ffi.NULL, 0))
            lib.lattice_quorum_get_members(quorum, found, len(found))
        return Table(map(_member_from_c, found), Member)

    def wait_for_leader(self, timeout: Duration | None = None) -> int:
        """The id of the leader, once this member knows of one."""
        seconds = _seconds(timeout)
        deadline = time.monotonic() + seconds
        while (leader := self.leader) is None:
            if not self._wait(lambda: self.leader is not None, deadline - time.monotonic()):
                raise LatticeTimeoutError(
                    f"member {self.id} knew of no leader for {seconds:g} s",
                    "A majority of the voters must run, and reach each other.",
                )
        return leader

    # For the leader. On another member these raise LatticeUnavailableError. If a verdict does, or
    # a wait is cut short, the request may still take effect.

    def propose(self, command: bytes) -> Verdict:
        """Gives a future at once. Commands that are proposed together share one write to disk."""
        given = command_to_c(command)
        with self._hold():
            self._link.check(bytes(command))
        return self._request(self._link.outcome, lib.lattice_quorum_propose, given.pointer)

    def commit(self, command: bytes, timeout: Duration | None = None) -> Any:
        """Gives its result, or raises its refusal, once a majority has stored it."""
        return self._result(lambda: self.propose(command), timeout)

    async def commit_async(self, command: bytes) -> Any:
        return await self._result_async(self.propose(command))

    def confirm(self, timeout: Duration | None = None) -> None:
        """Returns once the machine reflects every command that was acknowledged before."""
        self._result(self._ask_to_confirm, timeout)

    async def confirm_async(self) -> None:
        await self._result_async(self._ask_to_confirm())

    def assign(
        self, id: int, role: Role | str, address: str | None = None, timeout: Duration | None = None
    ) -> None:
        """Adds, promotes, demotes, removes or hands over to a member. A new one needs `address`."""
        self._result(lambda: self._ask_to_assign(id, role, address), timeout)

    async def assign_async(self, id: int, role: Role | str, address: str | None = None) -> None:
        await self._result_async(self._ask_to_assign(id, role, address))

    def hand_over(self, timeout: Duration | None = None) -> None:
        """To the voter that is furthest on."""
        self.assign(0, Role.LEADER, timeout=timeout)

    @contextmanager
    def reading(
        self, *, stale: bool = False, timeout: Duration | None = None
    ) -> Iterator[_Machine]:
        """Lends the machine, and holds up the member meanwhile, so be brief.

        It confirms first, unless the read may be `stale`, which any member allows.
        """
        if not stale:
            self.confirm(timeout)
        with self._hold():
            yield self.machine

    # For an event loop, with background=False

    def fileno(self) -> int:
        """Call `process` when this is readable, or when `timeout` has passed."""
        with self._use():
            return self._fd

    @property
    def timeout(self) -> float | None:
        """In seconds. Ask again before each wait."""
        with self._use() as quorum:
            milliseconds = int(lib.lattice_quorum_get_timeout_ms(quorum))
        return None if milliseconds < 0 else milliseconds / 1000

    def process(self) -> None:
        """Does the work that is ready, without waiting."""
        self._check_may_wait()
        self.fileno()  # Raises if it is closed.
        self._turn()

    async def serve(self) -> None:
        """Runs the member in this task until it is closed."""
        await self._waiters.wait_async(*self._stepper(lambda: self.closed))
        if self.failure:
            raise self.failure

    def close(self) -> None:
        """Whatever is under way raises LatticeUnavailableError."""
        try:
            super().close()
        finally:
            self._waiters.wake()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    @contextmanager
    def _use(self) -> Iterator[CData]:
        if self.failure:
            raise LatticeStateError(
                f"member {self.id} has stopped: {self.failure!r}",
                "Mend the cause, and start it again. It then meets the same commands.",
            ) from self.failure
        with super()._use() as quorum:
            yield quorum

    @contextmanager
    def _hold(self) -> Iterator[CData]:
        """The member and its machine, for this thread alone."""
        with self._use() as quorum, self._link.hold():
            outer, self._holder = self._holder, threading.get_ident()
            try:
                yield quorum
            finally:
                self._holder = outer

    def _check_may_wait(self) -> None:
        if self._holder == threading.get_ident():
            raise LatticeStateError(
                "the member cannot run from within its machine, or while that is being read",
                "Use propose(), which does not wait.",
            )

    def _request(self, read: ReadVerdict, function: Callable[..., int], *inputs: object) -> Verdict:
        with self._hold() as quorum:
            future = self._requests.make(read, function, quorum, *inputs)
        self._waiters.wake()
        return future

    def _ask_to_confirm(self) -> Verdict:
        return self._request(plain_outcome, lib.lattice_quorum_confirm)

    def _ask_to_assign(self, id: int, role: Role | str, address: str | None) -> Verdict:
        inputs = id, _ROLES.to_c(role), optional_to_c(address)
        return self._request(plain_outcome, lib.lattice_quorum_assign, *inputs)

    def _result(self, ask: Callable[[], Verdict], timeout: Duration | None) -> Any:
        self._check_may_wait()
        seconds, future = _seconds(timeout), ask()
        if not self._wait(lambda: future.has_come, seconds):
            raise LatticeTimeoutError(
                f"no verdict came in {seconds:g} s", "The request may still take effect."
            )
        return future.result()

    async def _result_async(self, future: Verdict) -> Any:
        await self._waiters.wait_async(*self._stepper(lambda: future.has_come))
        return future.result()

    def _wait(self, is_over: Callable[[], bool], seconds: float = math.inf) -> bool:
        return self._waiters.wait(*self._stepper(is_over), seconds)

    def _stepper(self, is_over: Callable[[], bool]) -> tuple[Step, int | None]:
        """Whoever waits runs the member too, unless its own thread does."""
        self._check_may_wait()
        if self._thread not in (None, threading.current_thread()):
            return lambda: None if is_over() else math.inf, None

        def step() -> float | None:
            seconds = self._turn()
            return None if is_over() else seconds

        return step, self._fd

    def _run(self) -> None:
        try:
            self._wait(lambda: self.closed)
        except BaseException as failure:
            self._stop(failure)
            logger.error("member %d has stopped", self.id, exc_info=failure)

    def _turn(self) -> float:
        """Processes once, and gives the seconds until the next time."""
        failure: BaseException | None = None
        try:
            with self._hold() as quorum:
                try:
                    call(lib.lattice_quorum_process, quorum)
                except LatticeError as fault:
                    failure = fault
                failure = self._inbox.take_failure() or failure
                seconds, leader = self.timeout, self.leader
        except LatticeStateError:
            return math.inf  # It has been closed.

        has_news = not self._inbox.is_empty or leader != self._known_leader
        self._known_leader = leader
        try:
            self._link.tell_changes()
            self._inbox.deliver(verdict=settle, leadership=self._tell_leadership)
        except Exception as raised:
            failure = failure or raised
        finally:
            if has_news:
                self._waiters.wake()
        if failure:
            self._stop(failure)
            raise failure
        return math.inf if seconds is None else seconds

    def _tell_leadership(self, is_leading: bool) -> None:
        if self._on_leadership:
            self._on_leadership(self, is_leading)

    def _stop(self, failure: BaseException) -> None:
        """Closes it, so that the others need not wait to elect another."""
        self._requests.failure = self.failure = self.failure or failure
        self.close()


def _seconds(timeout: Duration | None) -> float:
    return math.inf if timeout is None else to_milliseconds(timeout) / 1000


def _member_from_c(member: CData) -> Member:
    return Member(
        member.id,
        _ROLES.from_c(member.role),
        from_c(member.address),
        bool(member.is_reachable),
        member.applied_index,
        member.raft_id,
    )
