"""Which jobs a bad GPU touched, their reruns, and receipts."""

import base64
import json
import shutil
import sqlite3
from datetime import datetime, timedelta

import pytest
from harness import as_user, needs_root, until_exists, wait_until
from quorum import leader_of
from restarts import restart, restart_settings

CLEAN = "no evidence of corruption"
EVIDENCE = "evidence of possible corruption"


def start(new_cluster, *words):
    """Its state forgets each job when the next one ends."""
    cluster = new_cluster.up("--nodes", 2, "--gpus", 1, *words, settings=restart_settings(True))
    cluster.admin("config set", "probes.simulated_period=200ms")
    return cluster


@pytest.fixture
def fleet(new_cluster):
    return start(new_cluster)


def on(cluster, node, command, *words):
    """The other node is drained meanwhile, since a rerun would keep a --nodelist."""
    other = {"n1": "n2", "n2": "n1"}[node]
    cluster.run("node", "drain", other)
    job = cluster.submit_sh(command, "--gpus-per-node=1", *words)
    wait_until(lambda: has_started(cluster, job))
    cluster.run("node", "undrain", other)
    return job


def has_started(cluster, job):
    jobs = cluster.job(job)
    return all(each["attempt"] for each in (jobs if isinstance(jobs, list) else [jobs]))


def done_on(cluster, node, command="true", *words):
    job = on(cluster, node, command, *words)
    cluster.run("wait", job)
    return job


def impact(shell, *words, gpu="n1:0"):
    return {job["id"]: job for job in shell.json("trust", "impact", gpu, *words)["allocations"]}


def marked(shell):
    return {job["id"] for job in shell.json("status", "--all") if job["recall"]}


def outcomes(jobs):
    return {id: job["outcome"] for id, job in jobs.items()}


def verify(cluster, text, *words):
    name = cluster.write("receipt.json", text)
    return cluster.attempt("receipt", "verify", name, "--key", cluster.dir / "ledger.pub", *words)


