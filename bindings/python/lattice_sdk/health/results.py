"""What the health engine decides, orders and announces."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from typing import Self

from .._enums import Codes
from .._ffi import CData, from_c, lib
from ..table import Table
from ..units import NEVER_MS, from_epoch_milliseconds, time_from_c
from ._arrays import counted_texts_from_c
from .event import Event, event_from_c
from .policies import RESPONSES, Response


class Stage(StrEnum):
    """In any but the first, the node is held."""

    IN_SERVICE = auto()
    DRAINING = auto()
    WAITING = auto()
    QUEUED = auto()
    REMEDIATING = auto()
    BOOTING = auto()
    VERIFYING = auto()


class Effect(StrEnum):
    """With the last three a fault would hold, but for the breaker, the dry run or a label."""

    WARNS = auto()
    HOLDS = auto()
    WITHHELD = auto()
    DRY_RUN = auto()
    OPTED_OUT = auto()


class OrderKind(StrEnum):
    REMEDY = auto()
    VERIFY = auto()


class Severity(StrEnum):
    INFO = auto()
    WARNING = auto()
    CRITICAL = auto()


class NoticeKind(StrEnum):
    RECORD = auto()
    FAULT = auto()
    REPEAT = auto()
    HOLD = auto()
    REPAIR = auto()
    PERSON = auto()
    BREAKER = auto()
    DRY_RUN = auto()
    POLICY = auto()
    JOB = auto()


class Owner(StrEnum):
    """Another whose holds the breaker counts."""

    TRUST = auto()
    DRIFT = auto()


OWNERS = Codes(Owner, "LATTICE_HEALTH_OWNER_")
_STAGES = Codes(Stage, "LATTICE_HEALTH_")
_EFFECTS = Codes(Effect, "LATTICE_FAULT_")
_ORDER_KINDS = Codes(OrderKind, "LATTICE_HEALTH_")
_SEVERITIES = Codes(Severity, "LATTICE_HEALTH_")
_NOTICE_KINDS = Codes(NoticeKind, "LATTICE_HEALTH_ON_")


@dataclass(frozen=True)
class Change:
    """What to do to a node. Even with nothing to do, its part has changed and may be saved."""

    node: str | None
    """None for the fleet."""
    hold: bool
    """Or give the hold another reason."""
    evict: bool
    lift: bool
    """The engine's own hold, and no other."""
    order: bool
    """It has another order, or no longer has one."""
    reason: str

    @classmethod
    def _from_c(cls, change: CData) -> Self:
        return cls(
            node=from_c(change.node) or None,
            hold=bool(change.flags & lib.LATTICE_HEALTH_DO_HOLD),
            evict=bool(change.flags & lib.LATTICE_HEALTH_DO_EVICT),
            lift=bool(change.flags & lib.LATTICE_HEALTH_DO_LIFT),
            order=bool(change.flags & lib.LATTICE_HEALTH_DO_ORDER),
            reason=from_c(change.reason),
        )


@dataclass(frozen=True)
class Notice:
    """For a record and for alerts. One with a `key` is later `resolved` by one with the same."""

    time: datetime
    kind: NoticeKind
    severity: Severity
    node: str | None
    key: str | None
    resolved: bool
    text: str
    event: Event | None
    job: int | None

    @classmethod
    def _from_c(cls, notice: CData) -> Self:
        return cls(
            time=time_from_c(notice.time_ms),
            kind=_NOTICE_KINDS.from_c(notice.kind),
            severity=_SEVERITIES.from_c(notice.severity),
            node=from_c(notice.node) or None,
            key=from_c(notice.key) or None,
            resolved=bool(notice.is_resolved),
            text=from_c(notice.text),
            event=event_from_c(notice.event) if notice.event else None,
            job=notice.job or None,
        )


