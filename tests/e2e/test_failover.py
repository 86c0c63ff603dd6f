"""Servers of a local cluster that are killed, freeze, hand over or leave."""

import json
import os
import signal
import time

import pytest
from harness import QUICK_LIVENESS, until_exists, wait_until
from quorum import Load, assert_one_history, leader_of, raft_status, wait_for_voters

# Agents soon notice a silent server, and no node goes Down meanwhile.
QUICK_HEARTBEAT = {"nodes.heartbeat_interval": "50ms"}


@pytest.fixture
def trio(new_cluster):
    return new_cluster.up("--servers", 3, "--nodes", 3, settings=QUICK_HEARTBEAT)


def data_dirs(cluster, ids=(1, 2, 3)):
    return [cluster.dir / f"server-{id}" for id in ids]


def through(cluster, member):
    """The same cluster, as a client sees it that knows only this member."""
    url = cluster.env["LATTICE_ENDPOINTS"].split(",")[member - 1]
    return type(cluster)(
        cluster.env | {"LATTICE_ENDPOINT": url, "LATTICE_ENDPOINTS": ""}, cluster.work
    )


def test_50_leader_kills_under_load_lose_nothing_and_run_no_job_twice(new_cluster):
    settings = QUICK_HEARTBEAT | {"quorum.snapshot_entries": 100}
    cluster = new_cluster.up("--servers", 3, "--nodes", 3, settings=settings)
    steady = cluster.submit_sh(f"echo once; {until_exists('go')}")
    with Load(cluster) as load:
        for _ in range(50):
            cluster.kill(f"server-{leader_of(cluster)}")
            load.advance()
            cluster.up()
    assert raft_status(cluster)["term"] > 50
    cluster.write("go", "")
    assert cluster.finish(steady).items() >= {"state": "Completed", "attempt": 1}.items()
    assert cluster.run("logs", steady) == "once\n"
    assert_one_history(cluster, data_dirs(cluster))


@pytest.mark.parametrize("victim", ["leader", "follower"])
def test_50_waiting_jobs_all_run_once_though_a_member_dies_among_them(trio, victim):
    trio.run("node", "drain", "n[1-3]")
    command = f"echo $LATTICE_ALLOC_ID >>runs; [ $LATTICE_ALLOC_ID != 9 ] || {until_exists('go')}"
    ids = [trio.submit_sh(command) for _ in range(50)]
    trio.write("runs", "")
    leader = leader_of(trio)
    trio.run("node", "undrain", "n[1-3]")
    wait_until(lambda: "9" in trio.read("runs").split())
    trio.kill(f"server-{leader if victim == 'leader' else leader % 3 + 1}")
    trio.write("go", "")
    trio.run("wait", *ids)
    assert sorted(map(int, trio.read("runs").split())) == ids


def test_a_frozen_leader_is_replaced_and_serves_nothing_stale_when_it_thaws(trio):
    frozen = leader_of(trio)
    pid = trio.pid(f"server-{frozen}")
    follower = through(trio, frozen % 3 + 1)
    with Load(trio) as load:
        load.advance()
        os.kill(pid, signal.SIGSTOP)
        try:
            job_id = follower.submit_sh("true", "--hold")
            assert leader_of(follower) != frozen
            load.advance(4)
            reader = through(trio, frozen).start("lattice", "-o", "json", "status", job_id)
        finally:
            os.kill(pid, signal.SIGCONT)
        assert json.loads(reader.communicate()[0])["id"] == job_id
        load.advance()
    assert_one_history(trio, data_dirs(trio))


def test_a_new_leader_gives_nodes_a_fresh_grace_period(new_cluster):
    settings = QUICK_LIVENESS | {"nodes.grace_period": "4s"}
    cluster = new_cluster.up("--servers", 3, "--nodes", 1, settings=settings)
    job_id = cluster.submit_sh(f"echo ready; {until_exists('go')}")
    cluster.wait_for_output(job_id, "ready")
    servers = [cluster.pid(f"server-{id}") for id in (1, 2, 3)]
    leader, agent = leader_of(cluster), cluster.pid("n1")
    del servers[leader - 1]
    try:
        for pid in (agent, *servers):
            os.kill(pid, signal.SIGSTOP)
        cluster.kill(f"server-{leader}")
        time.sleep(6)  # Longer than a silent node takes to go Down.
        for pid in servers:
            os.kill(pid, signal.SIGCONT)
        wait_until(lambda: cluster.node("n1")["state"] != "Ready")
        assert cluster.node("n1")["state"] == "Degraded"
    finally:
        for pid in (agent, *servers):
            os.kill(pid, signal.SIGCONT)
    cluster.write("go", "")
    assert cluster.finish(job_id).items() >= {"state": "Completed", "attempt": 1}.items()


