"""The score that orders waiting jobs, for one job or for arrays of them."""

from ._columns import Values
from .factors import (
    backlog,
    budget_penalty,
    checkpoint,
    conformance,
    data,
    energy,
    fair_share,
    locality,
    priority,
    topology,
    wait,
)
from .scoring import Score, score, total
from .weights import FACTORS, Profile, Weights, WeightsLike

__all__ = [
    "FACTORS",
    "Profile",
    "Score",
    "Values",
    "Weights",
    "WeightsLike",
    "backlog",
    "budget_penalty",
    "checkpoint",
    "conformance",
    "data",
    "energy",
    "fair_share",
    "locality",
    "priority",
    "score",
    "topology",
    "total",
    "wait",
]
