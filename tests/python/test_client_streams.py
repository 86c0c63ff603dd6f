# ruff: noqa: F811
"""Streams, concurrency, interruption, forks and failover."""

import asyncio
import base64
import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from client_fixtures import (  # noqa: F401
    client,
    descriptors,
    has_thread,
    local,
    silent,
    wait_until_idle,
)
from harness import until_exists, wait_until
from lattice_sdk import (
    BlockingClient,
    LatticeClient,
    LatticeError,
    LatticeStateError,
    LatticeTimeoutError,
    LocalCluster,
)
from lattice_sdk.client.logs import LineCutter
from leaks import assert_no_leak


def test_logs_come_as_lines_while_the_job_runs(client):
    job = client.submit(
        entrypoint=rf"printf 'a\r\n\377\ncaf\303'; {until_exists('go')}; printf '\251'"
    )
    with client.stream_logs(job) as lines:
        assert [next(lines).message for _ in range(2)] == ["a", "\ufffd"]
        with pytest.raises(LatticeTimeoutError):
            lines.next(timeout=0.01)
        Path("go").touch()
        assert [(line.message, line.offset) for line in lines] == [("café", 5)]
    assert client.logs(job, tail=1) == "café"
    assert [str(line) for line in client.stream_logs(job, follow=False, offset=5)] == ["café"]


def test_an_endless_line_is_cut_between_characters():
    text, cut = "a" + "é" * 600_000, LineCutter()
    lines = [*cut({"offset": 0, "data": base64.b64encode(text.encode())}), *cut(None)]
    assert len(lines) == 2 and "".join(map(str, lines)) == text


def test_a_slow_reader_holds_up_only_its_own_stream(client):
    size = 16 << 20
    job = client.wait(client.submit(command=["head", "-c", size, "/dev/zero"]))
    with client.get_logs(job) as slow:
        received = len(next(slow).data)
        assert len(client.logs(job)) == size
        # What has not been fetched by now is gone.
        Path(job.output).write_bytes(b"")
        received += sum(len(chunk.data) for chunk in slow)
    assert received < size // 2


def test_a_stream_that_is_left_leaves_nothing_behind(local, client):
    job = client.submit(entrypoint="true", hold=True)
    wait_until_idle()
    before = descriptors()
    for _ in client.watch(job):
        assert has_thread()
        break
    wait_until_idle()

    async def main():
        async with LatticeClient(local.endpoint) as other:
            async for _ in other.watch(job):
                break
            changes = other.watch(job)
            await anext(changes)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(changes), 0.01)
            wait_until_idle()
            assert [change async for change in changes] == []

    asyncio.run(main())
    assert not has_thread() and descriptors() == before


def test_closing_ends_what_other_threads_wait_for(client):
    job = client.submit(entrypoint="true", hold=True)
    closed, left_open = client.watch(job), client.watch(job)
    assert next(closed) == next(left_open)
    with ThreadPoolExecutor() as pool:
        ends, fails = pool.submit(list, closed), pool.submit(list, left_open)
        closed.close()
        assert ends.result() == []
        client.close()
        assert isinstance(fails.exception(), LatticeStateError)
    assert not has_thread()
    client.close()
    with pytest.raises(LatticeStateError, match="closed"):
        client.list_nodes()


def test_hundreds_of_waits_share_a_few_connections_and_starve_no_call(local, client):
    job = client.submit(entrypoint="true", hold=True)
    before = descriptors()

    async def main():
        async with LatticeClient(local.endpoint) as other:
            waits = asyncio.gather(*(other.wait(job) for _ in range(450)))
            lists = await asyncio.gather(*(other.list_nodes() for _ in range(450)))
            assert {len(nodes) for nodes in lists} == {2}
            assert descriptors() - before < 30 and not waits.done()
            other.blocking().release(job)
            assert {ended.state for ended in await waits} == {"Completed"}

    asyncio.run(main())


def test_threads_share_a_blocking_client(client):
    def run(number):
        return client.logs(client.wait(client.submit(command=["echo", number])))

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(run, range(24))) == [f"{number}\n" for number in range(24)]


