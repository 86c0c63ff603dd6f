"""The library through cffi, which releases the GIL in every call."""

import enum
import functools
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, Self, TypeAlias, TypeVar

import _lattice_native

from .errors import LatticeError, LatticeInvalidError, LatticeStateError, error_for

CData: TypeAlias = Any
PathLike: TypeAlias = str | os.PathLike[str]
_Enum = TypeVar("_Enum", bound=enum.Enum)

_NATIVE_DIR = Path(_lattice_native.__file__).parent
PROGRAM_DIR = _NATIVE_DIR / "bin"
ffi: Any = _lattice_native.ffi
lib: Any = ffi.dlopen(str(_NATIVE_DIR / "lib/liblattice.so"))


def to_c(text: PathLike) -> CData:
    """For a `const char *` parameter."""
    if not isinstance(text, str | os.PathLike):
        raise TypeError(f"text is needed here, not {text!r}")
    encoded = os.fspath(text).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise LatticeInvalidError(f"{text!r} has a NUL character", "Remove it.")
    return encoded


def optional_to_c(text: PathLike | None) -> CData:
    """For one that may be NULL."""
    return ffi.NULL if text is None else to_c(text)


def flags_to_c(flags: Mapping[int, object], unless: Mapping[int, object] | None = None) -> int:
    """Joins the flags whose values are true, and those of `unless` whose values are false."""
    joined = 0
    for wanted, switches in ((True, flags), (False, unless or {})):
        for flag, value in switches.items():
            # A table may well say "no" or "False", which is true to Python.
            if isinstance(value, str):
                raise TypeError(f"a switch is True or False, not {value!r}")
            if bool(value) == wanted:
                joined |= flag
    return joined


def from_c(text: CData) -> str:
    """NULL is empty."""
    return str(ffi.string(text).decode(errors="surrogateescape")) if text else ""


def until_null(array: CData) -> Iterator[CData]:
    """The pointers in an array that ends with NULL, or is NULL."""
    while array and array[0]:
        yield array[0]
        array += 1


def texts_from_c(array: CData) -> tuple[str, ...]:
    return tuple(map(from_c, until_null(array)))


def take_text(pointer: CData) -> str:
    """Copies and releases text that a call gave."""
    try:
        return from_c(pointer)
    finally:
        lib.lattice_free(pointer)


def take_bytes(pointer: CData, size: int) -> bytes:
    try:
        return bytes(ffi.buffer(pointer, size))
    finally:
        lib.lattice_free(pointer)


def error_from_c(error: CData) -> LatticeError:
    # The library cuts long text at a byte.
    message, hint = (ffi.string(t).decode(errors="replace") for t in (error.message, error.hint))
    return error_for(from_c(lib.lattice_status_name(error.status)), message, hint)


def call(function: Callable[..., int], *arguments: object) -> None:
    """Calls a function whose last parameter is a `lattice_error *`, and raises its failure."""
    error = ffi.new("lattice_error *")
    try:
        status = function(*arguments, error)
    except OverflowError as cause:
        message = f"a number is out of range: {cause}"
        raise LatticeInvalidError(message, "Check its sign and its unit.") from None
    if status != lib.LATTICE_OK:
        raise error_from_c(error)


def call_for(ctype: str, function: Callable[..., int], *arguments: object) -> CData:
    """The same, for one that gives a value of `ctype` through its last parameter but one."""
    out = ffi.new(f"{ctype} *")
    call(function, *arguments, out)
    return out[0]


def parse_enum(kind: type[_Enum], value: "_Enum | str") -> _Enum:
    """Takes a member, or its name in either case and with '-' for '_'."""
    if isinstance(value, kind):
        return value
    try:
        return kind[str(value).upper().replace("-", "_")]
    except KeyError:
        names = ", ".join(name.lower() for name in kind.__members__)
        raise LatticeInvalidError(f"{value!r} is no {kind.__name__}", f"Use {names}.") from None


