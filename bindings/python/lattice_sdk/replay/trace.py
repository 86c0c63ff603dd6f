"""Jobs, the cluster that they run on, and its faults."""

import dataclasses
import html
import io
import itertools
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from .._ffi import CData, Handle, Struct, call_for, flags_to_c, from_c, lib, to_c
from .._spelling import spelling_hint
from .._waiting import interruptibly
from ..errors import LatticeInvalidError, LatticeStateError
from ..hostlist import Hosts, names_of
from ..scheduler import Nodes, Tenant, VCluster
from ..scheduler._clock import moment_to_c
from ..scheduler.job import node_count_to_c
from ..table import Table
from ..units import Duration, optional_milliseconds, setting_milliseconds, to_bytes, to_milliseconds
from ._rows import Rows, TraceJobs
from .files import Source, to_input
from .records import TraceJob, Workload

if TYPE_CHECKING:
    import pandas

_TIMES = {
    "notice_after",
    "crash_after",
    "detect_after",
    "checkpoint_every",
    "remedy_time",
    "drain_grace",
}


def workloads() -> Table[Workload]:
    """Those that Trace.generate() makes."""
    found = itertools.takewhile(bool, map(lib.lattice_workload_get, itertools.count()))
    return Table((Workload(from_c(w.name), from_c(w.description)) for w in found), Workload)


class Trace(Handle):
    """Any number of threads may replay a trace. Meanwhile it refuses to change, or to close."""

    def __init__(self, name: str = "trace", *, nodes: int | None = None) -> None:
        """An empty trace, with that many plain nodes."""
        self._adopt(call_for("lattice_trace *", lib.lattice_trace_new, to_c(name or "trace")))
        if nodes is not None:
            self.set_node_count(nodes)

    @classmethod
    def read(cls, source: Source, *, processors_per_node: int = 1) -> Self:
        """SWF, `sacct --parsable2` output or JSON lines. `Replay.skips` counts unusable rows."""
        given = to_input(source)
        options = Struct("lattice_trace_options", processors_per_node=processors_per_node)
        parse = lib.lattice_trace_read
        # If Ctrl-C ends the wait, the collector frees the trace.
        return interruptibly(
            lambda: cls.__new__(cls)._adopt(
                call_for("lattice_trace *", parse, given.pointer, options.pointer)
            )
        )

    @classmethod
    def generate(cls, workload: str, *, seed: int = 1) -> Self:
        """One of workloads(), with its cluster and its threshold."""
        generate = lib.lattice_trace_generate
        pointer = call_for("lattice_trace *", generate, to_c(workload), seed)
        return cls.__new__(cls)._adopt(pointer)

    @property
    def jobs(self) -> Rows[TraceJob]:
        """In the order in which they were read or added."""
        return TraceJobs(self._use)

    @property
    def node_count(self) -> int:
        with self._use() as trace:
            return int(lib.lattice_trace_count_nodes(trace))

    def to_pandas(self) -> "pandas.DataFrame":
        return self.jobs.to_pandas()

    def add_job(self, job: TraceJob) -> None:
        request = _job_to_c(job)
        self._change(lib.lattice_trace_add_job, request.pointer)

    def add_jobs(self, jobs: "Iterable[TraceJob] | pandas.DataFrame") -> None:
        """A DataFrame's columns are fields of TraceJob. The jobs before a bad one are kept."""
        for row, job in enumerate(_jobs_in(jobs) if hasattr(jobs, "itertuples") else jobs):
            try:
                self.add_job(job)
            except (LatticeInvalidError, TypeError) as error:
                error.add_note(f"This is row {row}, counting from 0. Those before it were added.")
                raise

    def set_node_count(self, count: int) -> None:
        """Replaces the nodes with plain ones, n1 and up, each of which suits any job."""
        self._change(lib.lattice_trace_set_node_count, count)

    def add_nodes(self, nodes: Nodes) -> None:
        """The first of these replaces plain nodes."""
        for node in nodes._structs():
            self._change(lib.lattice_trace_add_node, node.pointer)

    def add_tenant(self, tenant: Tenant) -> None:
        struct = tenant._struct()
        self._change(lib.lattice_trace_add_tenant, struct.pointer)

    def add_vcluster(self, vcluster: VCluster) -> None:
        """The first also takes the jobs that name none of these."""
        struct = vcluster._struct()
        self._change(lib.lattice_trace_add_vcluster, struct.pointer)

    def read_nodes(self, source: Source) -> None:
        """Replaces whichever of the nodes, the tenants and the vClusters an inventory has."""
        given = to_input(source)
        self._change(lib.lattice_trace_read_nodes, given.pointer)

    def add_fault(
        self,
        nodes: Hosts,
        *,
        after: Duration,
        lasting: Duration | None = None,
        fault_class: str | None = None,
    ) -> None:
        """Takes nodes down, counting from the first submission; for good without `lasting`."""
        times = to_milliseconds(after), setting_milliseconds(lasting)
        for name in names_of(nodes):
            self._change(
                lib.lattice_trace_add_fault_of_class, to_c(name), to_c(fault_class or ""), *times
            )

    def read_faults(self, source: Source) -> None:
        """Set the nodes and the jobs first."""
        given = to_input(source)
        self._change(lib.lattice_trace_read_faults, given.pointer)

    def assume(self, **assumptions: object) -> None:
        """Takes the keys of a file of assumptions, and replaces any earlier ones."""
        for key in _TIMES.intersection(assumptions):
            if isinstance(time := assumptions[key], int | float | timedelta):
                assumptions[key] = f"{to_milliseconds(time)}ms"
        text = io.StringIO(json.dumps(assumptions, ensure_ascii=False))
        text.name = "assume()"
        self.read_assumptions(text)

    def read_assumptions(self, source: Source) -> None:
        """What faults do, what monitors see and when people act, for the `response` of a replay."""
        given = to_input(source)
        self._change(lib.lattice_trace_read_assumptions, given.pointer)

    def read_health_policies(self, source: Source) -> None:
        """A file such as a server loads, for the response "health"."""
        given = to_input(source)
        self._change(lib.lattice_trace_read_health_policies, given.pointer)

    def close(self) -> None:
        with self._guard:
            self._refuse_while_replayed()
            super().close()

    def __repr__(self) -> str:
        return f"<Trace {self._describe()}>"

    def _repr_html_(self) -> str:
        title = f'<p class="tex2jax_ignore mathjax_ignore">{html.escape(self._describe())}</p>'
        return title if self.closed else title + self.jobs._repr_html_()

    def _describe(self) -> str:
        if self.closed:
            return f"{self.name}: closed"
        return f"{self.name}: {len(self.jobs):,} jobs, {self.node_count:,} nodes"

    def _adopt(self, pointer: CData) -> Self:
        super().__init__(pointer, lib.lattice_trace_free)
        self.name = from_c(lib.lattice_trace_get_name(pointer))
        self._guard = threading.RLock()
        self._replays: set[object] = set()
        return self

    @contextmanager
    def _share(self) -> Iterator[CData]:
        """The pointer, to read beside other threads."""
        token = object()
        try:
            with self._guard, self._use() as pointer:
                self._replays.add(token)
            yield pointer
        finally:
            self._replays.discard(token)

    def _change(self, function: Callable[..., int], *arguments: object) -> None:
        with self._guard:
            self._refuse_while_replayed()
            self._call(function, *arguments)

    def _refuse_while_replayed(self) -> None:
        if self._replays:
            raise LatticeStateError(f"{self.name} is being replayed", "Wait until that ends.")


