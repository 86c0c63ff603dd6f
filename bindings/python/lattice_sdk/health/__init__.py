"""Finds the faults of nodes, decides what to do about them, and tells other schedulers."""

from .actuator import Actuation, Actuator, ActuatorSettings, Cause, NodeStanding, Reboot, Verdict
from .engine import HealthEngine
from .event import Action, Event, Strategy
from .kernel_log import Finding, FindingKind, KernelLog, scan
from .monitor import HealthMonitor, Occasion, check
from .options import HealthOptions
from .policies import Pattern, PatternEffect, PatternKind, Policies, Policy, Response
from .report import Report, Source, SourceState
from .results import (
    Breaker,
    Change,
    Decisions,
    Effect,
    Fault,
    Notice,
    NoticeKind,
    Order,
    OrderKind,
    Owner,
    Severity,
    Stage,
    Standing,
)

__all__ = [
    "Action",
    "Actuation",
    "Actuator",
    "ActuatorSettings",
    "Breaker",
    "Cause",
    "Change",
    "Decisions",
    "Effect",
    "Event",
    "Fault",
    "Finding",
    "FindingKind",
    "HealthEngine",
    "HealthMonitor",
    "HealthOptions",
    "KernelLog",
    "NodeStanding",
    "Notice",
    "NoticeKind",
    "Occasion",
    "Order",
    "OrderKind",
    "Owner",
    "Pattern",
    "PatternEffect",
    "PatternKind",
    "Policies",
    "Policy",
    "Reboot",
    "Report",
    "Response",
    "Severity",
    "Source",
    "SourceState",
    "Stage",
    "Standing",
    "Strategy",
    "Verdict",
    "check",
    "scan",
]
