"""The lists that health's structs hold: each a pointer and a count."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from .._ffi import CData, Struct, from_c

Texts: TypeAlias = str | Iterable[str]
"""Several texts, or one."""
Pairs: TypeAlias = Mapping[str, str] | Iterable[tuple[str, str]]


def texts_of(given: Texts, what: str) -> tuple[str, ...]:
    texts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(each, str) for each in texts):
        raise TypeError(f"{what} must be text, not {given!r}")
    return texts


def pairs_of(given: Pairs, what: str) -> tuple[tuple[str, str], ...]:
    pairs = []
    for each in given.items() if isinstance(given, Mapping) else given:
        match each:
            case (str(key), str(value)):
                pairs.append((key, value))
            case _:
                raise TypeError(f"{what} must be a mapping or pairs of text, not {given!r}")
    return tuple(pairs)


def pairs_to_c(pairs: Iterable[tuple[str, str]]) -> list[Struct]:
    return [Struct("lattice_health_pair", key=key, value=value) for key, value in pairs]


def pairs_from_c(pairs: CData, count: int) -> tuple[tuple[str, str], ...]:
    return tuple((from_c(pairs[i].key), from_c(pairs[i].value)) for i in range(count))


def counted_texts_from_c(texts: CData, count: int) -> tuple[str, ...]:
    return tuple(from_c(texts[i]) for i in range(count))
