# ruff: noqa: F811
"""A job's port as a local one."""

import asyncio
import socket
import sys
from pathlib import Path

import port_server
import pytest
from client_fixtures import client, local, wait_until_idle  # noqa: F401
from harness import wait_until
from lattice_sdk import LatticeClient, LatticeError


@pytest.fixture
def served(client):
    job = client.submit(command=[sys.executable, port_server.__file__, "port"])
    wait_until(Path("port").exists)
    return job, int(Path("port").read_text())


def test_the_port_is_open_throughout_the_block(client, served):
    with client.forward(*served) as forward, socket.create_connection(forward.address) as peer:
        assert forward.url == f"http://127.0.0.1:{forward.port}"
        peer.sendall(b"send 64\n")
        assert client.status(served[0]).state == "Running"
        with peer.makefile("rb") as stream:
            assert stream.read() == port_server.BLOCK * 64
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(forward.address)
    wait_until_idle()

    job, port = served
    for wrong, options, complaint in [
        ("web", {}, "exposes no port"),
        (port, {"local_port": port}, "already in use"),
        (port, {"address": "0.0.0.0"}, "as you"),
    ]:
        with pytest.raises(LatticeError, match=complaint), client.forward(job, wrong, **options):
            pass


def test_asyncio_talks_through_it(local, served):
    async def talk():
        async with LatticeClient(local.endpoint) as client, client.forward(*served) as forward:
            reader, writer = await asyncio.open_connection(*forward.address)
            writer.write(b"echo\nhello")
            writer.write_eof()
            answer = await reader.read()
            writer.close()
            return answer

    assert asyncio.run(talk()) == b"hello"
