"""Hints for a misspelt name."""

import difflib
from collections.abc import Collection, Iterable


def spelling_hint(name: object, known: Collection[str]) -> str:
    near = difflib.get_close_matches(str(name), known, 1)
    return f"Did you mean {near[0]}?" if near else f"Use {', '.join(known)}."


def check_keywords(given: Iterable[str], known: Collection[str], what: str = "option") -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"there is no {what} {name!r}\nHint: {spelling_hint(name, known)}")
