"""Heads and proofs, which anyone can check with no ledger. A check that fails raises."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self, TypeAlias

from .._ffi import CData, PathLike, Struct, call, call_for, ffi, lib, take_text, to_c
from ..errors import LatticeCorruptError, LatticeInvalidError
from ..units import time_from_c
from .keys import SigningKey, hex_from_c, hex_to_bytes, located, public_key_to_c, read_small_file

Data: TypeAlias = bytes | bytearray | memoryview | str
"""Text stands for its UTF-8."""


def data_to_c(data: Data) -> CData:
    return ffi.from_buffer(data.encode() if isinstance(data, str) else data)


def hash_entry(entry: Data) -> str:
    """Its leaf hash, as in RFC 6962."""
    data = data_to_c(entry)
    leaf = lib.lattice_ledger_hash_entry(data, len(data))
    return hex_from_c(leaf.bytes)


@dataclass(frozen=True)
class Head:
    """A signed statement that the ledger with the first key `ledger` held exactly these entries.

    Keep its text, `str(head)`, away from the ledger. Nothing in it is to be believed until `check`.
    """

    ledger: str
    size: int
    time_ms: int
    root: str
    signer: str
    signature: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads what `str` and `lattice ledger head` give, the latter also as JSON."""
        head = ffi.new("lattice_ledger_head *")
        call(lib.lattice_ledger_head_parse, to_c(_without_json(text)), head)
        return cls._from_c(head)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        try:
            return cls.parse(read_small_file(path))
        except LatticeInvalidError as failure:
            raise located(path, failure) from None

    @property
    def time(self) -> datetime:
        return time_from_c(self.time_ms)

    def check(self, first_key: SigningKey | PathLike, rotations: Iterable[bytes] = ()) -> None:
        """That it is of that ledger, and signed by the key in force after all of `rotations`."""
        chain = list(rotations)
        if any(len(each) != ffi.sizeof("lattice_ledger_rotation") for each in chain):
            raise LatticeInvalidError("a rotation has the wrong size", "Give Ledger.rotations.")
        array = ffi.new("lattice_ledger_rotation[]", [[each] for each in chain])
        head, key = self._to_c(), public_key_to_c(first_key)
        call(lib.lattice_ledger_check_head, head.pointer, key, array, len(chain))

    def __str__(self) -> str:
        head = self._to_c()
        return take_text(call_for("char *", lib.lattice_ledger_head_dup_text, head.pointer))

    @classmethod
    def _from_c(cls, head: CData) -> Self:
        return cls(
            hex_from_c(head.ledger.bytes),
            head.size,
            head.time_ms,
            hex_from_c(head.root.bytes),
            hex_from_c(head.signer.bytes),
            hex_from_c(head.signature),
        )

    def _to_c(self) -> Struct:
        return Struct(
            "lattice_ledger_head",
            ledger=[hex_to_bytes(self.ledger, "key")],
            size=self.size,
            time_ms=self.time_ms,
            root=[hex_to_bytes(self.root, "hash")],
            signer=[hex_to_bytes(self.signer, "key")],
            signature=hex_to_bytes(self.signature, "signature", 64),
        )


@dataclass(frozen=True)
class InclusionProof:
    """Shows what entry `number` was when the ledger had `size` entries."""

    number: int
    size: int
    hashes: Sequence[str]

    def check(self, entry: Data, head: Head | str) -> None:
        """That this is the entry, under a head that you have checked, or under a root."""
        leaf, root = _hash_to_c(hash_entry(entry)), _root_to_c(head, self.size)
        proof = _proof_to_c(self.hashes)
        call(lib.lattice_ledger_check_inclusion, self.number, leaf, self.size, root, proof)


@dataclass(frozen=True)
class ConsistencyProof:
    """Shows that the ledger only grew between these sizes."""

    old_size: int
    new_size: int
    hashes: Sequence[str]

    def check(self, old: Head | str, new: Head | str) -> None:
        """Each is a head that you have checked, or a root."""
        call(
            lib.lattice_ledger_check_consistency,
            self.old_size,
            _root_to_c(old, self.old_size),
            self.new_size,
            _root_to_c(new, self.new_size),
            _proof_to_c(self.hashes),
        )


def hashes_from_c(proof: CData) -> tuple[str, ...]:
    return tuple(hex_from_c(proof.hashes[at].bytes) for at in range(proof.count))


def _without_json(text: str) -> str:
    try:
        return str(json.loads(text)["text"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return text


def _hash_to_c(text: str) -> CData:
    return ffi.new("lattice_hash *", [hex_to_bytes(text, "hash")])


def _root_to_c(head: Head | str, size: int) -> CData:
    if isinstance(head, Head) and head.size != size:
        raise LatticeCorruptError(
            f"the proof is for {size} entries, and the head for {head.size}",
            "Ask for a proof under that head.",
        )
    return _hash_to_c(head.root if isinstance(head, Head) else head)


def _proof_to_c(hashes: Sequence[str]) -> CData:
    proof = ffi.new("lattice_proof *")
    if len(hashes) > len(proof.hashes):
        raise LatticeCorruptError(f"no proof has {len(hashes)} hashes")
    proof.count = len(hashes)
    proof.hashes = [[hex_to_bytes(each, "hash")] for each in hashes]
    return proof
