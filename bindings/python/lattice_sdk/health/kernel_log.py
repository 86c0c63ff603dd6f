"""Finds faults of GPUs, NVSwitches, NICs and PCIe in the kernel's messages."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum, auto
from typing import Self

from .._callbacks import Inbox
from .._enums import Codes
from .._ffi import (
    CData,
    Handle,
    PathLike,
    Struct,
    call_for,
    ffi,
    flags_to_c,
    from_c,
    lib,
    logger,
    to_c,
)
from ..errors import LatticeCorruptError, LatticeInvalidError
from ..table import Table
from ..units import Duration, optional_milliseconds
from ._arrays import Texts, texts_of
from ._files import reading
from .event import ACTIONS, Action, Event, event_from_c

# Ctrl-C is heard between two blocks.
_BLOCK_BYTES = 1 << 17
_GZIP = b"\x1f\x8b"
# Any of these would pass for a log without faults. Each has the command that gives its text.
_OTHER_FORMATS = {
    b"LPKSHHRH": ("a journal", "journalctl --file FILE _TRANSPORT=kernel"),
    b"\xfd7zXZ": ("compressed with xz", "xzcat FILE"),
    b"\x28\xb5\x2f\xfd": ("compressed with zstd", "zstdcat FILE"),
    b"\x04\x22\x4d\x18": ("compressed with lz4", "lz4cat FILE"),
    b"BZh": ("compressed with bzip2", "bzcat FILE"),
    b"PK\3\4": ("a zip archive", "unzip -p FILE"),
    b"\xff\xfe": ("in UTF-16", "iconv -f UTF-16 -t UTF-8 FILE"),
    b"\xfe\xff": ("in UTF-16", "iconv -f UTF-16 -t UTF-8 FILE"),
}


class FindingKind(StrEnum):
    XID = auto()
    SXID = auto()
    GPU_FALLEN_OFF_BUS = auto()
    NIC_FATAL = auto()
    NIC_NONFATAL = auto()
    AER_FATAL = auto()
    AER_NONFATAL = auto()
    AER_CORRECTED = auto()
    AMDGPU = auto()
    GPU_RESET = auto()


_KINDS = Codes(FindingKind, "LATTICE_KERNEL_")


@dataclass(frozen=True)
class Finding:
    line: int
    """Where the message starts, from 1."""
    kind: FindingKind
    code: str
    pci: str
    fatal: bool
    healthy: bool
    action: Action
    count: int
    """More than 1 where syslog has folded repeats."""
    host: str
    gpu_uuid: str
    uptime: timedelta | None
    text: str
    event: Event | None
    """What to tell a health engine. None for a line that only adds detail to the one before."""

    @classmethod
    def _from_c(cls, finding: CData) -> Self:
        return cls(
            line=finding.line,
            kind=_KINDS.from_c(finding.kind),
            code=from_c(finding.code),
            pci=from_c(finding.pci),
            fatal=bool(finding.flags & lib.LATTICE_HEALTH_FATAL),
            healthy=bool(finding.flags & lib.LATTICE_HEALTH_HEALTHY),
            action=ACTIONS.from_c(finding.action),
            count=finding.count,
            host=from_c(finding.host),
            gpu_uuid=from_c(finding.gpu_uuid),
            uptime=timedelta(microseconds=finding.uptime_us) if finding.uptime_us else None,
            text=from_c(finding.text),
            event=event_from_c(finding.event) if finding.event else None,
        )


class KernelLog(Handle):
    """A scanner of one log, whose lines may have the prefixes of dmesg, syslog or the journal.

    `ignore` and `actions` name a kind, or a kind and a code, such as "aer_corrected" or "xid.63".
    Any action but NONE makes a finding fatal. With `anywhere`, a driver's words count wherever
    they stand in a line, and whoever wrote them.
    """

    def __init__(
        self,
        *,
        ignore: Texts = (),
        actions: Mapping[str, Action | str] | None = None,
        anywhere: bool = False,
        only_fatal: bool = False,
    ) -> None:
        inbox = self._inbox = Inbox()
        found: list[Finding] = []
        self._found = found
        wanted = flags_to_c({lib.LATTICE_HEALTH_FATAL: only_fatal})

        def on_finding(finding: CData, _userdata: CData) -> None:
            if finding.flags & wanted == wanted:
                found.append(Finding._from_c(finding))

        overrides = [
            Struct("lattice_kernel_override", name=name, action=ACTIONS.to_c(action))
            for name, action in (actions or {}).items()
        ]
        overrides += [
            Struct("lattice_kernel_override", name=name, is_ignored=1)
            for name in texts_of(ignore, "ignore")
        ]
        options = Struct(
            "lattice_kernel_log_options",
            on_finding=inbox.callback("lattice_kernel_finding_fn", on_finding),
            overrides=overrides,
            override_count=len(overrides),
            flags=flags_to_c({lib.LATTICE_KERNEL_LOG_ANYWHERE: anywhere}),
        )
        pointer = call_for("lattice_kernel_log *", lib.lattice_kernel_log_new, options.pointer)
        super().__init__(pointer, lib.lattice_kernel_log_free)

    def feed(self, text: str | bytes) -> Table[Finding]:
        """Takes the next piece of the log, cut anywhere, and gives what its whole lines hold."""
        data = ffi.from_buffer(_bytes_of(text))
        with self._use() as log:
            for start in range(0, len(data), _BLOCK_BYTES):
                lib.lattice_kernel_log_feed(log, data + start, min(_BLOCK_BYTES, len(data) - start))
                self._inbox.raise_failure()
            return self._take()

    def finish(self) -> Table[Finding]:
        """Reads a last line that has no line break. More may be fed afterwards."""
        with self._use() as log:
            lib.lattice_kernel_log_finish(log)
            return self._take()

    def add_message(self, message: str | bytes, uptime: Duration | None = None) -> Table[Finding]:
        """Takes one whole message, without a prefix, that you know to be the kernel's."""
        data, microseconds = (
            ffi.from_buffer(_bytes_of(message)),
            1000 * optional_milliseconds(uptime),
        )
        with self._use() as log:
            lib.lattice_kernel_log_add_message(log, data, len(data), microseconds)
            return self._take()

    @property
    def line_count(self) -> int:
        with self._use() as log:
            return int(lib.lattice_kernel_log_get_line_count(log))

    @property
    def quoted_count(self) -> int:
        """Lines with a fault's words inside another message, or that were not the kernel's."""
        return self._quoted()[0]

    @staticmethod
    def keywords() -> list[str]:
        """A line without any of these says nothing to a scanner."""
        words: list[str] = []
        while word := lib.lattice_kernel_log_keyword(len(words)):
            words.append(from_c(word))
        return words

    def _quoted(self) -> tuple[int, int]:
        first = ffi.new("uint64_t *")
        with self._use() as log:
            return lib.lattice_kernel_log_get_quoted_count(log, first), first[0]

    def _take(self) -> Table[Finding]:
        self._inbox.raise_failure()
        table = _table(self._found)
        self._found.clear()
        return table


