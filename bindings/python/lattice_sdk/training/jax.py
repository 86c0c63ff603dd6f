"""Watches a JAX training step by wrapping it."""

import functools
import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

from .._ffi import PathLike
from .._optional import require
from ..errors import LatticeInvalidError
from ..tensor import fingerprint
from ._checks import CannotCheck, Check
from ._exchange import Exchange, unique_prefix
from ._monitor import Monitor
from ._recheck import Mismatch
from ._vote import Ballot

if not TYPE_CHECKING:
    require("jax", "The JAX monitor")

import jax
import jax.numpy as jnp

from . import _jax_arrays as arrays
from . import _jax_checkpoint as checkpoint

__all__ = ["TrainingMonitor", "Witness", "witness"]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Tree = TypeVar("Tree")

_KEYS = {Check.LOSS: ("loss",), Check.GRADIENTS: ("grad_norm", "gradient_norm", "grads")}


class Witness(NamedTuple):
    """Checksums of what each device computed alone."""

    checksums: jax.Array


def witness(tree: Any) -> Witness:
    """Call it in `shard_map` on the local gradients, and return it sharded over every axis.

    The all-reduce gives one device's error to all of them. With this, it can be traced back.
    """
    return Witness(arrays.checksums(jax.tree.leaves(tree))[None])


class _Part(NamedTuple):
    name: str
    device: Any
    is_witness: bool
    replicas: tuple[int, ...]


class TrainingMonitor(Monitor):
    """Checks losses, gradients, replicas and a sample of steps, and reports what is wrong."""

    _MEMBER = "device"

    def wrap(
        self,
        function: Callable[Arguments, Result],
        *,
        loss: Callable[[Result], Any] | None = None,
        gradients: Callable[[Result], Any] | None = None,
        step: int = 0,
    ) -> Callable[Arguments, Result]:
        """Returns `function`, watched. It must be pure, and may donate its arguments.

        `loss` and `gradients` pick those from its result; `gradients` may pick their norm. By
        default they are found by the keys "loss", and "grad_norm" or "grads". `step` is how many
        have been taken, if this resumes.
        """
        for each in function, *filter(None, (loss, gradients)):
            if not callable(each):
                raise LatticeInvalidError(
                    f"{each!r} is not a function",
                    "Give the jitted step, and for example loss=lambda result: result[1].",
                )
        self._start(step)
        pickers = {Check.LOSS: loss, Check.GRADIENTS: gradients}

        @functools.wraps(function, updated=())
        def watched(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            if self._is_closed:
                return function(*args, **kwargs)
            saved = self._save_arguments((args, kwargs))
            result = function(*args, **kwargs)
            self._after_step(function, saved, result, pickers)
            return result

        return watched

    def save_checkpoint(self, tree: Any, path: PathLike) -> bool:
        """Saves a pytree of arrays atomically, reads it back, and puts its SHA-256 in PATH.sha256.

        False if it did not verify in two tries; the file is then as it was before.
        """
        return self._save(path, functools.partial(checkpoint.write, tree))

    def load_checkpoint(self, path: PathLike, like: Tree) -> Tree:
        """With the structure and shardings of `like`. Raises LatticeCorruptError on damage."""
        with self._open(path) as file:
            return checkpoint.read(file, like)

    def _save_arguments(self, arguments: Any) -> Any:
        if self._is_live(Check.RECOMPUTE) and self._recheck.is_due(self._step + 1):
            with self._checks.guard(Check.RECOMPUTE):
                _require_local(arguments)
                return arrays.copy_tree(arguments)
        return None

    def _after_step(
        self, function: Callable[..., Any], saved: Any, result: Any, pickers: dict[Check, Any]
    ) -> None:
        self._step += 1
        if self._step == self._first_step:
            self._survey(result, pickers)
        for check, pick in pickers.items():
            if self._is_live(check):
                with self._checks.guard(check):
                    self._record(check, self._step, _measure(check, pick(result)))
        if self._are_replicas_due():
            with self._checks.guard(Check.REPLICAS):
                self._compare_replicas(result)
        if saved is not None and self._is_live(Check.RECOMPUTE):
            with self._checks.guard(Check.RECOMPUTE):
                self._recompute(function, saved, result)

    def _survey(self, result: Any, pickers: dict[Check, Any]) -> None:
        for check in Check:
            with self._checks.guard(check):
                leaves = [each for each in jax.tree.leaves(result) if isinstance(each, jax.Array)]
                if any(isinstance(each, jax.core.Tracer) for each in leaves):
                    raise CannotCheck("the wrapper is being traced; wrap the step after jax.jit")
                if not leaves:
                    raise CannotCheck("the step returns no JAX array")
                devices: set[Any] = set().union(*(each.sharding.device_set for each in leaves))
                self._is_on_cpu = all(each.platform == "cpu" for each in devices)
                if check in pickers:
                    pickers[check] = pickers[check] or _find_picker(check, result)
                    self._sources[check] = next(iter(devices)) if len(devices) == 1 else None
                elif check is Check.REPLICAS and self._is_live(check):
                    self._join_replicas(devices)

    def _join_replicas(self, devices: set[Any]) -> None:
        if len(devices) == 1:
            self._checks.turn_off(Check.REPLICAS, "there is one device", logging.INFO)
            return
        process = jax.process_index()
        self._members = {str(each.id): each for each in devices if each.process_index == process}
        self._processes = len({each.process_index for each in devices})
        if self._processes > 1:
            self._rank = process
            prefix = unique_prefix(sorted(each.id for each in devices))
            self._exchange = Exchange(
                lambda: _ServiceBoard(prefix, process), self._processes, self._count, self._checks
            )

    def _compare_replicas(self, result: Any) -> None:
        held: dict[tuple[tuple[int, ...], int], list[bytes]] = {}
        for part, checksum in _checksums_of(result, lambda part: len(part.replicas) > 1).items():
            held.setdefault((part.replicas, part.device.id), []).append(checksum)
        if not held:
            raise CannotCheck("no result of the step is held by more than one device")
        ballot: Ballot = {}
        for (replicas, device), checksums in held.items():
            group = str(fingerprint(repr(replicas).encode()))
            ballot.setdefault(group, {})[str(device)] = str(fingerprint(b"".join(checksums)))
        self._cast(ballot)

    def _recompute(self, function: Callable[..., Any], saved: Any, result: Any) -> None:
        def run() -> dict[_Part, bytes]:
            args, kwargs = arrays.copy_tree(saved)
            return _checksums_of(function(*args, **kwargs))

        _require_local(result)
        original = _checksums_of(result)
        self._devices = {part.device for part in original}
        self._recheck.judge(self._step, original, run)
        self._checks.count(Check.RECOMPUTE)

    def _accuse(self, mismatch: Mismatch[_Part]) -> None:
        parts = mismatch.parts
        # A copy that alone differs went wrong after the last collective, on its own device.
        copies = [(part.name, part.replicas) for part in parts]
        traced = [part for part in parts if part.is_witness] or [
            part
            for part in parts
            if len(self._devices) == 1
            or (len(part.replicas) > 1 and copies.count((part.name, part.replicas)) == 1)
        ]
        culprits = {part.device for part in traced}
        if len(culprits) == 1:
            culprit = traced[0].device
            what = f"{traced[0].name} on device {culprit.id}"
        else:
            culprit = None
            what = f"{parts[0].name}; the monitor cannot tell on which device it began"
        self._report_mismatch(mismatch, what, culprit)

    def _is_deterministic(self) -> bool:
        flags = os.environ.get("XLA_FLAGS", "").split()
        return any(f"--xla_gpu_deterministic_ops{value}" in flags for value in ("", "=true"))

    def _find_gpu(self, device: Any) -> str | None:
        own = jax.local_devices(backend=device.platform)
        if device.platform == "cpu" and len(own) > 1 and os.environ.get("LATTICE_GPUS_SIMULATED"):
            # The process's CPU devices stand for its simulated GPUs, in order.
            device = own.index(device)
        return super()._find_gpu(device)

    def _fetch(self, check: Check, values: list[Any]) -> list[float | None]:
        return [float(each) for each in jax.device_get(values)]


class _ServiceBoard:
    """A round is a directory in JAX's coordination service."""

    def __init__(self, prefix: str, process: int) -> None:
        from jax._src.distributed import global_state

        self._client: Any = global_state.client
        self._prefix = prefix
        self._process = process

    def post(self, step: int, text: str) -> None:
        self._client.key_value_set(f"{self._prefix}/{step}/{self._process}", text)

    def read(self, step: int) -> list[str]:
        return [text for _, text in self._client.key_value_dir_get(f"{self._prefix}/{step}/")]

    def erase(self, step: int) -> None:
        self._client.key_value_delete(f"{self._prefix}/{step}/{self._process}")


def _require_local(tree: Any) -> None:
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, jax.core.Tracer):
            raise CannotCheck("the wrapper is being traced; wrap the step after jax.jit")
        if isinstance(leaf, jax.Ref):
            raise CannotCheck("the step changes a mutable reference")
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            raise CannotCheck("the step spans processes, so one cannot run it alone")


