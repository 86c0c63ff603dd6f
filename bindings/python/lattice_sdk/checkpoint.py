"""For a program that writes checkpoints as a job. It is inert outside one."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ._ffi import Handle, Struct, call_for, from_c, lib, to_c
from .errors import LatticeInvalidError

__all__ = ["Checkpointer", "Hint"]

_LONGEST_MS = 2**63


class Hint(enum.IntEnum):
    """False unless a checkpoint is wanted. Ranks can agree by taking the maximum."""

    NOT_ASKED = lib.LATTICE_CHECKPOINT_NOT_ASKED
    ASKED = lib.LATTICE_CHECKPOINT_ASKED
    ASKED_TO_STOP = lib.LATTICE_CHECKPOINT_ASKED_TO_STOP


def _milliseconds(seconds: float) -> int:
    if not seconds >= 0:
        raise LatticeInvalidError(f"{seconds!r} is not a length of time", "Give seconds, from 0.")
    return int(min(seconds * 1000, _LONGEST_MS))


class Checkpointer(Handle):
    """With `ranks`, a checkpoint is whole once each of that many processes has written its part."""

    def __init__(self, *, rank: int = 0, ranks: int = 1) -> None:
        options = Struct("lattice_checkpoint_options", rank=rank, rank_count=ranks)
        pointer = call_for("lattice_checkpoint *", lib.lattice_checkpoint_new, options.pointer)
        super().__init__(pointer, lib.lattice_checkpoint_free)
        self.active = bool(lib.lattice_checkpoint_is_active(pointer))
        """Whether this is a job that makes checkpoints."""
        resume = from_c(lib.lattice_checkpoint_get_resume_directory(pointer))
        self.resume_from = Path(resume) if resume else None
        """The checkpoint to read at the start, or None to start afresh."""

    def poll(self) -> Hint:
        with self._use() as pointer:
            return Hint(lib.lattice_checkpoint_poll(pointer))

    def wait(self, seconds: float) -> Hint:
        """Sleeps until a checkpoint is wanted, the time has passed or a signal is handled."""
        with self._use() as pointer:
            return Hint(lib.lattice_checkpoint_wait(pointer, _milliseconds(seconds)))

    def defer(self, seconds: float) -> float:
        """Puts the request off, and returns for how long, which the site may have limited."""
        granted_ms = self._call_for(
            "uint64_t", lib.lattice_checkpoint_defer, _milliseconds(seconds)
        )
        return float(granted_ms / 1000)

    def decline(self, reason: str) -> None:
        """Answers the request with no checkpoint."""
        self._call(lib.lattice_checkpoint_fail, to_c(reason))

    @contextmanager
    def write(self) -> Iterator[Path]:
        """A new directory, which is a checkpoint if the block ends with no exception."""
        directory = Path(from_c(self._call_for("char *", lib.lattice_checkpoint_begin)))
        try:
            yield directory
        except BaseException as failure:
            self.decline(repr(failure))
            raise
        self._call(lib.lattice_checkpoint_done)
