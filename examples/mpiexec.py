"""A small mpiexec. It runs all ranks here, but can deal them out to pretend nodes, each with its
own PMI server, to show what a launcher for real nodes has to carry between them.

    python mpiexec.py -n 4 -N 2 PROGRAM
"""

import argparse
import contextlib
import os
import selectors
import socket
import subprocess
import sys

from lattice_sdk import LatticeError
from lattice_sdk.pmi import PmiServer, RankState


class Launcher:
    def __init__(self, rank_count: int, node_count: int) -> None:
        self.nodes = [rank * node_count // rank_count for rank in range(rank_count)]
        self.sockets: list[socket.socket] = []
        self.processes: list[subprocess.Popen[bytes]] = []
        self.fence: list[bytes] = []
        self.servers = [
            PmiServer(
                f"mpiexec.{os.getpid()}",
                self.nodes,
                node=node,
                on_reply=self.reply,
                on_fence=self.gather,
                on_abort=self.abort,
            )
            for node in range(node_count)
        ]

    def reply(self, rank: int, data: bytes) -> None:
        # A rank that has gone is noticed when its socket is read.
        with contextlib.suppress(ConnectionError):
            self.sockets[rank].sendall(data)

    def gather(self, data: bytes) -> None:
        """Between real nodes, this would be an allgather."""
        self.fence.append(data)
        if len(self.fence) == len(self.servers):
            whole, self.fence = b"".join(self.fence), []
            for server in self.servers:
                server.finish_fence(whole)

    def abort(self, rank: int, exit_code: int, message: str) -> None:
        print(f"mpiexec: rank {rank} aborted with code {exit_code}. {message}", file=sys.stderr)
        sys.exit(exit_code)

    def start(self, command: list[str]) -> None:
        for rank, node in enumerate(self.nodes):
            ours, theirs = socket.socketpair()
            self.sockets.append(ours)
            with theirs:
                env = os.environ | self.servers[node].environment(rank, theirs.fileno())
                self.processes.append(
                    subprocess.Popen(command, env=env, pass_fds=[theirs.fileno()])
                )

    def serve(self) -> None:
        selector, gone = selectors.DefaultSelector(), []
        for rank, each in enumerate(self.sockets):
            selector.register(each, selectors.EVENT_READ, rank)
        while selector.get_map():
            for key, _ in selector.select():
                if data := self.read(key.data):
                    self.servers[self.nodes[key.data]].receive(key.data, data)
                else:
                    selector.unregister(key.fileobj)
                    gone.append(key.data)
            self.check(gone)

    def read(self, rank: int) -> bytes:
        try:
            return self.sockets[rank].recv(4096)
        except ConnectionError:
            return b""

    def check(self, gone: list[int]) -> None:
        """A fence would wait for ever for a rank that has hung up."""
        states = [self.servers[node].state(rank) for rank, node in enumerate(self.nodes)]
        for rank in gone:
            if states[rank] is RankState.JOINED or RankState.IN_FENCE in states:
                sys.exit(f"mpiexec: rank {rank} left too early")

    def run(self, command: list[str]) -> int:
        try:
            self.start(command)
            self.serve()
            codes = [process.wait() for process in self.processes]
            return max(code if code >= 0 else 128 - code for code in codes)
        finally:
            for process in self.processes:
                process.kill()
                process.wait()


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("-n", dest="ranks", type=int, default=1)
    parser.add_argument("-N", dest="nodes", type=int, default=1)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    if not given.command or not 1 <= given.nodes <= given.ranks:
        parser.error("give a program, and at least one rank for each node")
    try:
        return Launcher(given.ranks, given.nodes).run(given.command)
    except (LatticeError, OSError) as failure:
        sys.exit(f"mpiexec: {failure}")


if __name__ == "__main__":
    sys.exit(main())
