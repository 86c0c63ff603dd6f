"""Watches a model of Triton Inference Server's Python backend.

@monitored({"logits": "logits"})
class TritonPythonModel: ...
"""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._ffi import logger, parse_enum
from .._optional import require
from ..errors import LatticeInvalidError
from ..tensor import Tensor
from ._analysis import Output
from ._monitor import InferenceMonitor

ModelClass = TypeVar("ModelClass", bound=type[Any])


class ResponseMonitor:
    """What `monitored` leaves in each instance of a model, as `lattice`."""

    def __init__(self, monitor: InferenceMonitor, outputs: Mapping[str, Output]) -> None:
        self.monitor = monitor
        self._outputs = outputs

    def observe(self, response: Any, request: Any = None) -> None:
        """A decoupled model calls this before it sends a response. Never waits or raises."""
        if self.monitor._sampler.takes():
            self._submit(response, request)

    def _observe_batch(self, requests: Any, responses: Any) -> None:
        # Triton itself tells the model of a result that it cannot use.
        if isinstance(responses, list) and len(responses) == len(requests):
            for at in self.monitor._sampler.take_of(len(responses)):
                self._submit(responses[at], requests[at])

    def _submit(self, response: Any, request: Any) -> None:
        try:
            if response is None or response.has_error():
                return
            for tensor in response.output_tensors():
                if output := self._outputs.get(tensor.name()):
                    self.monitor._submit(
                        functools.partial(_view, tensor),
                        output,
                        tensor.name(),
                        lambda: "" if request is None else request.request_id(),
                        owner=None if tensor.is_cpu() else tensor,
                    )
        except Exception as cause:
            self.monitor._fail(self.monitor.name, cause)


def monitored(
    outputs: Mapping[str, Output | str], **options: Any
) -> Callable[[ModelClass], ModelClass]:
    """Decorates a `TritonPythonModel`. `outputs` says which to watch, and what each one holds.

    `options` are those of `InferenceMonitor`. The name and the device come from Triton.
    """
    if not isinstance(outputs, Mapping) or not outputs:
        raise LatticeInvalidError("no output is named", 'Write @monitored({"NAME": "logits"}).')
    kinds = {name: parse_enum(Output, output) for name, output in outputs.items()}

    def decorate(model: ModelClass) -> ModelClass:
        own_initialize = getattr(model, "initialize", lambda *_: None)
        own_finalize = getattr(model, "finalize", lambda *_: None)
        own_execute = model.execute

        def initialize(self: Any, args: dict[str, str]) -> None:
            _check_config(json.loads(args["model_config"]), kinds)
            given: dict[str, Any] = {"name": args["model_name"]}
            if args["model_instance_kind"] == "GPU" and "reporter" not in options:
                given["device"] = int(args["model_instance_device_id"])
            self.lattice = ResponseMonitor(InferenceMonitor(**given | options), kinds)
            own_initialize(self, args)

        def execute(self: Any, requests: list[Any]) -> Any:
            # The model may reorder or empty the list.
            given = list(requests)
            responses = own_execute(self, requests)
            self.lattice._observe_batch(given, responses)
            return responses

        async def execute_async(self: Any, requests: list[Any]) -> Any:
            given = list(requests)
            responses = await own_execute(self, requests)
            self.lattice._observe_batch(given, responses)
            return responses

        def finalize(self: Any) -> None:
            try:
                own_finalize(self)
            finally:
                self.lattice.monitor.close()

        is_async = inspect.iscoroutinefunction(own_execute)
        model.execute = functools.wraps(own_execute)(execute_async if is_async else execute)
        model.initialize, model.finalize = initialize, finalize
        return model

    return decorate


def _check_config(config: dict[str, Any], outputs: Mapping[str, Output]) -> None:
    declared = [output["name"] for output in config.get("output", [])]
    for name in outputs.keys() - declared:
        logger.warning("the model has no output %r to watch, only %s", name, declared)
    if config.get("model_transaction_policy", {}).get("decoupled"):
        logger.warning("of a decoupled model, only what it gives self.lattice.observe() is watched")


def _view(tensor: Any) -> Tensor:
    if tensor.is_cpu():
        try:
            return tensor.as_numpy()
        except Exception:
            pass  # NumPy has no bfloat16.
    return require("torch", "An output on a GPU, or in bfloat16,").from_dlpack(tensor.to_dlpack())
