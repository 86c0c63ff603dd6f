"""Monitors that watch training for silent corruption. `pytorch` and `jax` each have one."""

import importlib
from types import ModuleType

from ._checks import Check, CheckState, CheckStatus

__all__ = ["Check", "CheckState", "CheckStatus"]


def __getattr__(name: str) -> ModuleType:
    # Each imports its framework, which takes seconds.
    if name in ("pytorch", "jax"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
