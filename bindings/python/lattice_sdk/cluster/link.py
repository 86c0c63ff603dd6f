"""Starts the process in _keeper.py, and speaks to it."""

import contextlib
import json
import logging
import os
import shutil
import socket
import subprocess
import sys
import threading
from typing import Any

from .._ffi import logger
from ..errors import LatticeError, LatticeStateError, error_for
from . import _keeper

# Run by its path, it starts in a third of the time, since it then does not import the client.
_RUN_KEEPER = (
    "import runpy, sys; sys.path[:] = sys.argv[4:]; "
    "runpy.run_path(sys.argv[1], run_name='__main__')"
)


class KeeperLink:
    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._is_temporary = not directory
        self._has_started = False
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._requests = 0
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(None)
        self._replies = self._channel.makefile("rb")
        flags = ["-B"] if sys.dont_write_bytecode else []
        arguments = [_keeper.__file__, str(self._owner), directory, *map(os.path.abspath, sys.path)]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, *flags, "-c", _RUN_KEEPER, *arguments],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def ask(self, **request: object) -> None:
        if os.getpid() != self._owner:
            raise LatticeStateError(
                "a forked child cannot restart the cluster's daemons", "Do it in the parent."
            )
        with self._lock, contextlib.suppress(ConnectionError):
            # The answer to a request that Ctrl-C abandoned may come first.
            self._requests += 1
            self._channel.sendall(json.dumps(request | {"number": self._requests}).encode() + b"\n")
            while reply := self._receive():
                if reply["number"] != self._requests:
                    continue
                if "error" in reply:
                    raise error_for(*reply["error"])
                self.directory, self._has_started = reply["directory"], True
                return
        raise LatticeError(
            "the process that keeps the cluster has ended", "See this process's standard error."
        )

    def stop(self) -> None:
        """If Ctrl-C ends the wait, the keeper still finishes."""
        if os.getpid() != self._owner:
            return
        self._channel.shutdown(socket.SHUT_WR)
        with self._lock, self._channel, self._replies, contextlib.suppress(ConnectionError):
            while self._receive():
                pass
        if self._process.wait() < 0 and self._has_started:
            _keeper.take_down(self.directory)
            if self._is_temporary:
                shutil.rmtree(self.directory, ignore_errors=True)

    def _receive(self) -> dict[str, Any] | None:
        for line in self._replies:
            message: dict[str, Any] = json.loads(line)
            if "log" not in message:
                return message
            logger.log(message["log"] * logging.DEBUG, "%s", message["text"])
        return None
