"""Makes verdicts on nodes act on a Slurm or a Kubernetes cluster."""

import os
import weakref
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from enum import StrEnum, auto
from typing import Self

from .._enums import Codes
from .._ffi import CData, Handle, PathLike, Struct, call_for, ffi, flags_to_c, from_c, lib, to_c
from .._waiting import interruptibly
from ..table import Table


class Cause(StrEnum):
    HEALTH = auto()
    TRUST = auto()
    DRIFT = auto()
    OPERATOR = auto()


class NodeStanding(StrEnum):
    """How a node stands in the other scheduler."""

    UNKNOWN = auto()
    NOT_COVERED = auto()
    MISSING = auto()
    OPEN = auto()
    CLOSED = auto()
    CLOSED_BY_OTHER = auto()


class Reboot(StrEnum):
    NOT_ASKED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()


_CAUSES = Codes(Cause, "LATTICE_CAUSE_")
_STANDINGS = Codes(NodeStanding, "LATTICE_ACTUATOR_")
_REBOOTS = Codes(Reboot, "LATTICE_REBOOT_")


@dataclass(frozen=True)
class Verdict:
    """With no `cause`, the node is in service."""

    node: str
    cause: Cause | str | None = None
    reason: str = ""
    _: KW_ONLY
    evict: bool = False
    """Its jobs must go now."""
    reboot: str | None = None
    """Names one reboot, in up to 40 lower-case letters, digits and "-". It is asked for once."""

    def _struct(self) -> Struct:
        return Struct(
            "lattice_actuator_verdict",
            node=self.node,
            cause=None if self.cause is None else _CAUSES.to_c(self.cause),
            reason=self.reason or None,
            evicts=flags_to_c({1: self.evict}),
            reboot=self.reboot,
        )


@dataclass(frozen=True)
class Actuation:
    """What came of a verdict."""

    node: str
    name: str
    """The node's, in the scheduler."""
    standing: NodeStanding
    jobs: int
    """Or pods, that it still has, if it should be closed."""
    repairable: bool
    """It is closed and empty, and in nobody else's hands."""
    reboot: Reboot
    actions: str
    """What was changed."""
    detail: str
    """What it waits for, what was refused, or what a dry run would do."""

    @classmethod
    def _from_c(cls, node: str, report: CData) -> Self:
        return cls(
            node=node,
            name=from_c(report.name),
            standing=_STANDINGS.from_c(report.standing),
            jobs=report.job_count,
            repairable=bool(report.is_repairable),
            reboot=_REBOOTS.from_c(report.reboot),
            actions=from_c(report.actions),
            detail=from_c(report.detail),
        )


@dataclass(frozen=True)
class ActuatorSettings:
    scheduler: str
    interval: timedelta
    """How often the site wants it reconciled."""
    causes: frozenset[Cause]
    dry_run: bool
    reboots: bool


class Actuator(Handle):
    """Reads the YAML file at `settings`, and contacts nothing yet. What it has closed stays so."""

    def __init__(self, settings: PathLike) -> None:
        pointer = call_for("lattice_actuator *", lib.lattice_actuator_new, to_c(settings))
        super().__init__(pointer, lib.lattice_actuator_free)
        lent = lib.lattice_actuator_get_settings(pointer)
        self.settings = ActuatorSettings(
            scheduler=from_c(lent.scheduler),
            interval=timedelta(milliseconds=lent.interval_ms),
            causes=frozenset(each for each in Cause if lent.causes & _CAUSES.to_c(each)),
            dry_run=bool(lent.is_dry_run),
            reboots=bool(lent.reboots),
        )

    def covers(self, node: str) -> bool:
        """Whether the node is among those that the settings give it."""
        with self._use() as actuator:
            return bool(lib.lattice_actuator_covers(actuator, to_c(node)))

    def reconcile(self, verdicts: Iterable[Verdict]) -> Table[Actuation]:
        """Makes the scheduler agree, by changing what differs. A node with no verdict is left.

        Trouble with one node is in its row. After a failure or Ctrl-C, calling again is safe.
        """
        given = list(verdicts)
        if not all(isinstance(each, Verdict) for each in given):
            raise TypeError(f"a list of Verdict is needed here, not {verdicts!r:.80}")
        cancel = _Cancel()
        try:
            return interruptibly(lambda: self._reconcile(given, cancel))
        finally:
            os.eventfd_write(cancel.fd, 1)

    def _reconcile(self, verdicts: list[Verdict], cancel: "_Cancel") -> Table[Actuation]:
        structs = [each._struct() for each in verdicts]
        array = ffi.new("lattice_actuator_verdict[]", [each.pointer[0] for each in structs])
        with self._use() as actuator:
            self._call(lib.lattice_actuator_reconcile, array, len(array), cancel.fd)
            rows = (
                Actuation._from_c(each.node, lib.lattice_actuator_get_report(actuator, index))
                for index, each in enumerate(verdicts)
            )
            columns = ["node", "standing", "jobs", "repairable", "actions", "detail"]
            return Table(rows, Actuation, columns)


class _Cancel:
    """A call outlives Ctrl-C by a moment, so the descriptor stays open while either holds this."""

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_CLOEXEC)
        weakref.finalize(self, os.close, self.fd)
