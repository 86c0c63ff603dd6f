"""Finds the memory behind a framework's tensor, without importing the framework."""

import array
import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._ffi import CData, ffi
from ..errors import LatticeInvalidError

_MOST_DIMENSIONS = 64
_BUFFER_KINDS = {"float": "efd", "int": "bhilqn", "uint": "BHILQNc"}
_NATIVE_ORDERS = "@=" + ("<" if sys.byteorder == "little" else ">!")


class Memory(NamedTuple):
    """Rows along the last dimension. `pointer` is valid while `owner` lives."""

    owner: object
    pointer: CData
    dtype: str
    value_size: int
    shape: tuple[int, ...]
    row_stride: int = 0  # In values, if there are gaps between rows.

    @property
    def value_count(self) -> int:
        return math.prod(self.shape)


def memory_of(tensor: Any, *, allow_gaps: bool = False) -> Memory:
    """Copies only what is on a device, or is not laid out in rows."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(tensor, torch.Tensor):
        return _from_torch(torch, tensor, allow_gaps)
    if numpy and hasattr(tensor, "__cuda_array_interface__") and hasattr(tensor, "get"):
        tensor = tensor.get()  # CuPy never copies to the host unasked.
    if numpy and hasattr(tensor, "__array__"):
        return _from_numpy(numpy, numpy.asarray(tensor), allow_gaps)
    if isinstance(tensor, list | tuple):
        return _from_list(tensor)
    return _from_buffer(tensor)


def _row_stride(shape: Sequence[int], strides: Sequence[int], unit: int) -> int:
    """In units, if the rows are dense and evenly apart. Otherwise 0."""
    outer = [(n, stride) for n, stride in zip(shape[:-1], strides[:-1], strict=True) if n != 1]
    if not outer or strides[-1] != unit:
        return 0
    row_stride = expected = outer[-1][1]
    for length, stride in reversed(outer):
        if stride != expected:
            return 0
        expected *= length
    return row_stride // unit if row_stride % unit == 0 and row_stride >= shape[-1] * unit else 0


def _has_memory(tensor: Any) -> bool:
    """A wrapper has none, nor has a parameter whose storage was freed while it is sharded."""
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start, value_size = tensor.storage_offset(), tensor.element_size()
    if tensor.data_ptr() <= start * value_size:
        return False
    return bool((start + last) * value_size < tensor.untyped_storage().nbytes())


def _from_torch(torch: Any, tensor: Any, allow_gaps: bool) -> Memory:
    if tensor.is_meta or tensor.is_quantized or tensor.is_nested:
        raise LatticeInvalidError(
            "a meta, quantized or nested tensor has no plain values", "Give a dense tensor."
        )
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.numel() and not _has_memory(tensor):
        raise LatticeInvalidError(
            f"this {type(tensor).__name__} has no memory for its values",
            "Give the tensor that holds them, such as to_local() of a DTensor.",
        )
    tensor = tensor.cpu().resolve_conj().resolve_neg()
    row_stride = 0
    if not tensor.is_contiguous():
        row_stride = _row_stride(tensor.shape, tensor.stride(), 1) if allow_gaps else 0
        tensor = tensor if row_stride else tensor.contiguous()
    pointer = ffi.cast("char *", tensor.data_ptr())
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Memory(tensor, pointer, dtype, tensor.element_size(), tuple(tensor.shape), row_stride)


@functools.cache
def _numpy_type_name(dtype: Any) -> str:
    """NumPy takes microseconds to spell a name."""
    if dtype.kind in "SU" or dtype.names or dtype.hasobject:
        raise LatticeInvalidError(f"an array of {dtype} is no tensor", "Give numbers.")
    return str(dtype.name)


def _from_numpy(numpy: Any, values: Any, allow_gaps: bool) -> Memory:
    dtype = _numpy_type_name(values.dtype)
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    row_stride = 0
    if not values.flags.c_contiguous:
        row_stride = _row_stride(values.shape, values.strides, values.itemsize) if allow_gaps else 0
        values = values if row_stride else numpy.ascontiguousarray(values)
    pointer = ffi.cast("char *", values.ctypes.data)
    return Memory(values, pointer, dtype, values.itemsize, values.shape, row_stride)


def _from_list(numbers: Sequence[Any]) -> Memory:
    shape = [len(numbers)]
    while numbers and isinstance(numbers[0], list | tuple):
        if len(shape) == _MOST_DIMENSIONS:
            raise LatticeInvalidError("a list is nested too deeply", "Does it hold itself?")
        shape.append(len(numbers[0]))
        if not all(isinstance(row, list | tuple) and len(row) == shape[-1] for row in numbers):
            raise LatticeInvalidError("the rows of a list differ in length", "Pad them.")
        numbers = [number for row in numbers for number in row]
    return _from_buffer(array.array("d", numbers))._replace(shape=tuple(shape))


def _from_buffer(buffer: Any) -> Memory:
    try:
        view = memoryview(buffer)
    except TypeError:
        raise TypeError(
            f"a {type(buffer).__name__} is no tensor: give an array, a tensor or a buffer"
        ) from None
    code = view.format.lstrip(_NATIVE_ORDERS)
    kinds = [kind for kind, codes in _BUFFER_KINDS.items() if len(code) == 1 and code in codes]
    if not kinds and code != "?":
        raise LatticeInvalidError(
            f"a buffer of format {view.format!r} is no tensor",
            "Give numbers in this machine's byte order.",
        )
    dtype = f"{kinds[0]}{8 * view.itemsize}" if kinds else "bool"
    owner = ffi.from_buffer(view if view.c_contiguous else view.tobytes())
    return Memory(owner, ffi.cast("char *", owner), dtype, view.itemsize, view.shape or ())
