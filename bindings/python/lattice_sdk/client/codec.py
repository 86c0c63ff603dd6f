"""Between Python's values and the API's JSON. The library checks what is sent."""

import base64
import functools
import json
import operator
import os
import re
import signal
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Protocol, TypeAlias, TypeVar, cast, runtime_checkable

from .._message import Field, Fields, Kind, Message
from ..errors import LatticeInvalidError, LatticeNotFoundError
from ..table import Table
from ..units import (
    from_epoch_milliseconds,
    to_bytes,
    to_epoch_milliseconds,
    to_milliseconds,
    to_seconds,
)


class HasId(Protocol):
    @property
    def id(self) -> int: ...


@runtime_checkable
class Convertible(Protocol):
    """Stands for a message, as lattice_sdk.health.Event does."""

    def to_dict(self) -> dict[str, Any]: ...


Id: TypeAlias = int | str | HasId
"""A number, text such as "12" or "12_3" for a task of an array, or a result that has an `id`."""
Json: TypeAlias = dict[str, Any]
_Message = TypeVar("_Message", bound=Message)
_Converter: TypeAlias = Callable[[Any], Any]
_YEAR_9999_MS = 253_370_764_800_000


def job_reference(job: Id) -> str:
    # An array shares its id with its first task.
    array, index = getattr(job, "array_id", 0), getattr(job, "array_index", None)
    if array and index is not None:
        return f"{array}_{index}"
    text = str(getattr(job, "id", job))
    if not re.fullmatch(r"[0-9]{1,18}(_[0-9]{1,9})?", text):
        raise LatticeNotFoundError(
            f"there is no job {text[:80]!r}", "An id is a number, or ARRAY_INDEX such as 12_3."
        )
    return text


def signal_number(given: int | str) -> int:
    if not isinstance(given, str):
        return operator.index(given)
    try:
        return signal.Signals["SIG" + given.upper().removeprefix("SIG")]
    except KeyError:
        raise LatticeInvalidError(
            f"{given!r} is no signal", 'Give a number, or a name such as "USR1".'
        ) from None


def host_list(hosts: str | Iterable[str]) -> str:
    text = hosts if isinstance(hosts, str) else ",".join(hosts)
    # To the server, no names at all can mean every node.
    if not text and not isinstance(hosts, str):
        raise LatticeInvalidError("the list of nodes is empty", "Name at least one.")
    return text


_WRITERS: dict[Kind, _Converter] = {
    Kind.BYTES: lambda data: base64.b64encode(data).decode(),
    Kind.HOSTS: host_list,
    Kind.ID: lambda given: getattr(given, "id", given),
    Kind.JOB: job_reference,
    Kind.MILLISECONDS: to_milliseconds,
    Kind.SECONDS: to_seconds,
    Kind.SIGNAL: signal_number,
    Kind.SIZE: to_bytes,
    Kind.TIME: to_epoch_milliseconds,
}


def _write_one(field: Field, value: Any) -> object:
    if field.kind is Kind.MESSAGE:
        if isinstance(value, Mapping):
            return encode(field.type._fields, value)
        return value.to_dict() if isinstance(value, Convertible) else value
    if field.is_map and field.kind is Kind.STR and isinstance(value, int | float):
        return json.dumps(value)
    return _WRITERS[field.kind](value) if field.kind in _WRITERS else value


def _write(field: Field, value: Any) -> object:
    if value is None:
        return None
    if field.is_map and isinstance(value, Mapping):
        return {key: _write_one(field, each) for key, each in value.items()}
    if field.is_repeated and isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return [_write_one(field, each) for each in value]
    return _write_one(field, value)


def encode(
    fields: Fields, values: Mapping[str, Any], more: Mapping[str, Any] | None = None
) -> Json:
    """Leaves out None. An unknown key is passed on, for the library to refuse with a hint."""
    request: Json = {}
    for name, value in [*values.items(), *(more or {}).items()]:
        if value is None:
            continue
        field = fields.get(name)
        try:
            key, written = (field.key, _write(field, value)) if field else (name, value)
        except (TypeError, AttributeError):
            raise TypeError(f"{name} cannot be {value!r}") from None
        if key in request and request[key] != written:
            raise LatticeInvalidError(f"{name} is given twice", "Keep one of them.")
        request[key] = written
    return request


def to_json(message: Message) -> Json:
    written: Json = {}
    for name, field in message._fields.items():
        value = _write(field, getattr(message, name))
        written[field.key] = 0 if value is None and field.kind is Kind.TIME else value
    return written


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, timedelta):
        return f"{to_seconds(value)}s"
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
        return value.tolist()
    raise TypeError(f"a request cannot hold {value!r}")


def dumps(request: Mapping[str, Any]) -> str:
    try:
        return json.dumps(request, default=_plain, allow_nan=False, ensure_ascii=False)
    except ValueError as cause:
        raise LatticeInvalidError(
            f"the request is not JSON: {cause}", "Give finite numbers."
        ) from None


def _reader_of_one(field: Field) -> _Converter | None:
    match field.kind:
        case Kind.BYTES:
            return base64.b64decode
        case Kind.ENUM:
            members = {member.value: member for member in field.type}
            return lambda name: members.get(name, field.type.UNSPECIFIED)
        case Kind.FLOAT:
            return float
        case Kind.MESSAGE:
            return functools.partial(decode, field.type)
        case Kind.MILLISECONDS:
            return lambda count: _duration(count / 1000)
        case Kind.SECONDS:
            return _duration
        case Kind.TIME:
            return _time
    return None


# Another user may have asked for more than Python can hold, which must not break a listing.
def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=min(seconds, timedelta.max.days * 86400))


def _time(milliseconds: int) -> object:
    return from_epoch_milliseconds(min(milliseconds, _YEAR_9999_MS))


def _reader(field: Field) -> _Converter | None:
    read = _reader_of_one(field)
    if read and field.is_map:
        return lambda values: {key: read(each) for key, each in values.items()}
    if field.is_repeated and field.kind is Kind.MESSAGE:
        return functools.partial(decode_rows, field.type)
    if read and field.is_repeated:
        return lambda values: [*map(read, values)]
    return read


@functools.cache
def _readers(kind: type[Message]) -> list[tuple[str, str, _Converter | None]]:
    return [(name, field.key, _reader(field)) for name, field in kind._fields.items()]


def decode(kind: type[_Message], reply: Mapping[str, Any]) -> _Message:
    """Ignores the keys that it does not know."""
    readers = _readers(cast(Any, kind))
    return kind(
        **{
            name: read(value) if read else value
            for name, key, read in readers
            if (value := reply.get(key)) is not None
        }
    )


def table_of(kind: type[_Message], rows: Iterable[_Message]) -> Table[_Message]:
    return Table(rows, kind, kind._columns)


def decode_rows(kind: type[_Message], rows: Iterable[Mapping[str, Any]]) -> Table[_Message]:
    return table_of(kind, (decode(kind, row) for row in rows))