@pytest.mark.parametrize(
    "attempt",
    [
        lambda client: client.list_nodes(),
        lambda client: client.wait(1),
        lambda client: list(client.stream_logs(1)),
    ],
)
def test_ctrl_c_ends_a_call_to_a_silent_server(silent, attempt):
    def interrupt():
        connection = silent.accept()[0]
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return connection

    with (
        BlockingClient(*silent.getsockname(), timeout="1d") as client,
        ThreadPoolExecutor() as pool,
    ):
        accepted = pool.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            attempt(client)
        with accepted.result():
            gc.collect()
            wait_until_idle()


def test_cancellation_and_a_timeout_end_a_call_to_a_silent_server(silent):
    async def main():
        async with LatticeClient(*silent.getsockname(), timeout="1d") as client:
            task = asyncio.create_task(client.submit(entrypoint="true"))
            with (await asyncio.to_thread(silent.accept))[0]:
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
                wait_until_idle()
        async with LatticeClient(*silent.getsockname(), timeout=0.02) as client:
            with pytest.raises(LatticeTimeoutError, match="did not answer ListNodes"):
                await client.list_nodes()
            with pytest.raises(LatticeTimeoutError, match="output of job 1 did not come"):
                await client.logs(1)

    asyncio.run(main())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_its_own_connection_and_spares_the_parents(client):
    job = client.submit(entrypoint="true", hold=True)
    changes = client.watch(job)
    next(changes)
    if (child := os.fork()) == 0:
        code = 1
        try:
            with pytest.raises(LatticeStateError, match="parent"):
                next(changes)
            client.release(job)
            client.close()
            code = 0
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0
    assert [*changes][-1].state == "Completed"


def test_nothing_leaks(local, client):
    job = client.submit(entrypoint="true", hold=True)

    def work():
        other = BlockingClient(local.endpoint)
        other.submit(script_text="#!/bin/sh\n#SBATCH -N1\ntrue\n", check_only=True)
        other.submit_dag({"allocations": [{"name": "a", "entrypoint": "true"}]}, check_only=True)
        next(other.watch(job))
        with pytest.raises(LatticeError):
            other.run(job, "true")
        with pytest.raises(LatticeError):
            other.get_node("absent")
        wait_until_idle()

    assert_no_leak(work, rounds=30)


def test_calls_and_streams_outlive_the_leader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = f"seq 1 2000; {until_exists('go')}; seq 2001 4000"

    async def main(cluster, client):
        status = await client.get_raft_status()
        # Over TLS, and to the leader first.
        members = sorted(status.members, key=lambda member: member.id != status.leader_id)
        [ca] = cluster.directory.rglob("ca.crt")
        endpoints = [member.api_endpoint for member in members]
        async with LatticeClient(endpoints, token=cluster.token, tls_ca=ca, timeout="2m") as remote:
            job = await remote.wait_for_start(await remote.submit(entrypoint=program))
            changes, lines = remote.watch(job), remote.stream_logs(job)
            assert (await anext(changes)).state == "Running"
            seen = [await anext(lines) for _ in range(2000)]
            submissions = [
                asyncio.create_task(remote.submit(entrypoint="true", hold=True)) for _ in range(20)
            ]
            await submissions[0]
            leader = (cluster.directory / f"server-{status.leader_id}.pid").read_text()
            os.kill(int(leader), signal.SIGKILL)
            ids = {each.id for each in await asyncio.gather(*submissions)}
            assert {each.id for each in await remote.list_allocations(state="pending")} == ids
            assert len(ids) == 20 and (await remote.get_raft_status()).leader_id != status.leader_id

            Path("go").touch()
            seen += [line async for line in lines]
            assert [int(line.message) for line in seen] == [*range(1, 4001)]
            assert [change.state async for change in changes] == ["Completed"]

    with LocalCluster(nodes=1, servers=3) as cluster:
        client = LatticeClient(cluster.endpoint)
        wait_until(lambda: all(m.api_endpoint for m in client.blocking().get_raft_status().members))
        asyncio.run(main(cluster, client))
        asyncio.run(client.close())
