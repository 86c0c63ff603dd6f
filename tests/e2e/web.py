"""Runs a test's own web server."""

import threading
from contextlib import contextmanager


@contextmanager
def serving(server):
    """It answers from a thread, and is stopped and closed however the block ends."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
