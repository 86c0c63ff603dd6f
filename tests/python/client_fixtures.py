"""What the client's tests share."""

import contextlib
import os
import socket
import threading

import pytest
from harness import wait_until
from lattice_sdk import BlockingClient, LatticeStateError, LocalCluster


@pytest.fixture(scope="module")
def local():
    with LocalCluster(nodes=2, cpus=16, gpus=2, shared=True) as cluster:
        yield cluster


@pytest.fixture
def client(local, tmp_path, monkeypatch):
    """In a directory of its own. It leaves no job running."""
    monkeypatch.chdir(tmp_path)
    with BlockingClient(local.endpoint) as client:
        yield client
    with BlockingClient(local.endpoint, token="") as cleaner:
        for job in cleaner.list_allocations(state=["pending", "running"], fold=True):
            with contextlib.suppress(LatticeStateError):  # It has ended by itself.
                cleaner.cancel(job.array_id or job)
            cleaner.wait(job)


@pytest.fixture
def silent():
    """A port that takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def has_thread():
    return any(thread.name == "lattice-client" for thread in threading.enumerate())


def wait_until_idle():
    wait_until(lambda: not has_thread())


def descriptors():
    return len(os.listdir("/proc/self/fd"))