@pytest.mark.parametrize("knows", ["every member", "one follower"])
def test_waiting_and_following_go_on_through_the_leaders_death(trio, knows):
    leader = leader_of(trio)
    shell = trio if knows == "every member" else through(trio, leader % 3 + 1)
    command = f"echo one; {until_exists('go')}; seq 20000; exit 5"
    waiter = shell.start("lattice", "submit", "--parsable", "--wait", "--", "sh", "-c", command)
    follower = shell.start("lattice", "logs", "--follow", int(waiter.stdout.readline()))
    assert follower.stdout.readline() == "one\n"
    trio.kill(f"server-{leader}")
    trio.write("go", "")
    assert follower.communicate()[0].split() == list(map(str, range(1, 20001)))
    waiter.communicate()
    assert (waiter.returncode, follower.returncode) == (5, 0)


def test_a_rest_call_to_a_follower_acts_once_across_a_change_of_leader(trio):
    leader = leader_of(trio)
    first, second = (through(trio, id) for id in (1, 2, 3) if id != leader)
    spec = json.dumps({"entrypoint": "echo hello", "working_dir": str(trio.work)})

    def submit(shell, key):
        words = ["/v1/allocations", "-H", f"Idempotency-Key: {key}", "-d", spec]
        code, reply = wait_until(lambda: (got := shell.curl(*words))[0] != 503 and got)
        assert code == 200, reply
        return json.loads(reply)["id"]

    job_id = submit(first, "one")
    trio.kill(f"server-{leader}")
    assert submit(first, "one") == submit(second, "one") == job_id
    other = submit(second, "two")
    trio.run("wait", job_id, other)
    assert [job["id"] for job in trio.json("status", "--all")] == [job_id, other]
    for shell in (first, second):
        assert shell.curl(f"/v1/allocations/{job_id}/logs") == (200, "hello\n")
        assert "Completed" in shell.curl(f"/v1/allocations/{job_id}/watch")[1]
        assert shell.rest("GET", "/v1/allocations/99")[0] == 404


def test_five_members_outlive_two_and_stall_without_three(new_cluster):
    cluster = new_cluster.up("--servers", 5, "--nodes", 2, settings=QUICK_HEARTBEAT)
    alive = {1, 2, 3, 4, 5}
    with Load(cluster) as load:
        for _ in range(2):
            alive.remove(leader := leader_of(cluster))
            cluster.kill(f"server-{leader}")
            load.advance(6)
    alive.remove(leader := leader_of(cluster))
    cluster.kill(f"server-{leader}")
    code, reply = through(cluster, min(alive)).rest("POST", "/v1/tenants", {"name": "lost"})
    assert (code, reply["error"]["status"]) == (503, "unavailable")
    assert cluster.up().rest("GET", "/v1/tenants/lost")[0] == 404
    assert_one_history(cluster, data_dirs(cluster, range(1, 6)))


def test_handing_over_under_load_fails_no_call(trio):
    spec = {"entrypoint": "true", "working_dir": str(trio.work), "hold": True}
    ids = []
    with Load(trio) as load:
        for turn in range(9):
            successor = leader_of(trio) % 3 + 1
            wait_for_voters(trio, [1, 2, 3])
            with trio.start("lattice", "admin", "raft", "transfer", successor) as transfer:
                # curl does not try again, as `lattice` would.
                while transfer.poll() is None:
                    code, reply = through(trio, turn // 3 + 1).rest("POST", "/v1/allocations", spec)
                    assert code == 200, reply
                    ids.append(reply["id"])
                assert transfer.returncode == 0, transfer.stderr.read()
            assert leader_of(trio) == successor
            load.advance()
    assert [job["id"] for job in trio.json("status", "--all") if job["state"] == "Pending"] == ids


def test_a_removed_member_no_longer_counts_and_holds_up_no_client(trio):
    assert leader_of(trio) == 1
    assert "is the leader" in trio.refused("admin", "raft", "remove", 1)
    with Load(trio) as load:
        trio.run("admin", "raft", "transfer", 2)
        trio.run("admin", "raft", "remove", 1)
        load.advance(4)
        wait_for_voters(through(trio, 2), [2, 3])
        trio.kill("server-1")
        trio.run("admin", "raft", "remove", 3)
        trio.kill("server-3")
        load.advance(4)
    assert list(wait_for_voters(trio, [2])) == [2]
