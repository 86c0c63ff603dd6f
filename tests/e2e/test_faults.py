"""Daemons that are killed, stall or come back."""

import os
import shutil
import signal
import time

import pytest
from harness import QUICK_LIVENESS, is_alive, until_exists, wait_until


@pytest.mark.parametrize("snapshot_entries", [8192, 70])
def test_1000_submissions_survive_kill_9_of_the_server(new_cluster, snapshot_entries):
    cluster = new_cluster.up("--nodes", 1, settings={"quorum.snapshot_entries": snapshot_entries})
    submit = "lattice submit --parsable --hold --name job-{} -- true"
    loop = f"seq 1000 | xargs -P 4 -I {{}} {submit} && kill -9 {cluster.pid('server-1')}"
    acknowledged = sorted(map(int, cluster.execute("sh", "-c", loop).stdout.split()))
    assert acknowledged == list(range(1, 1001))

    jobs = cluster.up().json("status", "--all")
    assert [job["id"] for job in jobs] == acknowledged
    assert {job["name"] for job in jobs} == {f"job-{number}" for number in acknowledged}
    snapshots = list((cluster.dir / "server-1/raft").glob("snapshot-*.meta"))
    assert (len(snapshots) > 1) == (snapshot_entries < 1000)
    assert cluster.submit_sh("true", "--wait") == 1001
    assert len(cluster.json("status", "--all")) == 1001  # Which takes a second page.


@pytest.mark.parametrize("ends_during_outage", [False, True])
def test_a_job_finishes_once_through_kill_9_of_the_server_and_the_agents(
    cluster, ends_during_outage
):
    job_id = cluster.submit_sh(
        f"echo $PPID >>runs; echo before; {until_exists('go')}; seq 5000; exit 42", "--nodes=2"
    )
    cluster.wait_for_output(job_id, "before")
    cluster.kill("server-1", "n1", "n2")
    if ends_during_outage:
        cluster.write("go", "")
        wait_until(lambda: not is_alive(int(cluster.read("runs"))))
    cluster.up()
    cluster.write("go", "")

    assert cluster.attempt("wait", job_id).returncode == 42
    assert cluster.job(job_id).items() >= {"exit_code": 42, "attempt": 1}.items()
    assert cluster.run("logs", job_id).split() == ["before", *map(str, range(1, 5001))]
    assert len(cluster.read("runs").split()) == 1
    assert cluster.output_of("echo free", "--nodes=2") == "free\n"


def test_every_job_runs_exactly_once_while_daemons_keep_being_killed(new_cluster):
    cluster = new_cluster.up("--nodes", 3)
    count = 150
    ids = [
        cluster.submit_sh(
            "echo $LATTICE_ALLOC_ID >>runs; sleep 0.03", "--hold", f"--nodes={1 + n % 2}"
        )
        for n in range(count)
    ]
    cluster.write("runs", "")
    cluster.run("node", "drain", "n[1-3]")
    cluster.run("release", *ids)
    cluster.run("node", "undrain", "n[1-3]")
    victims = [["server-1"], ["n1"], ["n2", "n3"], ["server-1", "n1", "n2", "n3"]]
    for turn, done in enumerate(range(5, count, 5)):
        wait_until(lambda done=done: len(cluster.read("runs").split()) >= done)
        cluster.kill(*victims[turn % len(victims)])
        cluster.up()
    cluster.run("wait", *ids)
    assert sorted(map(int, cluster.read("runs").split())) == ids


def test_waiting_and_following_go_on_through_a_restart_of_the_server(cluster):
    command = f"echo one; {until_exists('go')}; echo two; exit 5"
    with cluster.start(
        "lattice", "submit", "--parsable", "--wait", "--", "sh", "-c", command
    ) as waiter:
        job_id = int(waiter.stdout.readline())
        with cluster.start("lattice", "logs", "--follow", job_id) as follower:
            assert follower.stdout.readline() == "one\n"
            cluster.kill("server-1")
            cluster.write("go", "")
            cluster.up()
            assert follower.stdout.read() == "two\n"
        assert "waiting for it to return" in waiter.stderr.read()
    assert (waiter.returncode, follower.returncode) == (5, 0)


def test_a_job_outlives_many_heartbeats(new_cluster):
    cluster = new_cluster.up("--nodes", 1, settings=QUICK_LIVENESS)
    job_id = cluster.submit_sh(until_exists("go"))
    # Longer than a silent node would take to go Down, and some 80 heartbeats.
    late_ms = time.time() * 1000 + 4000
    wait_until(lambda: cluster.node("n1")["last_heartbeat_ms"] > late_ms)
    assert cluster.job(job_id)["state"] == "Running"
    cluster.write("go", "")
    assert cluster.finish(job_id).items() >= {"state": "Completed", "attempt": 1}.items()


def test_a_dead_nodes_job_is_requeued_and_its_old_run_is_stopped_when_the_node_returns(new_cluster):
    cluster = new_cluster.up("--nodes", 2, settings=QUICK_LIVENESS)
    job_id = cluster.submit_sh(
        "echo $$ on $LATTICE_NODE; [ $LATTICE_ATTEMPT = 2 ] || exec sleep 1000"
    )
    old_run = cluster.wait_for_output(job_id, "on n1").split()[0]
    cluster.kill("n1")
    assert (
        cluster.finish(job_id).items()
        >= {"state": "Completed", "attempt": 2, "nodes": ["n2"]}.items()
    )
    assert [line.split()[2] for line in cluster.run("logs", job_id).splitlines()] == ["n1", "n2"]
    assert cluster.node("n1").items() >= {"state": "Down", "busy": True}.items()
    log = (cluster.dir / "server-1.log").read_text()
    assert log.index("node n1 is Degraded") < log.index("node n1 is Down")

    assert is_alive(old_run)
    cluster.up().wait_for_node("n1", state="Ready", busy=False)
    assert not is_alive(old_run)


