"""Many node names in few characters: "n[01-04,07],login1"."""

from collections.abc import Iterable
from typing import TypeAlias

from ._ffi import call, call_for, ffi, from_c, lib, take_text, to_c

__all__ = ["Hosts", "compress", "count", "expand", "names_of"]

Hosts: TypeAlias = str | Iterable[str]
"""A host list, or names."""


def expand(text: str) -> list[str]:
    """The names in the order written, repeats included."""
    names, length = ffi.new("char ***"), ffi.new("size_t *")
    call(lib.lattice_hostlist_expand, _required(text), names, length)
    try:
        return [from_c(names[0][i]) for i in range(length[0])]
    finally:
        lib.lattice_free(names[0])


def count(text: str) -> int:
    """How many names there are, without making them."""
    return int(call_for("size_t", lib.lattice_hostlist_count, _required(text)))


def compress(names: Hosts) -> str:
    """A list that expands to exactly these names, in this order."""
    texts = [ffi.new("char[]", _required(name)) for name in names_of(names)]
    return take_text(call_for("char *", lib.lattice_hostlist_compress, texts, len(texts)))


def names_of(hosts: Hosts) -> list[str]:
    names = expand(hosts) if isinstance(hosts, str) else list(hosts)
    for name in names:
        _required(name)
    return names


def _required(text: object) -> object:
    if not isinstance(text, str):
        raise TypeError(f"a node's name is text, not {text!r}")
    return to_c(text)
