"""The detectors that keep state."""

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, SupportsIndex

from .._ffi import CData, Handle, Struct, call, call_for, ffi, lib, parse_enum, take_bytes, to_c
from ..errors import LatticeInvalidError
from ..table import Table
from ..tensor.rows import DType, Rows, Simd, Tensor
from ._series import Series, to_doubles
from .anomaly import Anomaly, anomaly_from_c

# A call into C is cut to about this much, so that Ctrl-C is soon heard.
_MOST_SAMPLES_IN_A_CALL = 16384
_MOST_LOGITS_IN_A_CALL = 1 << 24


class Check(enum.Enum):
    SPIKES = lib.LATTICE_CHECK_SPIKES
    LEVEL = lib.LATTICE_CHECK_LEVEL
    SPREAD = lib.LATTICE_CHECK_SPREAD
    DIVERGENCE = lib.LATTICE_CHECK_DIVERGENCE
    SPECTRUM = lib.LATTICE_CHECK_SPECTRUM


class Estimator(enum.Enum):
    HISTOGRAM = lib.LATTICE_ESTIMATOR_HISTOGRAM
    KDE = lib.LATTICE_ESTIMATOR_KDE


@dataclass(frozen=True)
class Status:
    """`level` is the EWMA chart, which alarms beyond ±`level_limit`.

    Correlation has widened its variance by `dependence`. From a limit of about 0.9, it misses a
    shift of one standard deviation.
    """

    samples: int
    warmup_left: int
    level: float
    level_limit: float
    dependence: float


def _options(ctype: str, **members: object) -> Struct:
    """Zero would select a default, which is not what it asks for here."""
    for name, value in members.items():
        if value == 0:
            raise LatticeInvalidError(f"{name} cannot be 0", "Give more, or leave it out.")
    return Struct(ctype, **members)


def _table(anomalies: Iterable[Anomaly] = ()) -> Table[Anomaly]:
    return Table(anomalies, Anomaly, ("sample", "kind", "severity", "message"))


def _anomalies(findings: CData) -> list[Anomaly]:
    return [anomaly_from_c(findings.anomalies[i]) for i in range(findings.count)]


class _Monitor(Handle):
    _ctype: ClassVar[str]

    @classmethod
    def _function(cls, verb: str) -> Any:
        return getattr(lib, f"{cls._ctype}_{verb}")

    def _open(self, verb: str, *arguments: object) -> None:
        pointer = call_for(f"{self._ctype} *", self._function(verb), *arguments)
        Handle.__init__(self, pointer, self._function("free"))

    def reset(self) -> None:
        """Forgets what it has learned, as after a known change of the model or its inputs."""
        with self._use() as pointer:
            self._function("reset")(pointer)

    def save(self) -> bytes:
        """For `restore`. Pickling and copying use these too."""
        saved, size = ffi.new("void **"), ffi.new("size_t *")
        self._call(self._function("save"), saved, size)
        return take_bytes(saved[0], size[0])

    @classmethod
    def restore(cls, saved: bytes) -> Self:
        """One that decides as the saved one would have."""
        monitor, buffer = cls.__new__(cls), ffi.from_buffer(saved)
        monitor._open("restore", buffer, len(buffer))
        return monitor

    def __reduce_ex__(self, _: SupportsIndex) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return type(self).restore, (self.save(),)

    def _add_series(self, values: Series) -> Table[Anomaly]:
        doubles, add = to_doubles(values), self._function("add")
        findings, found, taken = ffi.new("lattice_findings *"), _table(), 0
        with self._use() as pointer:
            while taken < len(doubles):
                count = min(len(doubles) - taken, _MOST_SAMPLES_IN_A_CALL)
                call(add, pointer, doubles + taken, count, findings)
                found += _anomalies(findings)
                taken += findings.taken
        return found


