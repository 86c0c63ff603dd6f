"""Cuts a job's output into lines."""

import base64
import codecs
from collections.abc import Iterator
from dataclasses import dataclass

from .codec import Json

_LONGEST_LINE_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class LogLine:
    message: str
    """Without its line end. What is not UTF-8 is replaced, and a line is cut after 1 MiB."""
    offset: int
    """Of its first byte in the file, or in what the record has given."""

    def __str__(self) -> str:
        return self.message


class LineCutter:
    def __init__(self) -> None:
        self._rest = b""
        self._offset = 0

    def __call__(self, chunk: Json | None) -> Iterator[LogLine]:
        """The lines that a LogChunk completes. None is the end of the output."""
        # Another attempt can have another file.
        if chunk is None or chunk["offset"] != self._offset + len(self._rest):
            if self._rest:
                yield self._line(self._rest, 0)
            self._rest, self._offset = b"", chunk["offset"] if chunk else 0
        if chunk is None:
            return
        *lines, self._rest = (self._rest + base64.b64decode(chunk["data"])).split(b"\n")
        for line in lines:
            yield self._line(line, 1)
        while len(self._rest) > _LONGEST_LINE_BYTES:
            _, size = codecs.utf_8_decode(self._rest[:_LONGEST_LINE_BYTES], "replace", False)
            line, self._rest = self._rest[:size], self._rest[size:]
            yield self._line(line, 0)

    def _line(self, data: bytes, ending_size: int) -> LogLine:
        line = LogLine(data.removesuffix(b"\r").decode(errors="replace"), self._offset)
        self._offset += len(data) + ending_size
        return line
