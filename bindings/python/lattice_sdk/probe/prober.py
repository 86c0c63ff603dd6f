"""Runs probes on the devices of one kind."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeAlias

from .._ffi import (
    LOG_CALLBACK,
    PROGRAM_DIR,
    CData,
    Handle,
    PathLike,
    Struct,
    call_for,
    ffi,
    flags_to_c,
    lib,
)
from .._waiting import Waiters
from ..errors import LatticeError, LatticeInvalidError, LatticeNotFoundError
from ..table import Table
from ..units import Duration, setting_milliseconds
from .results import (
    KINDS,
    PROBES,
    Device,
    DeviceKind,
    Probe,
    ProbeResult,
    ProbeResults,
    device_from_c,
    probe_to_c,
    result_from_c,
)

DeviceRef: TypeAlias = Device | int | str
"""A device, its index or its UUID."""
Progress: TypeAlias = Callable[[ProbeResult, int, int], object]
"""Takes a result, how many runs have ended, and how many there are."""


class Prober(Handle):
    """Runs one probe at a time on each device. Threads and tasks may share it.

    `uuids` selects GPUs, or names the simulated ones, each of which has `units` SMs. `timeout` is
    for one run. If there is no device, this raises LatticeNotFoundError.
    """

    def __init__(
        self,
        kind: DeviceKind | str = DeviceKind.CUDA,
        uuids: Iterable[str] | None = None,
        *,
        units: int | None = None,
        timeout: Duration | None = None,
        program_dir: PathLike = PROGRAM_DIR,
    ) -> None:
        code = KINDS.to_c(kind)
        if units is not None and (code != lib.LATTICE_DEVICE_SIM or units == 0):
            raise LatticeInvalidError(
                f"a {kind} device cannot be given {units} units",
                "Only a simulated GPU is given units, and at least one.",
            )
        options = Struct(
            "lattice_prober_options",
            kind=code,
            units=units,
            uuids=uuids,
            program_dir=program_dir,
            timeout_ms=setting_milliseconds(timeout),
            log=LOG_CALLBACK,
        )
        pointer = call_for("lattice_prober *", lib.lattice_prober_new, options.pointer)
        super().__init__(pointer, lib.lattice_prober_free)
        self._waiters = Waiters()
        self._awaited: dict[int, _Run] = {}
        self._unclaimed: deque[ProbeResult] = deque()
        self._uuids = [device.uuid for device in self.devices]

    @property
    def devices(self) -> Table[Device]:
        devices: Table[Device] = Table(row_type=Device)
        with self._use() as prober:
            while device := lib.lattice_prober_get_device(prober, len(devices)):
                devices.append(device_from_c(len(devices), device))
        return devices

    def run(
        self,
        probe: Probe | str,
        device: DeviceRef = 0,
        *,
        seed: int | None = None,
        deep: bool = False,
        beside_job: bool = False,
    ) -> ProbeResult:
        """Waits for one run. What goes wrong with it is in the result; Ctrl-C cancels it.

        The same `seed` gives the same inputs. A `deep` run does far more, under heat. One
        `beside_job` is skipped unless the GPU has room for it.
        """
        return self.run_all([probe], [device], seed=seed, deep=deep, beside_job=beside_job)[0]

    async def run_async(
        self,
        probe: Probe | str,
        device: DeviceRef = 0,
        *,
        seed: int | None = None,
        deep: bool = False,
        beside_job: bool = False,
    ) -> ProbeResult:
        """Cancelling the task cancels the run."""
        runs = self.run_all_async([probe], [device], seed=seed, deep=deep, beside_job=beside_job)
        return (await runs)[0]

    def run_all(
        self,
        probes: Iterable[Probe | str] = Probe,
        devices: Iterable[DeviceRef] | None = None,
        *,
        seed: int | None = None,
        deep: bool = False,
        beside_job: bool = False,
        progress: Progress | None = None,
    ) -> ProbeResults:
        """Runs each probe on each device, the devices side by side and with the same inputs."""
        sweep = _Sweep(self, probes, devices, seed, _flags(deep, beside_job), progress)
        try:
            self._waiters.wait(sweep.step, self.fileno())
        finally:
            sweep.cancel()
        return sweep.results()

    async def run_all_async(
        self,
        probes: Iterable[Probe | str] = Probe,
        devices: Iterable[DeviceRef] | None = None,
        *,
        seed: int | None = None,
        deep: bool = False,
        beside_job: bool = False,
        progress: Progress | None = None,
    ) -> ProbeResults:
        sweep = _Sweep(self, probes, devices, seed, _flags(deep, beside_job), progress)
        try:
            await self._waiters.wait_async(sweep.step, self.fileno())
        finally:
            sweep.cancel()
        return sweep.results()

    def prepare(self, probe: Probe | str, *, seed: int | None = None, deep: bool = False) -> int:
        """Works out the right answer in the background, and gives the seed to run with."""
        request = _request(probe, seed, _flags(deep, False))
        return int(self._call_for("uint64_t", lib.lattice_prober_prepare, request.pointer))

    def start(
        self,
        probe: Probe | str,
        device: DeviceRef = 0,
        *,
        seed: int | None = None,
        deep: bool = False,
        beside_job: bool = False,
    ) -> None:
        """Does not wait. `poll` gives the result."""
        request = _request(probe, seed, _flags(deep, beside_job))
        self._call(lib.lattice_prober_start, self._index(device), request.pointer)

    def fileno(self) -> int:
        """Readable when `poll` has something to do."""
        with self._use() as prober:
            return int(lib.lattice_prober_get_fd(prober))

    def poll(self) -> ProbeResults:
        """The results of `start` that have come. Never waits."""
        with self._use():
            self._collect()
            results = ProbeResults(self._unclaimed)
            self._unclaimed.clear()
            return results

    def cancel(self, device: DeviceRef = 0) -> None:
        """Ends the device's run without a result. Whoever waits for it gets an error."""
        self._end_run(lib.lattice_prober_cancel, self._index(device))

    def release(self, device: DeviceRef = 0) -> None:
        """Cancels too, and has the GPU's memory given back, which `is_released` then confirms."""
        self._end_run(lib.lattice_prober_release, self._index(device))

    def is_released(self, device: DeviceRef = 0) -> bool:
        with self._use() as prober:
            return bool(lib.lattice_prober_is_released(prober, self._index(device)))

    def inject_fault(
        self,
        device: DeviceRef = 0,
        probe: Probe | str | None = None,
        *,
        unit: int = 0,
        rate: float = 1.0,
        bits: int | None = None,
        from_celsius: int | None = None,
        operand_mask: int = 0,
        operand_value: int = 0,
    ) -> None:
        """Has a unit of a simulated GPU flip a bit in `rate` of the runs of `probe`, or of all.

        The bit is one of the mask `bits`. The fault can need heat, or an operand that has
        `operand_value` under `operand_mask`.
        """
        fault = Struct(
            "lattice_probe_fault",
            probe=probe_to_c(probe),
            unit=unit,
            rate=rate,
            bits=bits,
            from_celsius=from_celsius,
            operand_mask=operand_mask,
            operand_value=operand_value,
        )
        self._call(lib.lattice_prober_set_fault, self._index(device), fault.pointer)

    def clear_faults(self, device: DeviceRef = 0) -> None:
        self._call(lib.lattice_prober_set_fault, self._index(device), ffi.NULL)

    def close(self) -> None:
        """Cancels what runs."""
        super().close()
        self._waiters.wake()

    def _index(self, device: DeviceRef) -> int:
        name = device.uuid if isinstance(device, Device) else device
        if isinstance(name, str) and name in self._uuids:
            return self._uuids.index(name)
        if not isinstance(name, str) and name in range(len(self._uuids)):
            return int(name)
        raise LatticeNotFoundError(
            f"there is no device {name!r} among {len(self._uuids)}",
            "Give an index from 0, or a UUID, as in `devices`.",
        )

    def _end_run(self, function: Callable[[CData, int], None], index: int) -> None:
        with self._use() as prober:
            function(prober, index)
            if run := self._awaited.pop(index, None):
                run.is_cancelled = True
        self._waiters.wake()

    def _collect(self) -> None:
        with self._use() as prober:
            while found := lib.lattice_prober_poll(prober):
                lent = lib.lattice_prober_get_device(prober, found.device)
                result = result_from_c(device_from_c(found.device, lent), found)
                if run := self._awaited.pop(found.device, None):
                    run.result = result
                else:
                    self._unclaimed.append(result)
                self._waiters.wake()


