"""What the monitors of PyTorch and JAX share."""

import abc
import atexit
import contextlib
import dataclasses
import logging
import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, ClassVar, Self

from .._ffi import PathLike
from ..errors import LatticeCorruptError, LatticeInvalidError, LatticeStateError
from ..reporting import Reporter, find_gpu
from ..reporting._devices import gpu_name
from ..stats import Anomaly, AnomalyKind, Severity, SpikeDetector
from ..table import Table
from ..units import Duration, to_milliseconds
from . import _sealed
from ._checks import Check, Checks, CheckStatus, log
from ._exchange import Exchange
from ._recheck import Mismatch, Recheck
from ._vote import Ballot, Vote

_NAMES = {Check.LOSS: "loss", Check.GRADIENTS: "gradient norm"}
_READ_EVERY_ON_DEVICES = 20
_MOST_ANOMALIES_KEPT = 1000
_SAVE_TRIES = 2


class Monitor(abc.ABC):
    _MEMBER: ClassVar[str]
    """What holds a replica."""

    def __init__(
        self,
        *,
        replicas_every: int = 100,
        recompute_every: int = 200,
        read_every: int | None = None,
        spike_factor: float = 10,
        false_alarm_rate: float = 1e-6,
        gpu: str | None = None,
        reporter: Reporter | None = None,
    ) -> None:
        """The periods are in steps, and 0 turns a check off.

        Losses and norms wait on their device until `read_every` of them can be fetched at once:
        by default 20, and 1 on a CPU. `gpu` names the one to blame, if it cannot be found.
        """
        _require_count("replicas_every", replicas_every, 0)
        _require_count("recompute_every", recompute_every, 0)
        _require_count("read_every", 1 if read_every is None else read_every, 1)
        if not isinstance(reporter, Reporter | None):
            raise LatticeInvalidError(
                f"{reporter!r} is no Reporter", "For a callback, give Reporter(on_anomaly=...)."
            )
        self._replicas_every = replicas_every
        self._read_every = read_every
        self._detectors = {
            check: SpikeDetector(name, false_alarm_rate=false_alarm_rate, factor=spike_factor)
            for check, name in _NAMES.items()
        }
        self._gpu = gpu_name(gpu)
        self._reporter = reporter or Reporter()
        self._owns_reporter = reporter is None
        self._checks = Checks()
        self._recheck: Recheck[Any] = Recheck(recompute_every, self._accuse, self._is_deterministic)
        self._vote = Vote()
        self._exchange: Exchange | None = None
        self._anomalies: deque[Anomaly] = deque(maxlen=_MOST_ANOMALIES_KEPT)
        self._readings: dict[Check, list[tuple[int, Any]]] = {check: [] for check in _NAMES}
        self._non_finite_since: dict[Check, int] = {}
        self._step = 0
        self._first_step = 1
        self._is_started = self._is_closed = False

        # The subclass fills these in once it has seen the workload.
        self._is_on_cpu = True
        self._rank: int | None = None
        self._processes = 1
        self._members: dict[str, Any] = {}
        self._sources: dict[Check, Any] = {}

        for check, every in (Check.REPLICAS, replicas_every), (Check.RECOMPUTE, recompute_every):
            if not every:
                self._checks.turn_off(check, f"{check}_every is 0", logging.INFO)

    @property
    def step(self) -> int:
        """How many steps have been taken."""
        return self._step

    @property
    def anomalies(self) -> Table[Anomaly]:
        """The last 1,000. `sample` is the step; `gpu` is set if one of this process's is blamed."""
        return Table(self._anomalies.copy(), Anomaly)

    @property
    def checks(self) -> Table[CheckStatus]:
        return self._checks.table()

    def status(self, check: Check | str) -> CheckStatus:
        if check not in list(Check):
            raise LatticeInvalidError(f"there is no check {check!r}", f"Use {', '.join(Check)}.")
        return self._checks[Check(check)]

    def flush(self, timeout: Duration = 5) -> bool:
        """Judges what is pending and sends its reports. False if either outlasted the timeout."""
        seconds = to_milliseconds(timeout) / 1000
        self._judge_readings()
        with self._checks.guard(Check.RECOMPUTE):
            self._recheck.release()
        has_voted = self._exchange is None or self._exchange.flush(seconds)
        return self._reporter.flush(seconds) and has_voted

    def close(self) -> None:
        """Flushes, and leaves the workload alone from then on. It also happens at exit."""
        if self._is_closed:
            return
        self._is_closed = True
        atexit.unregister(self.close)
        self.flush()
        if self._exchange:
            self._exchange.close()
        if self._owns_reporter:
            self._reporter.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Step {self._step}, anomalies: {len(self._anomalies)}\n{self.checks!r}"

    @abc.abstractmethod
    def _fetch(self, check: Check, values: list[Any]) -> list[float | None]:
        """Brings readings to the host. None is one to ignore."""

    @abc.abstractmethod
    def _accuse(self, mismatch: Mismatch[Any]) -> None: ...

    @abc.abstractmethod
    def _is_deterministic(self) -> bool:
        """Whether the framework has been told to use only deterministic kernels."""

    def _find_gpu(self, device: Any) -> str | None:
        return find_gpu(device)

    def _start(self, step: int) -> None:
        _require_count("step", step, 0)
        if self._is_started or self._is_closed:
            raise LatticeStateError(
                "this monitor has been used already", "Make a monitor for each model."
            )
        self._is_started = True
        self._step, self._first_step = step, step + 1
        atexit.register(self.close)

    def _is_live(self, check: Check) -> bool:
        return not self._is_closed and not self._checks.is_off(check)

    def _report(self, anomaly: Anomaly, step: int, culprit: Any = None) -> None:
        """`culprit` is a device. What every device would show alike has none."""
        is_blamed = culprit is not None
        gpu = (self._gpu or self._find_gpu(culprit)) if is_blamed else None
        anomaly = dataclasses.replace(anomaly, sample=step, gpu=gpu)
        self._anomalies.append(anomaly)
        rank = int(anomaly.evidence["rank"]) if "rank" in anomaly.evidence else self._rank
        self._reporter.report(anomaly, step=step, rank=rank, device=culprit, blame=is_blamed)

    def _record(self, check: Check, step: int, value: Any) -> None:
        readings = self._readings[check]
        readings.append((step, value))
        if len(readings) >= self._reading_period():
            self._judge_readings()

    def _reading_period(self) -> int:
        return self._read_every or (1 if self._is_on_cpu else _READ_EVERY_ON_DEVICES)

    def _judge_readings(self) -> None:
        fetched: list[tuple[int, Check, float | None]] = []
        for check, readings in self._readings.items():
            if readings:
                self._readings[check] = []
                with self._checks.guard(check):
                    steps, values = zip(*readings, strict=True)
                    numbers = self._fetch(check, list(values))
                    fetched += [(at, check, n) for at, n in zip(steps, numbers, strict=True)]
        for step, check, number in sorted(fetched, key=lambda each: each[0]):
            if number is not None:
                with self._checks.guard(check):
                    self._judge_reading(check, step, number)

    def _judge_reading(self, check: Check, step: int, value: float) -> None:
        self._checks.count(check)
        culprit = self._sources.get(check)
        if math.isfinite(value):
            self._non_finite_since.pop(check, None)
        elif check in self._non_finite_since:
            return
        else:
            if self._was_spoiled_before(step):
                culprit = None
            self._non_finite_since[check] = step
        for anomaly in self._detectors[check].add(value):
            self._report(anomaly, step, culprit)

    def _was_spoiled_before(self, step: int) -> bool:
        """One bad gradient spoils every replica, and so every later loss."""
        return any(since < step for since in self._non_finite_since.values())

    def _are_replicas_due(self) -> bool:
        is_due = self._is_live(Check.REPLICAS)
        return is_due and (self._step == self._first_step or self._step % self._replicas_every == 0)

    def _cast(self, ballot: Ballot) -> None:
        if self._exchange:
            self._exchange.post(self._step, ballot)
        else:
            self._count(self._step, [ballot])

    def _count(self, step: int, ballots: list[Ballot]) -> None:
        turnout = f"{len(ballots)} of {self._processes} processes answered"
        if len(ballots) == 1 < self._processes and all(len(g) < 2 for g in ballots[0].values()):
            self._checks.wait(Check.REPLICAS, turnout)
            return
        dissents = self._vote.count(ballots)
        self._checks.count(Check.REPLICAS, turnout if len(ballots) < self._processes else "")
        for dissent in dissents:
            anomaly = Anomaly(
                AnomalyKind.REPLICA_MISMATCH,
                Severity.CRITICAL,
                dissent.describe(self._MEMBER),
                source=Check.REPLICAS.value,
                evidence={} if dissent.culprit is None else {self._MEMBER: int(dissent.culprit)},
            )
            self._report(anomaly, step, self._members.get(dissent.culprit or ""))

    def _report_mismatch(self, mismatch: Mismatch[Any], what: str, culprit: Any) -> None:
        # A GPU's kernels may sum in another order now and then, unless they are told not to.
        may_be_sound = mismatch.is_erratic or not (self._is_on_cpu or self._is_deterministic())
        anomaly = Anomaly(
            AnomalyKind.RECOMPUTE_MISMATCH,
            Severity.WARNING if may_be_sound else Severity.CRITICAL,
            mismatch.describe(what),
            source=Check.RECOMPUTE.value,
        )
        self._report(anomaly, mismatch.step, culprit)

    def _save(
        self,
        path: PathLike,
        produce: Callable[[IO[bytes]], None],
        verify: Callable[[Path], None] | None = None,
    ) -> bool:
        for _ in range(_SAVE_TRIES):
            try:
                _sealed.write(Path(path), produce, verify)
                return True
            except LatticeCorruptError as error:
                self._report_damage(f"saving {os.fspath(path)}: {error.message}")
        log.error("%s was not saved, and is as it was before", os.fspath(path))
        return False

    @contextlib.contextmanager
    def _open(self, path: PathLike) -> Iterator[IO[bytes]]:
        try:
            with _sealed.open_verified(Path(path)) as file:
                yield file
        except LatticeCorruptError as error:
            self._report_damage(error.message)
            raise

    def _report_damage(self, message: str) -> None:
        anomaly = Anomaly(AnomalyKind.HASH_MISMATCH, Severity.CRITICAL, message, "checkpoint")
        self._report(anomaly, self._step)


def _require_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise LatticeInvalidError(
            f"{name} cannot be {value!r}", f"Give a whole number of steps, {least} or more."
        )
