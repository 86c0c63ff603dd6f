"""Watches this machine's kernel log, GPUs, NICs, disks and cloud notices, and a site's scripts."""

import math
import os
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum, auto
from pathlib import Path
from typing import TypedDict, Unpack

from .._enums import Codes
from .._ffi import LOG_CALLBACK, CData, Handle, PathLike, Struct, call_for, flags_to_c, lib
from .._spelling import check_keywords
from .._waiting import Step, Waiters
from ..errors import LatticeInvalidError, LatticeStateError
from ..table import Table
from ..units import Duration, setting_milliseconds, to_milliseconds
from ._arrays import Texts, pairs_of, texts_of
from .event import Event, event_from_c
from .report import Report, Source, event_table, source_table

# So that a flood keeps no caller from its deadline, nor an event loop from its other tasks.
_MOST_EVENTS_AT_ONCE = 256


class Occasion(StrEnum):
    """Why a check is run, which selects among a site's scripts."""

    PERIODIC = auto()
    PREFLIGHT = auto()
    VERIFY = auto()


_OCCASIONS = Codes(Occasion, "LATTICE_OCCASION_")


class MonitorOptions(TypedDict, total=False):
    only: Texts | None
    """Such as "gpu", "scripts" or "scripts:nhc". By default all."""
    node: str | None
    """For the events. By default the host's name."""
    state_dir: PathLike | None
    """Where the sources remember what they have reported. It serves one monitor at a time."""
    root: PathLike | None
    """Stands before /sys, /proc and /dev, to read a copy."""
    gpus: Texts | None
    """The UUIDs of the GPUs to watch and to miss. By default all that are found."""
    disks: PathLike | Iterable[PathLike] | None
    """Watched with /tmp, unless the settings name paths."""


