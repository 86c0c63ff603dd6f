"""What a monitor says about a node."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import datetime
from enum import StrEnum, auto
from typing import Any, Self

from .._enums import Codes
from .._ffi import CData, Struct, flags_to_c, from_c, lib, parse_enum
from .._spelling import check_keywords
from ..errors import LatticeInvalidError
from ..units import Time, from_epoch_milliseconds, to_epoch_milliseconds
from ._arrays import (
    Pairs,
    Texts,
    counted_texts_from_c,
    pairs_from_c,
    pairs_of,
    pairs_to_c,
    texts_of,
)


class Action(StrEnum):
    """What the monitor recommends."""

    NONE = auto()
    COMPONENT_RESET = auto()
    CONTACT_SUPPORT = auto()
    RUN_FIELDDIAG = auto()
    RESTART_VM = auto()
    RESTART_BM = auto()
    REPLACE_VM = auto()
    RUN_DCGMEUD = auto()
    CUSTOM = auto()
    UNKNOWN = auto()


class Strategy(StrEnum):
    EXECUTE_REMEDIATION = auto()
    STORE_ONLY = auto()
    """It is recorded, and nothing else."""
    STORE_AND_ANALYSE = auto()
    """It also counts towards patterns."""


ACTIONS = Codes(Action, "LATTICE_ACTION_")
_STRATEGIES = Codes(Strategy, "LATTICE_STRATEGY_")
_TEXTS = ("check", "node", "agent", "component", "message", "custom_action", "id")
_FLAGS: dict[str, int] = {
    name: getattr(lib, f"LATTICE_HEALTH_{name.upper()}")
    for name in ("fatal", "healthy", "force_hold", "skip_hold", "force_drain", "skip_drain")
}
# A monitor may date an event later than Python can, which must not break a listing.
_YEAR_9999_MS = 253_370_764_800_000


@dataclass(frozen=True, init=False, repr=False)
class Event:
    """NVSentinel's HealthEvent. A `healthy` one clears the faults of its agent and check."""

    check: str
    """Such as "SysLogsXIDError"."""
    _: KW_ONLY
    node: str = ""
    agent: str = ""
    """The monitor."""
    component: str = ""
    fatal: bool = False
    healthy: bool = False
    message: str = ""
    action: Action = Action.NONE
    custom_action: str = ""
    codes: tuple[str, ...] = ()
    entities: tuple[tuple[str, str], ...] = ()
    """Each a type and a value, such as "GPU_UUID" and one. A type may come twice."""
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False)
    time: datetime | None = None
    count: int = 1
    """How many copies it stands for."""
    strategy: Strategy = Strategy.EXECUTE_REMEDIATION
    id: str = ""
    force_hold: bool = False
    skip_hold: bool = False
    force_drain: bool = False
    skip_drain: bool = False

    def __init__(
        self,
        check: str,
        *,
        node: str = "",
        agent: str = "",
        component: str = "",
        fatal: bool = False,
        healthy: bool = False,
        message: str = "",
        action: Action | str = Action.NONE,
        custom_action: str = "",
        codes: Texts = (),
        entities: Pairs = (),
        metadata: Pairs = (),
        time: Time | None = None,
        count: int = 1,
        strategy: Strategy | str = Strategy.EXECUTE_REMEDIATION,
        id: str = "",
        force_hold: bool = False,
        skip_hold: bool = False,
        force_drain: bool = False,
        skip_drain: bool = False,
    ) -> None:
        given = locals()
        for name in _TEXTS:
            if not isinstance(given[name], str):
                raise TypeError(f"{name} must be text, not {given[name]!r}")
        # To the library, 0 means 1.
        if count < 1:
            raise LatticeInvalidError(f"an event cannot have {count} copies", "Give 1 or more.")
        vars(self).update(
            {name: given[name] for name in _TEXTS},
            **{name: bool(flags_to_c({flag: given[name]})) for name, flag in _FLAGS.items()},
            action=parse_enum(Action, action),
            codes=texts_of(codes, "codes"),
            entities=pairs_of(entities, "entities"),
            metadata=dict(pairs_of(metadata, "metadata")),
            time=None if time is None else _time_from_c(time_to_c(time)),
            count=operator.index(count),
            strategy=parse_enum(Strategy, strategy),
        )

    def entity(self, kind: str) -> str | None:
        """The first of that type, such as "PCI"."""
        return next((value for key, value in self.entities if key == kind), None)

    def to_dict(self) -> dict[str, Any]:
        """Its JSON, as the API takes it."""
        return {
            **{name: getattr(self, name) for name in (*_TEXTS, *_FLAGS, "count")},
            "action": "" if self.action is Action.NONE else self.action.value,
            "strategy": self.strategy.value,
            "codes": [*self.codes],
            "entities": [{"type": key, "value": value} for key, value in self.entities],
            "metadata": dict(self.metadata),
            "time_ms": time_to_c(self.time) if self.time else 0,
        }

    @classmethod
    def from_dict(cls, event: Mapping[str, Any]) -> Self:
        """From `to_dict()` of one of these, or of a client's HealthEvent."""
        check_keywords(event, cls("").to_dict(), "field")
        given = {"check": "", **{name: value for name, value in event.items() if value}}
        entities: Sequence[Mapping[str, str]] = given.pop("entities", ())
        time = _time_from_c(given.pop("time_ms", 0))
        return cls(**given, entities=[(e["type"], e["value"]) for e in entities], time=time)

    def __str__(self) -> str:
        about = " ".join([self.check, *self.codes])
        return f"{about}: {self.message}" if self.message else about

    def __repr__(self) -> str:
        """Leaves out what is not set."""
        words = [
            f"{each.name}={str(value) if isinstance(value, StrEnum | datetime) else value!r}"
            for each in fields(self)[1:]
            if (value := getattr(self, each.name)) and value != each.default
        ]
        return f"Event({', '.join([repr(self.check), *words])})"


