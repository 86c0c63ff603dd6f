"""What a monitor's sources see."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self

from .._enums import Codes
from .._ffi import CData, from_c
from ..table import Table
from ._arrays import pairs_from_c
from .event import Event, event_from_c


class SourceState(StrEnum):
    STARTING = auto()
    WATCHING = auto()
    SKIPPED = auto()
    """It is off, has nothing to watch here, or may not look."""
    FAILING = auto()
    HUNG = auto()


_STATES = Codes(SourceState, "LATTICE_SOURCE_")


@dataclass(frozen=True)
class Source:
    name: str
    """Such as "gpu", "disk:/tmp" or "scripts:nhc"."""
    state: SourceState
    detail: str
    """Why it is not watching, or what it cannot see."""
    hint: str
    faults: tuple[Event, ...]
    """Only in a report, like `readings`."""
    readings: Mapping[str, str]

    @classmethod
    def _from_c(cls, source: CData) -> Self:
        return cls(
            name=from_c(source.name),
            state=_STATES.from_c(source.state),
            detail=from_c(source.detail),
            hint=from_c(source.hint),
            faults=tuple(event_from_c(source.faults[i]) for i in range(source.fault_count)),
            readings=dict(pairs_from_c(source.readings, source.reading_count)),
        )


@dataclass(frozen=True, repr=False)
class Report:
    """One look by every source. It is true if it has `passed`."""

    sources: Table[Source]
    unanswered: tuple[str, ...]
    """The sources that failed or hung, or were asked for by name and skipped."""

    @property
    def faults(self) -> Table[Event]:
        """Fatal or not."""
        return event_table(fault for source in self.sources for fault in source.faults)

    @property
    def passed(self) -> bool:
        """Something was checked, everything has answered, and no fault is fatal."""
        has_looked = any(source.state is SourceState.WATCHING for source in self.sources)
        return has_looked and not self.unanswered and not any(each.fatal for each in self.faults)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return repr(self.sources)

    def _repr_html_(self) -> str:
        return self.sources._repr_html_()

    @classmethod
    def _from_c(cls, report: CData, may_skip: bool) -> Self:
        sources = source_table(
            Source._from_c(report.sources[i]) for i in range(report.source_count)
        )
        answers = [SourceState.WATCHING, *([SourceState.SKIPPED] if may_skip else [])]
        return cls(sources, tuple(each.name for each in sources if each.state not in answers))


def source_table(sources: Iterable[Source]) -> Table[Source]:
    return Table(sources, Source, ["name", "state", "faults", "detail"])


def event_table(events: Iterable[Event]) -> Table[Event]:
    return Table(events, Event, ["check", "codes", "fatal", "healthy", "action", "message"])
