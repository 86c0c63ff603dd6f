"""Files that are replaced atomically, with their SHA-256 beside them as `sha256sum` writes it."""

import contextlib
import fcntl
import glob
import hashlib
import io
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast

from ..errors import LatticeCorruptError, LatticeNotFoundError

_LONGEST_DIGEST_FILE = 65536
_MOST_DIGESTS = 8
_ABANDONED_AFTER_S = 24 * 3600


class _HashingWriter(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.hash = hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return self._file.write(data)


def write(
    path: Path, produce: Callable[[IO[bytes]], None], verify: Callable[[Path], None] | None = None
) -> None:
    """Raises LatticeCorruptError, and keeps the old file, if the new one does not read back."""
    _remove_abandoned_drafts(path)
    with _draft_of(path) as draft:
        with draft.open("xb") as file:
            writer = _HashingWriter(file)
            produce(cast(IO[bytes], writer))
            _sync(file)
            # Otherwise reading it back would test only this machine's memory.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        digest = writer.hash.hexdigest()
        with draft.open("rb") as stored:
            if _digest_of(stored) != digest:
                raise LatticeCorruptError("the storage did not return the bytes that were written")
        if verify:
            verify(draft)

        # Two files cannot be replaced at once, so for a moment either content is vouched for.
        with _locked(path.parent) as directory:
            _write_digests(path, [*_read_digests(path), digest][-_MOST_DIGESTS:])
            os.fsync(directory)
            draft.replace(path)
            os.fsync(directory)
            _write_digests(path, [digest])


@contextlib.contextmanager
def open_verified(path: Path) -> Iterator[IO[bytes]]:
    # A save may replace both files between any two of these reads.
    digests = _read_digests(path)
    with path.open("rb") as file:
        digests += _read_digests(path)
        if not digests:
            raise LatticeNotFoundError(
                f"{_digest_path(path)} is missing or holds no digest",
                "Copy it with the checkpoint. To vouch for the file as it is, write one with "
                "sha256sum.",
            )
        if _digest_of(file) not in digests:
            raise LatticeCorruptError(
                f"{path} does not match the digest in {_digest_path(path).name}",
                "It was damaged or replaced after it was saved. Resume from an earlier checkpoint.",
            )
        file.seek(0)
        yield file


def _digest_of(file: io.BufferedReader) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


def _digest_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _read_digests(path: Path) -> list[str]:
    try:
        with _digest_path(path).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_LONGEST_DIGEST_FILE)
    except FileNotFoundError:
        return []
    return re.findall(r"^[ \t\\]*([0-9a-f]{64})(?:\s|$)", text.lower(), re.MULTILINE)


def _write_digests(path: Path, digests: list[str]) -> None:
    name = os.fsencode(path.name)
    escaped = name.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    mark = b"" if escaped == name else b"\\"
    with _draft_of(path) as draft:
        with draft.open("xb") as file:
            file.writelines(b"%s%s  %s\n" % (mark, each.encode(), escaped) for each in digests)
            _sync(file)
        draft.replace(_digest_path(path))


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextlib.contextmanager
def _locked(directory: Path) -> Iterator[int]:
    """Against other ranks that save to the same path, where the file system has locks."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        # Closing would not unlock it if a data loader has forked meanwhile.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _remove_abandoned_drafts(path: Path) -> None:
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        with contextlib.suppress(OSError):
            if draft.stat().st_mtime < time.time() - _ABANDONED_AFTER_S:
                draft.unlink()
