"""The process that owns a LocalCluster's daemons, and removes them however its parent ends.

It has a session of its own, so Ctrl-C misses it. It reads requests from a socket, and answers each
with log records and then a result or an error, all as lines of JSON.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from lattice_sdk._ffi import PROGRAM_DIR, Struct, call, call_for, ffi, from_c, lib, to_c
from lattice_sdk.errors import LatticeError

_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
# A forked copy of the parent can hold the socket open after the parent has died.
_LOOK_FOR_PARENT_SECONDS = 0.5


def take_down(directory: str) -> None:
    if Path(directory, "server.yaml").exists():
        options = Struct("lattice_cluster_options", directory=directory)
        call(lib.lattice_cluster_down, options.pointer)


def _children() -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int((path / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(path.name))
    return found


class _Keeper:
    def __init__(self, channel: socket.socket, parent: int, directory: str) -> None:
        self._channel = channel
        self._parent = parent
        self._is_temporary = not directory
        self._directory = directory
        self._has_started = False
        self._is_signalled = False
        self._worker = 0
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in _SIGNALS:
            signal.signal(number, self._on_signal)
        # Daemons and supervisors whose parents end become its children.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def serve(self) -> None:
        if self._is_temporary:
            self._directory = tempfile.mkdtemp(prefix="lattice-")
        self._directory = os.path.realpath(self._directory)
        os.chdir("/")
        requests = self._channel.makefile("rb", buffering=0)
        while not self._is_signalled and os.getppid() == self._parent:
            ready = select.select([self._channel, self._signals], [], [], _LOOK_FOR_PARENT_SECONDS)
            if self._signals in ready[0]:
                os.read(self._signals, 4096)
            self._reap()
            if self._channel in ready[0]:
                line = requests.readline()
                if not line.endswith(b"\n"):
                    return
                self._begin(json.loads(line))

    def clean_up(self) -> None:
        if self._worker:
            os.kill(self._worker, signal.SIGKILL)
            self._wait_for_worker()
        try:
            # With no daemon of its own, whatever runs in the directory is somebody else's.
            if self._has_started or _children():
                take_down(self._directory)
        except LatticeError as error:
            self._send(log=lib.LATTICE_LOG_WARNING, text=error.message)
        while children := _children():
            for child in children:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
        if self._is_temporary and self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)

    def _on_signal(self, number: int, _frame: object) -> None:
        self._is_signalled |= number != signal.SIGCHLD

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid != self._worker:
                    os.waitpid(ended.si_pid, 0)
                elif self._wait_for_worker() < 0:
                    self._is_signalled = True  # Else the parent would wait for an answer.

    def _wait_for_worker(self) -> int:
        code = os.waitstatus_to_exitcode(os.waitpid(self._worker, 0)[1])
        self._worker = 0
        self._has_started |= code == 0
        return code

    def _begin(self, request: dict[str, Any]) -> None:
        """In a child, since the library's calls cannot be interrupted."""
        if self._worker:
            self._wait_for_worker()
        self._worker = os.fork()
        if self._worker:
            return
        code = 1
        try:
            for each in _SIGNALS:
                signal.signal(each, signal.SIG_DFL)
            number = request.pop("number")
            self._carry_out(**request)
            code = 0
            self._send(number=number, directory=self._directory)
        except LatticeError as error:
            self._send(number=number, error=[error.status, error.message, error.hint])
        except Exception:
            self._send(number=number, error=["system", traceback.format_exc(), ""])
        finally:
            os._exit(code)

    def _carry_out(
        self, replace_gpu: str | None = None, topology: list[str] | None = None, **members: Any
    ) -> None:
        log = ffi.callback(
            "lattice_log_fn", lambda level, text, _: self._send(log=level, text=from_c(text))
        )
        options = Struct(
            "lattice_cluster_options",
            directory=self._directory,
            program_dir=PROGRAM_DIR,
            log=log,
            **members,
        )
        if replace_gpu is not None:
            call(lib.lattice_cluster_replace_gpu, options.pointer, to_c(replace_gpu))
            return
        if topology:
            name, text = map(to_c, topology)
            read = call_for("lattice_topology *", lib.lattice_topology_read, text, len(text), name)
            options.set("topology", read)
        call(lib.lattice_cluster_up, options.pointer)

    def _send(self, **message: object) -> None:
        with contextlib.suppress(OSError):
            self._channel.sendall(json.dumps(message).encode() + b"\n")


def main(parent: int, directory: str) -> None:
    keeper = _Keeper(socket.socket(fileno=sys.stdin.fileno()), parent, directory)
    try:
        with contextlib.suppress(ConnectionResetError):
            keeper.serve()
    finally:
        keeper.clean_up()


if __name__ == "__main__":
    main(int(sys.argv[2]), sys.argv[3])
