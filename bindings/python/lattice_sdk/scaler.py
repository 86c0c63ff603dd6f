"""Decides when a service grows or shrinks, by one node at a time, from one number."""

import enum
import math
from dataclasses import dataclass

from ._enums import Codes
from ._ffi import Handle, Struct, call_for, ffi, from_c, lib
from .units import Duration, to_milliseconds

__all__ = ["Action", "Alert", "Decision", "Scaler"]


class Action(enum.StrEnum):
    KEEP = "keep"
    GROW = "grow"
    DRAIN = "drain"
    """Send the newest node no more work. It goes next time."""
    SHRINK = "shrink"
    WITHDRAW = "withdraw"
    """It no longer needs the nodes that it waits for."""


class Alert(enum.StrEnum):
    BELOW_MINIMUM = "below_minimum"
    NO_METRIC = "no_metric"
    REFUSED = "refused"
    OSCILLATING = "oscillating"


_ACTIONS = Codes(Action, "LATTICE_SCALER_")
_ALERTS = Codes(Alert, "LATTICE_SCALER_")


@dataclass(frozen=True)
class Decision:
    action: Action
    wanted_nodes: int
    reason: str
    alert: Alert | None


def _time_to_c(duration: Duration | None) -> int | None:
    return None if duration is None else to_milliseconds(duration) or -1


class Scaler(Handle):
    """For one service. The windows are 2 and 5 minutes unless given, and the cooldown 3."""

    def __init__(
        self,
        *,
        target: float,
        max_nodes: int,
        min_nodes: int = 1,
        down_threshold: float = 0.5,
        up_window: Duration | None = None,
        down_window: Duration | None = None,
        cooldown: Duration | None = None,
    ) -> None:
        options = Struct(
            "lattice_scaler_options",
            min_nodes=min_nodes,
            max_nodes=max_nodes,
            target=target,
            down_threshold=down_threshold,
            up_window_ms=_time_to_c(up_window),
            down_window_ms=_time_to_c(down_window),
            cooldown_ms=_time_to_c(cooldown),
        )
        pointer = call_for("lattice_scaler *", lib.lattice_scaler_new, options.pointer)
        super().__init__(pointer, lib.lattice_scaler_free)

    def evaluate(
        self,
        now: Duration,
        value: float | None,
        nodes: int,
        *,
        wanted_nodes: int | None = None,
        changed: Duration | None = None,
        starting: bool = False,
        lacks_quota: bool = False,
        busy: bool = False,
    ) -> Decision:
        """Call it at a steady interval. `changed` is when its size last did, by the clock of `now`.

        `value` is None if there is no recent one. `wanted_nodes` is `nodes` by default.
        """
        seen = Struct(
            "lattice_scaler_observation",
            now_ms=to_milliseconds(now),
            changed_ms=None if changed is None else max(to_milliseconds(changed), 1),
            value=math.nan if value is None else value,
            nodes=nodes,
            wanted_nodes=nodes if wanted_nodes is None else wanted_nodes,
            is_starting=starting,
            lacks_quota=lacks_quota,
            is_busy=busy,
        )
        decision = ffi.new("lattice_scaler_decision *")
        self._call(lib.lattice_scaler_evaluate, seen.pointer, decision)
        return Decision(
            _ACTIONS.from_c(decision.action),
            decision.wanted_nodes,
            from_c(decision.reason),
            _ALERTS.from_c(decision.alert) if decision.alert else None,
        )
