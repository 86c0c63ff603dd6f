"""The checks, and whether each is at work."""

import contextlib
import dataclasses
import enum
import logging
from collections.abc import Iterator

from ..table import Table

log = logging.getLogger("lattice_sdk.training")


class Check(enum.StrEnum):
    LOSS = "loss"
    GRADIENTS = "gradients"
    REPLICAS = "replicas"
    RECOMPUTE = "recompute"


class CheckState(enum.StrEnum):
    WAITING = "waiting"
    ON = "on"
    OFF = "off"


@dataclasses.dataclass(frozen=True)
class CheckStatus:
    """A check waits until it has run once. `detail` says why it is off, or what it covers."""

    check: Check
    state: CheckState = CheckState.WAITING
    runs: int = 0
    detail: str = ""


class CannotCheck(Exception):
    """The workload is of a kind that the check cannot judge."""


class Checks:
    def __init__(self) -> None:
        self._statuses = {check: CheckStatus(check) for check in Check}

    def __getitem__(self, check: Check) -> CheckStatus:
        return self._statuses[check]

    def table(self) -> Table[CheckStatus]:
        return Table(self._statuses.values())

    def is_off(self, check: Check) -> bool:
        return self[check].state is CheckState.OFF

    def count(self, check: Check, detail: str = "") -> None:
        if not self.is_off(check):
            self._statuses[check] = CheckStatus(check, CheckState.ON, self[check].runs + 1, detail)

    def wait(self, check: Check, reason: str) -> None:
        if self[check] == CheckStatus(check):
            self._statuses[check] = CheckStatus(check, detail=reason)
            log.warning("The %s check is waiting: %s", check, reason)

    def turn_off(self, check: Check, reason: str, level: int = logging.WARNING) -> None:
        if not self.is_off(check):
            self._statuses[check] = CheckStatus(check, CheckState.OFF, self[check].runs, reason)
            log.log(level, "The %s check is off: %s", check, reason)

    @contextlib.contextmanager
    def guard(self, check: Check) -> Iterator[None]:
        """Keeps a check's errors from the workload."""
        try:
            yield
        except CannotCheck as reason:
            self.turn_off(check, str(reason))
        except Exception as error:
            self.turn_off(check, f"it failed with {type(error).__name__}: {error}")
            log.debug("Where it failed:", exc_info=True)
