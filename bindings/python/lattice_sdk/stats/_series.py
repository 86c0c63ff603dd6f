"""Series of numbers, to and from C."""

import array
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

from .._ffi import CData, ffi
from ..errors import LatticeInvalidError

Series: TypeAlias = Any
"""A number, an iterable of numbers, or a NumPy, pandas, PyTorch or JAX array of one dimension."""


def to_doubles(values: Series) -> CData:
    """A `double[]` that keeps its memory alive. A dense array of float64 is not copied."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(values, torch.Tensor):
        values = values.detach().cpu().double()
        values = values.numpy() if numpy else values.tolist()
    if numpy and hasattr(values, "__array__"):
        return ffi.from_buffer("double[]", _from_numpy(numpy, values))
    if isinstance(values, str | bytes | bytearray):
        raise TypeError(f"a series holds numbers, and this is {type(values).__name__}")
    numbers = values if isinstance(values, Iterable) else [values]
    return ffi.from_buffer("double[]", array.array("d", numbers))


def _from_numpy(numpy: Any, values: Any) -> Any:
    if hasattr(values, "compressed"):
        values = values.compressed() if values.ndim == 1 else values  # A masked array.
    values = numpy.asarray(values)
    if values.dtype.kind in "cmMSU":
        raise TypeError(f"a series holds real numbers, and this has {values.dtype}")
    if values.ndim > 1:
        raise LatticeInvalidError(
            f"a series has one dimension, and this has the shape {values.shape}",
            "Flatten it, or give one row or column.",
        )
    return numpy.require(values.reshape(-1), numpy.float64, ["C", "A"])


def from_doubles(doubles: CData, like: Series) -> Series:
    """A NumPy array if `like` is an array, and otherwise a list."""
    numpy = sys.modules.get("numpy")
    if numpy and hasattr(like, "__array__"):
        return numpy.frombuffer(ffi.buffer(doubles), numpy.float64).copy()
    return ffi.unpack(doubles, len(doubles))


class Samples:
    """An array of `lattice_samples`, and the values that they point to."""

    def __init__(self, *series: Series) -> None:
        self._doubles = [to_doubles(values) for values in series]
        self.pointer = ffi.new("lattice_samples[]", [(d, len(d)) for d in self._doubles])
