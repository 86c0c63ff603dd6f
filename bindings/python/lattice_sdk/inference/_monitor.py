"""The monitor that every interceptor feeds."""

import dataclasses
import math
import os
import random
import re
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from .._ffi import PathLike, parse_enum
from ..errors import LatticeInvalidError
from ..reporting import Report, Reporter
from ..reporting._background import EXIT_SECONDS, Backlog, Notices
from ..reporting._devices import Device, find_gpu
from ..stats import Anomaly, AnomalyKind, Check, Detector, Severity
from ..table import Table
from ..tensor import Tensor, digest_path, digest_weights, fingerprint
from ..units import Duration, to_milliseconds
from . import _wrappers
from ._analysis import Output, Sample, Series
from ._capture import Capture, capture, devices_of, find_tensor, is_compiling
from ._fleet import Member
from ._sampling import Sampler

Model = TypeVar("Model", bound=Callable[..., Any])
_MOST_SERIES = 256
_SAMPLES_KEPT = 256


@dataclass(frozen=True)
class Counts:
    """What became of this process's samples. Those that are none of the last three still wait."""

    sampled: int
    analysed: int
    dropped: int
    """The queue was full."""
    failed: int
    """They could not be read, and the log says why."""


@dataclass(frozen=True)
class _Job:
    capture: Capture
    output: Output
    source: str
    request: str
    time: datetime
    owner: object


