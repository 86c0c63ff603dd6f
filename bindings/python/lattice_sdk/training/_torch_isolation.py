"""Lets a model run again as it ran before, and leave no trace."""

import contextlib
import random
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch
import torch.distributed as dist
from torch import nn

from ._checks import CannotCheck
from ._torch_tensors import snapshot

COMMUNICATES = "the model or a hook communicates with other ranks, which would not run it again"

_FIXED_FIELDS = frozenset(vars(nn.Module())) - {"training", "_buffers"}
_COLLECTIVE = re.compile("_?(all|reduce|broadcast|gather|scatter|send|recv|(monitored_)?barrier)")
_FUNCTIONAL_COLLECTIVES = (
    "all_reduce",
    "all_reduce_coalesced",
    "all_gather_into_tensor",
    "all_gather_into_tensor_coalesced",
    "reduce_scatter_tensor",
    "reduce_scatter_tensor_coalesced",
    "all_to_all_single",
    "broadcast",
)


class Randomness:
    """The global generators, as they are now."""

    def __init__(self, device: torch.device) -> None:
        self._generators: list[tuple[Callable[[], Any], Callable[[Any], object]]] = [
            (torch.get_rng_state, torch.set_rng_state),
            (random.getstate, random.setstate),
            (numpy.random.get_state, numpy.random.set_state),
        ]
        if device.type != "cpu":
            api = torch.get_device_module(device)
            self._generators.append(
                (lambda: api.get_rng_state(device), lambda state: api.set_rng_state(state, device))
            )
        self._states = [get() for get, _ in self._generators]
        self._used: list[int] = []

    def note_used(self) -> None:
        """Only those drawn from since are rewound: a loader's thread may be using the others."""
        self._used = [
            index
            for index, (get, _) in enumerate(self._generators)
            if not _are_equal(get(), self._states[index])
        ]

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for index in self._used:
                get, put = self._generators[index]
                stack.callback(put, get())
                put(self._states[index])
            yield


class Autocast:
    """The settings of autocast, as they are now."""

    def __init__(self, device: torch.device) -> None:
        self._is_cached = torch.is_autocast_cache_enabled()
        self._settings = [
            (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in {"cpu", device.type}
        ]

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for kind, dtype, is_enabled in self._settings:
                stack.enter_context(torch.autocast(kind, dtype, is_enabled, self._is_cached))
            yield


class Attributes:
    """The buffers, modes and plain attributes of a model's modules, as they are now."""

    def __init__(self, model: nn.Module) -> None:
        self._modules = list(model.modules())
        self._saved = snapshot(list(map(_attributes_of, self._modules)), {}, enters_objects=False)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """The modules work on copies, and get their own objects back afterwards."""
        copies = snapshot(self._saved, {}, enters_objects=False)
        with contextlib.ExitStack() as stack:
            for module, attributes in zip(self._modules, copies, strict=True):
                stack.callback(_set_attributes, module, _attributes_of(module))
                _set_attributes(module, attributes)
            yield


def count_collectives() -> int:
    if not (dist.is_available() and dist.is_initialized()):
        return 0
    groups: Any = dist.distributed_c10d._world.pg_map
    return sum(group._get_sequence_number_for_group() for group in groups)


@contextlib.contextmanager
def collectives_refused() -> Iterator[None]:
    """A collective that only this rank repeats would hang it, or pair up with the job's next.

    Those of a forward pass can be counted beforehand, but those of a backward pass are mixed with
    DDP's. Other threads, where DDP's hooks run, are let through.
    """
    thread = threading.get_ident()

    def refusing(real: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == thread:
                raise CannotCheck(COMMUNICATES)
            return real(*args, **kwargs)

        return call

    places: list[tuple[Any, str]] = []
    if dist.is_available() and dist.is_initialized():
        group, functional = dist.ProcessGroup, torch.ops._c10d_functional
        places += [(group, name) for name in vars(group) if _COLLECTIVE.match(name)]
        places += [(functional, name) for name in _FUNCTIONAL_COLLECTIVES]
    with contextlib.ExitStack() as stack:
        for owner, name in places:
            real = getattr(owner, name)
            stack.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, refusing(real))
        yield


def _attributes_of(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in _FIXED_FIELDS}


def _set_attributes(module: nn.Module, attributes: dict[str, Any]) -> None:
    for name in _attributes_of(module).keys() - attributes.keys():
        del vars(module)[name]
    vars(module).update(attributes)


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor):
        return torch.equal(first, second)
    return all(map(numpy.array_equal, first, second))
