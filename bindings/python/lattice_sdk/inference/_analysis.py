"""What is checked in each kind of output."""

import enum
import random
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..stats import Anomaly, AnomalyKind, Detector, OutputMonitor, Severity
from ..tensor import SoftmaxFault, Tensor, check_softmax, measure, summarize, summarize_rows

_FAULTS = {
    SoftmaxFault.NOT_FINITE: "holds {value} in column {column}",
    SoftmaxFault.NEGATIVE: "holds {value:.6g} in column {column}",
    SoftmaxFault.NOT_CAUSAL: "gives {value:.6g} to the later key {column}",
    SoftmaxFault.WRONG_SUM: "sums to {value:.7g}",
}


class Output(enum.Enum):
    """What a tensor holds along its last dimension."""

    LOGITS = "logits"
    PROBABILITIES = "probabilities"
    ATTENTION = "attention"
    CAUSAL_ATTENTION = "causal_attention"
    VALUES = "values"
    """Anything finite, such as embeddings."""
    TOKENS = "tokens"
    """They are only fingerprinted."""


@dataclass(frozen=True)
class Sample:
    """An output that was analysed. Unless `is_whole`, the fingerprint is of some of its rows."""

    time: datetime
    source: str
    request: str
    gpu: str | None
    fingerprint: str
    is_whole: bool


class Series:
    """One output of one model on one GPU.

    All rows are held to the invariants. The detectors get one row of each output, since the rows
    of a request are alike, and their limits are for independent samples.
    """

    def __init__(self, source: str, output: Output, options: dict[str, Any]) -> None:
        self._source = source
        self._output = output
        self._chance = random.Random()
        self._detector = (OutputMonitor if output is Output.LOGITS else Detector)(**options)
        self._faults_in_a_row = 0

    def add(self, tensor: Tensor) -> tuple[list[Anomaly], float | None]:
        """The anomalies, and the statistic by which GPUs are compared."""
        if self._output is Output.TOKENS:
            return [], None
        rows = tensor.reshape(-1, (1, *tensor.shape)[-1])
        row = rows[self._chance.randrange(len(rows))]
        if self._output is Output.LOGITS:
            return self._add_logits(rows, row)
        fault = self._infinite(tensor) if self._output is Output.VALUES else self._improper(tensor)
        self._faults_in_a_row = self._faults_in_a_row + 1 if fault else 0
        if fault:
            # As the detectors do: the 1st, the 10th, the 100th.
            is_news = str(self._faults_in_a_row).rstrip("0") == "1"
            return [fault] if is_news else [], None
        # Attention follows the length of the prompt too closely to have a distribution.
        if self._output in (Output.ATTENTION, Output.CAUSAL_ATTENTION):
            return [], None
        statistic = measure(row).norm if self._output is Output.VALUES else summarize(row).max
        return self._detector.add(statistic), statistic

    def _add_logits(self, rows: Tensor, row: Tensor) -> tuple[list[Anomaly], float | None]:
        for index, summary in enumerate(summarize_rows(rows) if len(rows) > 1 else ()):
            if not summary.is_sound:
                row = rows[index]
                break
        summary = summarize(row)
        return self._detector.add(row), summary.entropy if summary.is_sound else None

    def _infinite(self, tensor: Tensor) -> Anomaly | None:
        size = measure(tensor)
        if size.is_finite:
            return None
        message = f"{size.nan_count} NaN and {size.inf_count} Inf among {size.count} values"
        return Anomaly(AnomalyKind.NON_FINITE, Severity.CRITICAL, message, self._source)

    def _improper(self, tensor: Tensor) -> Anomaly | None:
        verdict = check_softmax(
            tensor,
            causal=self._output is Output.CAUSAL_ATTENTION,
            allow_zero_rows=self._output is not Output.PROBABILITIES,
        )
        if verdict.fault is None:
            return None
        what = _FAULTS[verdict.fault].format(value=verdict.value, column=verdict.column)
        others = f", and {verdict.faulty_rows - 1} more are wrong" * (verdict.faulty_rows > 1)
        is_finite = verdict.fault is not SoftmaxFault.NOT_FINITE
        return Anomaly(
            AnomalyKind.INVARIANT if is_finite else AnomalyKind.NON_FINITE,
            Severity.CRITICAL,
            f"row {list(verdict.row or (0,))} {what}{others}",
            self._source,
            evidence={"worst_error": verdict.worst_error, "tolerance": verdict.tolerance},
        )
