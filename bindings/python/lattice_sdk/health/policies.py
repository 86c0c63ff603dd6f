"""How the health engine responds to events, and which patterns it looks for."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from enum import StrEnum, auto
from typing import Self

from .._enums import Codes
from .._ffi import CData, Struct, flags_to_c, from_c
from ..errors import LatticeInvalidError
from ..table import Table
from ..units import Duration, setting_milliseconds
from ._arrays import texts_of


class Response(StrEnum):
    IGNORE = auto()
    WARN = auto()
    HOLD = auto()
    """The node gets no more work, and is repaired once it is idle."""
    DRAIN = auto()
    """And its jobs are evicted after a grace period."""


class PatternKind(StrEnum):
    REPEAT = auto()
    FLAP = auto()
    TREND = auto()
    RACK = auto()


class PatternEffect(StrEnum):
    HOLD = auto()
    WARN = auto()
    OFF = auto()


RESPONSES = Codes(Response, "LATTICE_RESPONSE_")
_KINDS = Codes(PatternKind, "LATTICE_RULE_")
_EFFECTS = Codes(PatternEffect, "LATTICE_RULE_", HOLD="HOLDS", WARN="WARNS")


@dataclass(frozen=True)
class Policy:
    name: str
    match: str
    """In CEL, over `event` and `node`."""
    response: Response | str
    _: KW_ONLY
    remedy: str | None = None
    """By default what the event recommends."""
    grace: Duration | None = None
    """Of a drain. By default the engine's `drain_grace`."""
    dry_run: bool = False

    def _struct(self) -> Struct:
        return Struct(
            "lattice_health_policy",
            name=self.name,
            match=self.match,
            response=RESPONSES.to_c(self.response),
            remedy=self.remedy,
            grace_ms=setting_milliseconds(self.grace),
            is_dry_run=flags_to_c({1: self.dry_run}),
        )

    @classmethod
    def _from_c(cls, policy: CData) -> Self:
        return cls(
            from_c(policy.name),
            from_c(policy.match),
            RESPONSES.from_c(policy.response),
            remedy=from_c(policy.remedy) or None,
            grace=_duration(policy.grace_ms),
            dry_run=bool(policy.is_dry_run),
        )


@dataclass(frozen=True)
class Pattern:
    """For the analyzer. With the name of a built-in one, it changes what it gives of that."""

    name: str
    match: str | None = None
    _: KW_ONLY
    count: int | None = None
    window: Duration | None = None
    kind: PatternKind | str | None = None
    by: str | Sequence[str] | None = None
    """What is counted apart: "check", "code", "device", or a type of entity."""
    burst: Duration | None = None
    action: str | None = None
    """An Action, or "CUSTOM:name"."""
    effect: PatternEffect | str | None = None
    """By default it holds if it has an action, and else warns."""
    message: str | None = None

    def _struct(self) -> Struct:
        if self.count == 0:
            raise LatticeInvalidError(f"the count of {self.name} is 0", "Give 1 or more.")
        return Struct(
            "lattice_health_rule",
            name=self.name,
            match=self.match,
            count=self.count,
            window_ms=setting_milliseconds(self.window),
            kind=None if self.kind is None else _KINDS.to_c(self.kind),
            by=None if self.by is None else ",".join(texts_of(self.by, "by")),
            burst_ms=setting_milliseconds(self.burst),
            action=self.action,
            effect=None if self.effect is None else _EFFECTS.to_c(self.effect),
            message=self.message,
        )

    @classmethod
    def _from_c(cls, rule: CData) -> Self:
        return cls(
            from_c(rule.name),
            from_c(rule.match) or None,
            count=rule.count or None,
            window=_duration(rule.window_ms),
            kind=_KINDS.from_c(rule.kind) if rule.kind else None,
            by=tuple(filter(None, from_c(rule.by).split(","))) if rule.by else None,
            burst=_duration(rule.burst_ms),
            action=from_c(rule.action) or None,
            effect=_EFFECTS.from_c(rule.effect) if rule.effect else None,
            message=from_c(rule.message) or None,
        )


@dataclass(frozen=True, repr=False)
class Policies:
    """All that a policy file holds."""

    policies: Table[Policy]
    patterns: Table[Pattern]
    opt_out_label: str | None

    def __repr__(self) -> str:
        lists = f"policies={[*self.policies]}, patterns={[*self.patterns]}"
        return f"Policies({lists}, opt_out_label={self.opt_out_label!r})"


def policies_to_c(
    policies: Iterable[Policy], patterns: Iterable[Pattern], opt_out_label: str | None
) -> Struct:
    responses, rules = _structs(policies, Policy), _structs(patterns, Pattern)
    return Struct(
        "lattice_health_policies",
        policies=responses,
        policy_count=len(responses),
        rules=rules,
        rule_count=len(rules),
        opt_out_label=opt_out_label,
    )


def policies_from_c(lent: CData) -> Policies:
    return Policies(
        Table((Policy._from_c(lent.policies[i]) for i in range(lent.policy_count)), Policy),
        Table((Pattern._from_c(lent.rules[i]) for i in range(lent.rule_count)), Pattern),
        from_c(lent.opt_out_label) or None,
    )


def _structs(given: Iterable[Policy | Pattern], kind: type[Policy | Pattern]) -> list[Struct]:
    items = list(given)
    if not all(isinstance(each, kind) for each in items):
        raise TypeError(f"a list of {kind.__name__} is needed here, not {given!r:.80}")
    return [each._struct() for each in items]


def _duration(milliseconds: int) -> timedelta | None:
    return timedelta(milliseconds=milliseconds) if milliseconds else None