@functools.cache
def _member_types(ctype: str) -> dict[str, str]:
    return {name: field.type.cname for name, field in ffi.typeof(ctype).fields}


class Struct:
    """A C struct, and all that it points to. Pass `pointer`, and keep this alive meanwhile.

    `size` is set for you. None leaves a member zero, which selects its default. Text and paths
    become C strings, a list of text is ended by NULL, a Struct becomes its address, and a
    list of them an array.
    """

    def __init__(self, ctype: str, /, **members: object) -> None:
        self.pointer = ffi.new(f"{ctype} *")
        self._kept: list[object] = []
        self._types = _member_types(ctype)
        if next(iter(self._types)) == "size":
            self.pointer.size = ffi.sizeof(ctype)
        for name, value in members.items():
            if value is not None:
                self.set(name, value)

    def set(self, name: str, value: Any) -> None:
        try:
            setattr(self.pointer, name, self._convert(self._types[name], value))
        except OverflowError:
            raise LatticeInvalidError(
                f"{name} is out of range: {value!r}", f"It must fit a {self._types[name]}."
            ) from None
        except TypeError:
            raise TypeError(f"{name} cannot be {value!r}") from None

    def _convert(self, ctype: str, value: Any) -> object:
        if isinstance(value, Struct):
            return self._keep(value).pointer
        if isinstance(value, ffi.CData):
            return self._keep(value)
        if ctype == "char *":
            return self._string(value)
        if ctype == "char * *":
            texts: Iterable[str] = [value] if isinstance(value, str) else value
            return self._keep(ffi.new("char *[]", [*map(self._string, texts), ffi.NULL]))
        if ctype.endswith("*") and isinstance(value, list):
            items = [self._keep(each).pointer[0] for each in value]
            return self._keep(ffi.new(f"{ctype.removesuffix('*')}[]", items))
        return value

    def _string(self, text: PathLike) -> CData:
        return self._keep(ffi.new("char[]", to_c(text)))

    def _keep(self, value: Any) -> Any:
        self._kept.append(value)
        return value


class Handle:
    """Owns one of the library's handles, which only one thread may use at a time."""

    def __init__(self, pointer: CData, free: Callable[[CData], None]) -> None:
        self.__pointer = pointer
        self.__lock = threading.RLock()
        self.__users = 0
        self.__finalizer = weakref.finalize(self, free, pointer)
        # Another thread may still be in a call when the interpreter ends.
        self.__finalizer.atexit = False  # type: ignore[misc]

    @property
    def closed(self) -> bool:
        return not self.__finalizer.alive

    def close(self) -> None:
        """Releases it now, rather than when it is collected."""
        with self.__lock:
            if self.__users:
                raise LatticeStateError(
                    f"the {type(self).__name__} is in use", "Close it outside its own callback."
                )
            self.__finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")

    @contextmanager
    def _use(self) -> Iterator[CData]:
        """The pointer, and whatever it lends, for this thread alone."""
        with self.__lock:
            if self.closed:
                raise LatticeStateError(f"the {type(self).__name__} is closed", "Make another.")
            self.__users += 1
            try:
                yield self.__pointer
            finally:
                self.__users -= 1

    def _call(self, function: Callable[..., int], *arguments: object) -> None:
        with self._use() as pointer:
            call(function, pointer, *arguments)

    def _call_for(self, ctype: str, function: Callable[..., int], *arguments: object) -> CData:
        with self._use() as pointer:
            return call_for(ctype, function, pointer, *arguments)

    def _call_for_bytes(self, function: Callable[..., int], *arguments: object) -> bytes:
        """For a function whose outputs are memory to release, and its size."""
        data, size = ffi.new("void **"), ffi.new("size_t *")
        self._call(function, *arguments, data, size)
        return take_bytes(data[0], size[0])


logger = logging.getLogger("lattice_sdk")


def _log(level: int, message: CData, _userdata: CData) -> None:
    logger.log(level * logging.DEBUG, "%s", from_c(message))


LOG_CALLBACK = ffi.callback("lattice_log_fn", _log)
