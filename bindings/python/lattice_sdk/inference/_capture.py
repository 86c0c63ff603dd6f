"""Copies an output before its owner changes it, without waiting for its device."""

import math
import random
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._optional import require
from ..reporting._devices import Device
from ..tensor import Tensor

MOST_VALUES = 1 << 20


@dataclass(frozen=True)
class Capture:
    """`devices` is empty for an output on the host."""

    copy: Tensor
    devices: list[Device]
    is_whole: bool
    copied: Any = None  # A CUDA event.

    def read(self) -> Tensor:
        """Waits for the copy, and gives it as a PyTorch or NumPy array on the host."""
        if self.copied is not None:
            self.copied.synchronize()
        if is_torch(self.copy):
            return self.copy.cpu()
        if hasattr(self.copy, "__cuda_array_interface__") and hasattr(self.copy, "get"):
            return self.copy.get()
        return require("numpy", "An inference monitor").asarray(self.copy)


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_compiling() -> bool:
    """torch.compile would make each new count of calls a reason to compile again."""
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and compiler.is_compiling()


def find_tensor(output: Any) -> Tensor:
    """The output itself, its `logits`, or the first array of a tuple or list."""
    is_mapping = isinstance(output, Mapping)
    found = output.get("logits") if is_mapping else getattr(output, "logits", output)
    if isinstance(found, tuple | list):
        if found and all(isinstance(each, int | float) for each in found):
            return require("numpy", "A list as an output").array(found)
        found = next((each for each in found if getattr(each, "ndim", 0)), None)
    if not hasattr(found, "shape"):
        raise TypeError(f"a {type(output).__name__} has no tensor or logits: give `select`")
    return found


def devices_of(tensor: Tensor) -> list[Device]:
    if is_torch(tensor):
        return [] if tensor.device.type == "cpu" else [tensor.device]
    if hasattr(tensor, "sharding"):
        return [each for each in tensor.sharding.addressable_devices if each.platform != "cpu"]
    return [tensor.device.id] if hasattr(tensor, "__cuda_array_interface__") else []


def capture(tensor: Tensor, chance: random.Random, *, is_causal: bool) -> Capture:
    jax = sys.modules.get("jax")
    if jax and isinstance(tensor, jax.core.Tracer):
        raise TypeError("a traced value has no numbers: wrap the function outside jax.jit")
    if is_torch(tensor):
        tensor = tensor.detach()
        if tensor.is_cuda and sys.modules["torch"].cuda.is_current_stream_capturing():
            raise TypeError("a CUDA graph is being captured: watch what its replay gives")
    part = _bounded(tensor, chance, is_causal)
    is_whole = math.prod(part.shape) == math.prod(tensor.shape)
    if not is_torch(part):
        return Capture(part.copy(), devices_of(tensor), is_whole)
    if not part.is_cuda:
        return Capture(part.clone(), devices_of(tensor), is_whole)
    # The copy is queued on the stream, so later kernels change the original only after it.
    torch = sys.modules["torch"]
    host = torch.empty(part.shape, dtype=part.dtype, device="cpu", pin_memory=True)
    host.copy_(part, non_blocking=True)
    copied = torch.cuda.Event(blocking=True)
    copied.record(torch.cuda.current_stream(part.device))
    return Capture(host, devices_of(tensor), is_whole, copied)


def _bounded(tensor: Tensor, chance: random.Random, is_causal: bool) -> Tensor:
    """Whole rows from anywhere, of about MOST_VALUES at most."""
    while len(tensor.shape) > 1 and math.prod(tensor.shape) > MOST_VALUES:
        length, each = tensor.shape[0], math.prod(tensor.shape[1:])
        if each > MOST_VALUES:
            is_row = len(tensor.shape) == 2
            tensor = tensor[length - 1 if is_causal and is_row else chance.randrange(length)]
            continue
        kept = MOST_VALUES // each
        # Only the last queries line up with the keys as the check expects.
        is_queries = is_causal and len(tensor.shape) == 2
        start = length - kept if is_queries else chance.randrange(length - kept + 1)
        return tensor[start : start + kept]
    return tensor
