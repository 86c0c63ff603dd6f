"""The keys that sign a ledger's heads."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from .._ffi import CData, PathLike, call, ffi, lib, to_c
from ..errors import LatticeError, LatticeInvalidError

_LARGEST_FILE_BYTES = 16384


@dataclass(frozen=True)
class SigningKey:
    """An Ed25519 key. `seed` is the secret, and `public` is what others check heads with."""

    seed: bytes = field(repr=False, compare=False)
    public: str = field(init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.seed, bytes) or len(self.seed) != ffi.sizeof("lattice_signing_key"):
            raise LatticeInvalidError("a key's seed is 32 bytes", "Use SigningKey.generate().")
        public = lib.lattice_signing_key_get_public(secret_to_c(self))
        object.__setattr__(self, "public", hex_from_c(public.bytes))

    @classmethod
    def generate(cls) -> Self:
        key = ffi.new("lattice_signing_key *")
        call(lib.lattice_signing_key_generate, key)
        return cls(bytes(key.seed))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        with open(path, "rb") as file:
            seed = file.read(_LARGEST_FILE_BYTES)
        try:
            return cls(seed)
        except LatticeInvalidError:
            hint = "Give a file that SigningKey.save() wrote."
            raise LatticeInvalidError(f"{os.fspath(path)} is no signing key", hint) from None

    def save(self, path: PathLike) -> None:
        """Writes a file that only its owner can read, and never over another."""
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(self.seed)
            file.flush()
            os.fsync(file.fileno())


def read_public_key(source: SigningKey | PathLike) -> str:
    """Takes 64 hexadecimal digits, the text of a head, or a file with either."""
    if isinstance(source, SigningKey):
        return source.public
    if isinstance(source, str) and not os.path.exists(source):
        return _parse_key(source, "Give 64 hexadecimal digits, a head, or a file with either.")
    try:
        return _parse_key(read_small_file(source), "A local cluster's key is its ledger.pub.")
    except LatticeInvalidError as failure:
        raise located(source, failure) from None


def _parse_key(text: str, hint: str) -> str:
    key = ffi.new("lattice_public_key *")
    try:
        call(lib.lattice_public_key_parse, to_c(text), key)
    except LatticeInvalidError:
        # The text is not quoted, since it might be a secret key.
        raise LatticeInvalidError("this is not a ledger's key", hint) from None
    return hex_from_c(key.bytes)


def read_small_file(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return file.read(_LARGEST_FILE_BYTES).decode("utf-8-sig", "replace").replace("\0", "?")


def located(path: PathLike, failure: LatticeError) -> LatticeError:
    return type(failure)(f"{os.fspath(path)}: {failure.message}", failure.hint, failure.status)


def secret_to_c(key: SigningKey) -> CData:
    if not isinstance(key, SigningKey):
        raise TypeError(f"signing takes a SigningKey, not a {type(key).__name__}")
    return ffi.new("lattice_signing_key *", [key.seed])


def public_key_to_c(source: SigningKey | PathLike) -> CData:
    return ffi.new("lattice_public_key *", [bytes.fromhex(read_public_key(source))])


def hex_from_c(array: CData) -> str:
    return bytes(array).hex()


def hex_to_bytes(text: str, what: str, size: int = 32) -> bytes:
    try:
        if len(value := bytes.fromhex(text)) == size:
            return value
    except (TypeError, ValueError):
        pass
    raise LatticeInvalidError(f"{text!r} is no {what}", f"Give {2 * size} hexadecimal digits.")
