"""A cluster's record of tenants, nodes and jobs, which changes only by commands."""

from .commands import Command
from .record import ChangeKind, Job, JobState, State, StateChange

__all__ = ["ChangeKind", "Command", "Job", "JobState", "State", "StateChange"]