class _Learned:
    """One process's. A fork may catch the analysis in the midst of changing it."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.counts: Counter[str] = Counter()
        self.samples: deque[Sample] = deque(maxlen=_SAMPLES_KEPT)
        self.series: dict[object, tuple[Series, Member | None]] = {}

    def count(self, what: str) -> None:
        with self.lock:
            self.counts[what] += 1


class InferenceMonitor:
    """Copies a sample of a model's outputs, analyses them on its own thread, and reports.

    An output on a GPU is held against that GPU. One on the host is held against `device`, or the
    GPU of `reporter`; with neither it is only logged. Processes that compute each output together,
    as in tensor parallelism, give the same `group`. Monitors with the same `name` and the same
    directory as `fleet` compare their GPUs. `on_anomaly` runs on the monitor's thread.
    """

    def __init__(
        self,
        name: str = "model",
        *,
        sampling_rate: float = 0.01,
        device: Device | None = None,
        reporter: Reporter | None = None,
        on_anomaly: Callable[[Report], object] | None = None,
        group: str | None = None,
        fleet: PathLike | None = None,
        false_alarm_rate: float = 1e-6,
        warmup: int = 1000,
        spectrum: bool = False,
        capacity: int = 64,
    ) -> None:
        if not isinstance(name, str):
            raise LatticeInvalidError(
                f"a {type(name).__name__} is no name", "Give the model to the monitor's wrap()."
            )
        if not isinstance(reporter, Reporter | None):
            raise LatticeInvalidError(f"{reporter!r} is no Reporter", "A callback is on_anomaly.")
        if reporter and (device is not None or on_anomaly):
            raise LatticeInvalidError(
                "a reporter has a device and a callback of its own", "Give those to the Reporter."
            )
        if capacity < 1:
            raise LatticeInvalidError(f"the capacity cannot be {capacity}", "Give 1 or more.")
        self.name = name
        self._sampler = Sampler(sampling_rate, seed=group)
        self._options: dict[str, Any] = {
            "false_alarm_rate": false_alarm_rate,
            "warmup": warmup,
            "checks": list(Check) if spectrum else None,
        }
        Detector(**self._options).close()  # Refuses bad options now.
        self._owns_reporter = reporter is None
        self.reporter = reporter or Reporter(
            device="cpu" if device is None else device, on_anomaly=on_anomaly
        )
        self._group = group
        self._fleet = None if fleet is None else Path(fleet).absolute()
        self._chance = random.Random(group)
        self._notices = Notices()
        self._learned = _Learned()
        self._backlog = Backlog("lattice-inference", self._work, capacity=capacity)

    def wrap(
        self,
        model: Model,
        output: Output | str = Output.LOGITS,
        *,
        select: Callable[[Any], Tensor] | None = None,
        request: Callable[..., object] | None = None,
        source: str | None = None,
    ) -> Model:
        """Watches what a function returns or a generator yields, async or not. Also a decorator.

        A PyTorch module gets a forward hook, and is itself returned. `select` finds the tensor in
        a result, and `request` names a call from its arguments; only sampled calls reach them.
        `source` tells several outputs of one model apart.
        """
        if not callable(model):
            raise TypeError(f"a {type(model).__name__} cannot be called: use observe()")
        kind = parse_enum(Output, output)

        def see(result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            self._submit(
                lambda: select(result) if select else result,
                kind,
                source,
                lambda: request(*args, **kwargs) if request else "",
            )

        if hasattr(model, "register_forward_hook"):
            hook = _wrappers.ForwardHook(self._sampler.takes, see)
            try:
                model.register_forward_hook(hook, with_kwargs=True)
            except RuntimeError as cause:
                raise LatticeInvalidError(
                    f"the module takes no hook: {cause}", "Wrap a function that calls it."
                ) from None
            return model
        return cast(Model, _wrappers.wrap(model, self._sampler.takes, see))

    def observe(
        self,
        tensor: Tensor,
        output: Output | str = Output.LOGITS,
        *,
        request: object = "",
        source: str | None = None,
    ) -> None:
        """Offers one output, which is taken at the sampling rate. Never waits, and never raises."""
        if not is_compiling() and self._sampler.takes():
            self._submit(lambda: tensor, output, source, lambda: request)

    def verify_weights(self, weights: Any, digest: str) -> bool:
        """Whether a module, a mapping of tensors, or a path has its known digest. If not, reports.

        The digest is from `digest_weights` or `digest_path`. This reads them all, on this thread.
        """
        expected = _hexadecimal(digest, 64, "digest_weights() or digest_path()")
        if isinstance(weights, str | os.PathLike):
            found, gpus = digest_path(weights), None
        else:
            weights = weights.state_dict() if hasattr(weights, "state_dict") else weights
            found = digest_weights(weights)
            gpus = self._gpus([each for leaf in _leaves(weights) for each in devices_of(leaf)])
        if found != expected:
            message = f"the weights have the digest {found[:16]}, and not {expected[:16]}"
            evidence = {"found": found, "expected": expected}
            kind, severity = AnomalyKind.HASH_MISMATCH, Severity.CRITICAL
            self._report(Anomaly(kind, severity, message, self.name, None, evidence), gpus)
        return found == expected

    def verify_output(self, output: Any, expected: str, *, request: object = "") -> bool:
        """Whether a deterministic request's output has its known `fingerprint`. If not, reports."""
        expected = _hexadecimal(expected, 32, "fingerprint()")
        tensor = find_tensor(output)
        found = fingerprint(tensor)
        if found != expected:
            message = f"the output has the fingerprint {found}, and not {expected}"
            anomaly = Anomaly(AnomalyKind.RECOMPUTE_MISMATCH, Severity.CRITICAL, message, self.name)
            self._report(anomaly, self._gpus(devices_of(tensor)), str(request))
        return found == expected

    @property
    def samples(self) -> Table[Sample]:
        """The latest 256, with their fingerprints."""
        return Table(self._own().samples.copy(), Sample)

    @property
    def counts(self) -> Counts:
        learned = self._own()
        with learned.lock:
            return Counts(*(learned.counts[field.name] for field in dataclasses.fields(Counts)))

    def reset(self) -> None:
        """Forgets what is normal, as after a change of the model or of its traffic."""
        self._own().series = {}

    def flush(self, timeout: Duration = EXIT_SECONDS) -> bool:
        """Waits for the analysis and the reports. False if some are left after `timeout`."""
        seconds = to_milliseconds(timeout) / 1000
        deadline = time.monotonic() + seconds
        is_analysed = self._backlog.flush(seconds)
        return self.reporter.flush(max(deadline - time.monotonic(), 0)) and is_analysed

    def close(self, timeout: Duration = EXIT_SECONDS) -> None:
        """Flushes, as the end of the process does too. What it has wrapped goes on, unwatched."""
        self._sampler.stop()
        self.flush(timeout)
        for _ in range(self._backlog.close(0)):
            self._own().count("dropped")
        if self._owns_reporter:
            self.reporter.close(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own(self) -> _Learned:
        if self._learned.pid != os.getpid():
            self._learned = _Learned()
        return self._learned

    def _submit(
        self,
        get_tensor: Callable[[], Any],
        output: Output | str,
        source: str | None,
        get_request: Callable[[], object],
        owner: object = None,
    ) -> None:
        """Of a sampled output. `owner` lives until the copy from its device is done."""
        learned = self._own()
        learned.count("sampled")
        source = f"{self.name}.{source}" if source else self.name
        try:
            if self._backlog.has_room:
                kind = parse_enum(Output, output)
                is_causal = kind is Output.CAUSAL_ATTENTION
                copy = capture(find_tensor(get_tensor()), self._chance, is_causal=is_causal)
                job = _Job(copy, kind, source, str(get_request()), datetime.now(UTC), owner)
                if self._backlog.offer(job):
                    return
            learned.count("dropped")
            self._notices.warn(f"the analysis of {self.name} is behind, so samples are dropped")
        except Exception as cause:
            self._fail(source, cause)

    def _fail(self, source: str, cause: Exception) -> None:
        self._own().count("failed")
        self._notices.warn(f"an output of {source} could not be analysed: {cause}")

    def _work(self, jobs: list[_Job]) -> int:
        for job in jobs:
            try:
                self._analyse(job)
                self._own().count("analysed")
            except Exception as cause:
                self._fail(job.source, cause)
        return len(jobs)

    def _analyse(self, job: _Job) -> None:
        tensor, gpus = job.capture.read(), self._gpus(job.capture.devices)
        if not math.prod(tensor.shape):
            return
        mark = fingerprint(tensor)
        sample = Sample(job.time, job.source, job.request, gpus[0], mark, job.capture.is_whole)
        self._own().samples.append(sample)
        series, member = self._series(job, gpus)
        anomalies, statistic = series.add(tensor)
        if member and statistic is not None:
            try:
                anomalies = [*anomalies, *member.add(statistic)]
            except OSError as cause:
                self._notices.warn(f"GPUs cannot be compared in {self._fleet}: {cause.strerror}")
        for anomaly in anomalies:
            evidence = {**anomaly.evidence, "fingerprint": mark}
            placed = dataclasses.replace(
                anomaly, source=job.source, evidence=evidence, time=job.time
            )
            self._report(placed, gpus, job.request)

    def _series(self, job: _Job, gpus: list[str | None]) -> tuple[Series, Member | None]:
        known = self._own().series
        key = (job.source, job.output, *gpus)
        if key not in known:
            if len(known) >= _MOST_SERIES:
                raise LatticeInvalidError(f"there are more than {_MOST_SERIES} sources")
            name = self._group or gpus[0] or f"{socket.gethostname()}/{os.getpid()}"
            rate = self._options["false_alarm_rate"]
            member = Member(self._fleet, job.source, name, rate) if self._fleet else None
            known[key] = Series(job.source, job.output, self._options), member
        return known[key]

    def _gpus(self, devices: list[Device]) -> list[str | None]:
        if not devices:
            return [self.reporter.gpu]
        gpus: list[str | None] = [*sorted(filter(None, map(find_gpu, set(devices))))]
        return gpus or [None]

    def _report(self, anomaly: Anomaly, gpus: list[str | None] | None, request: str = "") -> None:
        """On each GPU that had a part in it. With None for `gpus`, none had."""
        if gpus and (self._group or len(gpus) > 1):
            message = f"{anomaly.message} (the joint work of several GPUs)"
            anomaly = dataclasses.replace(anomaly, message=message)
        for gpu in gpus or [None]:
            self.reporter.report(anomaly, request=request, gpu=gpu, blame=gpu is not None)
        if gpus == [None]:
            self._notices.warn(
                f"no GPU is known for {self.name}, so its anomalies are only logged. "
                "In a job, give the monitor a device."
            )


def _hexadecimal(text: str, digits: int, maker: str) -> str:
    plain = text.strip().lower().removeprefix("sha256:")
    if not re.fullmatch(f"[0-9a-f]{{{digits}}}", plain):
        raise LatticeInvalidError(
            f"{text!r} is not {digits} hexadecimal digits", f"Give what {maker} gave."
        )
    return plain


def _leaves(weights: Mapping[str, Any]) -> Iterator[Tensor]:
    for value in weights.values():
        yield from _leaves(value) if isinstance(value, Mapping) else [value]
