"""Decides which GPUs to trust, from probes, votes and anomalies."""

from .beta import beta_lower_bound
from .engine import TrustEngine
from .history import History, Sample
from .options import TripleStrategy, TrustOptions
from .results import (
    Belief,
    Event,
    EventKind,
    GpuUse,
    Order,
    Peer,
    Purpose,
    Round,
    TrustState,
    UnitBelief,
    Vote,
)

__all__ = [
    "Belief",
    "Event",
    "EventKind",
    "GpuUse",
    "History",
    "Order",
    "Peer",
    "Purpose",
    "Round",
    "Sample",
    "TripleStrategy",
    "TrustEngine",
    "TrustOptions",
    "TrustState",
    "UnitBelief",
    "Vote",
    "beta_lower_bound",
]
