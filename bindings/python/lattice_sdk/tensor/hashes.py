"""Hashes of tensors, weights and files."""

import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from .._ffi import CData, Handle, PathLike, call_for, ffi, from_c, lib, to_c
from ..errors import LatticeInvalidError
from ._memory import Memory, memory_of

# Ctrl-C is seen between pieces.
_MEMORY_PIECE = 64 << 20
_FILE_PIECE = 1 << 20
_ALGORITHMS = {"xxh128": "lattice_hasher_new_xxh128", "sha256": "lattice_hasher_new_sha256"}


class Hasher(Handle):
    """Hashes tensors and bytes in turn. xxh128 is quick; sha256 also resists forgery."""

    def __init__(self, algorithm: Literal["xxh128", "sha256"] = "xxh128") -> None:
        if algorithm not in _ALGORITHMS:
            raise LatticeInvalidError(f"{algorithm!r} is no hash", "Use xxh128 or sha256.")
        pointer = call_for("lattice_hasher *", getattr(lib, _ALGORITHMS[algorithm]))
        super().__init__(pointer, lib.lattice_hasher_free)

    def add(self, tensor: Any, name: str = "") -> Self:
        """Hashes a tensor of any type: its name, type, shape and values, but not its layout."""
        memory = memory_of(tensor)
        with self._use() as hasher:
            lib.lattice_hasher_begin_tensor(
                hasher, to_c(name), to_c(memory.dtype), memory.shape, len(memory.shape)
            )
            _write(hasher, memory)
        return self

    def update(self, data: Any) -> Self:
        """Hashes the bytes alone, as hashlib does."""
        memory = memory_of(data)
        with self._use() as hasher:
            _write(hasher, memory)
        return self

    def hexdigest(self) -> str:
        """Of all so far. More may be added afterwards."""
        out = ffi.new("lattice_tensor_digest *")
        with self._use() as hasher:
            lib.lattice_hasher_digest(hasher, out)
        return from_c(out.text)


def _write(hasher: CData, memory: Memory) -> None:
    size = memory.value_count * memory.value_size
    for start in range(0, size, _MEMORY_PIECE):
        lib.lattice_hasher_write(hasher, memory.pointer + start, min(_MEMORY_PIECE, size - start))


def fingerprint(*tensors: Any) -> str:
    """32 hexadecimal digits, equal if the types, the shapes and every bit are, in any framework."""
    with Hasher() as hasher:
        for tensor in tensors:
            hasher.add(tensor)
        return hasher.hexdigest()


def digest_weights(weights: Mapping[str, Any]) -> str:
    """The SHA-256 of named tensors, such as a `state_dict()`, whatever their order.

    Mappings may be nested, as Flax's are; their names are then joined with dots.
    """
    with Hasher("sha256") as hasher:
        for name, tensor in sorted(_named_tensors(weights, ""), key=lambda pair: pair[0]):
            try:
                hasher.add(tensor, name)
            except (TypeError, LatticeInvalidError) as error:
                error.add_note(f"It is the weight {name!r}.")
                raise
        return hasher.hexdigest()


def _named_tensors(weights: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(weights, Mapping):
        raise TypeError(f"a {type(weights).__name__} is no mapping: give its state_dict()")
    for key, value in weights.items():
        if isinstance(value, Mapping):
            yield from _named_tensors(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def digest_path(path: PathLike) -> str:
    """The SHA-256 of a file, as sha256sum gives it, or of the names and files in a directory.

    Links are followed. Raises OSError for what cannot be read.
    """
    root = Path(path)
    if not root.is_dir():
        return _digest_file(root)
    names = sorted(os.fsencode(file.relative_to(root)) for file in _files_under(root, ()))
    with Hasher("sha256") as hasher:
        for name in names:
            hasher.update(b"%s  %s\0" % (_digest_file(root / os.fsdecode(name)).encode(), name))
        return hasher.hexdigest()


def _files_under(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    real = directory.resolve()
    if real in ancestors:
        raise LatticeInvalidError(f"{directory} leads back to {real}", "Remove the link.")
    for entry in directory.iterdir():
        if entry.is_dir():
            yield from _files_under(entry, (*ancestors, real))
        else:
            yield entry


def _digest_file(path: Path) -> str:
    # Reading a pipe or a device may never end.
    if not stat.S_ISREG(path.stat().st_mode):
        raise LatticeInvalidError(f"{path} is no regular file", "Give a file or a directory.")
    piece = memoryview(bytearray(_FILE_PIECE))
    with path.open("rb", buffering=0) as file, Hasher("sha256") as hasher:
        while size := file.readinto(piece):
            hasher.update(piece[:size])
        return hasher.hexdigest()