def time_to_c(time: Time) -> int:
    if (milliseconds := to_epoch_milliseconds(time)) < 0:
        raise LatticeInvalidError(f"{time} is before 1970", "Give a later time.")
    return milliseconds


def _time_from_c(milliseconds: int) -> datetime | None:
    return from_epoch_milliseconds(min(milliseconds, _YEAR_9999_MS))


def event_to_c(event: Event) -> Struct:
    if not isinstance(event, Event):
        raise TypeError(f"an Event is needed here, not {event!r:.80}")
    return Struct(
        "lattice_health_event",
        **{name: getattr(event, name) for name in _TEXTS},
        codes=event.codes,
        code_count=len(event.codes),
        entities=pairs_to_c(event.entities),
        entity_count=len(event.entities),
        metadata=(metadata := pairs_to_c(event.metadata.items())),
        metadata_count=len(metadata),
        time_ms=event.time and time_to_c(event.time),
        count=event.count,
        action=ACTIONS.to_c(event.action),
        strategy=_STRATEGIES.to_c(event.strategy),
        flags=flags_to_c({flag: getattr(event, name) for name, flag in _FLAGS.items()}),
    )


def event_from_c(lent: CData) -> Event:
    # A log may hold millions, and what the library gives needs no checks.
    event, flags = Event.__new__(Event), lent.flags
    vars(event).update(
        {name: from_c(getattr(lent, name)) for name in _TEXTS},
        **{name: bool(flags & flag) for name, flag in _FLAGS.items()},
        action=ACTIONS.from_c(lent.action),
        codes=counted_texts_from_c(lent.codes, lent.code_count),
        entities=pairs_from_c(lent.entities, lent.entity_count),
        metadata=dict(pairs_from_c(lent.metadata, lent.metadata_count)),
        time=_time_from_c(lent.time_ms),
        count=lent.count or 1,
        strategy=_STRATEGIES.from_c(lent.strategy or lib.LATTICE_STRATEGY_EXECUTE_REMEDIATION),
    )
    return event
