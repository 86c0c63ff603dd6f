"""The scheduler's handle."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, SupportsIndex, TypedDict, Unpack

from .._ffi import (
    CData,
    Handle,
    Struct,
    call,
    call_for,
    ffi,
    lib,
    optional_to_c,
    to_c,
)
from .._spelling import check_keywords
from ..cost import Score
from ..errors import LatticeInvalidError
from ..hostlist import Hosts, names_of
from ..table import Table
from ..topology import Group, Topology
from ..units import (
    Duration,
    Size,
    optional_milliseconds,
    setting_milliseconds,
    to_bytes,
    to_milliseconds,
)
from ._clock import Moment, moment_from_c, moment_to_c
from .cluster import AVAILABILITIES, Availability, Nodes, Tenant, VCluster
from .decisions import (
    WAIT_REASONS,
    Decisions,
    Explanation,
    Match,
    Placement,
    Preemption,
    Pressure,
    Reservation,
    Resize,
    Share,
    WaitReason,
)
from .job import Job


class Options(TypedDict, total=False):
    reference_wait: Duration
    """Of the wait factor. An hour."""
    half_life: Duration
    """Of the use that fair share counts. A week."""
    power_watts: int
    """The most that busy nodes may draw together. No limit."""
    storage_bandwidth: Size
    """The same for running jobs' bytes a second."""
    max_victims: int
    """Of one preemption by class. 3."""
    near_completion: Duration
    """A job this near its limit is spared. 5 minutes."""


