"""Tests whether a device computes rightly. A pass is evidence, and never proof."""

from .prober import Prober
from .results import (
    Device,
    DeviceKind,
    Outcome,
    Probe,
    ProbeResult,
    ProbeResults,
    Readings,
    UnitResult,
)

__all__ = [
    "Device",
    "DeviceKind",
    "Outcome",
    "Probe",
    "ProbeResult",
    "ProbeResults",
    "Prober",
    "Readings",
    "UnitResult",
]
