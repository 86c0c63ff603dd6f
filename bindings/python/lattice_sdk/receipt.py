"""Checks a job's receipt with nothing but the cluster's public key."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from pathlib import Path

from ._enums import Codes
from ._ffi import CData, PathLike, call_for, from_c, lib, texts_from_c
from ._message import Message
from .errors import LatticeError
from .ledger.keys import located, public_key_to_c
from .ledger.proofs import data_to_c
from .units import time_from_c

__all__ = ["Claim", "Receipt", "verify_receipt"]


class Claim(StrEnum):
    """Of corruption. Probes miss some faults, so none says that a job's results are right."""

    NO_EVIDENCE = auto()
    EVIDENCE = auto()
    NOT_PROBED = auto()


_CLAIMS = Codes(Claim, "LATTICE_CLAIM_")


@dataclass(frozen=True)
class Receipt:
    """What an authentic receipt says, as of `issued`. `gaps` is what was not probed."""

    job_id: int
    issued: datetime
    claim: Claim
    is_simulated: bool
    evidence: tuple[str, ...]
    gaps: tuple[str, ...]

    def __str__(self) -> str:
        claim = from_c(lib.lattice_claim_name(_CLAIMS.to_c(self.claim)))
        return "\n".join(
            [
                f"Job {self.job_id}, as of {self.issued.astimezone():%Y-%m-%d %H:%M:%S}: {claim}"
                + " (on simulated GPUs)" * self.is_simulated,
                *(f"  Evidence: {line}" for line in self.evidence),
                *(f"  Gap: {line}" for line in self.gaps),
            ]
        )


def verify_receipt(
    receipt: Message | Mapping[str, object] | bytes | PathLike, key: PathLike
) -> Receipt:
    """Takes what `get_receipt` gave, its JSON, parsed or not, or its file. An edit raises.

    `key` is the cluster's first, as for `read_public_key`. Never take it from the receipt.
    """
    public_key = public_key_to_c(key)
    if isinstance(receipt, Message):
        receipt = receipt.to_dict()
    if isinstance(receipt, Mapping):
        return _verify(json.dumps(dict(receipt)), public_key)
    if not isinstance(receipt, str | os.PathLike):
        return _verify(receipt, public_key)
    if isinstance(receipt, str) and receipt.lstrip("\ufeff \t\r\n").startswith("{"):
        return _verify(receipt, public_key)
    try:
        return _verify(Path(receipt).read_bytes(), public_key)
    except LatticeError as failure:
        raise located(receipt, failure) from None


def _verify(text: bytes | str, key: CData) -> Receipt:
    data = data_to_c(text)
    found = call_for("lattice_receipt *", lib.lattice_receipt_verify, data, len(data), key)
    try:
        return Receipt(
            job_id=found.job_id,
            issued=time_from_c(found.issue_time_ms),
            claim=_CLAIMS.from_c(found.claim),
            is_simulated=bool(found.is_simulated),
            evidence=texts_from_c(found.evidence),
            gaps=texts_from_c(found.gaps),
        )
    finally:
        lib.lattice_free(found)
