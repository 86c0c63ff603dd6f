"""A tensor as the library takes it."""

import enum
import math
from typing import Any, TypeAlias

from .._ffi import CData, ffi, lib, parse_enum
from ..errors import LatticeInvalidError
from ._memory import Memory, memory_of

Tensor: TypeAlias = Any


class DType(enum.Enum):
    """The types that can be analysed. A float64 is read as the nearest finite float32."""

    FLOAT32 = lib.LATTICE_DTYPE_FLOAT32
    FLOAT16 = lib.LATTICE_DTYPE_FLOAT16
    BFLOAT16 = lib.LATTICE_DTYPE_BFLOAT16
    FLOAT64 = lib.LATTICE_DTYPE_FLOAT64


class Simd(enum.Enum):
    AUTO = lib.LATTICE_SIMD_AUTO
    PORTABLE = lib.LATTICE_SIMD_PORTABLE
    AVX2 = lib.LATTICE_SIMD_AVX2
    AVX512 = lib.LATTICE_SIMD_AVX512


_VALUE_SIZES = {DType.FLOAT32: 4, DType.FLOAT16: 2, DType.BFLOAT16: 2, DType.FLOAT64: 8}


class Rows:
    """A `lattice_tensor`, and the memory that it points to. With no rows, it must not be used."""

    def __init__(
        self, tensor: Tensor, dtype: DType | str | None, simd: Simd | str, flatten: bool = False
    ) -> None:
        self._memory = memory = memory_of(tensor, allow_gaps=not flatten and dtype is None)
        kind = _dtype_of(memory) if dtype is None else parse_enum(DType, dtype)
        shape = (memory.value_count,) if flatten or not memory.shape else memory.shape
        if kind is not _DTYPES.get(memory.dtype):
            shape = (*shape[:-1], _reinterpret(memory, shape[-1], kind))
        self.shape = shape
        self.count = math.prod(shape[:-1])
        # Not a Struct, which would take as long as the analysis of a short row.
        self.pointer: CData = ffi.new(
            "lattice_tensor *",
            {
                "size": _TENSOR_SIZE,
                "data": memory.pointer,
                "rows": self.count,
                "columns": shape[-1],
                "row_stride": memory.row_stride,
                "dtype": kind.value,
                "simd": parse_enum(Simd, simd).value,
            },
        )


_TENSOR_SIZE = ffi.sizeof("lattice_tensor")
_DTYPES = {kind.name.lower(): kind for kind in DType}


def _dtype_of(memory: Memory) -> DType:
    if memory.dtype not in _DTYPES:
        raise LatticeInvalidError(
            f"values of type {memory.dtype} cannot be analysed",
            f"Convert them to one of {', '.join(_DTYPES)}, or say with dtype= what raw bytes hold.",
        )
    return _DTYPES[memory.dtype]


def _reinterpret(memory: Memory, columns: int, kind: DType) -> int:
    """How many values of `kind` a row holds."""
    is_raw = memory.dtype.startswith(("int", "uint", "void"))
    if not is_raw or memory.value_size not in (1, _VALUE_SIZES[kind]):
        raise LatticeInvalidError(
            f"values of type {memory.dtype} are no raw {kind.name.lower()}",
            "Leave dtype out: it converts nothing.",
        )
    count, rest = divmod(columns * memory.value_size, _VALUE_SIZES[kind])
    if rest:
        raise LatticeInvalidError(
            f"{columns} bytes are no whole number of {kind.name.lower()}", "Check the length."
        )
    return count
