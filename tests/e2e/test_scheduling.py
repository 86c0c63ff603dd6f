"""Queues, constraints, tenants and holds on a real cluster."""

import math
import time

import pytest
from harness import is_alive, until_exists


def test_1000_jobs_that_need_a_drained_node_do_not_stop_two_small_ones(four):
    four.run("node", "drain", "n4")
    four.execute("sh", "-c", "seq 1000 | xargs -P 4 -I {} lattice submit --nodes 4 -- true")
    small = [four.submit_sh("true") for _ in range(2)]
    assert small == [1001, 1002]
    four.run("wait", *small)
    waiting = four.json("status", "--state", "pending")
    assert len(waiting) == 1000 and {job["reason"] for job in waiting} == {"nodes_unavailable"}


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--nodes=5"], "needs 5 nodes, but the cluster has 4"),
        (["--ntasks=33"], "needs 5 nodes"),
        (["--gpus=17"], "needs 5 nodes"),
        (["--gres=gpu:5"], "5 GPUs"),
        (["--gres=gpu:h100:1"], "h100"),
        (["--cpus-per-task=99"], "99 CPUs"),
        (["--mem=1000T"], "memory"),
        (["--constraint=nosuch"], "nosuch"),
        (["--nodelist=nosuch"], "nosuch"),
        (["--nodes=4", "--exclude=n1"], "4 nodes"),
        (["--tenant=nosuch"], 'no tenant "nosuch"'),
    ],
)
def test_a_job_that_could_never_run_is_refused_with_the_reason(four, words, reason):
    assert reason in four.refused("submit", *words, "--", "true")
    assert four.json("status", "--all") == []


def test_a_drain_lets_the_job_finish_and_survives_a_restart(cluster):
    job_id = cluster.submit_sh(until_exists("go"))
    cluster.wait_for(job_id, state="Running")
    cluster.run("node", "drain", "n[1-2]", "--reason", "new firmware")
    assert [node["state"] for node in cluster.json("nodes")] == ["Draining", "Drained"]
    cluster.write("go", "")
    cluster.run("wait", job_id)

    cluster.kill("server-1", "n1")
    for node in cluster.up().json("nodes"):
        assert node["state"] == "Drained"
        assert [(hold["owner"], hold["reason"]) for hold in node["holds"]] == [
            ("operator", "new firmware")
        ]
    waiting = cluster.submit_sh("true")
    assert cluster.job(waiting)["reason"] == "nodes_unavailable"
    cluster.run("node", "undrain", "n2")
    assert cluster.finish(waiting)["nodes"] == ["n2"]


def test_a_host_list_with_an_unknown_node_changes_none(cluster):
    assert '"n3"' in cluster.refused("node", "drain", "n[1-3]")
    assert [node["holds"] for node in cluster.json("nodes")] == [[], []]


@pytest.mark.parametrize("agent_is_dead", [False, True])
def test_disabling_a_node_requeues_its_job_at_once(cluster, agent_is_dead):
    job_id = cluster.submit_sh("echo $$ ready; [ $LATTICE_ATTEMPT = 2 ] || exec sleep 1000")
    first_run = cluster.wait_for_output(job_id, "ready").split()[0]
    if agent_is_dead:
        cluster.kill("n1")
        cluster.wait_for_node("n1", connected=False)
    cluster.run("node", "disable", "n1")
    assert cluster.finish(job_id).items() >= {"nodes": ["n2"], "attempt": 2}.items()
    assert "Degraded" not in (cluster.dir / "server-1.log").read_text()
    assert is_alive(first_run) == agent_is_dead
    assert cluster.up().node("n1")["state"] == "Down"
    cluster.run("node", "enable", "n1")
    assert cluster.placed("--nodelist=n1") == ["n1"]


def test_only_an_idle_node_is_removed_and_its_agent_exits(cluster):
    job_id = cluster.submit_sh(until_exists("go"))
    cluster.wait_for(job_id, state="Running")
    assert "busy" in cluster.refused("node", "remove", "n[1-2]")
    stranded = cluster.submit_sh("true", "--nodes=2")
    cluster.run("node", "remove", "n2")
    assert [node["id"] for node in cluster.json("nodes")] == ["n1"]
    assert cluster.job(stranded)["reason"] == "never_fits"
    cluster.kill("n2", signal_number=0)
    cluster.write("go", "")
    assert cluster.up().finish(stranded)["state"] == "Completed"


