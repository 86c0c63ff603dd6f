"""Turns numbers, arrays and Series into the library's columns, and its results back."""

import math
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeAlias

from .._ffi import CData, ffi
from .._optional import require
from ..errors import LatticeInvalidError
from ..units import to_milliseconds

Values: TypeAlias = Any
"""A number, anything that NumPy takes for an array, or a Series. A result is of the same kind."""


class Columns:
    """Named inputs, broadcast against each other. Plain numbers need no NumPy."""

    def __init__(self, inputs: Mapping[str, Values], *, are_durations: bool = False) -> None:
        self._index = _common_index(inputs)
        convert = _milliseconds if are_durations else _numbers
        values = {name: convert(name, value) for name, value in inputs.items()}
        shapes = {name: v.shape for name, v in values.items() if not isinstance(v, float)}
        self._shape = _common_shape(shapes)
        if self._index is not None and self._shape != (len(self._index),):
            raise LatticeInvalidError(
                f"a Series of {len(self._index)} rows cannot be given the shape {self._shape}",
                "Pass its .to_numpy().",
            )
        self.count = math.prod(self._shape)
        self._columns = {name: self._column(value) for name, value in values.items()}

    def __getitem__(self, name: str) -> tuple[CData, int]:
        """A lattice_cost_column, which lasts as long as this does. Zeros if it was not given."""
        return self._columns.get(name, (ffi.NULL, 0))

    def new_results(self, width: int = 1) -> tuple[CData, list[Values]]:
        """Room for `width` doubles a row, and each of those columns, to pass to finish()."""
        if not self._shape:
            row = ffi.new("double[]", width)
            return row, [row + i for i in range(width)]
        rows = _numpy().empty((*self._shape, width))
        return ffi.from_buffer("double[]", rows), [rows[..., i] for i in range(width)]

    def finish(self, result: Values) -> Values:
        if not self._shape:
            return result[0]
        if self._index is None:
            return result
        return require("pandas", "A Series").Series(result, index=self._index, copy=False)

    def _column(self, value: Values) -> tuple[CData, int]:
        if isinstance(value, float):
            return ffi.new("double *", value), 0
        numpy = _numpy()
        rows = numpy.require(numpy.broadcast_to(value, self._shape), requirements="CA")
        return ffi.from_buffer("double[]", rows), 1


def _numpy() -> Any:
    return require("numpy", "Scoring arrays")


def _is_series(value: object) -> bool:
    return hasattr(value, "iloc") and getattr(value, "ndim", 0) == 1


def _common_index(inputs: Mapping[str, Values]) -> Any:
    indexes = {name: value.index for name, value in inputs.items() if _is_series(value)}
    first = next(iter(indexes), "")
    for name, index in indexes.items():
        if not index.equals(indexes[first]):
            raise LatticeInvalidError(
                f"{first} and {name} have different indexes", "Align them, or pass arrays."
            )
    return indexes.get(first)


def _common_shape(shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return tuple(_numpy().broadcast_shapes(*shapes.values())) if shapes else ()
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise LatticeInvalidError(
            f"the shapes do not broadcast: {listed}", "Give each as many rows, or one number."
        ) from None


def _numbers(name: str, value: Values) -> Values:
    """A float, or an array of them with NaN for what is missing."""
    if isinstance(value, int | float):
        return float(value)
    numpy = _numpy()
    if _is_series(value) and value.dtype.kind in "biuf":
        return value.to_numpy(dtype=float, na_value=math.nan)
    array = numpy.asanyarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be numbers, not {array.dtype if array.ndim else repr(value)}")
    return numpy.ma.filled(array.astype(float, copy=False), math.nan)


def _milliseconds(name: str, value: Values) -> Values:
    if isinstance(value, str):
        return float(to_milliseconds(value))
    if isinstance(value, timedelta):
        return value / timedelta(milliseconds=1)
    if not isinstance(value, int | float):
        numpy = _numpy()
        array = numpy.asanyarray(value)
        if array.size and isinstance(array.flat[0], timedelta):
            array = array.astype("timedelta64[us]")
        if array.dtype.kind == "m":
            return _numbers(name, array / numpy.timedelta64(1, "ms"))
    return _numbers(name, value) * 1000
