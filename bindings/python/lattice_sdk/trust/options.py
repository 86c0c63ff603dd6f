"""The trust engine's settings."""

from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum, auto
from typing import Any, TypedDict, cast

from .._enums import Codes
from .._ffi import CData, Struct, flags_to_c, lib
from .._spelling import check_keywords
from ..errors import LatticeInvalidError
from ..units import Duration, to_milliseconds


class TripleStrategy(StrEnum):
    SUSPECT_FIRST = auto()
    ROUND_ROBIN = auto()
    RANDOM = auto()


class TrustOptions(TypedDict, total=False):
    """`TrustEngine().options` has the defaults. A `daily_cap` of None follows the fleet's size."""

    prior_alpha: float
    prior_beta: float
    half_life: Duration
    suspect_below: float
    quarantine_below: float
    healthy_from: float
    strikes: int
    failed_runs: int
    strike_window: Duration
    burst_runs: int
    deep_test_runs: int
    deep_test_delay: Duration
    longest_quarantine: Duration
    daily_cap: int | None
    window: Duration
    seed: int
    triple_strategy: TripleStrategy | str
    require_approval: bool
    manual_deep_test: bool


_NAMES = list(TrustOptions.__annotations__)
_DURATIONS = {name for name, kind in TrustOptions.__annotations__.items() if kind == Duration}
_FLAGS = {
    "require_approval": lib.LATTICE_TRUST_REQUIRE_APPROVAL,
    "manual_deep_test": lib.LATTICE_TRUST_MANUAL_DEEP_TEST,
}
_STRATEGIES = Codes(TripleStrategy, "LATTICE_TRIPLE_")


def options_to_c(options: Mapping[str, Any]) -> Struct:
    struct = Struct("lattice_trust_options")
    check_keywords(options, _NAMES)
    for name, value in options.items():
        if value is None:
            continue
        if name in _FLAGS:
            struct.pointer.flags |= flags_to_c({_FLAGS[name]: value})
        elif name == "triple_strategy":
            struct.set(name, _STRATEGIES.to_c(value))
        else:
            number = to_milliseconds(value) if name in _DURATIONS else value
            # To the library, 0 means the default.
            if number == 0 and name != "seed":
                raise LatticeInvalidError(
                    f"{name} cannot be 0", "Give more, or leave it out for the default."
                )
            struct.set(f"{name}_ms" if name in _DURATIONS else name, number)
    return struct


def options_from_c(options: CData) -> TrustOptions:
    def read(name: str) -> object:
        if name in _FLAGS:
            return bool(options.flags & _FLAGS[name])
        if name in _DURATIONS:
            return timedelta(milliseconds=getattr(options, f"{name}_ms"))
        if name == "triple_strategy":
            return _STRATEGIES.from_c(options.triple_strategy)
        if name == "daily_cap":
            return options.daily_cap or None
        return getattr(options, name)

    return cast(TrustOptions, {name: read(name) for name in _NAMES})
