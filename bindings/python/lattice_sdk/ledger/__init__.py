"""An append-only log that can prove what it holds. Hashes and public keys are hexadecimal text."""

from .keys import SigningKey, read_public_key
from .proofs import ConsistencyProof, Head, InclusionProof, hash_entry
from .store import DamagedLedgerError, Entry, Ledger, LedgerReport, verify_ledger

__all__ = [
    "ConsistencyProof",
    "DamagedLedgerError",
    "Entry",
    "Head",
    "InclusionProof",
    "Ledger",
    "LedgerReport",
    "SigningKey",
    "hash_entry",
    "read_public_key",
    "verify_ledger",
]
