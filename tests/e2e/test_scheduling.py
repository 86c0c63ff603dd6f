"""Queues, constraints, tenants and holds on a real cluster."""

import pytest
from harness import is_alive, until_exists


@pytest.fixture
def four(new_cluster):
    return new_cluster.up("--nodes", 4, "--gpus", 4)


def placed(cluster, *words):
    return cluster.finish(cluster.submit_sh("true", *words))["nodes"]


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
    assert placed(cluster, "--nodelist=n1") == ["n1"]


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
    assert placed(four, "--nodelist=n[2,4]") == ["n2", "n4"]
    assert placed(four, "--exclude=n[1-2,4]") == ["n3"]
    four.run("node", "set", "n1", "n3", "--group", "a", "--features", "nvme,ib")
    four.run("node", "set", "n[2,4]", "--group", "b")
    four.run("node", "set", "n4", "--gpu-type", "h100", "--memory", "1T")
    four.kill("server-1", "n4")
    four.up()
    assert placed(four, "--nodes=2") in (["n1", "n3"], ["n2", "n4"])
    assert placed(four, "--nodes=1-4", "--constraint=nvme&ib") == ["n1", "n3"]
    assert placed(four, "--gres=gpu:h100:4") == placed(four, "--mem=900G") == ["n4"]
    four.run("node", "set", "n4", "--reset")
    four.refused("submit", "--gres=gpu:h100:4", "--", "true")


def test_a_short_job_is_backfilled_and_a_long_one_is_not(cluster):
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


def test_nice_and_priority_order_the_queue(new_cluster):
    cluster = new_cluster.up("--nodes", 1)
    cluster.run("node", "drain", "n1")
    options = {"nice": "--nice=1000", "plain": "--nice=0", "urgent": "--priority=9"}
    ids = [cluster.submit_sh(f"echo {name} >>order", option) for name, option in options.items()]
    cluster.run("node", "undrain", "n1")
    cluster.run("wait", *ids)
    assert cluster.read("order").split() == ["urgent", "plain", "nice"]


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
    assert len(placed(four, "--nodes=2")) == 2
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
    assert len(placed(four, "--ntasks=4", "--mem-per-cpu=10G")) == 2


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
