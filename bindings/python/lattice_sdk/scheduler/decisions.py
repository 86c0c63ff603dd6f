"""What the scheduler answers. Times are seconds on the caller's clock."""

import enum
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from .._enums import Codes
from .._ffi import CData, from_c
from ..cost import Score
from ..table import Table
from ._clock import moment_from_c, optional_timedelta


class PreemptionReason(enum.StrEnum):
    PRIORITY = enum.auto()
    RECLAIM = enum.auto()
    CLAIM = enum.auto()
    BOOKING = enum.auto()


class ResizeKind(enum.StrEnum):
    GROW = enum.auto()
    SHRINK = enum.auto()


class WaitReason(enum.StrEnum):
    NONE = enum.auto()
    HELD = enum.auto()
    BEGIN_TIME = enum.auto()
    NEVER_FITS = enum.auto()
    QUOTA = enum.auto()
    NODES_UNAVAILABLE = enum.auto()
    RESOURCES = enum.auto()
    PRIORITY = enum.auto()
    USER_LIMIT = enum.auto()
    BURST = enum.auto()
    POWER = enum.auto()
    STORAGE = enum.auto()
    BOOKING = enum.auto()
    PREEMPTING = enum.auto()
    TOPOLOGY = enum.auto()
    CONFORMANCE = enum.auto()


class AdviceKind(enum.StrEnum):
    TIME_LIMIT = enum.auto()
    NODES = enum.auto()
    CLASS = enum.auto()
    NOT_TIGHT = enum.auto()
    PREEMPTIBLE = enum.auto()
    GPUS = enum.auto()


WAIT_REASONS = Codes(WaitReason, "LATTICE_WAIT_")
_PREEMPTION_REASONS = Codes(PreemptionReason, "LATTICE_PREEMPT_")
_RESIZE_KINDS = Codes(ResizeKind, "LATTICE_RESIZE_")
_ADVICE_KINDS = Codes(AdviceKind, "LATTICE_ADVICE_")


@dataclass(frozen=True)
class Placement:
    job_id: int
    nodes: tuple[str, ...]

    @classmethod
    def _from_c(cls, placement: CData) -> Self:
        return cls(placement.job_id, _nodes_of(placement))


@dataclass(frozen=True)
class Preemption:
    job_id: int
    for_id: int | None
    """None for a booking."""
    reason: PreemptionReason

    @classmethod
    def _from_c(cls, preemption: CData) -> Self:
        reason = _PREEMPTION_REASONS.from_c(preemption.reason)
        for_id = None if reason is PreemptionReason.BOOKING else preemption.for_id
        return cls(preemption.job_id, for_id, reason)


@dataclass(frozen=True)
class Resize:
    job_id: int
    kind: ResizeKind
    node: str
    for_id: int | None
    """The job that needs the node. None for a booking, or a growth."""

    @classmethod
    def _from_c(cls, resize: CData) -> Self:
        kind = _RESIZE_KINDS.from_c(resize.kind)
        return cls(resize.job_id, kind, from_c(resize.node), resize.for_id or None)


@dataclass(frozen=True)
class Pressure:
    """The waiting jobs that could preempt a running one, and the least nodes that they need."""

    jobs: int
    nodes: int
    highest_class: int
    first_submit_time: float | None

    @classmethod
    def _from_c(cls, pressure: CData) -> Self:
        first = moment_from_c(pressure.first_submit_time_ms) if pressure.jobs else None
        return cls(pressure.jobs, pressure.nodes, pressure.highest_class, first)


@dataclass(frozen=True, repr=False)
class Decisions:
    placements: Table[Placement]
    """These count as running from now on."""
    preemptions: Table[Preemption]
    """Stop each, and then requeue or remove it."""
    resizes: Table[Resize]
    """A node that a job gains is its own from now on. Release one that it is to give up."""

    def __repr__(self) -> str:
        decided = f"placements={[*self.placements]}, preemptions={[*self.preemptions]}"
        resized = f", resizes={[*self.resizes]}" if self.resizes else ""
        return f"Decisions({decided}{resized})"

    def _repr_html_(self) -> str:
        stopped = f"<b>Preempt</b>{self.preemptions._repr_html_()}" if self.preemptions else ""
        resized = f"<b>Resize</b>{self.resizes._repr_html_()}" if self.resizes else ""
        return f"<b>Start</b>{self.placements._repr_html_()}{stopped}{resized}"


