"""Enums of names, and the library's numbers for them."""

import enum
from typing import Generic, TypeVar

from ._ffi import lib, parse_enum

_Named = TypeVar("_Named", bound=enum.Enum)


class Codes(Generic[_Named]):
    """Pairs each member with the library's constant `prefix` + its name, or that in `renamed`."""

    def __init__(self, kind: type[_Named], prefix: str, **renamed: str) -> None:
        self._kind = kind
        self._codes: dict[_Named, int] = {
            each: getattr(lib, prefix + renamed.get(each.name, each.name)) for each in kind
        }
        self._members = {code: member for member, code in self._codes.items()}

    def to_c(self, value: _Named | str) -> int:
        return self._codes[parse_enum(self._kind, value)]

    def from_c(self, code: int) -> _Named:
        return self._members[code]