def _checksums_of(
    result: Any, is_wanted: Callable[[_Part], bool] = lambda _: True
) -> dict[_Part, bytes]:
    shards: dict[_Part, jax.Array] = {}
    leaves = jax.tree.leaves_with_path(result, is_leaf=lambda node: isinstance(node, Witness))
    for path, leaf in leaves:
        is_witness = isinstance(leaf, Witness)
        array = leaf.checksums if is_witness else leaf
        if isinstance(array, jax.Array):
            name = "the witness" if is_witness else f"result{jax.tree_util.keystr(path)}"
            for device, replicas, data in arrays.local_shards(array):
                if is_wanted(part := _Part(name, device, is_witness, replicas)):
                    shards[part] = data
    return arrays.checksum_each(shards)


def _find_picker(check: Check, result: Any) -> Callable[[Any], Any]:
    def find(tree: Any) -> Any:
        for node in [tree, *tree] if isinstance(tree, tuple | list) else [tree]:
            for key in _KEYS[check]:
                found = node.get(key) if isinstance(node, dict) else getattr(node, key, None)
                if found is not None:
                    return found
        if check is Check.LOSS and isinstance(tree, tuple | list):
            scalars = [each for each in tree if _is_float_scalar(each)]
            return scalars[0] if len(scalars) == 1 else None
        return None

    if find(result) is None:
        raise CannotCheck(f'the step returns no "{_KEYS[check][0]}"; give `{check}` to wrap()')
    return find


def _is_float_scalar(value: object) -> bool:
    if not isinstance(value, jax.Array):
        return False
    return value.ndim == 0 and jnp.issubdtype(value.dtype, jnp.floating)


def _measure(check: Check, tree: Any) -> Any:
    """A new array, which no later step can donate."""
    leaves = jax.tree.leaves(tree)
    placed = [each for each in leaves if isinstance(each, jax.Array)]
    spans_processes = not all(each.is_fully_addressable for each in placed)
    # Across processes, measuring more than one device's part would take a collective.
    if spans_processes or all(each.is_fully_replicated for each in placed):
        leaves = [each.addressable_data(0) for each in placed] or leaves
    return arrays.mean(*leaves) if check is Check.LOSS else arrays.total_norm(leaves)
