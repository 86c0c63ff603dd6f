"""A logits processor for vLLM's V1 engine, which only looks.

    vllm serve MODEL --logits-processors lattice_sdk.inference.vllm:MonitorProcessor

The options of `InferenceMonitor` go under "lattice" in vLLM's `additional_config`.
"""

from functools import partial
from operator import getitem
from typing import Any

from vllm.v1.sample.logits_processor import LogitsProcessor, MoveDirectionality

from ..tensor import Tensor
from ._analysis import Output
from ._monitor import InferenceMonitor

# vLLM has applied these by the time that it calls, so their logits are no longer the model's.
_RESHAPING = ("logit_bias", "allowed_token_ids", "guided_decoding", "structured_outputs")


class MonitorProcessor(LogitsProcessor):  # type: ignore[misc]
    """vLLM makes one in each worker. Each row of a batch is sampled by itself."""

    def __init__(self, vllm_config: Any, device: Any, is_pin_memory: bool) -> None:
        parallel, extra = vllm_config.parallel_config, vllm_config.additional_config
        options = {"name": str(vllm_config.model_config.served_model_name), "device": device}
        if parallel.tensor_parallel_size * parallel.pipeline_parallel_size > 1:
            options["group"] = f"vllm-{vllm_config.instance_id}-{parallel.data_parallel_rank}"
        if isinstance(extra, dict):
            options |= extra.get("lattice", {})
        self.monitor = InferenceMonitor(**options)
        self._params: dict[int, Any] = {}

    def is_argmax_invariant(self) -> bool:
        # It is; but vLLM would then skip it for greedy batches, and call it after the temperature.
        return False

    def update_state(self, batch_update: Any) -> None:
        if batch_update is None:
            return
        rows = self._params
        for row in batch_update.removed:
            rows.pop(row, None)
        for row, params, *_ in batch_update.added:
            rows[row] = params
        for origin, target, direction in batch_update.moved:
            displaced, rows[target] = rows.get(target), rows.pop(origin, None)
            if direction == MoveDirectionality.SWAP:
                rows[origin] = displaced

    def apply(self, logits: Tensor) -> Tensor:
        for row in self.monitor._sampler.take_of(len(logits)):
            params = self._params.get(row)
            if not any(getattr(params, name, None) for name in _RESHAPING):
                get_row = partial(getitem, logits, row)
                self.monitor._submit(get_row, Output.LOGITS, None, partial(_request, params))
        return logits


def _request(params: Any) -> object:
    """vLLM tells a processor no request's id."""
    return (getattr(params, "extra_args", None) or {}).get("lattice_request", "")
