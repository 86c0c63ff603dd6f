"""Python's failures to read a file, as the library's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from .._ffi import PathLike
from ..errors import LatticeError, LatticeNotFoundError


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        kind = LatticeNotFoundError if isinstance(cause, FileNotFoundError) else LatticeError
        message = f"cannot read {os.fspath(path)}: {cause.strerror or cause}"
        raise kind(message, "Check the path, and that you may read it.") from None
