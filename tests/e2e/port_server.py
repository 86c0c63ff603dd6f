"""A job's program. The first line of a connection says what to do with it.

Usage: port_server.py FILE [HOST [PORT]]. It writes its port to FILE once it listens.
"""

import hashlib
import os
import socket
import socketserver
import struct
import sys
from pathlib import Path

BLOCK = bytes(range(256)) * 256


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        verb, *words = self.rfile.readline().decode().split() or ["nothing"]
        getattr(self, verb)(*words)

    def nothing(self):
        pass

    def echo(self):
        while data := self.rfile.read1():
            self.wfile.write(data)

    def digest(self):
        self.wfile.write(hashlib.file_digest(self.rfile, "sha256").hexdigest().encode())

    def send(self, blocks):
        for _ in range(int(blocks)):
            self.wfile.write(BLOCK)

    def send_and_exit(self, blocks):
        self.send(blocks)
        os._exit(0)

    def finish_and_keep(self, name):
        self.connection.shutdown(socket.SHUT_WR)
        Path(name).write_bytes(self.rfile.read())

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(self.connection.detach())

    def who(self):
        self.wfile.write(f"{os.environ['LATTICE_NODE']} {os.getpid()}".encode())


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 512

    def handle_error(self, request, client_address):
        pass


def main(name, host="127.0.0.1", port=0):
    Server.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with Server((host, int(port)), Handler) as server:
        Path(name + ".new").write_text(str(server.server_address[1]))
        os.rename(name + ".new", name)
        server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
