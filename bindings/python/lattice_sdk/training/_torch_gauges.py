"""Measures each step's loss and gradient norm, on the device and without waiting for it."""

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy

from ._checks import Check, Checks
from ._torch_hook import Hook, after_backward, backward_roots, stepping_scaler
from ._torch_tensors import local, total_norm

OVERFLOW = -1.0
"""In place of a norm, which is never negative: GradScaler has rejected the gradients."""

_MOST_SHARES = 8
_SMALLEST_DIVIDED = 1 << 16


class Gauges:
    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        checks: Checks,
        record: Callable[[Check, Tensor], None],
        ddp: DistributedDataParallel | None,
    ) -> None:
        self._optimizer = optimizer
        self._checks = checks
        self._record = record
        self._ddp = ddp
        self._thread = threading.get_ident()
        self._scaler: Any = None
        self._has_stepped = self._has_loss = self._is_loss_given = False
        self._first_loss: Tensor | None = None
        self._last_root: Callable[[], Tensor | None] = lambda: None
        self._last_task = -1
        self._norm: Tensor | None = None
        self._shares: dict[Tensor, slice] = {}

    @property
    def is_divided(self) -> bool:
        return bool(self._shares)

    def divide(self, replicated: list[Tensor], rank: int, ranks: int) -> None:
        """Reads only this rank's rows of large gradients, which all hold alike once reduced."""
        count = min(ranks, _MOST_SHARES)
        index = rank % count
        self._shares = {
            each: slice(len(each) * index // count, len(each) * (index + 1) // count)
            for each in replicated
            if each.numel() >= _SMALLEST_DIVIDED and len(each) >= count > 1
        }

    def watch_loss(self, hooks: contextlib.ExitStack) -> None:
        self._on_each_backward(hooks, Hook((self._checks, Check.LOSS, self._note_root)))

    def watch_gradients(self, hooks: contextlib.ExitStack) -> None:
        """Measures at the end of a backward pass, since clipping would hide a spike."""
        self._on_each_backward(hooks, Hook((self._checks, Check.GRADIENTS, self._await_gradients)))

    def observe(self, loss: Tensor) -> None:
        self._is_loss_given = self._has_loss = True
        self._record(Check.LOSS, local(loss).mean(dtype=torch.float32))

    def end_step(self) -> None:
        self._thread = threading.get_ident()
        if not self._has_stepped:
            self._has_stepped = True
            with self._checks.guard(Check.LOSS), self._checks.guard(Check.GRADIENTS):
                self._end_first_step()
        if not self._checks.is_off(Check.GRADIENTS):
            with self._checks.guard(Check.GRADIENTS):
                self._record_norm()

    def _parameters(self) -> list[Tensor]:
        return [each for group in self._optimizer.param_groups for each in group["params"]]

    def _on_each_backward(self, hooks: contextlib.ExitStack, hook: Hook) -> None:
        trainable: list[Any] = [
            each for each in self._parameters() if each.requires_grad and not is_lazy(each)
        ]
        # A few, since some may go unused.
        for parameter in trainable[:1] + trainable[len(trainable) // 2 :][:1] + trainable[-1:]:
            hooks.enter_context(parameter.register_post_accumulate_grad_hook(hook))

    def _unscaled(self, value: Tensor) -> Tensor:
        return value if self._scaler is None else value / self._scale_beside(value)

    def _scale_beside(self, value: Tensor) -> Tensor:
        scale: Tensor = self._scaler._get_scale_async()
        return scale.to(value.device, non_blocking=value.device.type != "cpu")

    def _end_first_step(self) -> None:
        """Only now does a GradScaler show itself."""
        self._scaler = stepping_scaler(self._thread)
        if self._norm is not None:
            self._norm = self._unscaled(self._norm)
        if self._first_loss is not None and not self._is_loss_given:
            self._record(Check.LOSS, self._unscaled(self._first_loss))
        if not self._has_loss:
            self._checks.wait(Check.LOSS, "no loss was seen; call monitor.observe(loss)")

    def _note_root(self, _: Tensor) -> None:
        roots = [] if self._is_loss_given else backward_roots(self._thread)
        if len(roots) != 1 or roots[0].numel() != 1 or roots[0] is self._last_root():
            return
        self._has_loss, self._last_root = True, weakref.ref(roots[0])
        loss = local(roots[0]).mean(dtype=torch.float32)
        if self._has_stepped:
            self._record(Check.LOSS, self._unscaled(loss))
        else:
            self._first_loss = loss

    def _await_gradients(self, _: Tensor) -> None:
        task = torch._C._current_graph_task_id()
        if task != self._last_task and (self._ddp is None or self._ddp.require_backward_grad_sync):
            self._last_task = task
            measure = Hook((self._checks, Check.GRADIENTS, self._after_backward))
            # DDP waits for its all-reduce in a callback that it has yet to add.
            after_backward(lambda: after_backward(measure))

    def _measure(self) -> Tensor | None:
        gradients = []
        for parameter in self._parameters():
            if (gradient := parameter.grad) is not None:
                rows = None if gradient.is_sparse else self._shares.get(parameter)
                gradients.append(gradient if rows is None else gradient[rows])
        return total_norm(gradients) if gradients else None

    def _after_backward(self) -> None:
        may_have_skipped = self._norm is not None and self._scaler is not None
        if (norm := self._measure()) is None:
            return
        self._norm = self._unscaled(norm)
        if may_have_skipped:
            # An overflow is expected, but not once the scale enlarges nothing.
            is_hopeless = ~norm.isfinite() & (self._scale_beside(norm) <= 1)
            self._record(Check.GRADIENTS, norm.where(is_hopeless, OVERFLOW))

    def _record_norm(self) -> None:
        norm, self._norm = self._measure() if self._norm is None else self._norm, None
        if norm is None:
            return
        # GradScaler calls a fused optimizer even after an overflow, and tells it so.
        if isinstance(overflows := getattr(self._optimizer, "found_inf", None), Tensor):
            is_expected = overflows.to(norm.device) > 0
            if self._scaler is not None:
                is_expected &= self._scale_beside(norm) > 1
            norm = norm.where(~is_expected, OVERFLOW)
        self._record(Check.GRADIENTS, norm)
