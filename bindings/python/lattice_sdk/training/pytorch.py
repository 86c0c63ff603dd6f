"""Watches a PyTorch training loop through hooks."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .._ffi import PathLike
from .._optional import require
from ..errors import LatticeCorruptError, LatticeInvalidError
from ._checks import CannotCheck, Check, log
from ._exchange import Exchange, unique_prefix
from ._monitor import Monitor
from ._recheck import Mismatch

if not TYPE_CHECKING:
    require("torch", "The PyTorch monitor")

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ._torch_gauges import OVERFLOW, Gauges
from ._torch_hook import is_being_recorded
from ._torch_recompute import Recomputer
from ._torch_tensors import digest, fold, tensors_in

__all__ = ["TrainingMonitor"]


class TrainingMonitor(Monitor):
    """Checks losses, gradients, replicas and a sample of steps, and reports what is wrong."""

    _MEMBER = "rank"
    _hooks: contextlib.ExitStack | None = None
    _recomputer: Recomputer | None = None

    def attach(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        step: int = 0,
        replicas: "dist.ProcessGroup | None" = None,
    ) -> Self:
        """Call it on each rank at the same step, with the model as the loop calls it.

        `step` is how many have been taken, if this resumes. `replicas` is the group of ranks that
        hold the same parameters; DDP's is found.
        """
        if not isinstance(model, nn.Module) or not hasattr(optimizer, "register_step_post_hook"):
            raise LatticeInvalidError(
                f"cannot attach to a {type(model).__name__} and a {type(optimizer).__name__}",
                "Give a torch.nn.Module and then a torch.optim.Optimizer.",
            )
        if (first := next(model.parameters(), None)) is None:
            raise LatticeInvalidError("the model has no parameters", "Give the model that trains.")
        self._start(step)
        self._model = model
        inner = getattr(model, "_orig_mod", model)
        self._ddp = inner if isinstance(inner, DistributedDataParallel) else None
        self._device = first.device
        self._is_on_cpu = self._device.type == "cpu"
        self._is_sharded = _is_sharded(model)
        self._rank = dist.get_rank() if _is_distributed() else None
        self._sources[Check.LOSS] = self._device
        if not _is_distributed() or dist.get_world_size() == 1:
            self._sources[Check.GRADIENTS] = self._device
        self._gauges = Gauges(optimizer, self._checks, self._record_now, self._ddp)
        self._hooks = contextlib.ExitStack()

        try:
            self._hooks.enter_context(optimizer.register_step_post_hook(self._after_step))
        except Exception as error:
            for check in Check:
                self._checks.turn_off(check, f"the optimizer takes no hooks: {error}")
        starts: dict[Check, Callable[[contextlib.ExitStack], None]] = {
            Check.LOSS: self._gauges.watch_loss,
            Check.GRADIENTS: self._watch_gradients,
            Check.REPLICAS: lambda _: self._join_replicas(replicas),
            Check.RECOMPUTE: self._start_recomputing,
        }
        for check, start in starts.items():
            if self._is_live(check):
                with self._checks.guard(check):
                    start(self._hooks)
        return self

    def observe(self, loss: Tensor | float) -> None:
        """Gives the loss to watch, in place of what backward() is called on. It causes no sync."""
        if self._hooks and self._is_live(Check.LOSS):
            with self._checks.guard(Check.LOSS):
                self._gauges.observe(torch.as_tensor(loss))

    def save_checkpoint(self, state: object, path: PathLike) -> bool:
        """As `torch.save`, but atomic, read back, and with its SHA-256 in PATH.sha256.

        False if it did not verify in two tries; the file is then as it was before.
        """
        save, verify = functools.partial(torch.save, state), functools.partial(_compare, state)
        return self._save(path, save, verify)

    def load_checkpoint(self, path: PathLike, **options: Any) -> Any:
        """As `torch.load`, but raises LatticeCorruptError unless the file matches its digest."""
        with self._open(path) as file:
            return torch.load(path if options.get("mmap") else file, **options)

    def close(self) -> None:
        if self._hooks and not self._is_closed:
            self._hooks.close()
            if self._step < self._first_step:
                log.warning("The monitor saw no optimizer.step(). It cannot see a compiled one.")
        super().close()

    def _watch_gradients(self, hooks: contextlib.ExitStack) -> None:
        # FSDP's gradients are complete only once the step is due.
        if not self._is_sharded:
            self._gauges.watch_gradients(hooks)
        # A CPU's memory is slow, and there the weights can be asked at once about a NaN.
        if self._ddp is not None and self._is_on_cpu and self._reading_period() == 1:
            group = self._ddp.process_group
            self._gauges.divide(self._replicated(), group.rank(), group.size())

    def _was_spoiled_before(self, step: int) -> bool:
        if super()._was_spoiled_before(step):
            return True
        # The gradient that did it may have been in another rank's share.
        is_unsure = self._gauges.is_divided and step > self._first_step
        return is_unsure and not all(each.isfinite().all() for each in self._replicated())

    def _is_deterministic(self) -> bool:
        is_lenient = torch.is_deterministic_algorithms_warn_only_enabled()
        return torch.are_deterministic_algorithms_enabled() and not is_lenient

    def _record_now(self, check: Check, value: Tensor) -> None:
        self._record(check, self._step + 1, value)

    def _fetch(self, check: Check, values: list[Tensor]) -> list[float | None]:
        numbers = torch.stack([each.to(values[0].device) for each in values]).tolist()
        return [None if check is Check.GRADIENTS and n == OVERFLOW else n for n in numbers]

    def _join_replicas(self, group: "dist.ProcessGroup | None") -> None:
        if not _is_distributed() or dist.get_world_size() == 1:
            self._checks.turn_off(Check.REPLICAS, "there is one process", logging.INFO)
            return
        if group is None and self._ddp is not None:
            group = self._ddp.process_group
        if group is None:
            kind = "sharded" if self._is_sharded else "not DistributedDataParallel"
            raise CannotCheck(f"the model is {kind}; if ranks hold copies, give `replicas`")
        ranks = dist.get_process_group_ranks(group)
        if len(ranks) == 1:
            raise CannotCheck("no other rank holds this replica")
        self._processes = len(ranks)
        self._members = {str(self._rank): self._device}

        shapes = [each.shape for each in self._replicated()]
        # The store outlives torchrun's restarts.
        prefix = unique_prefix((os.environ.get("TORCHELASTIC_RESTART_COUNT"), ranks, shapes))
        store = dist.distributed_c10d._get_default_store()
        self._exchange = Exchange(
            lambda: _StoreBoard(store, prefix), len(ranks), self._count, self._checks
        )

    def _replicated(self) -> list[Tensor]:
        if self._ddp is None:
            return list(self._model.parameters())
        ignored = self._ddp.parameters_to_ignore
        return [each for name, each in self._ddp.module.named_parameters() if name not in ignored]

    def _compare_replicas(self) -> None:
        # Different kinds of GPU may round an update differently.
        kind = torch.cuda.get_device_name(self._device) if self._device.type == "cuda" else ""
        self._cast({kind: {str(self._rank): digest(*map(fold, self._replicated()))}})

    def _start_recomputing(self, hooks: contextlib.ExitStack) -> None:
        if self._is_sharded:
            raise CannotCheck("the model is sharded, so one rank cannot run it alone")
        self._recomputer = Recomputer(self._model, self._checks, self._recheck)
        hooks.callback(self._recomputer.stop)
        self._recomputer.begin_step(self._step + 1)

    def _accuse(self, mismatch: Mismatch[str]) -> None:
        first, *others = mismatch.parts
        what = f"{first} and {len(others)} more" if others else first
        self._report_mismatch(mismatch, what, self._device)

    def _after_step(self, *_: object) -> None:
        if is_being_recorded():
            return
        self._gauges.end_step()
        self._step += 1
        with self._checks.guard(Check.REPLICAS):
            if self._is_live(Check.REPLICAS) and self._ddp and self._ddp._join_config.enable:
                raise CannotCheck("under Join, ranks take different numbers of steps")
            if self._are_replicas_due():
                self._compare_replicas()
        if self._recomputer:
            with self._checks.guard(Check.RECOMPUTE):
                self._recomputer.begin_step(self._step + 1)


class _StoreBoard:
    """A round is one key, to which each rank adds a line."""

    def __init__(self, store: Any, prefix: str) -> None:
        # With a connection of its own, it never holds up the job's use of the store.
        self._store = store.clone()
        self._prefix = prefix

    def post(self, step: int, text: str) -> None:
        self._store.append(f"{self._prefix}/{step}", f"{text}\n")

    def read(self, step: int) -> list[str]:
        # Unlike get(), this does not wait for a key that has been erased.
        found = self._store.compare_set(f"{self._prefix}/{step}", "\n", "\n")
        return [line for line in found.decode().splitlines() if line]

    def erase(self, step: int) -> None:
        self._store.delete_key(f"{self._prefix}/{step}")


def _compare(state: object, path: Path) -> None:
    """Finds what went wrong on the way from the device, which a digest of the file would hide."""
    try:
        stored = dict(tensors_in(torch.load(path, "cpu", weights_only=False, mmap=True)))
        changed = [
            name
            for name, tensor in tensors_in(state)
            if name in stored and digest(fold(tensor)) != digest(fold(stored[name]))
        ]
    except Exception as error:
        log.warning("A checkpoint's bytes were verified, but not its tensors: %r", error)
        return
    if changed:
        raise LatticeCorruptError(f"state{changed[0]} differs from its copy in the file")


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def _is_sharded(model: nn.Module) -> bool:
    return any(hasattr(each, "_local_tensor") for each in model.parameters()) or any(
        type(module).__name__ == "FullyShardedDataParallel" for module in model.modules()
    )
