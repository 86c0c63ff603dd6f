"""The rows of traces and replays. Times are seconds on the trace's clock."""

from dataclasses import dataclass
from datetime import timedelta

from ..scheduler import Moment
from ..units import Duration, Size


@dataclass(frozen=True)
class Workload:
    name: str
    description: str


@dataclass(frozen=True, kw_only=True)
class TraceJob:
    """`cpus`, `gpus` and `memory` are for each node."""

    id: str | int | None = None
    """None: its place in the trace, from 1."""
    submit_time: Moment = 0
    run_time: Duration
    """The scheduler learns it only when the job ends."""
    time_limit: Duration | None = None
    nodes: int = 1
    tenant: str | None = None
    user: str | None = None
    vcluster: str | None = None
    priority_class: int = 0
    checkpoint_time: Duration | None = None
    """None: it cannot save its work."""
    cpus: int = 0
    gpus: int = 0
    gpu_type: str | None = None
    memory: Size = 0
    shared: bool = False
    """Its vCluster shares nodes, unless the trace describes that vCluster."""
    exclusive: bool = False
    preemptible: bool = True


@dataclass(frozen=True)
class ReplayedJob:
    id: str
    tenant: str | None
    submit_time: float
    start_time: float
    """Of its last attempt."""
    end_time: float
    wait: timedelta
    """Before all its attempts together."""
    run_time: timedelta
    bounded_slowdown: float
    nodes: int
    priority_class: int
    requeues: int
    is_backfilled: bool
    trace_index: int


@dataclass(frozen=True)
class Sample:
    """Means over the time up to the next sample."""

    time: float
    busy_nodes: float
    up_nodes: float
    waiting_jobs: float


@dataclass(frozen=True)
class TenantUse:
    name: str | None
    jobs: int
    node_hours: float
    mean_wait_seconds: float | None
    target_share: float
    due_share: float | None
    """While tenants competed: its fair part, given what each asked for."""
    used_share: float | None


@dataclass(frozen=True)
class ClassWaits:
    priority_class: int
    jobs: int
    mean_bounded_slowdown: float
    mean_wait_seconds: float
    p50_wait_seconds: float
    p95_wait_seconds: float
    p99_wait_seconds: float
    max_wait_seconds: float


@dataclass(frozen=True)
class Skip:
    """Rows of the trace that could not be replayed."""

    cause: str
    description: str
    rows: int


@dataclass(frozen=True)
class Threshold:
    measure: str
    bound: float
    is_met: bool


@dataclass(frozen=True)
class Measures:
    """Named as in summary.json. One that does not apply is NaN."""

    name: str
    jobs: int
    nodes: int
    offered_load: float
    makespan_seconds: float
    utilization: float
    node_hours: float
    gpu_hours: float
    gpu_hours_available: float
    gpu_utilization: float
    ramp_up_seconds: float
    mean_bounded_slowdown: float
    mean_wait_seconds: float
    p50_wait_seconds: float
    p95_wait_seconds: float
    p99_wait_seconds: float
    max_wait_seconds: float
    within_target_wait: float
    max_claim_wait_seconds: float
    jain_index: float
    max_share_deviation: float
    backfilled_jobs: float
    idle_time_backfilled: float
    preemptions: float
    preemptions_per_hour: float
    checkpoint_success_rate: float
    node_faults: float
    fault_requeues: float
    lost_node_hours: float
    lost_share: float
    out_of_service_node_hours: float
    evictions: float
    holds: float
    blame_holds: float
    false_holds: float
    job_holds: float
    breaker_trips: float
