"""Hooks that cannot harm the workload, and what they can learn of their callers."""

import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler

from ._checks import Check, Checks


class Hook:
    """Raises nothing, changes no value, and does nothing in compiled code or in a model's copy."""

    def __init__(self, target: tuple[Checks, Check, Callable[..., object]] | None = None) -> None:
        self._target = target

    def __call__(self, *args: Any) -> None:
        if is_being_recorded() or self._target is None:
            return
        checks, check, function = self._target
        if not checks.is_off(check):
            with checks.guard(check):
                function(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()


def is_being_recorded() -> bool:
    """By a compiler, a tracer or a CUDA graph, which a monitor's work would break or join."""
    if torch.compiler.is_compiling():
        return True
    if torch._C._is_tracing() or torch._C._are_functorch_transforms_active():
        return True
    cuda: Any = torch.cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def after_backward(callback: Callable[[], None]) -> None:
    """Call it during a backward pass. Callbacks run in the order in which they were added."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def backward_roots(thread: int) -> list[torch.Tensor]:
    """What `thread` has called backward() on. Autograd does not tell a hook, but the stack does."""
    code = torch.autograd.graph._engine_run_backward.__code__
    roots: Any = ()
    for frame in _stack_of(thread):
        if frame.f_code is code:
            roots = frame.f_locals["t_outputs"]
    return list(roots) if all(isinstance(each, torch.Tensor) for each in roots) else []


def stepping_scaler(thread: int) -> Any:
    """The GradScaler whose step() is under way, if any."""
    for frame in _stack_of(thread):
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "step" else None
        if isinstance(caller, GradScaler) and caller.is_enabled():
            return caller
    return None


def _stack_of(thread: int) -> Iterator[FrameType]:
    # On a GPU, hooks run on autograd's threads while the caller waits.
    is_own = thread == threading.get_ident()
    frame = sys._getframe(2) if is_own else sys._current_frames().get(thread)
    while frame:
        yield frame
        frame = frame.f_back
