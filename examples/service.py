#!/usr/bin/env python3
"""A web service that reports its request rate. doc/services.md runs it."""

import hashlib
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

requests = 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        global requests
        if self.path != "/healthz":
            requests += 1
            hashlib.pbkdf2_hmac("sha256", b"some", b"work", 10_000)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{os.environ['LATTICE_NODE']} {os.getpid()}\n".encode())

    def log_message(self, *_: object, **__: object) -> None:
        pass


def report(file: Path) -> None:
    while True:
        count, start = requests, time.monotonic()
        time.sleep(0.25)
        file.write_text(f"request_rate {(requests - count) / (time.monotonic() - start)}\n")


if metrics := os.environ.get("LATTICE_METRICS_FILE"):
    threading.Thread(target=report, args=[Path(metrics)], daemon=True).start()
address = os.environ["LATTICE_SERVICE_ADDRESS"], int(os.environ["LATTICE_SERVICE_PORT"])
ThreadingHTTPServer(address, Handler).serve_forever()
