"""A ledger in a directory."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import overload

from .._ffi import (
    LOG_CALLBACK,
    Handle,
    PathLike,
    Struct,
    call,
    call_for,
    ffi,
    lib,
    to_c,
)
from .._waiting import interruptibly
from ..errors import LatticeCorruptError
from ..table import Table
from ..units import Size, Time, setting_bytes, to_epoch_milliseconds
from .keys import SigningKey, hex_from_c, public_key_to_c, secret_to_c
from .proofs import ConsistencyProof, Data, Head, InclusionProof, data_to_c, hashes_from_c

_NO_ENTRY = 2**64 - 1


class DamagedLedgerError(LatticeCorruptError):
    """`entry` is the first damaged one, or None if no one entry can be blamed."""

    entry: int | None = None


@dataclass(frozen=True)
class Entry:
    number: int
    data: bytes


@dataclass(frozen=True)
class LedgerReport:
    size: int
    first_kept: int
    root: str


def verify_ledger(directory: PathLike, head: Head | PathLike | None = None) -> LedgerReport:
    """Checks every entry, and that the ledger still holds what `head`, or its file, vouches for.

    Without a head, one that was cut short or rewritten throughout passes. It may run beside
    appends, though not beside pruning. Damage raises DamagedLedgerError.
    """
    if head is not None and not isinstance(head, Head):
        head = Head.load(head)
    vouched = None if head is None else head._to_c()

    def verify() -> LedgerReport:
        report = ffi.new("lattice_ledger_report *", {"damaged_entry": _NO_ENTRY})
        pointer = vouched.pointer if vouched else ffi.NULL
        try:
            call(lib.lattice_ledger_verify, to_c(directory), pointer, report)
        except LatticeCorruptError as cause:
            damage = DamagedLedgerError(cause.message, cause.hint)
            damage.entry = None if report.damaged_entry == _NO_ENTRY else report.damaged_entry
            raise damage from None
        return LedgerReport(report.size, report.first_kept, hex_from_c(report.root.bytes))

    return interruptibly(verify)


class Ledger(Handle):
    """Like a list of bytes that only grows. Pruned entries keep their numbers and count in `len`.

    Given its `first_key`, it is made if it is missing. One Ledger at a time may use a directory.
    Entries are pruned in files of about `segment_size`.
    """

    def __init__(
        self,
        directory: PathLike,
        first_key: SigningKey | PathLike | None = None,
        *,
        segment_size: Size | None = None,
    ) -> None:
        # The library opens its files by name for as long as it lives.
        self.directory = Path(directory).absolute()
        options = Struct(
            "lattice_ledger_options",
            directory=self.directory,
            first_key=None if first_key is None else public_key_to_c(first_key),
            segment_bytes=setting_bytes(segment_size),
            log=LOG_CALLBACK,
        )
        pointer = call_for("lattice_ledger *", lib.lattice_ledger_new, options.pointer)
        super().__init__(pointer, lib.lattice_ledger_free)

    def __repr__(self) -> str:
        return (
            f"<Ledger in {self.directory}: {'closed' if self.closed else f'{len(self)} entries'}>"
        )

    def __len__(self) -> int:
        with self._use() as ledger:
            return int(lib.lattice_ledger_get_size(ledger))

    @property
    def first_kept(self) -> int:
        """The number of the first entry that has not been pruned."""
        with self._use() as ledger:
            return int(lib.lattice_ledger_get_first_kept(ledger))

    @overload
    def __getitem__(self, number: int) -> bytes: ...
    @overload
    def __getitem__(self, number: slice) -> list[bytes]: ...
    def __getitem__(self, number: int | slice) -> bytes | list[bytes]:
        """Each is checked against the tree. A pruned one raises LatticeNotFoundError."""
        if isinstance(number, slice):
            return [self[each] for each in range(len(self))[number]]
        return self._call_for_bytes(lib.lattice_ledger_dup_entry, self._number(number))

    def __iter__(self) -> Iterator[bytes]:
        """From `first_kept` on."""
        return map(self.__getitem__, range(self.first_kept, len(self)))

    def __reversed__(self) -> Iterator[bytes]:
        return map(self.__getitem__, reversed(range(self.first_kept, len(self))))

    def entries(self, start: int | None = None, stop: int | None = None) -> Table[Entry]:
        """With their numbers, as in a slice, but from `first_kept` by default."""
        numbers = range(len(self))[self.first_kept if start is None else start : stop]
        return Table((Entry(number, self[number]) for number in numbers), Entry)

    def append(self, entry: Data) -> int:
        """Returns its number, once it is on disk."""
        return self.extend([entry])[0]

    def extend(self, entries: Iterable[Data]) -> range:
        """Keeps all or none, with one sync. Returns their numbers."""
        if isinstance(entries, Data):
            raise TypeError("extend() takes several entries; for one, use append()")
        buffers = [data_to_c(entry) for entry in entries]
        array = ffi.new("lattice_ledger_entry[]", [(each, len(each)) for each in buffers])
        with self._use():
            first = len(self)
            self._call(lib.lattice_ledger_append, array, len(buffers))
        return range(first, first + len(buffers))

    def root(self, size: int | None = None) -> str:
        """As it is, or as it was at that size."""
        root = ffi.new("lattice_hash *")
        self._call(lib.lattice_ledger_read_root, self._size(size), root)
        return hex_from_c(root.bytes)

    def sign_head(self, key: SigningKey, time: Time | None = None) -> Head:
        """Vouches for all that is there. `key` must be the one in force."""
        head, now = ffi.new("lattice_ledger_head *"), datetime.now(UTC) if time is None else time
        self._call(lib.lattice_ledger_sign_head, secret_to_c(key), to_epoch_milliseconds(now), head)
        return Head._from_c(head)

    def prove_inclusion(self, number: int, head: Head | int | None = None) -> InclusionProof:
        """That an entry, even a pruned one, is under a head, or in the ledger at a size."""
        number, size, proof = self._number(number), self._size(head), ffi.new("lattice_proof *")
        self._call(lib.lattice_ledger_prove_inclusion, number, size, proof)
        return InclusionProof(number, size, hashes_from_c(proof))

    def prove_consistency(self, old: Head | int, new: Head | int | None = None) -> ConsistencyProof:
        """That a later head, or size, only added to an earlier one."""
        sizes, proof = (self._size(old), self._size(new)), ffi.new("lattice_proof *")
        self._call(lib.lattice_ledger_prove_consistency, *sizes, proof)
        return ConsistencyProof(*sizes, hashes_from_c(proof))

    def rotate(self, key: SigningKey, next_key: SigningKey | PathLike) -> int:
        """Appends the entry in which `key` hands over to the next, and returns its number."""
        rotation = ffi.new("lattice_ledger_rotation *")
        keys = secret_to_c(key), public_key_to_c(next_key)
        with self._use():
            self._call(lib.lattice_ledger_sign_rotation, *keys, rotation)
            return self.append(bytes(rotation.bytes))

    @property
    def rotations(self) -> list[bytes]:
        """Oldest first, for `Head.check`."""
        count = ffi.new("size_t *")
        with self._use() as ledger:
            lent = lib.lattice_ledger_get_rotations(ledger, count)
            return [bytes(lent[at].bytes) for at in range(count[0])]

    def prune(self, before: int) -> int:
        """Deletes the files that hold only earlier entries. Returns the new `first_kept`."""
        self._call(lib.lattice_ledger_prune, before)
        return self.first_kept

    def verify(self, head: Head | PathLike | None = None) -> LedgerReport:
        """As `verify_ledger`."""
        with self._use():
            return verify_ledger(self.directory, head)

    def _number(self, number: int) -> int:
        size = len(self)
        if not -size <= operator.index(number) < size:
            raise IndexError(f"there is no entry {number} among {size}")
        return operator.index(number) % size

    def _size(self, head: Head | int | None) -> int:
        if head is None:
            return len(self)
        return head.size if isinstance(head, Head) else operator.index(head)
