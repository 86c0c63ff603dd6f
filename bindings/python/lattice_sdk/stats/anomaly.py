"""What every monitor reports."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeAlias

from .._ffi import CData, ffi, from_c, lib, parse_enum

Evidence: TypeAlias = Mapping[str, float | str]


class AnomalyKind(enum.StrEnum):
    NON_FINITE = enum.auto()
    SPIKE = enum.auto()
    SHIFT = enum.auto()
    SPREAD = enum.auto()
    DIVERGENCE = enum.auto()
    PERIODIC = enum.auto()
    ENTROPY_COLLAPSE = enum.auto()
    ENTROPY_EXPLOSION = enum.auto()
    ODD_GPU = enum.auto()
    # From the training and inference monitors.
    INVARIANT = enum.auto()
    REPLICA_MISMATCH = enum.auto()
    RECOMPUTE_MISMATCH = enum.auto()
    HASH_MISMATCH = enum.auto()


class Severity(enum.IntEnum):
    """A warning is unlikely unless the workload changed. A critical output is wrong."""

    WARNING = lib.LATTICE_SEVERITY_WARNING
    CRITICAL = lib.LATTICE_SEVERITY_CRITICAL


@dataclass(frozen=True, init=False)
class Anomaly:
    """`source` names the series or tensor, and `sample` counts its samples or steps from 0."""

    kind: AnomalyKind
    severity: Severity
    message: str
    source: str
    sample: int | None
    evidence: Evidence = field(compare=False)
    gpu: str | None
    time: datetime = field(compare=False)

    def __init__(
        self,
        kind: AnomalyKind | str,
        severity: Severity | str,
        message: str,
        source: str = "",
        sample: int | None = None,
        evidence: Evidence | None = None,
        gpu: str | None = None,
        time: datetime | None = None,
    ) -> None:
        vars(self).update(
            kind=parse_enum(AnomalyKind, kind),
            severity=parse_enum(Severity, severity),
            message=message,
            source=source,
            sample=sample,
            evidence=dict(evidence or {}),
            gpu=gpu,
            time=time or datetime.now(UTC),
        )

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def anomaly_from_c(found: CData) -> Anomaly:
    kind = AnomalyKind(from_c(lib.lattice_anomaly_kind_name(found.kind)))
    source = ffi.string(found.source).decode()
    evidence = {name: getattr(found, name) for name in ("value", "statistic", "limit")}
    if not math.isnan(found.baseline):
        evidence["baseline"] = found.baseline
    gpu = source if kind is AnomalyKind.ODD_GPU else None
    message = ffi.string(found.message).decode(errors="replace")
    return Anomaly(kind, Severity(found.severity), message, source, found.sample, evidence, gpu)