def test_losing_any_node_stops_the_job_and_no_requeue_fails_it(new_cluster):
    cluster = new_cluster.up("--nodes", 2, settings=QUICK_LIVENESS)
    job_id = cluster.submit_sh("echo $$ ready; exec sleep 1000", "--nodes=2", "--no-requeue")
    script = cluster.wait_for_output(job_id, "ready").split()[0]
    cluster.kill("n2")
    wanted = {"state": "Failed", "reason": "node_failure", "message": "lost node n2"}
    assert cluster.finish(job_id).items() >= wanted.items()
    assert not is_alive(script)


def test_a_degraded_node_keeps_its_job_and_recovers(new_cluster):
    cluster = new_cluster.up("--nodes", 1, settings=QUICK_LIVENESS | {"nodes.grace_period": "1h"})
    job_id = cluster.submit_sh(f"echo ready; {until_exists('go')}")
    cluster.wait_for_output(job_id, "ready")
    os.kill(cluster.pid("n1"), signal.SIGSTOP)
    cluster.wait_for_node("n1", state="Degraded")
    os.kill(cluster.pid("n1"), signal.SIGCONT)
    cluster.wait_for_node("n1", state="Ready")
    cluster.write("go", "")
    assert cluster.finish(job_id).items() >= {"state": "Completed", "attempt": 1}.items()


def test_a_node_that_lost_its_spool_never_repeats_an_attempt(new_cluster):
    cluster = new_cluster.up("--nodes", 1)
    job_id = cluster.submit_sh(
        "echo $PPID $LATTICE_ATTEMPT; [ $LATTICE_ATTEMPT = 2 ] || exec sleep 1000"
    )
    supervisor = int(cluster.wait_for_output(job_id, " 1\n").split()[0])
    cluster.kill("n1")
    os.kill(supervisor, signal.SIGTERM)
    wait_until(lambda: not is_alive(supervisor))
    shutil.rmtree(cluster.dir / "n1")
    cluster.up().run("wait", job_id)
    assert cluster.run("logs", job_id).split()[1::2] == ["1", "2"]


def test_a_node_that_cannot_start_jobs_is_held_and_the_job_goes_elsewhere(cluster):
    (cluster.dir / "n1/1.1").write_text("in the way of the attempt's directory")
    job = cluster.finish(cluster.submit_sh("true"))
    assert (job["state"], job["nodes"]) == ("Completed", ["n2"])
    cluster.run("node", "undrain", "n1")
    (hold,) = cluster.node("n1")["holds"]
    assert hold["owner"] == "agent" and "n1/1.1" in hold["reason"]
    cluster.run("node", "undrain", "n1", "--owner", "agent")
    assert cluster.node("n1")["state"] == "Ready"


def test_a_damaged_log_stops_the_server_with_the_cause_and_is_left_alone(cluster):
    cluster.submit_sh("true", "--hold")
    cluster.down()
    segment = max((cluster.dir / "server-1/raft").glob("0*-0*"))
    sound = segment.read_bytes()
    segment.write_bytes(sound[:-20] + bytes([sound[-20] ^ 1]) + sound[-19:])
    assert "is damaged" in cluster.refused("cluster", "up", "--dir", cluster.dir)
    segment.write_bytes(sound)
    assert cluster.up().job(1)["reason"] == "held"


def test_an_agent_keeps_its_jobs_from_a_server_that_has_lost_its_data(cluster):
    job_id = cluster.submit_sh("echo $$ ready; exec sleep 1000")
    script = cluster.wait_for_output(job_id, "ready").split()[0]
    for _ in range(10):
        cluster.submit_sh("true", "--wait")
    cluster.run("node", "drain", "n1")
    cluster.run("logs", job_id)  # Answered after n1 has heard of the drain.
    agent = cluster.pid("n1")
    cluster.kill("server-1")
    words = ["--set", "data_dir=empty", "--set", f"api.socket={cluster.socket}"]
    with cluster.start("lattice-server", *words) as server:
        wait_until(lambda: not is_alive(agent))
        server.terminate()
    assert "this node has seen entry" in (cluster.dir / "n1.log").read_text()
    assert is_alive(script)
    assert cluster.up().job(job_id).items() >= {"state": "Running", "attempt": 1}.items()


def test_a_job_that_gets_an_old_id_after_a_restore_is_not_taken_for_the_old_one(new_cluster):
    cluster = new_cluster.up("--nodes", 1, settings={"kill_grace": "1h"})
    cluster.down()
    shutil.copytree(cluster.dir / "server-1", cluster.work / "backup")
    old = cluster.up().submit_sh(f"trap '' TERM; echo ready; {until_exists('go')}; exit 9")
    cluster.wait_for_output(old, "ready")
    cluster.kill("server-1", "n1")
    shutil.rmtree(cluster.dir / "server-1")
    (cluster.work / "backup").rename(cluster.dir / "server-1")

    new = cluster.up().submit_sh("echo the new one", "--no-requeue")
    assert new == old
    cluster.wait_for(new, state="Running")
    cluster.write("go", "")
    cluster.run("wait", new)
    assert cluster.run("logs", new) == "the new one\n"
