"""Compares GPUs that serve like requests, through a directory that their processes share."""

import hashlib
import json
import math
import os
import time
import uuid
from pathlib import Path

from .._ffi import PathLike, logger
from ..errors import LatticeInvalidError
from ..stats import Anomaly, AnomalyKind, FleetResult, Severity, Standing, compare_fleet
from ..table import Table
from ..units import Duration, to_milliseconds

WINDOW = 256
_VERSION = 1
_LARGEST_FILE = 64 << 10
_MAX_AGE = "1h"


def compare_gpus(
    directory: PathLike,
    source: str = "model",
    *,
    significance: float = 1e-3,
    max_age: Duration = _MAX_AGE,
) -> Table[FleetResult]:
    """Tests each GPU's latest samples against the others', as monitors with that `fleet` left them.

    If all are alike, the chance that any does not agree is at most `significance`.
    """
    windows = _read_windows(Path(directory), source, max_age)
    if len(windows) < 2:
        raise LatticeInvalidError(
            f"{directory} has recent samples of {source!r} from {len(windows)} of two or more GPUs",
            f"Give the monitors this directory as `fleet`, and let each take {WINDOW} samples.",
        )
    return compare_fleet(windows, significance)


class Member:
    """Publishes each full window, and judges only itself, as a job may report only its own GPUs."""

    def __init__(self, directory: Path, source: str, name: str, false_alarm_rate: float) -> None:
        self._directory = directory
        self._source = source
        self._name = name
        self._significance = min(false_alarm_rate * WINDOW, 0.5)
        self._values: list[float] = []
        self._was_odd = False

    def add(self, value: float) -> list[Anomaly]:
        self._values.append(value)
        if len(self._values) < WINDOW:
            return []
        values, self._values = self._values, []
        self._publish(values)
        windows = _read_windows(self._directory, self._source, _MAX_AGE) | {self._name: values}
        # Of two that differ, neither is the odd one.
        if len(windows) < 3:
            return []
        results = compare_fleet(windows, self._significance)
        own = next(result for result in results if result.gpu == self._name)
        was_odd, self._was_odd = self._was_odd, own.standing is Standing.ODD
        if was_odd or not self._was_odd:
            return []
        message = (
            f"its outputs differ from those of {len(windows) - 1} peers "
            f"(KS {own.statistic:.2f}, corrected p {own.corrected_p_value:.1e})"
        )
        evidence = {"statistic": own.statistic, "p_value": own.corrected_p_value}
        return [
            Anomaly(AnomalyKind.ODD_GPU, Severity.WARNING, message, self._source, None, evidence)
        ]

    def _publish(self, values: list[float]) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        draft = self._directory / f".{uuid.uuid4().hex}"
        window = {"version": _VERSION, "source": self._source, "gpu": self._name, "values": values}
        try:
            draft.write_text(json.dumps(window))
            draft.replace(self._directory / f"{_code(self._source)}-{_code(self._name)}.json")
        finally:
            draft.unlink(missing_ok=True)


def _code(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def _read_windows(directory: Path, source: str, max_age: Duration) -> dict[str, list[float]]:
    oldest = time.time() - to_milliseconds(max_age) / 1000
    windows = {}
    for path in sorted(directory.glob(f"{_code(source)}-*.json")):
        try:
            if path.is_file() and path.stat().st_mtime >= oldest:
                name, values = _read_window(path)
                windows[name] = values
        except (OSError, ValueError, TypeError, KeyError, ArithmeticError, RecursionError) as cause:
            logger.warning("%s is left out of the comparison: %r", path, cause)
    return windows


def _read_window(path: Path) -> tuple[str, list[float]]:
    with path.open("rb") as file:
        window = json.loads(file.read(_LARGEST_FILE))
    values = [float(value) for value in window["values"]]
    if window["version"] != _VERSION or not values or not all(map(math.isfinite, values)):
        raise ValueError(f"it is no window of version {_VERSION}")
    return str(window["gpu"]), values
