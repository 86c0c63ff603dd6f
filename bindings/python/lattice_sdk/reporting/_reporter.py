"""Logs anomalies, and sends them in batches that the server counts once."""

import json
import logging
import operator
import os
import threading
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Self

from .._ffi import Struct, call_for, lib, logger
from ..errors import LatticeError, LatticeInvalidError
from ..stats import Anomaly, Severity
from ..units import Duration, to_milliseconds
from ._background import EXIT_SECONDS, Backlog, Notices
from ._devices import Device, find_gpu, find_rank, gpu_name

_LARGEST_BATCH = 256
_DETAIL_BYTES = 240
_REQUEST_BYTES = 64
_CALL_MS = 3000
_FINAL_STATUSES = {"invalid", "not_found", "denied", "unauthenticated", "unsupported"}


@dataclass(frozen=True)
class Report:
    """An anomaly, and where it was seen. `gpu` is None if none is known, or none is blamed."""

    anomaly: Anomaly
    gpu: str | None
    rank: int | None = None
    step: int | None = None
    request: str = ""

    @property
    def time(self) -> datetime:
        return self.anomaly.time

    @property
    def detail(self) -> str:
        source, message = self.anomaly.source, self.anomaly.message
        return f"{source}: {message}" if source and source not in message else message

    def __str__(self) -> str:
        places = {"GPU": self.gpu, "rank": self.rank, "step": self.step, "request": self.request}
        where = ", ".join(f"{name} {at}" for name, at in places.items() if at not in (None, ""))
        text = f"{self.anomaly.kind.value}{f' ({where})' if where else ''}: {self.detail}"
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@dataclass(frozen=True)
class Counts:
    """What became of this process's reports. The last four add up to the first."""

    reported: int
    sent: int
    waiting: int
    dropped: int
    """The queue was full, or the server refused them, or was away until the end."""
    unplaced: int
    """They were only logged: there is no cluster, or no GPU was known or blamed."""


