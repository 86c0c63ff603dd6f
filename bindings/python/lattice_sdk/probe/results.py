"""Devices, probes, and what a run finds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from .._enums import Codes
from .._ffi import CData, call_for, ffi, from_c, lib, to_c
from ..table import Table

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SIMULATED_MARK = " (simulated)"


class Probe(StrEnum):
    FMA = auto()
    TENSOR = auto()
    TRANSCENDENTAL = auto()
    AES = auto()
    MEMORY = auto()
    REGISTERS = auto()
    SHARED_MEMORY = auto()


class Outcome(StrEnum):
    """Only PASSED is a pass."""

    PASSED = auto()
    MISMATCH = auto()
    INCONCLUSIVE = auto()
    SKIPPED = auto()
    CRASHED = auto()
    TIMED_OUT = auto()


class DeviceKind(StrEnum):
    """A unit is an SM, or for CPU a core. SIM stands in for GPUs, and tests no hardware."""

    CUDA = auto()
    CPU = auto()
    SIM = auto()


PROBES = Codes(Probe, "LATTICE_PROBE_")
OUTCOMES = Codes(Outcome, "LATTICE_PROBE_")
KINDS = Codes(DeviceKind, "LATTICE_DEVICE_")


def probe_to_c(probe: Probe | str | None) -> int:
    """Takes the command line's spellings too. None is 0."""
    if probe is None:
        return 0
    return int(call_for("lattice_probe", lib.lattice_probe_parse, to_c(str(probe))))


@dataclass(frozen=True)
class Device:
    """Devices with one `fingerprint` must give the same bits. A GPU has `units` once it has run."""

    index: int
    uuid: str
    kind: DeviceKind
    model: str
    fingerprint: str
    link_group: str
    units: int = field(compare=False)

    @property
    def is_simulated(self) -> bool:
        return self.kind is DeviceKind.SIM

    def __str__(self) -> str:
        return self.uuid + SIMULATED_MARK * self.is_simulated


@dataclass(frozen=True)
class Readings:
    """None where the device gave none. Those of a simulated GPU are invented."""

    temperature_celsius: int | None
    memory_temperature_celsius: int | None
    power_milliwatts: int | None
    unit_clock_mhz: int | None
    memory_clock_mhz: int | None
    ecc_corrected: int | None
    ecc_uncorrected: int | None
    remapped_rows: int | None


@dataclass(frozen=True)
class ProbeResult:
    """`units` has those that the run reached: SMs, cores, or for the memory probe slices."""

    device: Device
    probe: Probe
    outcome: Outcome
    wrong_units: tuple[int, ...]
    expected_units: int
    seed: int
    deep: bool
    digest: str
    duration: timedelta
    detail: str
    units: Mapping[int, Outcome] = field(repr=False, hash=False)
    readings: Readings = field(repr=False)

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.PASSED

    @property
    def reached_units(self) -> int:
        return len(self.units)

    def __bool__(self) -> bool:
        """So that `if prober.run(...)` never takes a failure or a skip for a pass."""
        return self.passed


@dataclass(frozen=True)
class UnitResult:
    device: str
    probe: Probe
    unit: int
    outcome: Outcome
    seed: int


class ProbeResults(Table[ProbeResult]):
    """Any runs, of any devices."""

    def __init__(self, rows: Iterable[ProbeResult] = ()) -> None:
        columns = "device probe outcome wrong_units reached_units expected_units detail"
        super().__init__(rows, ProbeResult, columns.split())

    @property
    def passed(self) -> bool:
        """Something ran, and every run passed."""
        return len(self) > 0 and all(self)

    def to_pandas(self) -> "pandas.DataFrame":
        """With each device as its text, as in `by_unit`."""
        return super().to_pandas().assign(device=[str(run.device) for run in self])

    def by_unit(self) -> Table[UnitResult]:
        rows = (
            UnitResult(str(run.device), run.probe, unit, outcome, run.seed)
            for run in self
            for unit, outcome in run.units.items()
        )
        return Table(rows, UnitResult)

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """A row for each device and probe, and a cell for each unit, with its worst outcome."""
        from ._plot import plot_units

        return plot_units(self, ax)


_READING_FLAGS = {
    "temperature_celsius": lib.LATTICE_READING_TEMPERATURE,
    "memory_temperature_celsius": lib.LATTICE_READING_MEMORY_TEMPERATURE,
    "power_milliwatts": lib.LATTICE_READING_POWER,
    "unit_clock_mhz": lib.LATTICE_READING_CLOCKS,
    "memory_clock_mhz": lib.LATTICE_READING_CLOCKS,
    "ecc_corrected": lib.LATTICE_READING_ECC,
    "ecc_uncorrected": lib.LATTICE_READING_ECC,
    "remapped_rows": lib.LATTICE_READING_REMAPPED_ROWS,
}


def device_from_c(index: int, device: CData) -> Device:
    return Device(
        index,
        from_c(device.uuid),
        KINDS.from_c(device.kind),
        from_c(device.model),
        from_c(device.fingerprint),
        from_c(device.link_group),
        device.units,
    )


def result_from_c(device: Device, result: CData) -> ProbeResult:
    reached = ffi.unpack(result.units, result.unit_count)
    units = {each.unit: OUTCOMES.from_c(each.outcome) for each in reached}
    readings = {
        name: getattr(result.readings, name) if result.readings.present & flag else None
        for name, flag in _READING_FLAGS.items()
    }
    return ProbeResult(
        device=device,
        probe=PROBES.from_c(result.probe),
        outcome=OUTCOMES.from_c(result.outcome),
        wrong_units=tuple(unit for unit in units if units[unit] is Outcome.MISMATCH),
        expected_units=result.expected_unit_count,
        seed=result.seed,
        deep=bool(result.flags & lib.LATTICE_PROBE_DEEP),
        digest=f"{result.digest:016x}",
        duration=timedelta(microseconds=result.duration_us),
        detail=from_c(result.detail),
        units=units,
        readings=Readings(**readings),
    )