def claim_of(cluster, job):
    result = verify(cluster, cluster.run("receipt", job), "-o", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["claim"]


def test_a_quarantine_marks_the_jobs_on_the_gpu_and_all_that_rests_on_them(fleet):
    assert fleet.json("trust", "impact", "n1:0")["reason"] == "there is no sign of a fault"
    ran = done_on(fleet, "n1", "lattice submit --parsable --hold -- true >child")
    child = int(fleet.read("child"))
    clean = done_on(fleet, "n2")
    dependent = done_on(fleet, "n2", "true", f"--depends-on={ran}")
    waiting = fleet.submit_sh("true", "--hold", f"--depends-on={dependent},{clean}")
    assert set(impact(fleet, "--since", "1h")) == {ran, child, dependent, waiting}
    assert not marked(fleet)

    fleet.run("trust", "quarantine", "n1:0")
    assert marked(fleet) == {ran, child, dependent, waiting}
    touches = {id: (job["touch"], job["via"]) for id, job in impact(fleet).items()}
    assert touches == {
        ran: ("ran", 0),
        child: ("submitted", ran),
        dependent: ("depends", ran),
        waiting: ("depends", dependent),
    }
    assert "no probe has seen a fault" in fleet.run("trust", "impact", "n1:0")
    assert fleet.run("status", "--all").count("recalled") == 4
    assert "ran on GPU n1:0" in fleet.run("status", ran)
    assert fleet.rest("GET", f"/v1/allocations/{dependent}")[1]["recall"]["via"] == ran
    page = fleet.rest("GET", f"/v1/gpus/n1:0/impact?page_size=1&page_token={child}")[1]
    assert [job["id"] for job in page["allocations"]] == [dependent] and page["next_page_token"]

    fleet.run("trust", "reinstate", "n1:0")
    done_on(fleet, "n1")
    late = done_on(fleet, "n2", "true", f"--depends-on={ran}")
    restart(fleet, from_snapshot=True)
    assert marked(fleet) == set(impact(fleet)) == {ran, child, dependent, waiting, late}
    fleet.refused("trust", "impact", "n9:0")


def test_a_lying_gpu_recalls_its_jobs_under_any_leader_and_after_it_has_left(new_cluster):
    cluster = start(new_cluster, "--servers", 3)
    moved = on(cluster, "n1", until_exists("go"))
    cluster.run("cluster", "fault", "--dir", cluster.dir, "--gpu", "n1:0", "--probe", "fma")
    assert cluster.wait_for(moved, attempt=2)["recall"]["gpu"] == "n1:0"
    found = cluster.json("trust", "impact", "n1:0")
    assert "the fma probe" in found["reason"]
    assert "attempt 1 of 2" in found["allocations"][0]["message"]

    cluster.kill(f"server-{leader_of(cluster)}")
    assert marked(cluster) == {moved}
    cluster.write("go", "")
    cluster.run("wait", moved)
    assert claim_of(cluster, moved) == EVIDENCE
    cluster.kill("n1")
    cluster.run("node", "disable", "n1")
    cluster.run("node", "remove", "n1")
    assert outcomes(impact(cluster, "--requeue", gpu=found["uuid"])) == {moved: "not_needed"}


def lie_unnoticed(cluster):
    """Only the probes around a job will find it."""
    cluster.admin("config set", "probes.simulated_period=1h")
    wait_until(lambda: len(cluster.json("trust", "show", "n1:0")["probes"]) >= 7)
    cluster.run("cluster", "fault", "--dir", cluster.dir, "--gpu", "n1:0", "--probe", "fma")


def test_a_job_that_a_quarantine_forestalls_is_moved_and_not_recalled(fleet):
    lie_unnoticed(fleet)
    job = on(fleet, "n1", "echo ran >>log", "--no-requeue")
    dependent = fleet.submit_sh("true", f"--depends-on={job}")
    assert fleet.finish(job).items() >= {"state": "Completed", "attempt": 2}.items()
    fleet.run("wait", dependent)
    assert fleet.read("log") == "ran\n"
    assert not marked(fleet) and not impact(fleet)
    assert claim_of(fleet, job) == CLEAN
    assert "before its script started" in fleet.json("receipt", job)["gaps"][0]


def test_the_jobs_of_an_earlier_quarantine_are_still_listed_and_rerun(fleet):
    first = done_on(fleet, "n1")
    fleet.run("trust", "quarantine", "n1:0")
    fleet.run("trust", "reinstate", "n1:0")
    since = datetime.now().replace(microsecond=0) + timedelta(seconds=1)
    wait_until(lambda: datetime.now() >= since)
    second = done_on(fleet, "n1")
    fleet.run("trust", "quarantine", "n1:0", "--since", since.isoformat())
    restart(fleet, from_snapshot=True)
    assert set(impact(fleet)) == marked(fleet) == {first, second}
    assert "1 earlier quarantine" in fleet.run("trust", "impact", "n1:0")
    assert outcomes(impact(fleet, "--requeue")) == {first: "requeued", second: "requeued"}


def test_a_mismatch_on_a_gpu_that_is_not_held_shows_in_the_jobs_status(fleet):
    fleet.admin("config set", "trust.require_approval=true")
    job = on(fleet, "n1", f"echo ready; {until_exists('go')}")
    fleet.wait_for_output(job, "ready")
    lie_unnoticed(fleet)
    fleet.write("go", "")
    ended = fleet.finish(job)
    assert ended["state"] == "Completed" and ended["probe_mismatches"] and not ended["recall"]
    assert not fleet.job(done_on(fleet, "n2"))["probe_mismatches"]
    assert fleet.run("status", "--all").count("probe_mismatch") == 1
    assert "probe mismatches" in fleet.run("status", job).lower()


def test_a_requeue_reruns_a_chain_in_order_and_once(fleet):
    first = done_on(fleet, "n1", 'echo "$WORD" >>log', "--env=WORD=first")
    second = on(fleet, "n2", f"{until_exists('go')}; echo second >>log", f"--depends-on={first}")
    script = fleet.write("third.sh", "#!/bin/sh\necho third >>log\n")
    third = fleet.submit(f"--depends-on={second}", script)
    fleet.run("trust", "quarantine", "n1:0")

    reruns = impact(fleet, "--requeue")
    assert outcomes(reruns) == dict.fromkeys((first, second, third), "requeued")
    assert "to be rerun" in fleet.wait_for(second, state="Cancelled")["message"]
    fleet.write("go", "")
    fleet.run("wait", reruns[third]["rerun_as"])
    assert fleet.read("log").split() == ["first", "first", "second", "third"]
    assert fleet.job(reruns[first]["rerun_as"])["rerun_of"] == first
    assert fleet.job(first)["recall"]["rerun_as"] == reruns[first]["rerun_as"]
    assert marked(fleet) == {first, second, third}

    code, again = fleet.rest("POST", "/v1/gpus/n1:0/impact/requeue")
    assert code == 200 and {job["outcome"] for job in again["allocations"]} == {"already_requeued"}
    assert fleet.run("trust", "impact", "n1:0", "--requeue").count("requeued before") == 3
    (record,) = fleet.json("audit", "query", "--action", "RequeueImpact")
    assert f"{first} as {reruns[first]['rerun_as']}" in record["detail"]


def test_tasks_keep_their_indices_and_a_lost_script_is_named(fleet):
    lost = done_on(fleet, "n1", "true", "--env=LOST=forever")
    array = done_on(fleet, "n1", "echo $SLURM_ARRAY_TASK_ID >>log", "--array=3,5%1")
    assert claim_of(fleet, f"{array}_5") == CLEAN
    with sqlite3.connect(fleet.dir / "server-1/blobs.db") as blobs:
        blobs.execute("DELETE FROM blobs WHERE instr(data, CAST('LOST=forever' AS BLOB))")
    blobs.close()
    fleet.run("trust", "quarantine", "n1:0")

    reruns = impact(fleet, "--requeue")
    assert outcomes(reruns) == {lost: "blocked", array: "requeued", array + 1: "requeued"}
    assert "no longer kept" in reruns[lost]["note"]
    fleet.run("wait", reruns[array]["rerun_as"])
    assert fleet.read("log").split() == ["3", "5", "3", "5"]


def test_a_session_is_recalled_but_not_rerun(fleet):
    fleet.run("launch", "--nodes=2", "--", "true")
    fleet.run("wait", 1)
    fleet.run("trust", "quarantine", "n1:0")
    result = fleet.attempt("trust", "impact", "n1:0", "--requeue")
    assert "it is a session" in result.stdout + result.stderr
    assert not fleet.job(1)["recall"]["rerun_as"]


def test_a_dags_steps_are_recalled_and_rerun_with_their_conditions(fleet):
    steps = [
        {"name": "train", "entrypoint": "test -e mended", "resources": {"nodes": 2}},
        {"name": "report", "entrypoint": "true", "depends_on": [{"train": "success"}]},
    ]
    name = fleet.write("dag.json", json.dumps({"name": "d", "allocations": steps}))
    dag = fleet.json("dag", "submit", name)["id"]
    assert fleet.finish(dag + 2)["reason"] == "dependency_failed"
    fleet.run("trust", "quarantine", "n1:0")
    fleet.write("mended", "")
    reruns = impact(fleet, "--requeue")
    assert outcomes(reruns) == {dag + 1: "requeued", dag + 2: "requeued"}
    fleet.run("trust", "reinstate", "n1:0")
    fleet.run("wait", reruns[dag + 2]["rerun_as"])


@needs_root
def test_users_see_and_rerun_their_own_and_an_operator_reruns_as_the_owner(fleet):
    user = fleet.on_socket(**as_user("nobody"))
    theirs = user.submit_sh("id -un", "--nodes=2")
    ours = fleet.submit_sh("true", "--nodes=2")
    fleet.run("wait", theirs, ours)
    fleet.run("trust", "quarantine", "n1:0")
    assert set(impact(user)) == marked(user) == {theirs}
    user.refused("receipt", ours)
    reruns = impact(user, "--requeue")
    assert outcomes(reruns) == {theirs: "requeued"}
    assert not fleet.job(ours)["recall"]["rerun_as"]

    fleet.run("trust", "reinstate", "n1:0")
    user.run("wait", reruns[theirs]["rerun_as"])
    fleet.run("trust", "quarantine", "n2:0")
    again = impact(fleet, "--requeue", gpu="n2:0")[reruns[theirs]["rerun_as"]]["rerun_as"]
    fleet.run("trust", "reinstate", "n2:0")
    user.run("wait", again)
    assert user.run("logs", again) == "nobody\n"


def test_a_receipt_covers_every_node_and_survives_reformatting_but_no_edit(fleet):
    job = fleet.submit_sh(until_exists("go"), "--nodes=2", "--env=KEY=hunter2")
    assert "has not ended" in fleet.refused("receipt", job)
    fleet.write("go", "")
    fleet.run("wait", job)
    text = fleet.run("receipt", job)
    receipt = json.loads(text)
    gpus = receipt["attempts"][0]["gpus"]
    assert [gpu["id"] for gpu in gpus] == ["n1:0", "n2:0"]
    assert all(gpu["simulated"] and gpu["fingerprint"] for gpu in gpus)
    entries = b"".join(base64.b64decode(each["entry"]) for each in receipt["entries"])
    assert b"sleep 0.02" in entries and b"hunter2" not in entries
    over_rest = fleet.curl(f"/v1/allocations/{job}/receipt")[1]
    assert "JobProbed" not in fleet.run("audit", "query")
    assert len(fleet.json("audit", "query", "--action", "JobProbed")) == 2
    fleet.down()

    crlf = "\ufeff" + text.replace("\n", "\r\n")
    for same in (text, over_rest, json.dumps(receipt, sort_keys=True), crlf):
        result = verify(fleet, same)
        assert result.returncode == 0 and f"{CLEAN} (on simulated GPUs)" in result.stdout
    for other in (text.replace('"n2"', '"n3"'), text[:-9], "{}", text + text):
        result = verify(fleet, other)
        assert result.returncode == 1 and not result.stdout
    fleet.write("receipt.json", text)
    assert "not of the ledger" in fleet.refused(
        "receipt", "verify", "receipt.json", "--key", "0" * 64
    )
    fleet.refused("receipt", "verify", "receipt.json")


def test_a_job_without_gpus_was_not_probed(one):
    assert claim_of(one, one.finish(one.submit_sh("true"))["id"]) == "nothing was probed"


def test_a_restored_cluster_keeps_marks_reruns_and_receipts(fleet):
    ran = done_on(fleet, "n1")
    dependent = done_on(fleet, "n2", "true", f"--depends-on={ran}")
    assert claim_of(fleet, dependent) == CLEAN
    fleet.run("trust", "quarantine", "n1:0")
    rerun = impact(fleet, "--requeue")[dependent]["rerun_as"]
    fleet.run("wait", rerun)
    before = impact(fleet)
    backup = shutil.move(fleet.json("admin", "backup", "create")["path"], fleet.work)
    fleet.down()
    shutil.rmtree(fleet.dir / "server-1")
    fleet.run("admin", "backup", "restore", backup, "--data-dir", fleet.dir / "server-1")
    fleet.up()

    assert impact(fleet) == before and marked(fleet) == {ran, dependent}
    assert set(outcomes(impact(fleet, "--requeue")).values()) == {"already_requeued"}
    assert [claim_of(fleet, job) for job in (ran, dependent, rerun)] == [EVIDENCE, EVIDENCE, CLEAN]


def test_an_agent_warns_of_a_quarantine_that_a_restore_has_lost(fleet):
    backup = shutil.move(fleet.json("admin", "backup", "create")["path"], fleet.work)
    job = on(fleet, "n1", until_exists("go"), "--no-requeue")
    fleet.run("trust", "quarantine", "n1:0")
    fleet.finish(job)
    fleet.kill("server-1")
    shutil.rmtree(fleet.dir / "server-1")
    fleet.run("admin", "backup", "restore", backup, "--data-dir", fleet.dir / "server-1")
    fleet.up()
    wait_until(lambda: "quarantine it again" in (fleet.dir / "n1.log").read_text())