@dataclass(frozen=True, repr=False)
class Decisions:
    changes: Table[Change]
    notices: Table[Notice]

    def __repr__(self) -> str:
        return f"Changes\n{self.changes!r}\n\nNotices\n{self.notices!r}"

    def _repr_html_(self) -> str:
        return (
            f"<b>Changes</b>{self.changes._repr_html_()}<b>Notices</b>{self.notices._repr_html_()}"
        )


@dataclass(frozen=True)
class Order:
    """It is shown again after a restore or a pause: carry out each `id` of a node at most once."""

    node: str
    id: int
    kind: OrderKind
    remedy: str | None
    boot_id: str | None
    """The node's when it was ordered. In another, do not reboot."""
    gpus: tuple[str, ...]
    """Those at fault, by UUID or else PCI address, if that is known."""
    reason: str
    deadline: datetime | None

    @classmethod
    def _from_c(cls, node: str, order: CData) -> Self:
        return cls(
            node=node,
            id=order.id,
            kind=_ORDER_KINDS.from_c(order.kind),
            remedy=from_c(order.remedy) or None,
            boot_id=from_c(order.boot_id) or None,
            gpus=counted_texts_from_c(order.gpus, order.gpu_count),
            reason=from_c(order.reason),
            deadline=deadline_from_c(order.deadline_ms),
        )


@dataclass(frozen=True)
class Standing:
    node: str
    stage: Stage
    since: datetime | None
    reason: str
    """Of the hold."""
    advice: str
    """What it waits for, or what a person should do."""
    evict_time: datetime | None
    evicting: bool
    needs_person: bool
    fault_count: int
    repair_count: int
    """Remedies within `repair_window`."""

    @property
    def held(self) -> bool:
        return self.stage is not Stage.IN_SERVICE

    @classmethod
    def _from_c(cls, node: str, standing: CData) -> Self:
        return cls(
            node=node,
            stage=_STAGES.from_c(standing.stage),
            since=from_epoch_milliseconds(standing.since_ms),
            reason=from_c(standing.reason),
            advice=from_c(standing.advice),
            evict_time=deadline_from_c(standing.evict_ms),
            evicting=bool(standing.is_evicting),
            needs_person=bool(standing.needs_person),
            fault_count=standing.fault_count,
            repair_count=standing.repair_count,
        )


@dataclass(frozen=True)
class Fault:
    """Events with one agent, check, set of entities and set of codes."""

    node: str
    id: int
    event: Event
    """The first of the gravest."""
    count: int
    first_time: datetime
    last_time: datetime
    response: Response
    effect: Effect
    policy: str | None
    """None for the fallback."""
    remedy: str | None

    @classmethod
    def _from_c(cls, node: str, fault: CData) -> Self:
        return cls(
            node=node,
            id=fault.id,
            event=event_from_c(fault.event),
            count=fault.count,
            first_time=time_from_c(fault.first_ms),
            last_time=time_from_c(fault.last_ms),
            response=RESPONSES.from_c(fault.response),
            effect=_EFFECTS.from_c(fault.effect),
            policy=from_c(fault.policy) or None,
            remedy=from_c(fault.remedy) or None,
        )


@dataclass(frozen=True)
class Breaker:
    tripped: bool
    reason: str
    trip_time: datetime | None
    reset_time: datetime | None
    held: int
    """Nodes that were held since the reset, and still are."""
    most_held: int
    most_in_window: int
    withheld: int
    """Nodes with a fault that it withheld."""

    @classmethod
    def _from_c(cls, breaker: CData) -> Self:
        return cls(
            tripped=bool(breaker.is_tripped),
            reason=from_c(breaker.reason),
            trip_time=from_epoch_milliseconds(breaker.tripped_ms),
            reset_time=from_epoch_milliseconds(breaker.reset_ms),
            held=breaker.held_count,
            most_held=breaker.most_held,
            most_in_window=breaker.most_in_window,
            withheld=breaker.withheld_count,
        )


def deadline_from_c(milliseconds: int) -> datetime | None:
    return None if milliseconds == NEVER_MS else time_from_c(milliseconds)
