"""Statistics that notice silent corruption, and detectors with a stated false-alarm rate.

A series is a sequence of numbers, or a NumPy, pandas, PyTorch or JAX array. A function that gives a
series gives a NumPy array for an array, and otherwise a list. The functions refuse NaN and Inf.
"""

from ._series import Series
from .anomaly import Anomaly, AnomalyKind, Severity
from .detectors import Check, Detector, Estimator, Fleet, OutputMonitor, SpikeDetector, Status
from .functions import (
    FleetResult,
    KsResult,
    Standing,
    compare_fleet,
    entropy,
    ewma,
    kde,
    kl_divergence,
    kl_of_samples,
    ks_test,
    periodogram,
)

__all__ = [
    "Anomaly",
    "AnomalyKind",
    "Check",
    "Detector",
    "Estimator",
    "Fleet",
    "FleetResult",
    "KsResult",
    "OutputMonitor",
    "Series",
    "Severity",
    "SpikeDetector",
    "Standing",
    "Status",
    "compare_fleet",
    "entropy",
    "ewma",
    "kde",
    "kl_divergence",
    "kl_of_samples",
    "ks_test",
    "periodogram",
]