def scan(
    path: PathLike,
    *,
    ignore: Texts = (),
    actions: Mapping[str, Action | str] | None = None,
    anywhere: bool = False,
    only_fatal: bool = False,
) -> Table[Finding]:
    """All that a saved log holds, which may be gzipped. The options are those of KernelLog."""
    table = _table(())
    with KernelLog(ignore=ignore, actions=actions, anywhere=anywhere, only_fatal=only_fatal) as log:
        for index, block in enumerate(_blocks(path)):
            if index == 0:
                _refuse_other_formats(path, block)
            table += log.feed(block)
        table += log.finish()
        count, first = log._quoted()
    if count:
        logger.warning(
            "%s:%d: a fault's words are inside another message, or are not the kernel's "
            "(%d in all); anywhere=True takes them",
            os.fspath(path),
            first,
            count,
        )
    return table


def _table(findings: Iterable[Finding]) -> Table[Finding]:
    return Table(findings, Finding, ["line", "kind", "code", "pci", "fatal", "action", "text"])


def _bytes_of(text: str | bytes) -> bytes:
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


def _blocks(path: PathLike) -> Iterator[bytes]:
    with reading(path), open(to_c(path), "rb") as file:
        text = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        try:
            while block := text.read(_BLOCK_BYTES):
                yield block
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise LatticeCorruptError(
                f"the gzip data of {os.fspath(path)} is damaged or cut short", "Copy it again."
            ) from None


def _refuse_other_formats(path: PathLike, start: bytes) -> None:
    found = [known for magic, known in _OTHER_FORMATS.items() if start.startswith(magic)]
    if [*map(bool, start[:4])] == [True, False, True, False]:
        found.append(("in UTF-16", "iconv -f UTF-16LE -t UTF-8 FILE"))
    if b"\n" not in start and b"\r" in start[:-1]:
        found.append(("text with carriage returns for line breaks", "tr '\\r' '\\n' <FILE"))
    if found:
        what, command = found[0]
        raise LatticeInvalidError(f"{os.fspath(path)} is {what}", f"Scan what `{command}` gives.")
