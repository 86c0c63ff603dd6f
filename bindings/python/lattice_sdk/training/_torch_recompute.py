"""Records one forward and backward pass of a model, and runs it again.

What is compared is this rank's own result: the outputs, and each parameter's gradient as autograd
hands it over, before it is accumulated or reduced.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ._checks import CannotCheck, Check, Checks
from ._recheck import Recheck
from ._torch_hook import Hook, after_backward, backward_roots
from ._torch_isolation import (
    COMMUNICATES,
    Attributes,
    Autocast,
    Randomness,
    collectives_refused,
    count_collectives,
)
from ._torch_tensors import copy_tensor, digest, fold, snapshot, tensors_in

_Gradients = tuple[Tensor | None, ...]


class Recomputer:
    """Has hooks on the model only during a sampled step."""

    def __init__(self, model: nn.Module, checks: Checks, recheck: Recheck[str]) -> None:
        self._context: Callable[[], Any] = contextlib.nullcontext
        if isinstance(getattr(model, "_orig_mod", None), DistributedDataParallel):
            raise CannotCheck("DDP is compiled; compile the model, and wrap that in DDP")
        if isinstance(model, DistributedDataParallel):
            # torch.compile splits its graph by DDP's buckets, and finds them through this.
            self._context, model = model._inside_ddp_forward, model.module
        if model._compiled_call_impl is not None:
            raise CannotCheck("model.compile() hides the hooks; use torch.compile(model)")
        self._model = model
        self._checks = checks
        self._recheck = recheck
        self._hooks = contextlib.ExitStack()
        self._pass: _Pass | None = None
        self._step: int | None = None
        self._is_done = False
        self._samples = self._forwards = self._wanted = 0

    def begin_step(self, step: int) -> None:
        was_missed = self._step is not None and not self._is_done
        self.stop()
        if was_missed:
            self._recheck.try_again("no backward pass went through the results of model(...)")
        if self._checks.is_off(Check.RECOMPUTE) or not self._recheck.is_due(step):
            return
        # Where gradients are accumulated, each sample takes the next of a step's passes.
        self._wanted = 0 if self._recheck.is_retrying else self._samples % max(self._forwards, 1)
        self._samples += 1
        self._step, self._is_done, self._forwards = step, False, 0
        before, after = self._hook(self._before_forward), self._hook(self._after_forward)
        self._hooks.enter_context(self._model.register_forward_pre_hook(before, with_kwargs=True))
        self._hooks.enter_context(self._model.register_forward_hook(after, prepend=True))

    def stop(self) -> None:
        self._step = None
        self._hooks.close()
        self._drop_pass()

    def _hook(self, function: Callable[..., object]) -> Hook:
        return Hook((self._checks, Check.RECOMPUTE, function))

    def _drop_pass(self) -> None:
        if self._pass:
            self._pass.hooks.close()
            self._pass = None

    def _before_forward(self, _: nn.Module, args: Any, kwargs: Any) -> None:
        if not torch.is_grad_enabled() or torch._C._current_graph_task_id() != -1:
            return
        self._forwards += 1
        if not self._is_done and self._forwards > self._wanted:
            self._drop_pass()
            self._pass = _Pass(self._model, args, kwargs, self._hook, self._after_backward)

    def _after_forward(self, _: nn.Module, args: Any, output: object) -> None:
        if self._pass and not self._pass.has_outputs:
            self._pass.note_outputs(output)

    def _after_backward(self) -> None:
        recorded, step = self._pass, self._step
        self._drop_pass()
        if recorded is None or step is None:
            return
        self._is_done = True
        if obstacle := recorded.find_obstacle():
            self._recheck.try_again(obstacle)
            return
        self._recheck.judge(step, recorded.digests(), lambda: recorded.run_again(self._context))
        self._checks.count(Check.RECOMPUTE)


class _Pass:
    def __init__(
        self,
        model: nn.Module,
        args: Any,
        kwargs: Any,
        hook: Callable[[Callable[..., object]], Hook],
        on_done: Callable[[], None],
    ) -> None:
        self.hooks = contextlib.ExitStack()
        self.has_outputs = False
        self._model, self._hook, self._on_done = model, hook, on_done
        self._parameters: dict[str, Any] = {
            f"the gradient of {name}": each
            for name, each in model.named_parameters()
            if each.requires_grad
        }
        devices = {each.device for each in self._parameters.values()}
        if len(devices) != 1:
            raise CannotCheck("the trainable parameters are not on one device")
        (self._device,) = devices
        self._versions = self._read_versions()
        self._inputs = snapshot((args, kwargs), {}, enters_objects=True)
        self._attributes = Attributes(model)
        self._autocast = Autocast(self._device)
        self._forward_randomness = Randomness(self._device)
        self._backward_randomness: Randomness | None = None
        self._collectives = count_collectives()
        self._thread = threading.get_ident()
        self._obstacle = ""
        self._folds: dict[str, Tensor] = {}
        self._upstream: dict[str, _Gradients] = {}
        self._exits: set[tuple[Any, int]] = set()
        self._first_node = self._end_node = torch._C._autograd._get_sequence_nr()

    def note_outputs(self, output: object) -> None:
        self.has_outputs = True
        self._end_node = torch._C._autograd._get_sequence_nr()
        self._forward_randomness.note_used()
        if count_collectives() != self._collectives:
            self._obstacle = COMMUNICATES
        for name, tensor in tensors_in(output, "the output"):
            self._folds[name] = fold(tensor)
            if self._is_inner(tensor.grad_fn):
                node: Any = tensor.grad_fn
                self._exits.add((node, tensor.output_nr))
                hook = self._hook(functools.partial(self._note_upstream, name))
                self.hooks.enter_context(node.register_prehook(hook))
        self.hooks.callback(self._exits.clear)

    def find_obstacle(self) -> str:
        if self._read_versions() != self._versions:
            return "the parameters change during a pass"
        return self._obstacle

    def digests(self) -> dict[str, str]:
        assert self._backward_randomness
        self._backward_randomness.note_used()
        return {name: digest(each) for name, each in self._folds.items()}

    def run_again(self, context: Callable[[], Any]) -> dict[str, str]:
        """Accumulates no gradient, so neither DDP nor the optimizer sees it."""
        assert self._backward_randomness
        args, kwargs = snapshot(self._inputs, {}, enters_objects=True)
        with (
            collectives_refused(),
            torch.autograd.set_multithreading_enabled(False),
            self._attributes.restored(),
        ):
            with (
                torch.enable_grad(),
                self._autocast.restored(),
                self._forward_randomness.rewound(),
                context(),
            ):
                outputs = dict(tensors_in(self._model.forward(*args, **kwargs), "the output"))
            folds = {name: fold(each) for name, each in outputs.items()}
            with self._backward_randomness.rewound():
                folds |= self._fold_gradients(outputs)
        return {name: digest(each) for name, each in folds.items()}

    def _fold_gradients(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        folds = {}

        def take(name: str, gradient: Tensor | None) -> Tensor | None:
            """Leaves autograd a placeholder, so that it never holds a second set of gradients."""
            if gradient is None:
                return None
            folds[name] = fold(gradient)
            return None if gradient.is_sparse else gradient.new_zeros(()).expand_as(gradient)

        wanted = {name: each for name, each in self._parameters.items() if name in self._folds}
        roots, seeds = [], []
        for name, recorded in self._upstream.items():
            root = outputs.get(name)
            if root is None or root.grad_fn is None:
                continue
            gradients = _copy_all(recorded)
            # An output that feeds another, as logits do a loss, was recorded with that share.
            root.grad_fn.register_prehook(lambda _, gradients=gradients: gradients)
            if (seed := gradients[root.output_nr]) is not None:
                roots.append(root)
                seeds.append(seed)
        if roots and wanted:
            with contextlib.ExitStack() as hooks:
                for name, parameter in wanted.items():
                    hooks.enter_context(parameter.register_hook(functools.partial(take, name)))
                torch.autograd.grad(roots, list(wanted.values()), seeds, allow_unused=True)
        return folds

    def _read_versions(self) -> list[int]:
        return [each._version for each in self._parameters.values()]

    def _is_inner(self, node: Any) -> bool:
        return node is not None and self._first_node <= node._sequence_nr() < self._end_node

    def _note_upstream(self, name: str, gradients: _Gradients) -> None:
        if self._backward_randomness is None:
            self._begin_backward()
        self._upstream[name] = _copy_all(gradients)

    def _begin_backward(self) -> None:
        self._backward_randomness = Randomness(self._device)
        after_backward(self._hook(self._on_done))
        if torch.is_grad_enabled():
            self._obstacle = "the backward pass is itself differentiated"
        elif not (roots := backward_roots(self._thread)):
            self._obstacle = "the backward pass was not started where the forward pass was"
        elif self._has_other_entries(roots):
            self._obstacle = (
                "the loss depends on the model other than through the results of one call"
            )
        for name, parameter in self._parameters.items():
            hook = self._hook(functools.partial(self._note_gradient, name))
            self.hooks.enter_context(parameter.register_hook(hook))

    def _note_gradient(self, name: str, gradient: Tensor | None) -> None:
        if gradient is not None:
            self._folds[name] = fold(gradient)

    def _has_other_entries(self, roots: list[Tensor]) -> bool:
        """Whether gradient comes by a way that is not recorded, as from a penalty on weights."""
        parameters = set(map(id, self._parameters.values()))
        edges: list[Any] = [(each.grad_fn, each.output_nr) for each in roots]
        seen, pending = set(), [(False, edges)]
        while pending:
            is_from_inside, edges = pending.pop()
            for node, index in edges:
                is_inner = self._is_inner(node)
                is_model = is_inner or id(getattr(node, "variable", None)) in parameters
                if is_model and not is_from_inside and (node, index) not in self._exits:
                    return True
                if node is not None and node not in seen:
                    seen.add(node)
                    pending.append((is_inner, node.next_functions))
        return False


def _copy_all(gradients: _Gradients) -> _Gradients:
    return tuple(None if each is None else copy_tensor(each) for each in gradients)
