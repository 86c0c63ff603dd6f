"""Lattice for Python: a client for clusters, and the library's engines with no daemon."""

import importlib
from typing import TYPE_CHECKING

from .errors import (
    LatticeAuthError,
    LatticeCorruptError,
    LatticeError,
    LatticeInvalidError,
    LatticeLimitError,
    LatticeNotFoundError,
    LatticeStateError,
    LatticeTimeoutError,
    LatticeUnavailableError,
)

__all__ = [
    "AllocationSpec",
    "BlockingClient",
    "Executor",
    "JobError",
    "JobFuture",
    "LatticeAuthError",
    "LatticeClient",
    "LatticeCorruptError",
    "LatticeError",
    "LatticeInvalidError",
    "LatticeLimitError",
    "LatticeNotFoundError",
    "LatticeStateError",
    "LatticeTimeoutError",
    "LatticeUnavailableError",
    "LocalCluster",
    "__version__",
]

# Each is imported on first use, so that a monitor or an engine does not pay for the client.
_HOMES = {
    "AllocationSpec": ".client",
    "BlockingClient": ".client",
    "Executor": ".executor",
    "JobError": ".executor",
    "JobFuture": ".executor",
    "LatticeClient": ".client",
    "LocalCluster": ".cluster",
}

if TYPE_CHECKING:
    from .client import AllocationSpec, BlockingClient, LatticeClient
    from .cluster import LocalCluster
    from .executor import Executor, JobError, JobFuture

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            from ._ffi import from_c, lib

            return from_c(lib.lattice_version())
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