def test_placement_follows_names_features_and_groups(four):
    assert four.placed("--nodelist=n[2,4]") == ["n2", "n4"]
    assert four.placed("--exclude=n[1-2,4]") == ["n3"]
    four.run("node", "set", "n1", "n3", "--group", "a", "--features", "nvme,ib")
    four.run("node", "set", "n[2,4]", "--group", "b")
    four.run("node", "set", "n4", "--gpu-type", "h100", "--memory", "1T")
    four.kill("server-1", "n4")
    four.up()
    assert four.placed("--nodes=2") in (["n1", "n3"], ["n2", "n4"])
    assert four.placed("--nodes=1-4", "--constraint=nvme&ib") == ["n1", "n3"]
    assert four.placed("--gres=gpu:h100:4") == four.placed("--mem=900G") == ["n4"]
    four.run("node", "set", "n4", "--reset")
    four.refused("submit", "--gres=gpu:h100:4", "--", "true")


def test_easy_backfills_a_short_job_and_not_a_long_one(cluster):
    cluster.admin("vcluster update default --scheduler easy")
    running = cluster.submit_sh(until_exists("go"), "--walltime=1h")
    started = cluster.wait_for(running, state="Running")["start_time_ms"]
    large = cluster.submit_sh("true", "--nodes=2", "--walltime=1h")
    long = cluster.submit_sh("true", "--walltime=2h")
    cluster.submit_sh("true", "--walltime=10m", "--wait")
    cluster.wait_for(long, state="Pending", reason="priority")
    assert cluster.job(large)["reason"] == "resources"
    assert abs(cluster.job(large)["expected_start_time_ms"] - started - 3600_000) < 60_000
    cluster.write("go", "")
    assert cluster.finish(long)["start_time_ms"] >= cluster.job(large)["end_time_ms"]


def test_a_long_job_is_backfilled_if_its_users_last_jobs_were_short(cluster):
    cluster.occupy("--walltime=1h")
    cluster.queue("--nodes=2", "--walltime=1h")
    long = cluster.submit_sh("true", "--walltime=2h")
    assert cluster.why(long, "priority")["predicted_run_seconds"] == 7200
    for _ in range(2):
        cluster.placed("--walltime=10m")
    assert cluster.placed("--walltime=2h") == ["n2"]


def test_nice_and_priority_order_the_queue(one):
    jobs = {"nice": ["--nice=1000"], "plain": [], "urgent": ["--priority=9"]}
    assert one.order_of(jobs) == ["urgent", "plain", "nice"]


def test_a_job_waits_for_its_release_and_its_begin_time(cluster):
    held = cluster.submit_sh("true", "--hold")
    distant = cluster.submit_sh("true", "--begin=now+1hour")
    job = cluster.finish(cluster.submit_sh("true", "--begin=now+2"))
    assert job["start_time_ms"] >= job["spec"]["lifecycle"]["begin_time_ms"] > 0
    assert [job["reason"] for job in cluster.json("status", held, distant)] == [
        "held",
        "begin_time",
    ]
    cluster.run("release", held)
    cluster.run("wait", held)
    assert "already ended" in cluster.refused("cancel", held, distant)
    assert cluster.job(distant).items() >= {"state": "Cancelled", "exit_code": None}.items()


def test_a_tenants_quota_refuses_what_cannot_fit_and_queues_the_rest(four):
    four.run("admin", "tenant", "create", "physics", "--max-nodes", 2)
    assert "quota" in four.refused("submit", "-t", "physics", "--nodes=3", "--", "true")
    first = four.submit_sh(until_exists("go"), "--account=physics", "--nodes=2")
    second = four.submit_sh("true", env={"LATTICE_TENANT": "physics"})
    four.wait_for(first, state="Running", tenant="physics")
    assert four.job(second)["reason"] == "quota"
    assert len(four.placed("--nodes=2")) == 2
    assert "still has 2" in four.refused("admin", "tenant", "delete", "physics")
    four.run("admin", "tenant", "update", "physics", "--max-nodes", 3)
    four.run("wait", second)


def test_the_limits_on_live_and_finished_jobs_hold(new_cluster):
    limits = {"limits.live_allocations": 2, "limits.finished_allocations": 1}
    cluster = new_cluster.up("--nodes", 1, settings=limits)
    ids = [cluster.submit_sh("true", "--hold") for _ in range(2)]
    assert "limit of 2" in cluster.refused("submit", "--", "true")
    cluster.run("cancel", *ids)
    assert [job["state"] for job in cluster.json("status", *ids)] == ["Cancelled"] * 2
    assert cluster.submit_sh("true") == 3


