"""The files that a replay reads."""

import os
from typing import IO, TypeAlias

from .._ffi import PathLike, Struct, call, ffi, from_c, lib
from ..cost import Weights

Source: TypeAlias = PathLike | bytes | IO[bytes] | IO[str]
"""A path, a file's contents, or an open file. It may be gzipped."""


def to_input(source: Source) -> Struct:
    if isinstance(source, str | os.PathLike):
        return Struct("lattice_replay_input", path=source)
    contents = source.read() if hasattr(source, "read") else source
    if isinstance(contents, str):
        contents = contents.encode(errors="surrogateescape")
    if not isinstance(contents, bytes | bytearray | memoryview):
        raise TypeError(f"give a path, bytes or an open file, not {type(source).__name__}")
    name, data = getattr(source, "name", None), ffi.from_buffer(bytes(contents))
    path = name if isinstance(name, str) else None
    return Struct("lattice_replay_input", path=path, bytes=data, byte_count=len(data))


def read_weights(source: Source) -> dict[str, Weights]:
    """By vCluster. The name is empty if the file's weights are for all."""
    given, sets, count = to_input(source), ffi.new("lattice_replay_weights **"), ffi.new("size_t *")
    call(lib.lattice_replay_read_weights, given.pointer, sets, count)
    try:
        found = (sets[0][i] for i in range(count[0]))
        return {from_c(each.vcluster): Weights._from_c(each.weights) for each in found}
    finally:
        lib.lattice_free(sets[0])
