"""Decides when a checkpoint is worth what it costs, and learns how often nodes fail."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from ._enums import Codes
from ._ffi import CData, Handle, Struct, call_for, ffi, from_c, lib, to_c
from .errors import LatticeInvalidError
from .table import Table
from .units import (
    Duration,
    Size,
    Time,
    setting_bytes,
    setting_milliseconds,
    to_bytes,
    to_epoch_milliseconds,
    to_milliseconds,
)

__all__ = ["Advice", "Assessment", "Broker", "Condition", "Job"]


class Condition(enum.StrEnum):
    SOUND = "sound"
    SUSPECT = "suspect"
    """It has a warning, or a GPU that is not trusted."""
    OUT = "out"
    """It runs nothing, so its time without a fault proves nothing."""


class Advice(enum.StrEnum):
    WAIT = "wait"
    WORTH_IT = "worth_it"
    OVERDUE = "overdue"
    LAST_CHANCE = "last_chance"
    ALARMED = "alarmed"


_CONDITIONS = Codes(Condition, "LATTICE_BROKER_")
_ADVICE = Codes(Advice, "LATTICE_BROKER_")


@dataclass(frozen=True, kw_only=True)
class Job:
    """A running job."""

    failure_rate: float
    """In faults an hour, as Broker.failure_rate() gives it for its nodes."""
    gpus: int = 1
    unsaved: Duration = 0
    size: Size = 0
    write_time: Duration | None = None
    """If None: its size over the bandwidth, or a second."""
    remaining: Duration | None = None
    """To its time limit."""
    demand: float = 0
    """From 0 to 1: how much of it jobs of a higher class wait for."""
    backlog: float = 0
    is_writing: bool = False
    has_storage: bool = True
    is_alarmed: bool = False
    """Its hardware has come under suspicion, so a checkpoint is due at once."""


@dataclass(frozen=True)
class Assessment:
    """The sums are in GPU-seconds."""

    advice: Advice
    is_chosen: bool
    """Ask for it now. One that is due and not chosen waits its turn."""
    interval: timedelta | None
    """The unsaved work at which one is worth its cost. None if it never is."""
    due_in: timedelta | None
    is_last: bool
    """That one is for its time limit."""
    write_time: timedelta
    value: float
    cost: float
    recompute_saved: float
    preemptability: float
    backlog_relief: float
    compute_waste: float
    storage_cost: float


class Broker(Handle):
    """It reads no clock but for an `at` that is left out, which means now."""

    def __init__(
        self,
        *,
        node_mtbf: Duration | None = None,
        shortest_interval: Duration | None = None,
        longest_interval: Duration | None = None,
        evaluation_interval: Duration | None = None,
        write_bandwidth: Size | None = None,
        concurrent_writes: int | None = None,
        storage_cost: float = 0,
    ) -> None:
        """None selects the default of <lattice/broker.h>.

        write_bandwidth: In a second.
        storage_cost: Of keeping a GiB, in GPU-seconds.
        """
        if concurrent_writes == 0:
            raise LatticeInvalidError("no job could ever write", "Allow 1 or more.")
        options = Struct(
            "lattice_broker_options",
            node_mtbf_ms=setting_milliseconds(node_mtbf),
            shortest_interval_ms=setting_milliseconds(shortest_interval),
            longest_interval_ms=setting_milliseconds(longest_interval),
            evaluation_interval_ms=setting_milliseconds(evaluation_interval),
            write_bandwidth=setting_bytes(write_bandwidth),
            concurrent_writes=concurrent_writes,
            storage_cost=storage_cost,
        )
        pointer = call_for("lattice_broker *", lib.lattice_broker_new, options.pointer)
        super().__init__(pointer, lib.lattice_broker_free)

    @classmethod
    def restore(cls, saved: bytes) -> Self:
        """One that decides as the saved one would have."""
        broker = cls.__new__(cls)
        pointer = call_for("lattice_broker *", lib.lattice_broker_restore, saved, len(saved))
        Handle.__init__(broker, pointer, lib.lattice_broker_free)
        return broker

    def save(self) -> bytes:
        return self._call_for_bytes(lib.lattice_broker_save)

    @property
    def nodes(self) -> list[str]:
        names = []
        with self._use() as broker:
            name = ffi.NULL
            while name := lib.lattice_broker_get_next_node(broker, name):
                names.append(from_c(name))
        return names

    def set_node(
        self, name: str, condition: Condition | str = Condition.SOUND, at: Time | None = None
    ) -> None:
        """Adds a node, or changes its condition."""
        self._call(lib.lattice_broker_set_node, to_c(name), _CONDITIONS.to_c(condition), _ms(at))

    def remove_node(self, name: str) -> None:
        """What was learnt from it stays."""
        with self._use() as broker:
            lib.lattice_broker_remove_node(broker, to_c(name))

    def note_fault(self, name: str, at: Time | None = None) -> None:
        """Reports a fault that would end a job on the node."""
        self._call(lib.lattice_broker_note_fault, to_c(name), _ms(at))

    def step(self, at: Time | None = None) -> None:
        """Brings the failure rates up to that time."""
        with self._use() as broker:
            lib.lattice_broker_step(broker, _ms(at))

    def failure_rate(self, nodes: str | Iterable[str]) -> float:
        """Of a node, or of several together, in faults an hour. An unknown one counts as sound."""
        names = [nodes] if isinstance(nodes, str) else list(nodes)
        with self._use() as broker:
            return float(sum(lib.lattice_broker_get_failure_rate(broker, to_c(n)) for n in names))

    def assess(self, jobs: Iterable[Job]) -> Table[Assessment]:
        """Takes all the jobs that share the storage, and chooses those that should write now."""
        structs = [_job_to_c(job) for job in jobs]
        given = ffi.new("lattice_broker_job[]", [each.pointer[0] for each in structs])
        found = ffi.new("lattice_broker_assessment[]", len(structs))
        self._call(lib.lattice_broker_assess, given, len(structs), found)
        return Table(map(_assessment_from_c, found), Assessment)


def _ms(at: Time | None) -> int:
    if (milliseconds := to_epoch_milliseconds(datetime.now(UTC) if at is None else at)) < 0:
        raise LatticeInvalidError(f"{at} is before 1970", "Start the clock later.")
    return milliseconds


def _job_to_c(job: Job) -> Struct:
    return Struct(
        "lattice_broker_job",
        gpus=job.gpus,
        failure_rate=job.failure_rate,
        unsaved_ms=to_milliseconds(job.unsaved),
        size_bytes=to_bytes(job.size),
        write_ms=None if job.write_time is None else max(to_milliseconds(job.write_time), 1),
        remaining_ms=None if job.remaining is None else max(to_milliseconds(job.remaining), 1),
        demand=job.demand,
        backlog=job.backlog,
        is_writing=bool(job.is_writing),
        has_no_storage=not job.has_storage,
        is_alarmed=bool(job.is_alarmed),
    )


def _span(milliseconds: int) -> timedelta | None:
    if milliseconds > timedelta.max // timedelta(milliseconds=1):
        return None
    return timedelta(milliseconds=milliseconds)


def _assessment_from_c(found: CData) -> Assessment:
    return Assessment(
        _ADVICE.from_c(found.advice),
        bool(found.is_chosen),
        _span(found.interval_ms),
        _span(found.due_in_ms),
        bool(found.is_last),
        _span(found.write_ms) or timedelta.max,
        found.value,
        found.cost,
        found.recompute_saved,
        found.preemptability,
        found.backlog_relief,
        found.compute_waste,
        found.storage_cost,
    )