def test_memory_for_each_cpu_spreads_tasks_over_nodes(four):
    four.run("node", "set", "n[1-4]", "--memory", "24G")
    assert len(four.placed("--ntasks=4", "--mem-per-cpu=10G")) == 2


def test_test_only_asks_the_server_and_submits_nothing(four):
    assert "would be accepted" in four.run("submit", "--test-only", "-N4", "--", "true")
    assert "the cluster has 4" in four.refused("submit", "--test-only", "-N5", "--", "true")
    assert four.json("status", "--all") == []


def test_a_short_request_cannot_make_the_server_keep_much(cluster):
    assert "names 200000 nodes" in cluster.refused("submit", "-x", "x[1-200000]", "--", "true")
    job_id = cluster.submit_sh(
        "true",
        "--hold",
        "--exclude=x[1-9000],n1",
        "--name",
        "x" * 1000,
        "--output-file",
        "%x" * 1900,
    )
    job = cluster.job(job_id)
    assert job["spec"]["resources"]["constraints"]["exclude"] == "n1"
    assert len(job["output"]) < 6000


def test_scripts_count_against_a_limit_once_each(new_cluster):
    cluster = new_cluster.up("--nodes", 1, settings={"limits.stored": "1M"})
    scripts = [cluster.write(name, f"#!/bin/sh\n#{name * 400_000}\n") for name in "abc"]
    ids = [cluster.submit("--hold", script) for script in scripts[:1] * 5 + scripts[1:2]]
    assert "limits.stored" in cluster.refused("submit", scripts[2])
    cluster.run("cancel", ids[-1])
    cluster.submit("--wait", scripts[2])


WARNED = "trap 'echo warned' USR1; echo ready; while :; do sleep 0.02; done"


def test_a_running_jobs_limit_is_shortened_also_while_its_agent_is_away(cluster):
    ids = [cluster.submit_sh(WARNED, "--walltime=1h", f"--nodelist=n{n}") for n in (1, 2)]
    for job_id in ids:
        cluster.wait_for_output(job_id, "ready")
    cluster.kill("n2")
    for job_id in ids:
        cluster.run("update", job_id, "--walltime=1s")
    cluster.up()
    for job_id in ids:
        assert (
            cluster.finish(job_id).items()
            >= {"state": "Failed", "reason": "walltime_exceeded"}.items()
        )
        assert "time limit" in cluster.run("logs", job_id)


def test_a_longer_limit_is_kept_and_warned_of_afresh(cluster):
    job_id = cluster.submit_sh(WARNED, "--walltime=1h", "--signal=B:USR1@3600", "--nodelist=n1")
    cluster.wait_for_output(job_id, "warned")
    extended = cluster.occupy("--walltime=3s")
    cluster.run("update", extended, "--walltime=1h")
    # The second warning then comes after the other job's first limit.
    elapsed = time.time() - cluster.job(job_id)["start_time_ms"] / 1000
    cluster.run("update", job_id, f"--walltime={math.ceil(elapsed) + 3603}s")
    cluster.wait_for_output(job_id, "warned\nwarned")

    cluster.kill("n1")
    cluster.up().run("update", job_id, "--walltime=1s")
    assert cluster.finish(job_id)["reason"] == "walltime_exceeded"
    assert cluster.run("logs", job_id).count("warned") == 2
    cluster.run("cancel", extended)
    job = cluster.finish(extended)
    assert job["state"] == "Cancelled" and job["spec"]["lifecycle"]["walltime_seconds"] == 3600


def test_an_owner_may_only_ask_for_less(cluster):
    owner = cluster.with_token(cluster.run("token"))
    running = owner.occupy("--walltime=1h", "--priority=4")
    owner.refused("update", running, "--walltime=2h")
    owner.refused("update", running, "--priority=5")
    owner.run("update", running, "--walltime=30m", "--priority=3")
    cluster.with_token(cluster.run("token", "--role=operator")).run(
        "update", running, "--priority=8"
    )
    lifecycle = owner.job(running)["spec"]["lifecycle"]
    assert (lifecycle["walltime_seconds"], lifecycle["preemption_class"]) == (1800, 8)

    waiting = owner.queue("--walltime=1h", "--hold")
    owner.run("update", waiting, "--walltime=2h")
    cluster.admin("vcluster update default --max-walltime 3h")
    owner.refused("update", waiting, "--walltime=4h")
    assert owner.job(waiting)["spec"]["lifecycle"]["walltime_seconds"] == 7200
