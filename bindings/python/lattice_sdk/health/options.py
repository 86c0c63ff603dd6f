"""The health engine's settings."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypedDict, cast

from .._ffi import CData, Struct, flags_to_c, lib
from .._spelling import check_keywords
from ..errors import LatticeInvalidError
from ..units import Duration, setting_milliseconds


class HealthOptions(TypedDict, total=False):
    """`HealthEngine().options` has the defaults. A limit of None follows the number of nodes."""

    drain_grace: Duration
    remedy_timeout: Duration
    boot_timeout: Duration
    verify_timeout: Duration
    relapse: Duration
    most_repairs: int
    repair_window: Duration
    repairs_at_once: int | None
    warning_life: Duration
    breaker_percent: int
    breaker_window: Duration
    breaker_most_held: int | None
    blame_jobs: int
    blame_users: int
    blame_odds: int
    blame_nodes: int
    blame_window: Duration
    dry_run: bool
    analyzer: bool
    blame: bool


_NAMES = list(HealthOptions.__annotations__)
_DURATIONS = {name for name, kind in HealthOptions.__annotations__.items() if kind == Duration}
_SWITCHES = {"dry_run": lib.LATTICE_HEALTH_DRY_RUN}
_REFUSALS = {"analyzer": lib.LATTICE_HEALTH_NO_ANALYZER, "blame": lib.LATTICE_HEALTH_NO_BLAME}


def options_to_c(options: Mapping[str, Any]) -> Struct:
    struct = Struct("lattice_health_options")
    check_keywords(options, _NAMES)
    for name, value in options.items():
        if value is None:
            continue
        if name in _SWITCHES:
            struct.pointer.flags |= flags_to_c({_SWITCHES[name]: value})
        elif name in _REFUSALS:
            struct.pointer.flags |= flags_to_c({}, unless={_REFUSALS[name]: value})
        elif name in _DURATIONS:
            struct.set(f"{name}_ms", setting_milliseconds(value))
        elif value == 0:
            # To the library, 0 means the default.
            raise LatticeInvalidError(
                f"{name} cannot be 0", "Give more, or leave it out for the default."
            )
        else:
            struct.set(name, value)
    return struct


def options_from_c(options: CData) -> HealthOptions:
    def read(name: str) -> object:
        if name in _SWITCHES:
            return bool(options.flags & _SWITCHES[name])
        if name in _REFUSALS:
            return not options.flags & _REFUSALS[name]
        if name in _DURATIONS:
            return timedelta(milliseconds=getattr(options, f"{name}_ms"))
        return getattr(options, name) or None

    return cast(HealthOptions, {name: read(name) for name in _NAMES})
