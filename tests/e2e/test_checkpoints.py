"""Checkpoints on request and by the broker, urgent drains, and reruns from a checkpoint."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path

from compat import Slurm
from harness import until_exists, wait_until

# It counts its checkpoints, so the count that it starts at names the one that it resumed from.
COUNTS = """
n=$(cat "$LATTICE_CHECKPOINT_DIR/count" 2>/dev/null || echo 0)
save() {
    while [ -e slow ]; do sleep 0.02; done
    n=$((n + 1)); echo $n >"$LATTICE_CHECKPOINT_DIR/count"; touch "$LATTICE_CHECKPOINT_DONE"
}
trap save USR1
echo starts at $n
"""


def counter(cluster, *words, strategy="manual"):
    options = [f"--checkpoint={strategy}", f"--checkpoint-dir={cluster.work}/saved", *words]
    return cluster.submit_sh(COUNTS + until_exists("end"), *options)


def starts(cluster, job, times=1):
    def found():
        counts = [int(n) for n in re.findall(r"starts at (\d+)", cluster.run("logs", job))]
        return len(counts) >= times and counts

    return wait_until(found)


def save(cluster, job):
    (made,) = cluster.json("checkpoint", job, "--wait")
    return made


def listed(cluster, job):
    return cluster.json("checkpoints", job)["checkpoints"]


def impact(cluster, *words):
    return {job["id"]: job for job in cluster.json("trust", "impact", *words)["allocations"]}


def moment_after(checkpoint):
    """For --since, which takes whole seconds."""
    second = checkpoint["end_time_ms"] // 1000 + 1
    wait_until(lambda: time.time() > second)
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def test_checkpoints_come_on_request_before_an_urgent_drain_and_from_the_broker(cluster):
    job = counter(cluster)
    starts(cluster, job)
    assert "made checkpoint 1" in cluster.run("checkpoint", job, "--wait")
    assert "it is manual" in cluster.run("checkpoints", job)

    (node,) = cluster.job(job)["nodes"]
    plain = cluster.occupy()
    assert "makes no checkpoints" in cluster.refused("checkpoint", plain)
    code, refusal = cluster.rest("POST", f"/v1/nodes/{node}/disable", {"urgent": True})
    assert code == 400 and "only a drain" in str(refusal)
    cluster.write("slow", "")
    assert cluster.attempt("checkpoint", job, "--timeout=1ms").returncode == 124
    cluster.run("node", "drain", "n[1-2]", "--urgent")
    assert "Checkpointing" in cluster.run("status")
    assert Slurm(cluster)(f"squeue -h -j {job} -o %T").strip() == "RUNNING"
    (cluster.work / "slow").unlink()
    for each in (job, plain):
        wait_until(lambda each=each: cluster.job(each)["state"] in ("Pending", "Suspended"))
    assert "not running" in cluster.refused("checkpoint", job)
    cluster.run("cancel", plain)
    cluster.run("node", "undrain", "n[1-2]")
    assert starts(cluster, job, 2) == [0, 2]
    cluster.run("cancel", job)
    cluster.finish(job)
    assert "already ended" in cluster.refused("checkpoint", job)
    assert [each["reason"] for each in listed(cluster, job)] == ["requested", "drain"]

    array = counter(cluster, "--array=4-6", strategy="auto")
    for index in (4, 5):
        starts(cluster, f"{array}_{index}")
    assert len(cluster.json("checkpoint", array, "--wait")) == 2
    code, reply = cluster.rest("GET", f"/v1/allocations/{array}_5/checkpoints/next")
    assert code == 200 and reply["reason"] == "periodic" and reply["measured"]
    assert "failures a day" in cluster.run("checkpoints", f"{array}_5")
    cluster.admin("config set checkpoint.evaluation_interval=20ms checkpoint.longest_interval=50ms")
    made = wait_until(lambda: len(made := listed(cluster, f"{array}_5")) > 4 and made)
    assert {each["reason"] for each in made[1:]} == {"periodic"}
    assert 0 < sum(each["kept"] for each in made) <= 3


def test_a_new_leader_asks_when_a_node_gets_a_warning(new_cluster):
    fleet = new_cluster.up("--nodes", 1, "--servers", 3)
    fleet.hand_lead_to(1)
    job = counter(fleet, strategy="auto")
    starts(fleet, job)
    fleet.hand_lead_to(2)
    fleet.run("health", "report", "--node=n1", "--check=heat", "--warning")
    assert [each["reason"] for each in wait_until(lambda: listed(fleet, job))] == ["risk"]


def test_recall_reruns_a_job_from_its_last_unexposed_checkpoint(new_cluster):
    fleet = new_cluster.up("--nodes", 2, "--gpus", 1)
    fleet.admin("config set checkpoint.keep=9")
    fleet.run("node", "drain", "n2")
    job = counter(fleet, "--gpus-per-node=1")
    starts(fleet, job)
    save(fleet, job)
    sound = save(fleet, job)
    onset = moment_after(sound)
    exposed = save(fleet, job)

    # It carries what n1's GPU computed to another, and so does a job that resumes from it.
    fleet.run("node", "undrain", "n2")
    fleet.run("node", "drain", "n1", "--urgent")
    assert starts(fleet, job, 2) == [0, 4]
    heir = counter(fleet, "--gpus-per-node=1", f"--resume-from={exposed['path']}")
    clean = counter(fleet, "--hold", f"--resume-from={sound['path']}")
    fleet.write("end", "")
    fleet.run("wait", job, heir)

    fleet.run("trust", "quarantine", "n1:0", "--since", onset)
    touched = impact(fleet, "n1:0")
    assert set(touched) == {job, heir} and not fleet.job(clean)["recall"]
    assert touched[job]["checkpoint"]["path"] == sound["path"]
    assert f"checkpoint 2, {sound['path']}" in fleet.run("trust", "impact", "n1:0")
    assert [each["exposed"] for each in listed(fleet, job)] == [False, False, True, True]
    for each in impact(fleet, "n1:0", "--requeue").values():
        assert starts(fleet, each["rerun_as"]) == [2]


def test_a_job_on_a_gpu_that_lies_resumes_from_before_the_fault(new_cluster):
    fleet = new_cluster.up("--nodes", 2, "--gpus", 1)
    fleet.admin("config set probes.simulated_period=100ms")
    fleet.run("node", "drain", "n2")
    job = counter(fleet, "--gpus-per-node=1", strategy="auto")
    starts(fleet, job)
    fleet.run("node", "undrain", "n2")
    save(fleet, job)
    fleet.run("cluster", "fault", "--dir", fleet.dir, "--gpu", "n1:0")
    resumed = starts(fleet, job, 2)[1]
    since_ms = fleet.json("trust", "impact", "n1:0")["since_time_ms"]
    made = [each for each in listed(fleet, job) if each["attempt"] == 1]
    assert [each["exposed"] for each in made] == [each["end_time_ms"] >= since_ms for each in made]
    assert resumed == sum(not each["exposed"] for each in made)
    assert impact(fleet, "n1:0", "--requeue")[job]["outcome"] == "not_needed"


def test_each_task_reruns_from_its_own_which_then_does_not_expire(new_cluster):
    fleet = new_cluster.up("--nodes", 1, "--gpus", 1)
    fleet.admin("config set checkpoint.retention=1ms")
    array = counter(fleet, "--gpus-per-node=1", "--array=0-1")
    starts(fleet, f"{array}_0")
    sound = save(fleet, array)
    onset = moment_after(sound)
    save(fleet, array)
    fleet.run("node", "drain", "n1")
    (touched,) = impact(fleet, "n1:0", "--since", onset, "--requeue").values()
    rerun = touched["rerun_as"]
    fleet.finish(f"{array}_0")
    assert [each["kept"] for each in listed(fleet, array)] == [True, True]
    fleet.write("end", "")
    fleet.run("node", "undrain", "n1")
    assert starts(fleet, rerun) == [1]
    fleet.run("wait", array + 1, rerun)

    wait_until(lambda: not Path(sound["path"]).exists())
    assert "checkpoint 1 has expired" in fleet.run("trust", "impact", "n1:0", "--since", onset)
