"""What the API's generated dataclasses and enums are built on."""

import dataclasses
import enum
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias


class Kind(enum.StrEnum):
    """How a field's value is held in JSON."""

    BOOL = enum.auto()
    BYTES = enum.auto()
    ENUM = enum.auto()
    FLOAT = enum.auto()
    HOSTS = enum.auto()
    ID = enum.auto()
    INT = enum.auto()
    JOB = enum.auto()
    MESSAGE = enum.auto()
    MILLISECONDS = enum.auto()
    SECONDS = enum.auto()
    SIGNAL = enum.auto()
    SIZE = enum.auto()
    STR = enum.auto()
    TIME = enum.auto()


class Field(NamedTuple):
    key: str
    kind: Kind
    type: Any = None
    is_repeated: bool = False
    is_map: bool = False


Fields: TypeAlias = Mapping[str, Field]


class Choice(enum.StrEnum):
    """Equal to its name in the API's JSON. UNSPECIFIED also stands for a newer server's value."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(str(value).upper().replace("-", "_"))

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class Message:
    _fields: ClassVar[Fields]
    _columns: ClassVar[tuple[str, ...]]
    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def to_dict(self) -> dict[str, Any]:
        """Its JSON, as the REST API gives it."""
        from .client.codec import to_json

        return to_json(self)

    def __repr__(self) -> str:
        """Leaves out what is not set."""
        words = [
            f"{field.name}={_shown(value)}"
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) or (field.default is None and value is not None)
        ]
        return f"{type(self).__name__}({', '.join(words)})"


class Progress(Message):
    """A message about something that waits, runs and ends."""

    @property
    def has_ended(self) -> bool:
        return vars(self)["state"] in ("Completed", "Failed", "Cancelled")


def _shown(value: object) -> str:
    if isinstance(value, datetime):
        return f"<{value.astimezone():%Y-%m-%d %H:%M:%S}>"
    if isinstance(value, timedelta):
        return f"<{value}>"
    return repr(list(value) if isinstance(value, list) else value)