class _RankMonitor(_Monitor):
    def __init__(
        self,
        name: str | None = None,
        *,
        false_alarm_rate: float = 1e-6,
        checks: Iterable[Check | str] | Check | str | None = None,
        warmup: int = 1000,
        smoothing: float = 0.01,
        history: int = 4096,
        divergence_window: int | None = None,
        spectrum_window: int | None = None,
        estimator: Estimator | str = Estimator.HISTOGRAM,
    ) -> None:
        """`checks` are by default all but "spectrum". They share the rate, which is per sample."""
        chosen = [checks] if isinstance(checks, Check | str) else checks
        options = _options(
            "lattice_detector_options",
            name=name,
            false_alarm_rate=false_alarm_rate,
            checks=None if chosen is None else sum({parse_enum(Check, c).value for c in chosen}),
            warmup=warmup,
            smoothing=smoothing,
            history=history,
            divergence_window=divergence_window,
            spectrum_window=spectrum_window,
        )
        options.set("estimator", parse_enum(Estimator, estimator).value)
        self._open("new", options.pointer)

    @property
    def status(self) -> Status:
        out = ffi.new("lattice_detector_status *")
        with self._use() as pointer:
            self._function("get_status")(pointer, out)
        return Status(out.samples, out.warmup_left, out.level, out.level_limit, out.dependence)


class Detector(_RankMonitor):
    """Watches a series that should keep its distribution, whatever that is."""

    _ctype = "lattice_detector"

    def add(self, values: Series) -> Table[Anomaly]:
        """Takes one value or many. A lasting change is raised once."""
        return self._add_series(values)


class OutputMonitor(_RankMonitor):
    """Watches the logits of one model on one GPU, with a Detector for each of six statistics."""

    _ctype = "lattice_output_monitor"

    def add(self, logits: Tensor, *, dtype: DType | str | None = None) -> Table[Anomaly]:
        """Each row along the last dimension is a sample. -Inf is a masked token."""
        rows = Rows(logits, dtype, Simd.AUTO)
        step = min(_MOST_LOGITS_IN_A_CALL // (rows.shape[-1] + 1) + 1, _MOST_SAMPLES_IN_A_CALL)
        findings, found, taken = ffi.new("lattice_findings *"), _table(), 0
        with self._use() as pointer:
            while taken < rows.count:
                rows.pointer.rows = min(rows.count, taken + step)
                call(lib.lattice_output_monitor_add, pointer, rows.pointer, taken, findings)
                found += _anomalies(findings)
                taken += findings.taken
        return found


class SpikeDetector(_Monitor):
    """Watches a series that trends, such as a loss or a gradient's norm, for jumps, NaN and Inf.

    A spike is at least `factor` times the recent median, and more in a noisy or young series.
    """

    _ctype = "lattice_spike_detector"

    def __init__(
        self, name: str | None = None, *, false_alarm_rate: float = 1e-6, factor: float = 10
    ) -> None:
        options = _options(
            "lattice_spike_options", name=name, false_alarm_rate=false_alarm_rate, factor=factor
        )
        self._open("new", options.pointer)

    def add(self, values: Series) -> Table[Anomaly]:
        """Takes one value or many."""
        return self._add_series(values)


class Fleet(_Monitor):
    """Compares one statistic between GPUs that serve like requests, in rounds."""

    _ctype = "lattice_fleet"

    def __init__(self, *, false_alarm_rate: float = 1e-6, window: int = 256) -> None:
        options = _options(
            "lattice_fleet_options", false_alarm_rate=false_alarm_rate, window=window
        )
        self._open("new", options.pointer)

    def add(self, gpu: str, values: Series) -> None:
        """A round compares the latest `window` values of each GPU."""
        doubles = to_doubles(values)
        self._call(lib.lattice_fleet_add, to_c(gpu), doubles, len(doubles))

    def check(self) -> Table[Anomaly]:
        """Ends the round, once two GPUs have a full window. Call it as often as you like."""
        findings = ffi.new("lattice_findings *")
        with self._use() as pointer:
            call(lib.lattice_fleet_check, pointer, findings)
            return _table(_anomalies(findings))
