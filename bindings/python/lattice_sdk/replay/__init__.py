"""Replays a trace of jobs through the scheduler in simulated time, and tunes its weights."""

from ._progress import Progress
from ._rows import Rows
from .comparison import Comparison, Tuning
from .files import Source, read_weights
from .outcome import Replay, Report
from .records import (
    ClassWaits,
    Measures,
    ReplayedJob,
    Sample,
    Skip,
    TenantUse,
    Threshold,
    TraceJob,
    Workload,
)
from .running import Options, compare, compare_responses, run, tune
from .trace import Trace, workloads

__all__ = [
    "ClassWaits",
    "Comparison",
    "Measures",
    "Options",
    "Progress",
    "Replay",
    "ReplayedJob",
    "Report",
    "Rows",
    "Sample",
    "Skip",
    "Source",
    "TenantUse",
    "Threshold",
    "Trace",
    "TraceJob",
    "Tuning",
    "Workload",
    "compare",
    "compare_responses",
    "read_weights",
    "run",
    "tune",
    "workloads",
]