class HealthMonitor(Handle):
    """Watches from the start, or with `on_request` only in `check`. Threads and tasks may share it.

    `settings` is the path of the monitors' YAML file. Iterating over it, with `for` or `async for`,
    gives its events until it is closed, and confirms each when the next is asked for.
    """

    def __init__(
        self,
        settings: PathLike | None = None,
        *,
        on_request: bool = False,
        **options: Unpack[MonitorOptions],
    ) -> None:
        given = _options_to_c(settings, on_request, options)
        owner = self._owner = os.getpid()
        self._may_skip = options.get("only") is None
        self._waiters = Waiters()
        self._events: deque[Event] = deque()
        self._given_count = 0
        self._reports: dict[int, Report | None] = {}

        def free(monitor: CData) -> None:
            # A forked child has none of the threads that this would wait for.
            if os.getpid() == owner:
                lib.lattice_health_monitor_free(monitor)

        new = lib.lattice_health_monitor_new
        super().__init__(call_for("lattice_health_monitor *", new, given.pointer), free)

    @property
    def sources(self) -> Table[Source]:
        """Whether each is watching, and if not, why."""
        table = source_table(())
        with self._use() as monitor:
            while lent := lib.lattice_health_monitor_get_source(monitor, len(table)):
                table.append(Source._from_c(lent))
        return table

    def has_scripts(self, occasion: Occasion | str) -> bool:
        with self._use() as monitor:
            return bool(lib.lattice_health_monitor_has_scripts(monitor, _OCCASIONS.to_c(occasion)))

    # Checks

    def check(
        self,
        occasion: Occasion | str = Occasion.PERIODIC,
        *,
        timeout: Duration | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Report:
        """Has every source look now. One that takes longer than `timeout` counts as hung.

        `env` is added to the scripts' environment. What has changed also comes as events.
        """
        reports: list[Report] = []
        with self._checking(occasion, timeout, env, reports) as step:
            self._waiters.wait(step, self.fileno())
        return reports[0]

    async def check_async(
        self,
        occasion: Occasion | str = Occasion.PERIODIC,
        *,
        timeout: Duration | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Report:
        reports: list[Report] = []
        with self._checking(occasion, timeout, env, reports) as step:
            await self._waiters.wait_async(step, self.fileno())
        return reports[0]

    # Events

    def next_event(self, timeout: Duration | None = None) -> Event | None:
        """Waits for one. None if the time runs out."""
        seconds = math.inf if timeout is None else to_milliseconds(timeout) / 1000
        events: list[Event] = []
        self._waiters.wait(lambda: self._give(events, 1), self.fileno(), seconds)
        return events[0] if events else None

    def poll(self) -> Table[Event]:
        """Never waits. For an event loop of your own: poll until it is empty, before each wait."""
        events = event_table(())
        self._give(events, _MOST_EVENTS_AT_ONCE)
        return events

    def fileno(self) -> int:
        """Readable when there is something to poll."""
        with self._use() as monitor:
            return int(lib.lattice_health_monitor_get_fd(monitor))

    def confirm(self) -> None:
        """The events given so far are safe. A later monitor of `state_dir` repeats the others."""
        with self._use() as monitor:
            lib.lattice_health_monitor_confirm(monitor, self._given_count)

    def __iter__(self) -> Iterator[Event]:
        with self._until_closed():
            while event := self.next_event():
                yield event
                self.confirm()

    async def __aiter__(self) -> AsyncIterator[Event]:
        import asyncio

        events: list[Event] = []
        with self._until_closed():
            while True:
                await self._waiters.wait_async(lambda: self._give(events, 1), self.fileno())
                yield events.pop()
                self.confirm()
                # In a flood there is never a wait, in which other tasks would run.
                await asyncio.sleep(0)

    def close(self) -> None:
        """Ends the scripts that run, and stores what has been confirmed. It takes at most 3 s."""
        super().close()
        self._waiters.wake()

    @contextmanager
    def _use(self) -> Iterator[CData]:
        if os.getpid() != self._owner:
            raise LatticeStateError("the monitor belongs to the parent process", "Make another.")
        with super()._use() as monitor:
            yield monitor

    @contextmanager
    def _until_closed(self) -> Iterator[None]:
        self.fileno()
        try:
            yield
        except LatticeStateError:
            if not self.closed:
                raise

    @contextmanager
    def _checking(
        self,
        occasion: Occasion | str,
        timeout: Duration | None,
        env: Mapping[str, str] | None,
        reports: list[Report],
    ) -> Iterator[Step]:
        request = Struct(
            "lattice_health_check_request",
            occasion=_OCCASIONS.to_c(occasion),
            timeout_ms=setting_milliseconds(timeout),
            env=[f"{name}={value}" for name, value in pairs_of(env or {}, "env")],
        )
        with self._use():
            start = lib.lattice_health_monitor_start_check
            number = self._call_for("uint64_t", start, request.pointer)
            self._reports[number] = None

        def step() -> float | None:
            with self._use():
                has_more = self._collect()
                if (report := self._reports[number]) is None:
                    return 0 if has_more else math.inf
            reports.append(report)
            return None

        try:
            yield step
        finally:
            del self._reports[number]

    def _give(self, events: list[Event], most: int) -> float | None:
        with self._use():
            if not self._events:
                self._collect()
            count = min(most, len(self._events))
            events += (self._events.popleft() for _ in range(count))
            self._given_count += count
        return None if count else math.inf

    def _collect(self) -> bool:
        """Moves events and reports out of the library. Says whether it may have more."""
        with self._use() as monitor:
            room = _MOST_EVENTS_AT_ONCE
            while room and (lent := lib.lattice_health_monitor_poll(monitor)):
                self._events.append(event_from_c(lent))
                room -= 1
            if room < _MOST_EVENTS_AT_ONCE:
                self._waiters.wake()
            while lent := lib.lattice_health_monitor_poll_report(monitor):
                # Nobody waits for that of a check that was interrupted.
                if lent.id in self._reports:
                    self._reports[lent.id] = Report._from_c(lent, self._may_skip)
                    self._waiters.wake()
        return not room


def check(
    settings: PathLike | None = None,
    occasion: Occasion | str = Occasion.PERIODIC,
    *,
    timeout: Duration | None = None,
    env: Mapping[str, str] | None = None,
    **options: Unpack[MonitorOptions],
) -> Report:
    """Looks at this machine once. Without a `state_dir`, a rising counter cannot be seen."""
    with HealthMonitor(settings, on_request=True, **options) as monitor:
        report = monitor.check(occasion, timeout=timeout, env=env)
        while monitor.poll():
            monitor.confirm()
    return report


def _options_to_c(settings: PathLike | None, on_request: bool, options: MonitorOptions) -> Struct:
    check_keywords(options, MonitorOptions.__annotations__)
    only, gpus, disks = options.get("only"), options.get("gpus"), options.get("disks")
    if only is not None and not (only := texts_of(only, "only")):
        raise LatticeInvalidError("`only` names no check", "Name one, or leave it out for all.")
    if root := options.get("root"):
        if Path(root, "class").is_dir() and not Path(root, "sys").is_dir():
            raise LatticeInvalidError(
                f"{os.fspath(root)} is a copy of /sys, and not of the root",
                "Give a directory that has it, or a link to it, as sys.",
            )
        # The GPUs and the disks would be this machine's, and not the copy's.
        only = only or (None if settings else ("kernel", "nic"))
    return Struct(
        "lattice_health_monitor_options",
        settings_path=settings,
        node=options.get("node"),
        state_dir=options.get("state_dir"),
        root=root,
        gpu_uuids=None if gpus is None else texts_of(gpus, "gpus"),
        disk_paths=[disks] if isinstance(disks, os.PathLike) else disks,
        only=only,
        flags=flags_to_c({lib.LATTICE_MONITOR_ON_REQUEST: on_request}),
        log=LOG_CALLBACK,
    )
