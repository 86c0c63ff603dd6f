"""Which of the cluster's GPUs a process, or one of its devices, is."""

import operator
import os
import re
import sys
from typing import Any, TypeAlias

from ..errors import LatticeInvalidError

Device: TypeAlias = object
"""A CUDA ordinal, text such as "cuda:1" or "cpu", or a device of PyTorch's or JAX's."""


def find_gpu(device: Device | None = None) -> str | None:
    """The GPU's UUID, or for a simulated one a label such as "n1:0". None if it cannot be known.

    Without a device, it is the only visible GPU, or else the one of the process's local rank.
    Work on the CPU has a GPU only where those are simulated. This never starts CUDA.
    """
    is_simulated = os.environ.get("LATTICE_GPUS_SIMULATED") == "1"
    kind, ordinal = _parse(device)
    if kind != "cuda" and not (kind == "cpu" and is_simulated):
        return None
    visible = _visible()
    if kind == "cpu" or ordinal is None:
        ordinal = _own_ordinal(len(visible))
    if ordinal is None:
        return None
    if not is_simulated and (uuid := _uuid_from_torch(ordinal)):
        return uuid
    entry = visible[ordinal] if ordinal < len(visible) else ""
    if entry.startswith("GPU-"):
        return entry
    # CUDA numbers real GPUs in an order of its own, so an index names only a simulated one.
    node = os.environ.get("LATTICE_NODE")
    return f"{node}:{int(entry)}" if entry and is_simulated and node else None


def gpu_name(gpu: object) -> str | None:
    """Refuses a number now, rather than lose the first report to it."""
    if gpu is None or (isinstance(gpu, str) and gpu and not gpu.isdigit()):
        return gpu
    raise LatticeInvalidError(
        f"{gpu!r} names no GPU of the cluster",
        'Give a UUID or a label such as "n1:0", or leave it out to have it found from the device.',
    )


def find_rank() -> int | None:
    # torchrun's comes first, since the step's counts its launchers.
    rank = _number("RANK")
    return _number("LATTICE_RANK") if rank is None else rank


def _parse(device: Any) -> tuple[str, int | None]:
    if device is None:
        return "cuda", None
    if hasattr(device, "platform"):
        if device.platform in ("gpu", "cuda") and device.local_hardware_id is not None:
            return "cuda", device.local_hardware_id
        return ("cpu" if device.platform == "cpu" else "other"), None
    if hasattr(device, "__index__") and operator.index(device) >= 0:
        return "cuda", operator.index(device)
    if not (match := re.fullmatch(r"([a-z]+)(?::([0-9]+))?", str(device))):
        raise LatticeInvalidError(
            f"{device!r} is no device", 'Give one such as 0 or "cuda:0", or give a UUID as `gpu`.'
        )
    if str(device) == "cuda" and (cuda := _started_cuda()):
        return "cuda", cuda.current_device()
    return match[1], int(match[2]) if match[2] else None


def _visible() -> list[str]:
    """As CUDA reads it: the list ends before a bad entry."""
    entries = []
    for entry in map(str.strip, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")):
        if not re.fullmatch(r"[0-9]{1,9}|GPU-[\w-]+", entry):
            break
        entries.append(entry)
    return entries


def _own_ordinal(visible: int) -> int | None:
    if visible == 1:
        return 0
    if "LOCAL_RANK" in os.environ:
        return _number("LOCAL_RANK")
    # One task with several GPUs may be using any of them.
    return _number("LATTICE_LOCAL_RANK") if _number("LATTICE_LOCAL_SIZE") == visible else None


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else None


def _started_cuda() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


def _uuid_from_torch(ordinal: int) -> str | None:
    cuda = _started_cuda()
    if not cuda or ordinal >= cuda.device_count():
        return None
    uuid = getattr(cuda.get_device_properties(ordinal), "uuid", None)
    return f"GPU-{str(uuid).removeprefix('GPU-')}" if uuid else None
