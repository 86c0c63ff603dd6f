"""Counting jobs for test_checkpoint_protocols.py: `checkpoint_jobs.py KIND [MANNER]`."""

import ctypes
import itertools
import mmap
import os
import platform
import signal
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

STORE = Path(os.environ["LATTICE_CHECKPOINT_DIR"]) / "count"
FIRST = int(STORE.read_text()) if STORE.exists() else 0
START = time.monotonic()


def say(text):
    os.write(1, f"{text}\n".encode())


def save():
    count = FIRST + 1 + int((time.monotonic() - START) * 100)
    STORE.write_text(str(count))
    say(f"saved {count}")


def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def by_signal():
    def on_signal(*_):
        save()
        Path(os.environ["LATTICE_CHECKPOINT_DONE"]).touch()

    signal.signal(signal.SIGUSR1, on_signal)
    # As a data loader does. It must not save its stale copy of the state.
    if os.fork():
        say(f"starts at {FIRST}")
    while True:
        signal.pause()


def on_every_step():
    """Is never still, and mostly in the middle of a write."""
    asked = []
    signal.signal(signal.SIGUSR1, lambda *_: asked.append(True))
    say(f"starts at {FIRST}")
    for count in itertools.count(FIRST + 1):
        STORE.write_text(str(count))
        if asked:
            asked.clear()
            say(f"saved {count}")
            Path(os.environ["LATTICE_CHECKPOINT_DONE"]).touch()


def by_page():
    """Knows only the documented layout."""
    with open(os.environ["LATTICE_CHECKPOINT_SHMEM"], "r+b") as file:
        page = mmap.mmap(file.fileno(), 4096)
    assert struct.unpack_from("=4sI", page) == (b"LCKP", 1)
    hint = ctypes.c_uint32.from_buffer(page, 8)
    futex = {"x86_64": 202, "aarch64": 98}[platform.machine()]
    say(f"starts at {FIRST}")
    seen = 0
    while True:
        ctypes.CDLL(None).syscall(futex, ctypes.byref(hint), 0, seen, None)
        if hint.value != seen and (seen := hint.value):
            save()
            struct.pack_into("=I", page, 36, 1)


def by_grpc(manner="plain"):
    import grpc
    from lattice.v1.application_pb2 import CheckpointHint, CheckpointProgress

    def checkpoint(hint, context):
        say(f"asked for {hint.reason}, stops={hint.stops}")
        if manner == "refuses":
            context.abort(grpc.StatusCode.INTERNAL, "the model is <broken>\n")
        if manner == "defers" and hint.max_deferral_ms:
            yield CheckpointProgress(defer_ms=3_600_000)
            return
        yield CheckpointProgress(percent=40, estimate_ms=9000)
        if manner == "slow":
            wait_for_file("go")
            if not context.is_active():
                return
        save()

    handler = grpc.unary_stream_rpc_method_handler(
        checkpoint, CheckpointHint.FromString, CheckpointProgress.SerializeToString
    )
    service = {"Checkpoint": handler}
    handlers = [grpc.method_handlers_generic_handler("lattice.v1.ApplicationService", service)]
    server = grpc.server(ThreadPoolExecutor(4), handlers)
    server.add_insecure_port(f"127.0.0.1:{os.environ['LATTICE_CHECKPOINT_PORT']}")
    server.start()
    say(f"starts at {FIRST}")
    server.wait_for_termination()


KINDS = {"signal": by_signal, "busy": on_every_step, "page": by_page, "grpc": by_grpc}
KINDS[sys.argv[1]](*sys.argv[2:])
