"""Logits processors for TensorRT-LLM's LLM API, which only look.

    SamplingParams(logits_processor=MonitorProcessor(name="llama"))

Both take the options of `InferenceMonitor`, which must be picklable.
"""

import contextlib
import pickle
import sys
from collections.abc import Sequence
from typing import Any

from ..errors import LatticeInvalidError
from ..tensor import Tensor
from ._analysis import Output
from ._monitor import InferenceMonitor

# A worker unpickles a processor with each request, so what is learned must outlive them.
_monitors: dict[bytes, InferenceMonitor] = {}


def _monitor_for(options: bytes) -> InferenceMonitor:
    if options not in _monitors:
        _monitors.setdefault(options, InferenceMonitor(**dict(pickle.loads(options))))
    return _monitors[options]


class _Processor:
    def __init__(self, **options: Any) -> None:
        try:
            self._options = pickle.dumps(sorted(options.items()))
        except (pickle.PicklingError, TypeError, AttributeError) as cause:
            raise LatticeInvalidError(
                f"the options cannot be sent to the workers: {cause}",
                "Give no reporter, and as on_anomaly a function that they can import.",
            ) from None
        _monitor_for(self._options)

    @property
    def monitor(self) -> InferenceMonitor:
        """This process's, which all processors with the same options share."""
        return _monitor_for(self._options)

    def _observe(self, ids: Sequence[int], logits: Sequence[Tensor], stream: int | None) -> None:
        monitor = self.monitor
        for at in monitor._sampler.take_of(len(ids)):
            try:
                with _on_stream(stream, logits[at]):
                    _submit(monitor, ids[at], logits[at])
            except Exception as cause:
                monitor._fail(monitor.name, cause)


class MonitorProcessor(_Processor):
    """For `SamplingParams.logits_processor`. In a list, put it first."""

    def __call__(
        self,
        req_id: int,
        logits: Tensor,
        token_ids: list[list[int]],
        stream_ptr: int | None,
        client_id: int | None,
    ) -> None:
        self._observe((req_id,), (logits,), stream_ptr)


class BatchedMonitorProcessor(_Processor):
    """For `LLM(batched_logits_processor=...)`, which is called once for each step."""

    def __call__(
        self,
        req_ids: list[int],
        logits: list[Tensor],
        token_ids: list[list[list[int]]],
        stream_ptr: int | None,
        client_ids: list[int | None],
    ) -> None:
        self._observe(req_ids, logits, stream_ptr)


def _submit(monitor: InferenceMonitor, request: int, logits: Tensor) -> None:
    monitor._submit(lambda: logits, Output.LOGITS, None, lambda: request)


def _on_stream(pointer: int | None, logits: Tensor) -> Any:
    """On another stream, the copy could run before the logits are written, or once they change."""
    if pointer is None:
        return contextlib.nullcontext()
    cuda = sys.modules["torch"].cuda
    return cuda.stream(cuda.ExternalStream(pointer, device=logits.device))
