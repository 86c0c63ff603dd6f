"""Replicates a state machine through Raft: a State, or one of your own."""

from .machine import Machine, Refusal
from .member import Member, Quorum, Role

__all__ = ["Machine", "Member", "Quorum", "Refusal", "Role"]