def _job_to_c(job: TraceJob) -> Struct:
    flags = {
        lib.LATTICE_TRACE_JOB_SHARED: job.shared,
        lib.LATTICE_TRACE_JOB_EXCLUSIVE: job.exclusive,
    }
    return Struct(
        "lattice_trace_job",
        id=None if job.id is None else str(job.id),
        submit_time_ms=moment_to_c(job.submit_time),
        run_ms=optional_milliseconds(job.run_time),
        time_limit_ms=optional_milliseconds(job.time_limit),
        nodes=node_count_to_c(job.nodes),
        tenant=job.tenant,
        user=job.user,
        vcluster=job.vcluster,
        priority_class=job.priority_class,
        checkpoint_ms=optional_milliseconds(job.checkpoint_time),
        cpus=job.cpus,
        gpus=job.gpus,
        gpu_type=job.gpu_type,
        memory_bytes=to_bytes(job.memory) if job.memory else 0,
        flags=flags_to_c(flags, unless={lib.LATTICE_TRACE_JOB_NO_PREEMPT: job.preemptible}),
    )


def _jobs_in(frame: Any) -> Iterator[TraceJob]:
    fields = [field.name for field in dataclasses.fields(TraceJob)]
    for name in frame.columns:
        if name not in fields:
            hint = spelling_hint(name, fields)
            raise LatticeInvalidError(f"the column {name!r} is no field of a job", hint)
    # A default for one of these would pass for data.
    for name in ("run_time", "submit_time", "nodes"):
        if frame[name].isna().any() if name in frame else name == "run_time":
            raise LatticeInvalidError(f"some jobs have no {name}", "Fill it in, or drop them.")
    for row, known in zip(frame.to_dict("records"), frame.notna().to_numpy(), strict=True):
        cells = itertools.compress(row.items(), known)
        yield TraceJob(**{name: _cell(name, value) for name, value in cells})


def _cell(name: str, value: Any) -> Any:
    """pandas reads a user called 7 as a number, and a count as a float if any is missing."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if name in ("tenant", "user", "vcluster", "gpu_type") else value