@dataclass(frozen=True)
class Reservation:
    start_time: float | None
    """None if it waits for a job that has no time limit."""
    nodes: tuple[str, ...]

    @classmethod
    def _from_c(cls, reservation: CData) -> Self:
        return cls(moment_from_c(reservation.start_time_ms), _nodes_of(reservation))


@dataclass(frozen=True)
class Share:
    target: float
    used: float


@dataclass(frozen=True)
class Match:
    """How many nodes suit a job, and the most that any one of them has."""

    nodes: int
    most_cpus: int
    most_gpus: int
    most_memory_bytes: int


@dataclass(frozen=True)
class Advice:
    """A change with which the next step would start the job, or preempt for it."""

    kind: AdviceKind
    value: timedelta | int | None
    """The most time, nodes or GPUs on a node, or the least class."""

    def __str__(self) -> str:
        return _ADVICE[self.kind].format(self.value)

    @classmethod
    def _from_c(cls, advice: CData) -> Self:
        kind = _ADVICE_KINDS.from_c(advice.kind)
        if kind is AdviceKind.TIME_LIMIT:
            return cls(kind, timedelta(milliseconds=advice.value))
        return cls(kind, advice.value if "{}" in _ADVICE[kind] else None)


_ADVICE = {
    AdviceKind.TIME_LIMIT: "a time limit of at most {}",
    AdviceKind.NODES: "nodes: at most {}",
    AdviceKind.CLASS: "a class of at least {}",
    AdviceKind.NOT_TIGHT: "a topology that is not tight",
    AdviceKind.PREEMPTIBLE: "being preemptible",
    AdviceKind.GPUS: "GPUs on each node: at most {}",
}


@dataclass(frozen=True)
class Limit:
    """A limit that a job would pass. The unit is "nodes", "jobs", "GPUs", "W" or "B/s"."""

    unit: str
    limit: int
    used: int
    needed: int

    def __str__(self) -> str:
        return f"it needs {self.needed}, and {self.used} of {self.limit} {self.unit} are used"


@dataclass(frozen=True)
class Explanation:
    """Why a job waits."""

    reason: WaitReason
    holders: tuple[int, ...]
    """Up to 16 jobs that hold what it waits for; for PRIORITY, those that it would delay."""
    booking: str | None
    limit: Limit | None
    unavailable_nodes: int
    held_gpus: int
    drifted_nodes: int
    ungrouped_nodes: int
    largest_group: int
    """For CONFORMANCE, these three count the nodes in service that suit it."""
    jobs_ahead: int
    predicted_run_time: timedelta | None
    expected_start_time: float | None
    """If nothing is submitted and jobs take their limits. None: it cannot be told."""
    score: Score
    advice: tuple[Advice, ...]

    def __str__(self) -> str:
        return repr(self._facts()).rpartition("\n")[0]

    def _repr_html_(self) -> str:
        return self._facts()._repr_html_()

    def _facts(self) -> "Table[_Fact]":
        facts = {**vars(self), "score": self.score.total, "advice": None}
        rows = [_Fact(name.replace("_", " "), value) for name, value in facts.items() if value]
        return Table([*rows, *(_Fact("would start with", advice) for advice in self.advice)])

    @classmethod
    def _from_c(cls, why: CData) -> Self:
        return cls(
            reason=WAIT_REASONS.from_c(why.reason),
            holders=tuple(why.holders[i] for i in range(why.holder_count)),
            booking=from_c(why.booking) or None,
            limit=Limit(from_c(why.unit), why.limit, why.used, why.needed) if why.unit else None,
            unavailable_nodes=why.unavailable_nodes,
            held_gpus=why.held_gpus,
            drifted_nodes=why.drifted_nodes,
            ungrouped_nodes=why.ungrouped_nodes,
            largest_group=why.largest_group,
            jobs_ahead=why.jobs_ahead,
            predicted_run_time=optional_timedelta(why.predicted_run_ms),
            expected_start_time=moment_from_c(why.expected_start_ms),
            score=Score._from_c(why.score),
            advice=tuple(Advice._from_c(why.advice[i]) for i in range(why.advice_count)),
        )


@dataclass(frozen=True)
class _Fact:
    fact: str
    value: object


def _nodes_of(holder: CData) -> tuple[str, ...]:
    return tuple(from_c(holder.nodes[i]) for i in range(holder.node_count))