class Scheduler(Handle):
    """Decides which jobs start on which nodes. It does no I/O and reads no clock.

    A call that fails changes nothing, except that one for many nodes keeps those before the fault.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        settings = _options(options)
        pointer = call_for("lattice_scheduler *", lib.lattice_scheduler_new, settings.pointer)
        super().__init__(pointer, lib.lattice_scheduler_free)

    # The cluster

    def set_options(self, **options: Unpack[Options]) -> None:
        """Replaces them all: those left out return to their defaults."""
        self._tell(lib.lattice_scheduler_set_options, _options(options))

    def set_energy_price(self, price: float) -> None:
        """From 0 (the cheapest) to 1."""
        self._call(lib.lattice_scheduler_set_energy_price, price)

    def set_vcluster(self, vcluster: VCluster) -> None:
        self._tell(lib.lattice_scheduler_set_vcluster, vcluster._struct())

    def set_nodes(self, nodes: Nodes | Hosts) -> None:
        """Adds them, or updates them; then they keep their availability and their jobs."""
        for node in (nodes if isinstance(nodes, Nodes) else Nodes(nodes))._structs():
            self._tell(lib.lattice_scheduler_set_node, node)

    def remove_nodes(self, nodes: Hosts) -> None:
        self._call_for_each(lib.lattice_scheduler_remove_node, nodes)

    def set_availability(self, nodes: Hosts, availability: Availability | str) -> None:
        """It never disturbs a job that runs there."""
        value = AVAILABILITIES.to_c(availability)
        self._call_for_each(lib.lattice_scheduler_set_availability, nodes, value)

    def set_trust(
        self, nodes: Hosts, *, score: float = 0.0, suspect_gpus: int = 0, held_gpus: int = 0
    ) -> None:
        """`score` is the lowest of a GPU that is not held, or 0 if none is known."""
        trust = Struct(
            "lattice_scheduler_trust", score=score, suspect_gpus=suspect_gpus, held_gpus=held_gpus
        )
        self._call_for_each(lib.lattice_scheduler_set_trust, nodes, trust.pointer)

    def set_locality(
        self, nodes: Hosts, of_all: Sequence[float], of_free: Sequence[float] | None = None
    ) -> None:
        """How near to one another the best 1, 2, ... GPUs are, up to 1. By default all are free."""
        tables = {"of_all": list(of_all), "of_free": list(of_all if of_free is None else of_free)}
        if max(map(len, tables.values())) > lib.LATTICE_LOCALITY_GPUS:
            hint = f"Give at most {lib.LATTICE_LOCALITY_GPUS}."
            raise LatticeInvalidError("a locality has too many numbers", hint)
        locality = Struct("lattice_scheduler_locality", **tables)
        self._call_for_each(lib.lattice_scheduler_set_locality, nodes, locality.pointer)

    def set_network(self, groups: Topology | Iterable[Group]) -> None:
        """Replaces how the groups are linked. Which is a node's own, `Nodes.group` says."""
        structs = [
            Struct("lattice_scheduler_group", name=g.name, parent=g.parent, adjacent=g.adjacent)
            for g in (groups.groups if isinstance(groups, Topology) else groups)
        ]
        self._call(lib.lattice_scheduler_set_network, [*(s.pointer for s in structs), ffi.NULL])

    def set_booking(
        self, name: str, nodes: Hosts, *, start: Moment = 0, end: Moment | None = None
    ) -> None:
        """Keeps nodes for a time from every job that does not name the booking."""
        booking = Struct(
            "lattice_scheduler_booking",
            name=name,
            nodes=names_of(nodes),
            start_time_ms=moment_to_c(start),
            end_time_ms=None if end is None else max(moment_to_c(end), 1),
        )
        self._tell(lib.lattice_scheduler_set_booking, booking)

    def remove_booking(self, name: str) -> None:
        self._call(lib.lattice_scheduler_remove_booking, to_c(name))

    # Tenants and users

    def set_tenant(self, tenant: Tenant) -> None:
        self._tell(lib.lattice_scheduler_set_tenant, tenant._struct())

    def set_user(
        self,
        name: str,
        *,
        tenant: str | None = None,
        share: float = 1.0,
        max_running_jobs: int = 0,
        max_gpus: int = 0,
    ) -> None:
        """`share` is against the tenant's other users. In a limit, 0 means none."""
        if share == 0:
            raise LatticeInvalidError(f"the share of {name} is 0", "Give a small one instead.")
        user = Struct(
            "lattice_scheduler_user",
            name=name,
            tenant=tenant,
            share=share,
            max_running_jobs=max_running_jobs,
            max_gpus=max_gpus,
        )
        self._tell(lib.lattice_scheduler_set_user, user)

    def add_usage(
        self, node_time: Duration, *, at: Moment, tenant: str | None = None, user: str | None = None
    ) -> None:
        """Charges use from before this scheduler existed: nodes times how long they were held."""
        used, time = to_milliseconds(node_time), moment_to_c(at)
        self._call(lib.lattice_scheduler_add_usage, *_account(tenant, user), used, time)

    def refund_usage(
        self,
        nodes: float,
        *,
        start: Moment,
        end: Moment,
        tenant: str | None = None,
        user: str | None = None,
    ) -> None:
        """Takes back the use of so many nodes, for work that failed hardware has lost."""
        times = moment_to_c(start), moment_to_c(end)
        self._call(lib.lattice_scheduler_refund_usage, *_account(tenant, user), nodes, *times)

    def add_run_time(
        self, run_time: Duration, *, tenant: str | None = None, user: str | None = None
    ) -> None:
        """Says how long a job ran, from which the user's next ones are predicted."""
        milliseconds = to_milliseconds(run_time)
        self._call(lib.lattice_scheduler_add_run_time, *_account(tenant, user), milliseconds)

    def share(self, tenant: str | None = None, user: str | None = None) -> Share:
        """A tenant's share of the cluster, or a user's of the tenant."""
        with self._use() as scheduler:
            share = lib.lattice_scheduler_get_share(scheduler, *_account(tenant, user))
        return Share(share.target, share.used)

    # Jobs

    def check_job(self, job: Job) -> None:
        """Raises if the job could never run on the known nodes, or within its quota."""
        self._tell(lib.lattice_scheduler_check_job, job._struct())

    def match_nodes(self, job: Job) -> Match:
        request, match = job._struct(), ffi.new("lattice_scheduler_match *")
        self._call(lib.lattice_scheduler_match_nodes, request.pointer, match)
        return Match(match.nodes, match.most_cpus, match.most_gpus, match.most_memory_bytes)

    def add_job(self, job: Job) -> None:
        """Adds a waiting job, even one that fits no node yet."""
        self._tell(lib.lattice_scheduler_add_job, job._struct())

    def add_running_job(self, job: Job, nodes: Hosts, *, start_time: Moment) -> None:
        names = [ffi.new("char[]", to_c(name)) for name in names_of(nodes)]
        add = lib.lattice_scheduler_add_running_job
        self._tell(add, job._struct(), [*names, ffi.NULL], moment_to_c(start_time))

    def remove_job(self, job_id: int) -> None:
        """Forgets a waiting or running job, and frees its nodes."""
        self._call(lib.lattice_scheduler_remove_job, job_id)

    def update_job(
        self,
        job_id: int,
        *,
        time_limit: Duration | None,
        priority_class: int,
        nice: int,
        avoided_nodes: Hosts = (),
    ) -> None:
        """Replaces all four. The job may be running."""
        job = Job(
            job_id,
            time_limit=time_limit,
            priority_class=priority_class,
            nice=nice,
            avoided_nodes=avoided_nodes,
        )
        self._tell(lib.lattice_scheduler_update_job, job._struct())

    def hold_job(self, job_id: int) -> None:
        """A running job runs on, and the hold applies if it waits again."""
        self._call(lib.lattice_scheduler_set_held, job_id, True)

    def release_job(self, job_id: int) -> None:
        self._call(lib.lattice_scheduler_set_held, job_id, False)

    def requeue_job(self, job_id: int) -> None:
        """Frees a running job's nodes, and it waits in its old place."""
        self._call(lib.lattice_scheduler_requeue_job, job_id)

    def set_stopping(self, job_id: int, *, for_id: int | None = None) -> None:
        """Says that a running job is being stopped, and for which job to keep its nodes."""
        self._call(lib.lattice_scheduler_set_stopping, job_id, for_id or 0)

    def spare_job(self, job_id: int) -> None:
        """Turns down a preemption or a shrinking: the job runs on."""
        self._call(lib.lattice_scheduler_spare_job, job_id)

    def set_progress(
        self,
        job_id: int,
        *,
        input_size: Size = 0,
        hot_input_size: Size = 0,
        checkpoint_time: Duration | None = None,
        saved_time: Moment = 0,
        checkpoint_risk: float = 0.0,
        storage_down: bool = False,
    ) -> None:
        """Replaces them all. `saved_time` is when its last whole checkpoint began."""
        progress = Struct(
            "lattice_scheduler_progress",
            input_bytes=to_bytes(input_size),
            hot_input_bytes=to_bytes(hot_input_size),
            checkpoint_ms=optional_milliseconds(checkpoint_time),
            saved_time_ms=moment_to_c(saved_time),
            checkpoint_risk=checkpoint_risk,
            flags=lib.LATTICE_SCHEDULER_STORAGE_DOWN if storage_down else 0,
        )
        self._call(lib.lattice_scheduler_set_progress, job_id, progress.pointer)

    def set_wanted_nodes(self, job_id: int, nodes: int) -> None:
        """Steps add a node at a time to a running elastic job, until it has so many."""
        self._call(lib.lattice_scheduler_set_wanted_nodes, job_id, nodes)

    def release_node(self, job_id: int, node: str) -> None:
        """Frees one node of a running job, or turns down a growth."""
        self._call(lib.lattice_scheduler_release_node, job_id, to_c(node))

    # Decisions

    def step(self, now: Moment) -> Decisions:
        """Starts every job that can start, and chooses those to stop."""
        started, count = ffi.new("lattice_placement **"), ffi.new("size_t *")
        stopped, resized = ffi.new("lattice_preemption **"), ffi.new("lattice_resize **")
        with self._use() as scheduler:
            call(lib.lattice_scheduler_step, scheduler, moment_to_c(now), started, count)
            victims = lib.lattice_scheduler_get_preemptions(scheduler, stopped)
            resizes = lib.lattice_scheduler_get_resizes(scheduler, resized)
            return Decisions(
                Table((Placement._from_c(started[0][i]) for i in range(count[0])), Placement),
                Table((Preemption._from_c(stopped[0][i]) for i in range(victims)), Preemption),
                Table((Resize._from_c(resized[0][i]) for i in range(resizes)), Resize),
            )

    @property
    def deadline(self) -> float | None:
        """When to step even if nothing changes."""
        with self._use() as scheduler:
            return moment_from_c(lib.lattice_scheduler_get_deadline_ms(scheduler))

    def reason(self, job_id: int) -> WaitReason:
        """Why a job waits, in about constant time."""
        get = lib.lattice_scheduler_get_reason
        return WAIT_REASONS.from_c(self._call_for("lattice_wait_reason", get, job_id))

    def growth_reason(self, job_id: int) -> WaitReason:
        """Why the last step did not add a node that an elastic job wants."""
        get = lib.lattice_scheduler_get_growth_reason
        return WAIT_REASONS.from_c(self._call_for("lattice_wait_reason", get, job_id))

    @property
    def backlog(self) -> float:
        """The backlog factor as it stands now."""
        with self._use() as scheduler:
            return float(lib.lattice_scheduler_get_backlog(scheduler))

    def pressure(self, job_id: int) -> Pressure:
        found = ffi.new("lattice_scheduler_pressure *")
        self._call(lib.lattice_scheduler_get_pressure, job_id, found)
        return Pressure._from_c(found)

    def explain(self, job_id: int) -> Explanation:
        """All about why a job waits, which can take as long as some steps."""
        with self._use():
            explain = lib.lattice_scheduler_explain
            return Explanation._from_c(self._call_for("lattice_explanation *", explain, job_id))

    def reservation(self, job_id: int) -> Reservation | None:
        found = ffi.new("lattice_reservation *")
        with self._use():
            self._call(lib.lattice_scheduler_get_reservation, job_id, found)
            return Reservation._from_c(found) if found.node_count else None

    def score(self, job_id: int) -> Score:
        """As of the last step that had a change to look at."""
        score = ffi.new("lattice_cost_score *")
        self._call(lib.lattice_scheduler_get_score, job_id, score)
        return Score._from_c(score)

    # Saving

    def save(self) -> bytes:
        """Everything, in versioned bytes. `pickle` and `copy` work through these."""
        return self._call_for_bytes(lib.lattice_scheduler_save)

    @classmethod
    def restore(cls, saved: bytes) -> Self:
        """A scheduler that decides as the saved one would have. The bytes need not be trusted."""
        data = ffi.from_buffer(saved)
        pointer = call_for("lattice_scheduler *", lib.lattice_scheduler_restore, data, len(data))
        scheduler = cls.__new__(cls)
        Handle.__init__(scheduler, pointer, lib.lattice_scheduler_free)
        return scheduler

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return type(self).restore, (self.save(),)

    def _tell(self, function: Callable[..., int], struct: Struct, *arguments: object) -> None:
        self._call(function, struct.pointer, *arguments)

    def _call_for_each(self, function: Callable[..., int], nodes: Hosts, *rest: object) -> None:
        for name in names_of(nodes):
            self._call(function, to_c(name), *rest)


def _account(tenant: str | None, user: str | None) -> tuple[CData, CData]:
    return optional_to_c(tenant), optional_to_c(user)


def _options(options: Options) -> Struct:
    check_keywords(options, Options.__annotations__)
    if options.get("max_victims") == 0:
        raise LatticeInvalidError("max_victims is 0", "Use VCluster(preempt=False) for that.")
    return Struct(
        "lattice_scheduler_options",
        reference_wait_ms=setting_milliseconds(options.get("reference_wait")),
        half_life_ms=setting_milliseconds(options.get("half_life")),
        power_watts=options.get("power_watts"),
        storage_bandwidth=to_bytes(options.get("storage_bandwidth", 0)),
        max_victims=options.get("max_victims"),
        near_completion_ms=setting_milliseconds(options.get("near_completion")),
    )
