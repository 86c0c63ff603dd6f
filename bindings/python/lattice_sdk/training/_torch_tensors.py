"""Digests, norms and faithful copies of PyTorch's tensors."""

import copy
import enum
import random
import types
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..tensor import fingerprint

# Odd, so that flipping the sign of every word changes a row's sum.
_ROW_WORDS = 4093
_ALIGNMENT_BYTES = 256
_NEVER_COPIED = (nn.Module, nn.Parameter, type, enum.Enum, types.ModuleType, types.FunctionType)


def local(tensor: Tensor) -> Tensor:
    """The dense values that this process holds, with no communication."""
    tensor = getattr(tensor, "_local_tensor", tensor).detach()
    return tensor.coalesce().values() if tensor.is_sparse else tensor


def fold(tensor: Tensor) -> Tensor:
    """Sums the bits by row and by column, on their device, so that little crosses to the host.

    Integer sums do not depend on their order, and no change to three words or fewer keeps them all.
    """
    data = local(tensor).resolve_conj().reshape(-1)
    if data.stride() != (1,) or data.storage_offset() * data.element_size() % 4:
        data = data.clone(memory_format=torch.contiguous_format)
    data = data.view(torch.uint8)
    end = data.numel() - data.numel() % (4 * _ROW_WORDS)
    if not end:
        return data.clone()
    rows = data[:end].view(torch.int32).view(-1, _ROW_WORDS)
    sums = [rows.sum(axis, dtype=torch.int32).view(torch.uint8) for axis in (0, 1)]
    return torch.cat([*sums, data[end:]])


def digest(*folds: Tensor) -> str:
    """Waits for the device."""
    joined = torch.cat([each.to(folds[0].device) for each in folds])
    return str(fingerprint(joined.cpu().numpy()))


def total_norm(tensors: Sequence[Tensor]) -> Tensor:
    """Stays on the device."""
    groups: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
    for tensor in tensors:
        # This runs in every step, where a needless view of each tensor shows.
        if type(tensor) is not Tensor or tensor.is_sparse or tensor.requires_grad:
            tensor = local(tensor)
        groups.setdefault((tensor.device, tensor.dtype), []).append(tensor)
    norms: list[Tensor] = []
    for (_, dtype), group in groups.items():
        wide = torch.promote_types(dtype, torch.float32)
        norms.append(torch.stack(torch._foreach_norm(group, 2, dtype=wide)))
    total: Tensor = torch.linalg.vector_norm(torch.cat([n.to(norms[0].device) for n in norms]))
    return total


def tensors_in(value: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from tensors_in(item, f"{name}[{key!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from tensors_in(item, f"{name}[{index}]")
    elif hasattr(value, "__dataclass_fields__") and not isinstance(value, type):
        for key in value.__dataclass_fields__:
            yield from tensors_in(getattr(value, key, None), f"{name}.{key}")


def copy_tensor(tensor: Tensor) -> Tensor:
    """With the same strides and alignment, by which kernels are chosen."""
    source = tensor.detach()
    if type(source) is Tensor and source.layout == torch.strided and source.numel():
        span = 1 + sum((n - 1) * s for n, s in zip(source.shape, source.stride(), strict=True))
        offset = source.data_ptr() % _ALIGNMENT_BYTES // source.element_size()
        storage = source.new_empty(offset + span)
        storage[offset:] = source.as_strided((span,), (1,))
        clone = storage.as_strided(source.shape, source.stride(), offset).detach()
    else:
        clone = source.clone()
    return clone.requires_grad_(tensor.requires_grad)


def snapshot(value: Any, seen: dict[int, Any], *, enters_objects: bool) -> Any:
    """Copies tensors, generators and containers. What was one object stays one."""
    if id(value) in seen:
        return seen[id(value)]

    def inner(item: Any) -> Any:
        return snapshot(item, seen, enters_objects=enters_objects)

    result = value
    if isinstance(value, _NEVER_COPIED):
        pass
    elif isinstance(value, Tensor):
        result = copy_tensor(value)
    elif isinstance(value, torch.Generator):
        result = value.clone_state()
    elif isinstance(value, random.Random) or type(value).__module__.startswith("numpy"):
        result = copy.deepcopy(value)
    elif isinstance(value, set):
        result = copy.copy(value)
    elif isinstance(value, tuple):
        items = [inner(item) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            result = getattr(value, "_make", type(value))(items)
    elif isinstance(value, dict | list | deque):
        result = seen[id(value)] = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (new := inner(item)) is not item:
                result[key] = new
    elif enters_objects and getattr(value, "__dict__", None) and not callable(value):
        result = seen[id(value)] = copy.copy(value)
        vars(result).update({key: inner(item) for key, item in vars(value).items()})
    seen[id(value)] = result
    return result
