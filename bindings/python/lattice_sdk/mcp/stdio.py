"""The protocol's transport: a message of JSON on each line."""

import asyncio
import contextlib
import json
import os
import threading
from collections.abc import AsyncIterator

from .protocol import INVALID_REQUEST, failure

LONGEST_LINE = 8 << 20
_MOST_LINES_AHEAD = 1024


class Stdio:
    """Takes standard output for itself: whatever else is printed goes to standard error."""

    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.dup(1)
        os.dup2(2, 1)
        for descriptor in (self._input, self._output):
            os.set_blocking(descriptor, True)
        self._loop = asyncio.get_running_loop()
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        self._room = threading.Semaphore(_MOST_LINES_AHEAD)

    def send(self, message: object) -> None:
        rest = memoryview(json.dumps(message, separators=(",", ":")).encode() + b"\n")
        try:
            while rest:
                rest = rest[os.write(self._output, rest) :]
        except ConnectionError:
            self._lines.put_nowait(b"")

    async def lines(self) -> AsyncIterator[bytes]:
        """Until either stream is closed."""
        # The event loop could watch a pipe, but not a file.
        threading.Thread(target=self._read, daemon=True).start()
        while line := await self._lines.get():
            self._room.release()
            if len(line) > LONGEST_LINE:
                self.send(failure(INVALID_REQUEST, f"a message has at most {LONGEST_LINE} bytes"))
            elif not line.isspace():
                yield line

    def _read(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            with contextlib.suppress(OSError), open(self._input, "rb") as stream:
                while line := (rest := stream.readline(LONGEST_LINE + 1)):
                    while rest and not rest.endswith(b"\n"):
                        rest = stream.readline(LONGEST_LINE)
                    self._room.acquire()
                    self._loop.call_soon_threadsafe(self._lines.put_nowait, line)
            self._loop.call_soon_threadsafe(self._lines.put_nowait, b"")
