"""The library through cffi, which releases the GIL in every call."""

import enum
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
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


def to_c(text: PathLike | None) -> CData:
    """For a `const char *` parameter. None is NULL."""
    if text is None:
        return ffi.NULL
    encoded = os.fspath(text).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise LatticeInvalidError(f"{text!r} has a NUL character", "Remove it.")
    return encoded


def from_c(text: CData) -> str:
    """NULL is empty."""
    return str(ffi.string(text).decode(errors="surrogateescape")) if text else ""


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
        raise LatticeInvalidError(str(cause), "Give a number in that range.") from None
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


class Struct:
    """A C struct, and all that it points to. Pass `pointer`, and keep this alive meanwhile.

    `size` is set for you. None leaves a member zero, which selects its default. Text and paths
    become C strings, a list of text is ended by NULL, and a Struct becomes its address.
    """

    def __init__(self, ctype: str, /, **members: object) -> None:
        self.pointer = ffi.new(f"{ctype} *")
        self._kept: list[object] = []
        self._types = {name: field.type for name, field in ffi.typeof(ctype).fields}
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
                f"{name} is out of range: {value!r}", f"It must fit a {self._types[name].cname}."
            ) from None
        except TypeError:
            raise TypeError(f"{name} cannot be {value!r}") from None

    def _convert(self, ctype: Any, value: Any) -> object:
        if isinstance(value, Struct):
            return self._keep(value).pointer
        if isinstance(value, ffi.CData):
            return self._keep(value)
        if ctype.cname == "char *":
            return self._string(value)
        if ctype.cname == "char * *":
            texts: Iterable[str] = [value] if isinstance(value, str) else value
            return self._keep(ffi.new("char *[]", [*map(self._string, texts), ffi.NULL]))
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


logger = logging.getLogger("lattice_sdk")


def _log(level: int, message: CData, _userdata: CData) -> None:
    logger.log(level * logging.DEBUG, "%s", from_c(message))


LOG_CALLBACK = ffi.callback("lattice_log_fn", _log)
