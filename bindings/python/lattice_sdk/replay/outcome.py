"""What one replay found."""

import enum
import itertools
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from .._enums import Codes
from .._ffi import (
    CData,
    Handle,
    PathLike,
    call,
    call_for,
    ffi,
    from_c,
    lib,
    take_text,
    to_c,
)
from ..cost import FACTORS, Weights
from ..table import Table
from ._plot import Chart, plot_replays
from ._rows import ReplayedJobs, Rows, lent
from .files import Source, to_input
from .records import ClassWaits, Measures, ReplayedJob, Sample, Skip, TenantUse, Threshold

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

MEASURES = tuple(
    map(from_c, itertools.takewhile(bool, map(lib.lattice_measure_name, itertools.count())))
)


class Report(enum.StrEnum):
    TEXT = enum.auto()
    SUMMARY = enum.auto()
    """summary.json"""
    JOBS = enum.auto()
    """jobs.csv"""
    PAGE = enum.auto()
    """report.html"""
    WEIGHTS = enum.auto()
    """weights.yaml, which only a tuned replay has."""
    TABLES = enum.auto()
    """HTML to put within another page."""


_REPORTS = Codes(Report, "LATTICE_REPORT_")


class Replay(Handle):
    """The outcome of run(). It never changes, and does not need its trace."""

    name: str
    measures: Measures
    notes: tuple[str, ...]
    """What was assumed or changed, such as the size of the cluster."""
    skips: Table[Skip]
    threshold: Threshold | None
    """That of a generated workload."""
    slowest_step: timedelta
    """In real time."""

    def __init__(self) -> None:
        raise TypeError("a Replay comes from run(), or from Replay.read_summary()")

    @classmethod
    def read_summary(cls, source: Source) -> Self:
        """An earlier summary.json, or its directory. It gives only a name and measures."""
        if isinstance(source, str | os.PathLike) and os.path.isdir(source):
            source = os.path.join(source, "summary.json")
        given = to_input(source)
        read = lib.lattice_replay_read_summary
        return cls._adopt(call_for("lattice_replay *", read, given.pointer))

    @property
    def jobs(self) -> Rows[ReplayedJob]:
        """In order of submission."""
        return ReplayedJobs(self._use)

    @property
    def samples(self) -> Table[Sample]:
        """The cluster and the queue over time."""
        with self._use() as replay:
            found = lent("lattice_replay_sample", lib.lattice_replay_get_samples, replay)
            rows = (
                Sample(s.time_ms / 1000, s.busy_nodes, s.up_nodes, s.waiting_jobs) for s in found
            )
            return Table(rows, Sample)

    @property
    def tenants(self) -> Table[TenantUse]:
        """In order of use."""
        with self._use() as replay:
            found = lent("lattice_replay_tenant", lib.lattice_replay_get_tenants, replay)
            return Table(map(_tenant, found), TenantUse)

    @property
    def classes(self) -> Table[ClassWaits]:
        rows = self.summary()["classes"]
        return Table((ClassWaits(row.pop("class"), **row) for row in rows), ClassWaits)

    @property
    def weights(self) -> dict[str, Weights]:
        """Those in force in each vCluster that had jobs."""
        return {
            vcluster: Weights(**dict(zip(FACTORS, map(float, weights.values()), strict=False)))
            for vcluster, weights in self.summary()["weights"].items()
        }

    def summary(self) -> dict[str, Any]:
        """What summary.json holds."""
        return dict(json.loads(self.report(Report.SUMMARY)))

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each job."""
        return self.jobs.to_pandas()

    def plot(self, *charts: Chart, ax: Any = None) -> "Figure":
        """These charts, or the five that say most. `ax` takes one."""
        return plot_replays([self], charts, ax)

    def report(self, kind: Report | str = Report.TEXT, *, against: Sequence["Replay"] = ()) -> str:
        """With up to 7 others beside it. Changes are given against the last of those."""
        report = _REPORTS.to_c(kind)
        with self._beside(against) as replays:
            return take_text(call_for("char *", lib.lattice_replay_dup_report, *replays, report))

    def save(self, directory: PathLike, *, against: Sequence["Replay"] = ()) -> None:
        """Writes the files that `rm-replay --output` does."""
        with self._beside(against) as replays:
            call(lib.lattice_replay_save, *replays, to_c(directory))

    def __repr__(self) -> str:
        return f"<Replay {self.name}: {self.measures.jobs:,} jobs>"

    def __str__(self) -> str:
        return repr(self) if self.closed else self.report().rstrip()

    def _repr_html_(self) -> str | None:
        return None if self.closed else self.report(Report.TABLES)

    @classmethod
    def _adopt(cls, replay: CData) -> Self:
        self = cls.__new__(cls)
        Handle.__init__(self, replay, lib.lattice_replay_free)
        self.name = from_c(lib.lattice_replay_get_name(replay))
        values = {
            name: lib.lattice_replay_get_measure(replay, i) for i, name in enumerate(MEASURES)
        }
        counts = {name: int(values[name]) for name in ("jobs", "nodes") if values[name] >= 0}
        self.measures = Measures(self.name, **{**values, **counts})
        self.notes = tuple(map(from_c, lent("char *", lib.lattice_replay_get_notes, replay)))
        skips = lent("lattice_replay_skip", lib.lattice_replay_get_skips, replay)
        self.skips = Table(
            (Skip(from_c(s.cause), from_c(s.description), s.rows) for s in skips), Skip
        )
        bar = lib.lattice_replay_get_threshold(replay)
        self.threshold = Threshold(MEASURES[bar.measure], bar.bound, bar.is_met) if bar else None
        self.slowest_step = timedelta(microseconds=lib.lattice_replay_get_slowest_step_us(replay))
        return self

    @contextmanager
    def _beside(self, others: Sequence["Replay"]) -> Iterator[tuple[CData, list[CData]]]:
        with ExitStack() as stack:
            # In one order for all threads, so that two cannot wait for each other.
            ordered = sorted({self, *others}, key=id)
            pointers = {replay: stack.enter_context(replay._use()) for replay in ordered}
            yield pointers[self], [*(pointers[other] for other in others), ffi.NULL]


def _tenant(tenant: CData) -> TenantUse:
    def known(value: float) -> float | None:
        return None if math.isnan(value) else value

    return TenantUse(
        from_c(tenant.name) or None,
        tenant.jobs,
        tenant.node_hours,
        known(tenant.mean_wait_seconds),
        tenant.target_share,
        known(tenant.due_share),
        known(tenant.used_share),
    )
