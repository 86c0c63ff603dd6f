"""The scheduler with no daemon: describe a cluster and its jobs, and step it with the time."""

from ._clock import Moment
from .cluster import Availability, Nodes, Policy, Tenant, VCluster
from .decisions import (
    Advice,
    AdviceKind,
    Decisions,
    Explanation,
    Limit,
    Match,
    Placement,
    Preemption,
    PreemptionReason,
    Pressure,
    Reservation,
    Resize,
    ResizeKind,
    Share,
    WaitReason,
)
from .engine import Options, Scheduler
from .job import Job, Spread

__all__ = [
    "Advice",
    "AdviceKind",
    "Availability",
    "Decisions",
    "Explanation",
    "Job",
    "Limit",
    "Match",
    "Moment",
    "Nodes",
    "Options",
    "Placement",
    "Policy",
    "Preemption",
    "PreemptionReason",
    "Pressure",
    "Reservation",
    "Resize",
    "ResizeKind",
    "Scheduler",
    "Share",
    "Spread",
    "Tenant",
    "VCluster",
    "WaitReason",
]