class Reporter:
    """Logs each anomaly, and sends it with its GPU from a thread of its own.

    The GPU is `gpu`, a UUID or a label such as "n1:0"; else that of `device`; else the process's,
    by `find_gpu`. Inside a job nothing else is needed. Outside, it only logs, unless it is given
    an `endpoint` and an operator's rights. `on_anomaly` runs on the thread that reports.
    """

    def __init__(
        self,
        *,
        gpu: str | None = None,
        device: Device | None = None,
        rank: int | None = None,
        on_anomaly: Callable[[Report], object] | None = None,
        endpoint: str | None = None,
        token: str | None = None,
        batch_size: int = 32,
        interval: Duration = 0.5,
        capacity: int = 1024,
    ) -> None:
        if not 1 <= batch_size <= _LARGEST_BATCH or capacity < 1:
            raise LatticeInvalidError(
                f"there cannot be batches of {batch_size} from a queue of {capacity}",
                f"Give a batch_size from 1 to {_LARGEST_BATCH}, and a positive capacity.",
            )
        if on_anomaly is not None and not callable(on_anomaly):
            raise LatticeInvalidError(
                f"on_anomaly cannot be {on_anomaly!r}", "Give a function that takes a Report."
            )
        find_gpu(device)
        self._gpu = gpu_name(gpu)
        self._device = device
        self._rank = rank
        self._on_anomaly = on_anomaly
        self._has_cluster = endpoint is not None or "LATTICE_ALLOC_ID" in os.environ
        self._options = Struct(
            "lattice_client_options", endpoint=endpoint, token=token, timeout_ms=_CALL_MS
        )
        if endpoint is not None:
            lib.lattice_client_free(self._new_client())
        self._notices = Notices()
        self._account = _Account()
        self._backlog = Backlog(
            "lattice-reporter",
            self._send,
            capacity=capacity,
            batch=batch_size,
            delay=to_milliseconds(interval) / 1000,
        )

    @property
    def gpu(self) -> str | None:
        """The one that a report names unless it says otherwise."""
        return self._gpu or find_gpu(self._device)

    @property
    def rank(self) -> int | None:
        return find_rank() if self._rank is None else self._rank

    @property
    def counts(self) -> Counts:
        account = self._own_account()
        with account.lock:
            reported, sent, dropped, unplaced = (
                account.counts[name] for name in ("reported", "sent", "dropped", "unplaced")
            )
        waiting = min(len(self._backlog), reported - sent - dropped - unplaced)
        return Counts(reported, sent, waiting, reported - sent - waiting - unplaced, unplaced)

    def report(
        self,
        anomaly: Anomaly,
        *,
        step: int | None = None,
        request: object = "",
        rank: int | None = None,
        device: Device | None = None,
        gpu: str | None = None,
        blame: bool = True,
    ) -> None:
        """Never waits for the server, and never raises. With `blame` false, no GPU is named."""
        try:
            if blame:
                gpu = gpu or anomaly.gpu or (self.gpu if device is None else find_gpu(device))
            report = Report(
                anomaly,
                str(gpu) if blame and gpu else None,
                _natural(self.rank if rank is None else rank, bits=32),
                _natural(step, bits=63),
                str(request),
            )
            is_critical = anomaly.severity >= Severity.CRITICAL
            text = str(report)
            self._enqueue(report, blame)
            logger.log(logging.ERROR if is_critical else logging.WARNING, "%s", text)
        except Exception as cause:
            self._notices.warn(f"an anomaly could not be reported: {cause!r}")
            return
        try:
            if self._on_anomaly:
                self._on_anomaly(report)
        except Exception as cause:
            self._notices.warn(f"on_anomaly raised {cause!r}")

    def flush(self, timeout: Duration = EXIT_SECONDS) -> bool:
        """Sends what waits now. False if some still waits after `timeout`."""
        return self._backlog.flush(to_milliseconds(timeout) / 1000)

    def close(self, timeout: Duration = EXIT_SECONDS) -> None:
        """Flushes, as the end of the process does too. Later reports are only logged."""
        if abandoned := self._backlog.close(to_milliseconds(timeout) / 1000):
            logger.warning("%d anomalies did not reach the server", abandoned)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own_account(self) -> "_Account":
        if self._account.pid != os.getpid():
            self._account = _Account()
        return self._account

    def _enqueue(self, report: Report, blame: bool) -> None:
        account = self._own_account()
        if not self._has_cluster or not report.gpu:
            account.add(reported=1, unplaced=1)
        else:
            account.add(reported=1)
            if not self._backlog.offer(report):
                account.add(dropped=1)
                self._notices.warn("the reporter is full or closed, so anomalies are only logged")
        if not self._has_cluster:
            self._notices.warn("this is no Lattice job, so anomalies are only logged")
        elif blame and not report.gpu:
            self._notices.warn(
                "no GPU is known for this work, so its anomalies are only logged. "
                "Give the monitor a device or a gpu."
            )

    def _send(self, reports: list[Report]) -> int:
        # One GPU at a time, so that a refusal of one loses none of another's.
        reports = list(takewhile(lambda report: report.gpu == reports[0].gpu, reports))
        account = self._own_account()
        batch = {
            "reporter": account.name,
            "first_number": account.next_number,
            "anomalies": [_as_json(report) for report in reports],
        }
        try:
            self._call(json.dumps(batch).encode())
            account.add(sent=len(reports))
        except LatticeError as error:
            if error.status not in _FINAL_STATUSES:
                self._notices.warn(f"anomalies wait for the server: {error.message}")
                return 0
            self._notices.warn(f"anomalies were refused, and are only logged: {error}")
            account.add(dropped=len(reports))
        account.next_number += len(reports)
        return len(reports)

    def _new_client(self) -> object:
        return call_for("lattice_client *", lib.lattice_client_new, self._options.pointer)

    def _call(self, request: bytes) -> None:
        # A connection that lasts one call is none that the child of a fork could close.
        client = self._new_client()
        try:
            reply = call_for("char *", lib.lattice_client_call, client, b"ReportAnomalies", request)
            lib.lattice_free(reply)
        finally:
            lib.lattice_client_free(client)


class _Account:
    """One process's counts, and the numbering by which the server tells a retry."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.name = uuid.uuid4().hex
        self.next_number = 0
        self.lock = threading.RLock()
        self.counts: Counter[str] = Counter()

    def add(self, **counts: int) -> None:
        with self.lock:
            self.counts.update(counts)


def _natural(number: int | None, bits: int) -> int | None:
    """A bad rank or step must not cost the report."""
    try:
        return None if number is None or operator.index(number) >> bits else operator.index(number)
    except TypeError:
        return None


def _clipped(text: str, size: int) -> str:
    encoded = text.replace("\0", "?").encode(errors="replace")
    if len(encoded) <= size:
        return encoded.decode()
    return encoded[: size - 3].decode(errors="ignore") + "..."


def _as_json(report: Report) -> dict[str, object]:
    fields = {
        "gpu": report.gpu,
        "kind": report.anomaly.kind.value,
        "severity": report.anomaly.severity.name.lower(),
        "detail": _clipped(report.detail, _DETAIL_BYTES),
        "rank": report.rank,
        "step": report.step,
        "request": _clipped(report.request, _REQUEST_BYTES),
        "time_ms": round(report.time.timestamp() * 1000),
    }
    return {name: value for name, value in fields.items() if value is not None}
