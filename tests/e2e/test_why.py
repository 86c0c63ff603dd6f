"""`lattice why`, `lattice update`, and the history as a trace."""

import csv
import json
import re

import pytest
import yaml
from harness import as_user, needs_root


def test_why_names_the_holder_the_start_and_the_score(cluster):
    holder = cluster.submit_sh(
        "exec sleep 1000", "--nodes=2", "-J", "big", "--time=60", "--no-preempt"
    )
    started_ms = cluster.wait_for(holder, state="Running")["start_time_ms"]
    waiter = cluster.submit_sh("true", "--priority=3", "--walltime=10m", "--name=small")
    cluster.wait_for(waiter, reason="resources")

    why = cluster.json("why", waiter)
    assert [(each["id"], each["name"], each["nodes"]) for each in why["holders"]] == [
        (holder, "big", 2)
    ]
    assert why["expected_start_time_ms"] - started_ms == pytest.approx(3600_000, abs=60_000)
    assert sum(factor["share"] for factor in why["factors"]) == pytest.approx(why["score"])
    assert {each["name"]: each["value"] for each in why["factors"]}["priority"] == 0.3
    assert (
        yaml.safe_load(cluster.run("why", waiter, "-o", "yaml"))["factors"][0] == why["factors"][0]
    )

    text = cluster.run("why", waiter)
    assert text.startswith(f"Job {waiter} (small) is Pending (resources)\n  {why['message']}\n")
    assert re.search(rf"It waits for:\n.*\n  {holder} +big .* Running +2 .*\(in \d", text)
    assert re.search(r"Expected start: .*\(in \d", text)
    assert re.search(r"\n  priority +\d\.\d{3} +0\.300 +\d\.\d{3} █", text)
    assert all(f"\n  - {each['text']}\n" in text for each in why["advice"])
    assert cluster.run("why", holder) == f"Job {holder} (big) is Running\n  on n[1-2]\n"


def test_update_shortens_and_lengthens_a_running_job(cluster):
    job_id = cluster.submit_sh("exec sleep 1000", "--walltime=1h")
    cluster.wait_for(job_id, state="Running")
    lifecycle = cluster.json("update", job_id, "--walltime=1-12")["spec"]["lifecycle"]
    assert lifecycle["walltime_seconds"] == 36 * 3600
    assert cluster.run("update", job_id, "--walltime=1s") == f"Updated job {job_id}\n"
    assert cluster.finish(job_id)["state"] == "Failed"
    assert "ended" in cluster.refused("update", job_id, "--walltime=1h")
    assert "give --walltime" in cluster.refused("update", job_id)
    assert "not a time limit" in cluster.refused("update", job_id, "--walltime=soon")


def test_a_suspended_job_is_live_to_every_command(one):
    victim = one.submit_sh("echo run $LATTICE_ATTEMPT; [ $LATTICE_ATTEMPT = 2 ] || exec sleep 1000")
    one.wait_for_output(victim, "run 1")
    with one.start("lattice", "logs", "--follow", victim) as follower:
        urgent = one.occupy("--priority=9")
        assert [job["id"] for job in one.json("status", "--state=suspended")] == [victim]
        assert one.run("why", victim).startswith(f"Job {victim} (sh) is Suspended")
        assert one.attempt("wait", victim, "--timeout=100ms").returncode == 124
        one.run("cancel", urgent)
        lines = follower.communicate()[0].splitlines()
    assert (lines[0], lines[-1]) == ("run 1", "run 2")

    victim = one.occupy()
    one.occupy("--priority=9")
    one.run("cancel", "--all-mine")
    assert one.finish(victim).items() >= {"state": "Cancelled", "attempt": 1}.items()


def test_update_reorders_the_queue(one):
    jobs = {name: [] for name in "abc"}
    assert one.order_of(jobs, lambda: one.run("update", 1, "--nice=10000")) == ["b", "c", "a"]


@needs_root
def test_an_owner_may_only_give_way(cluster):
    owner = cluster.on_socket(**as_user("nobody"))
    job_id = owner.submit_sh("exec sleep 1000", "--priority=3", "--walltime=1h")
    owner.wait_for(job_id, state="Running")
    for change in ("--priority=4", "--walltime=2h", "--walltime=unlimited", "--nice=-1"):
        owner.refused("update", job_id, change)
    changed = owner.json("update", job_id, "--priority=0", "--walltime=30m", "--nice=5")
    wanted = {"preemption_class": 0, "walltime_seconds": 1800, "nice": 5}
    assert changed["spec"]["lifecycle"].items() >= wanted.items()
    assert (
        cluster.json("update", job_id, "--priority=9")["spec"]["lifecycle"]["preemption_class"] == 9
    )


def test_the_vcluster_comes_from_the_option_the_variable_or_the_file(cluster):
    for name in ("a", "b"):
        cluster.run("admin", "vcluster", "create", name, f"--intents=like-{name}")
    config = ["--config", cluster.write("client.yaml", "default_vcluster: a\n")]
    variable = {"LATTICE_VCLUSTER": "b"}
    ids = [
        cluster.submit_sh("true", "--hold", *config),
        cluster.submit_sh("true", "--hold", *config, env=variable),
        cluster.submit_sh("true", "--hold", "-p", "a", env=variable),
        cluster.submit_sh("true", "--hold", "--intent=like-a", env=variable),
        cluster.submit_sh("true", "--hold", "--priority=high"),
    ]
    jobs = cluster.json("status")
    assert [job["vcluster"] for job in jobs] == ["a", "b", "a", "a", "default"]
    assert jobs[-1]["spec"]["lifecycle"]["preemption_class"] == 7
    assert [job["id"] for job in cluster.json("status", "--vcluster=b")] == [ids[1]]


def test_the_history_is_a_trace_that_rm_replay_replays(new_cluster, build_dir):
    cluster = new_cluster.up("--nodes", 2, "--gpus", 4)
    wide = cluster.submit_sh("exit 3", "-N2", "--gpus-per-node=4", "--walltime=1h", "--priority=4")
    cluster.run("cancel", cluster.submit_sh("true", "--hold"))
    array = cluster.submit_sh("true", "--array=1-2", "--wait")
    job = cluster.finish(wide)

    text = cluster.run("history", "--trace")
    first, second, submit, *events = map(json.loads, text.splitlines())
    assert " ".join(first) == "type name cpus memory_bytes gpu_count gpu_type group features"
    assert {first["name"], second["name"]} == {"n1", "n2"} and first["gpu_count"] == 4
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", submit["ts"])
    assert submit["alloc"] == {
        **{"id": wide, "nodes": 2, "gpus": 4, "cpus": 1, "memory_bytes": 0, "gpu_type": ""},
        **{"walltime": "3600s", "tenant": "default", "user": job["user"]},
        **{"vcluster": "default", "priority": 4, "shared": False},
    }
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    ends = {event["alloc_id"]: event for event in events if event["type"] == "complete"}
    assert {key: end["exit"] for key, end in ends.items()} == {wide: 3, array: 0, array + 1: 0}
    assert ends[wide]["duration"] == f"{job['end_time_ms'] - job['start_time_ms']}ms"

    words = ["--trace", cluster.write("trace.jsonl", text), "--policy=lattice", "--output=out"]
    replay = cluster.execute(build_dir / "daemons/replay/rm-replay", *words)
    assert replay.returncode == 0, replay.stderr
    rows = csv.DictReader(cluster.read("out/jobs.csv").splitlines())
    assert {int(row["id"]): int(row["nodes"]) for row in rows} == {wide: 2, array: 1, array + 1: 1}