class _Run:
    def __init__(self, device: int, request: Struct) -> None:
        self.device = device
        self.request = request
        self.result: ProbeResult | None = None
        self.is_cancelled = False


class _Sweep:
    """Takes each device through the probes, one step at a time."""

    def __init__(
        self,
        prober: Prober,
        probes: Iterable[Probe | str],
        devices: Iterable[DeviceRef] | None,
        seed: int | None,
        flags: int,
        progress: Progress | None,
    ) -> None:
        if devices is None:
            devices = range(len(prober._uuids))
        named = [devices] if isinstance(devices, Device | int | str) else devices
        indices = dict.fromkeys(map(prober._index, named))
        requests = [
            _request(probe, seed, flags)
            for probe in ([probes] if isinstance(probes, str) else probes)
        ]
        if len(indices) > 1:
            for request in requests:
                shared = prober._call_for("uint64_t", lib.lattice_prober_prepare, request.pointer)
                request.set("seed", shared)
        self._prober = prober
        self._progress = progress
        self._runs = [_Run(index, request) for index in indices for request in requests]
        self._queues: dict[int, deque[_Run]] = {index: deque() for index in indices}
        for run in self._runs:
            self._queues[run.device].append(run)
        self._ended = 0

    def step(self) -> float | None:
        self._prober._collect()
        for queue in self._queues.values():
            if queue and (result := queue[0].result) is not None:
                queue.popleft()
                self._ended += 1
                if self._progress:
                    self._progress(result, self._ended, len(self._runs))
            if queue:
                self._keep_running(queue[0])
        return math.inf if self._ended < len(self._runs) else None

    def cancel(self) -> None:
        for index, queue in self._queues.items():
            if queue and self._prober._awaited.get(index) is queue[0] and not self._prober.closed:
                self._prober.cancel(index)

    def results(self) -> ProbeResults:
        return ProbeResults(run.result for run in self._runs if run.result is not None)

    def _keep_running(self, run: _Run) -> None:
        prober = self._prober
        with prober._use():
            if run.is_cancelled:
                probe = PROBES.from_c(run.request.pointer.probe)
                message = f"the {probe} probe on device {run.device} was cancelled"
                raise LatticeError(message, status="cancelled")
            if run.result is not None or prober._awaited.get(run.device) is run:
                return
            # Noted first, so that Ctrl-C just after the start still finds the run to cancel.
            is_noted = prober._awaited.setdefault(run.device, run) is run
            try:
                prober._call(lib.lattice_prober_start, run.device, run.request.pointer)
            except LatticeError:
                if is_noted:
                    del prober._awaited[run.device]
                raise


def _flags(deep: bool, beside_job: bool) -> int:
    return flags_to_c({lib.LATTICE_PROBE_DEEP: deep, lib.LATTICE_PROBE_BESIDE_JOB: beside_job})


def _request(probe: Probe | str, seed: int | None, flags: int) -> Struct:
    if seed == 0:
        raise LatticeInvalidError("0 is no seed", "Give one from 1 on, or None for a fresh one.")
    return Struct("lattice_probe_request", probe=probe_to_c(probe), flags=flags, seed=seed)
