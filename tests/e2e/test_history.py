"""Finished jobs, usage, the audit and the ledger, once the live state has forgotten them."""

import json
import os
import shutil
import signal
import time

import pytest
from harness import as_user, needs_root, until_exists, wait_until

FORGETFUL = {"limits.finished_allocations": 1}


@pytest.fixture
def cluster(new_cluster):
    return new_cluster.up("--nodes", 2, "--gpus", 4, settings=FORGETFUL)


def run_jobs(shell, *commands):
    return [shell.finish(shell.submit_sh(command)) for command in commands]


def save_head(cluster):
    return cluster.write("head", cluster.run("ledger", "head"))


def test_a_forgotten_job_is_shown_exactly_as_it_was(cluster):
    jobs = run_jobs(cluster, "echo first", "exit 3", "true")
    for _ in range(2):
        assert [cluster.job(job["id"]) for job in jobs] == jobs
        assert cluster.json("history") == cluster.json("status") == jobs
        assert cluster.run("logs", 1) == "first\n"
        assert cluster.attempt("wait", 2).returncode == 3
        assert "already ended" in cluster.refused("cancel", 1)
        assert "no job 9" in cluster.refused("status", 9)
        cluster.kill("server-1")
        cluster.up()


@pytest.mark.parametrize("page_size", [1, 2, 3, 1000])
def test_pages_interleave_live_and_forgotten_jobs(cluster, page_size):
    ids = [cluster.submit_sh("true", "--hold") for _ in range(12)]
    cancelled = [11, 2, 3, 7, 12, 5]
    for each in cancelled:
        cluster.run("cancel", each)
    for route, expected in [("allocations", ids), ("accounting", sorted(cancelled))]:
        listed, token = [], ""
        while not listed or token:
            code, page = cluster.rest(
                "GET", f"/v1/{route}?page_size={page_size}&page_token={token}"
            )
            assert code == 200 and len(page["allocations"]) <= page_size
            listed += [job["id"] for job in page["allocations"]]
            token = page["next_page_token"]
        assert listed == expected


def test_history_is_narrowed_by_state_tenant_and_time(cluster):
    cluster.run("admin", "tenant", "create", "physics")
    first, failed = run_jobs(cluster, "true", "exit 1")
    physics = cluster.finish(cluster.submit_sh("true", "--tenant", "physics"))
    run_jobs(cluster, "true")

    def ids(*words):
        return [job["id"] for job in cluster.json("history", *words)]

    assert ids("--state", "failed") == [failed["id"]]
    assert ids("--tenant", "physics") == [physics["id"]]
    assert ids("--user", "' OR ''='") == []
    assert ids("--since", "1h") == ids("--since=2020-02-29", "--until=2999-01-01") == [1, 2, 3, 4]
    assert ids("--until", "2020-02-29T12:00") == ids("--since", "2999-01-01") == []
    period = f"since_time_ms={first['end_time_ms'] + 1}&until={physics['submit_time_ms']}"
    assert cluster.rest("GET", f"/v1/accounting?{period}")[1]["allocations"] == [failed]
    for bad in ["2026-02-30", "yesterday", "1.3.2026", ""]:
        assert "must be like" in cluster.refused("history", f"--since={bad}")
    assert cluster.rest("GET", "/v1/accounting?since=2026-13-01")[0] == 400


def test_a_time_without_a_zone_is_local_on_the_command_line(cluster):
    (job,) = run_jobs(cluster, "true")
    an_hour_later = time.strftime("%FT%T", time.gmtime(job["end_time_ms"] / 1000 + 3600))

    def count(zone, since):
        return len(json.loads(cluster.run("history", "-ojson", "--since", since, env={"TZ": zone})))

    assert count("UTC0", an_hour_later) == count("EAST-2", an_hour_later + "Z") == 0
    assert count("EAST-2", an_hour_later) == count("UTC0", an_hour_later + "+02:00") == 1


def test_usage_adds_up_each_attempt_within_the_period(cluster):
    cluster.run("admin", "tenant", "create", "physics")
    wide = cluster.finish(cluster.submit_sh("sleep 0.05", "--nodes=2", "--tenant=physics"))
    cluster.run("cancel", cluster.submit_sh("true", "--hold"))
    length_ms = wide["end_time_ms"] - wide["start_time_ms"]
    expected = {"tenant": "physics", "user": wide["user"], "attempts": 1}
    expected |= dict.fromkeys(["lost_attempts", "lost_node_ms", "lost_gpu_ms"], 0)
    assert cluster.json("usage") == [expected | {"node_ms": 2 * length_ms, "gpu_ms": 8 * length_ms}]

    start_ms = wide["start_time_ms"]
    path = f"/v1/tenants/physics/usage?since={start_ms + 10}&until={start_ms + 30}"
    assert cluster.rest("GET", path)[1]["usage"] == [expected | {"node_ms": 40, "gpu_ms": 160}]
    assert cluster.json("usage", "--until", "1d") == []

    running = cluster.submit_sh(until_exists("go"), "--requeue")
    node = cluster.wait_for(running, state="Running")["nodes"][0]
    cluster.run("node", "disable", node)
    cluster.wait_for(running, state="Running", attempt=2)
    (usage,) = cluster.json("usage", "--tenant", "default")
    assert usage["attempts"] == 2 and usage["gpu_ms"] == 4 * usage["node_ms"]
    assert usage["lost_attempts"] == 1 and usage["lost_gpu_ms"] == 4 * usage["lost_node_ms"] > 0


def record_fingerprints(cluster):
    """Their entries would otherwise come at any time: one for each node, and one for the hash."""
    wait_until(lambda: cluster.json("conformance", "list") == [])


def test_the_audit_says_who_did_what(cluster):
    record_fingerprints(cluster)
    held = cluster.submit_sh("true", "--hold")
    cluster.run("node", "drain", "n[1-2]", "--reason", "=firmware \x1b[2J")
    cluster.run("node", "undrain", "n2")
    cluster.refused("admin", "tenant", "delete", "missing")
    cluster.run("release", held)
    user = cluster.finish(held)["user"]

    def audit(*words):
        return [(each["action"], each["nodes"]) for each in cluster.json("audit", "query", *words)]

    drain, undrain, ended = ("DrainNode", "n[1-2]"), ("UndrainNode", "n2"), ("JobEnded", "n2")
    assert audit("--user", user) == [("CreateToken", ""), drain, undrain, ("Release", ""), ended]
    assert audit("--node", "n1") == [("FingerprintReported", "n1"), drain]
    assert audit("--action", "drainnode") == [drain]
    assert audit("--alloc", held) == [("Release", ""), ended]
    assert audit("--node", "n") == audit("--until", "1h") == []
    assert '"Cancel"' in cluster.refused("audit", "query", "--action", "Cancle")
    cluster.refused("audit", "query", "--node", "n[1-2]")
    cluster.refused("audit", "query", "--alloc", 0)
    assert "\x1b" not in cluster.run("audit", "query")

    _, first = cluster.rest("GET", "/v1/audit?page_size=2")
    _, rest = cluster.rest("GET", f"/v1/audit?page_token={first['next_page_token']}")
    assert [each["entry"] for each in first["records"] + rest["records"]] == [*range(8), 9]
    assert [each["entry"] for each in cluster.json("audit", "query", "--action=JobProbed")] == [8]


def test_a_repeated_request_is_done_and_recorded_once(cluster):
    for _ in range(2):
        assert cluster.curl("/v1/nodes/n2", "-XDELETE", "-HIdempotency-Key: once")[0] == 200
    assert cluster.curl("/v1/nodes/n2", "-XDELETE")[0] == 404
    assert len(cluster.json("audit", "query", "--action", "RemoveNode")) == 1
    assert cluster.curl("/v1/nodes/n1", "-XDELETE", "-HIdempotency-Key: " + "x" * 200)[0] == 400


def test_every_token_is_recorded_whatever_its_request_id(cluster):
    for role in ["user", "operator"]:
        assert (
            cluster.curl(f"/v1/tokens?role={role}", "-XPOST", "-HIdempotency-Key: same")[0] == 200
        )
    made = cluster.json("audit", "query", "--action", "CreateToken")
    assert [each["detail"].split()[-1] for each in made] == ["admin", "user", "operator"]


def test_a_change_of_members_is_recorded_although_its_client_leaves(new_cluster):
    cluster = new_cluster.up("--nodes", 1, "--servers", 3)
    assert "no member 7" in cluster.refused("admin", "raft", "remove", 7)
    cluster.run("admin", "raft", "remove", 3)
    address = (cluster.dir / "server-3.address").read_text()
    os.kill(cluster.pid("server-3"), signal.SIGSTOP)
    wait_until(lambda: "cannot reach member 3" in (cluster.dir / "server-1.log").read_text())
    with cluster.start("lattice", "admin", "raft", "add", 3, address) as client:
        wait_until(lambda: "under way" in cluster.attempt("admin", "raft", "remove", 1).stderr)
        client.kill()
    os.kill(cluster.pid("server-3"), signal.SIGCONT)
    wait_until(lambda: cluster.json("audit", "query", "--action", "AddMember"))


def test_a_script_is_kept_after_its_job_but_not_in_the_ledger(cluster):
    script = "#!/bin/sh\necho my-secret-word \N{SNOWMAN}\n"
    job_id = cluster.submit("--hold", cluster.write("job.sh", script), env={"PASSWORD": "hunter2"})
    assert cluster.run("script", job_id) == script
    cluster.run("cancel", job_id)
    run_jobs(cluster, "true")
    assert cluster.run("script", job_id) == script
    assert "PASSWORD=hunter2" in cluster.run("script", job_id, "--env").split("\0")

    cluster.down()
    stored = b"".join(each.read_bytes() for each in (cluster.dir / "server-1/ledger").iterdir())
    assert b"job.sh" in stored and b"hunter2" not in stored and b"my-secret" not in stored


@needs_root
def test_users_see_only_their_own_history(cluster):
    nobody = cluster.on_socket(**as_user("nobody"))
    mine = nobody.finish(nobody.submit_sh("true"))
    others = run_jobs(cluster, "true", "true")
    assert nobody.json("history") == nobody.json("status", "--all") == [mine]
    assert [each["user"] for each in nobody.json("usage")] == ["nobody"]
    assert [each["allocation"] for each in nobody.json("audit", "query")] == [mine["id"]]
    for command in ["status", "logs", "script"]:
        assert "another user" in nobody.refused(command, others[0]["id"])
    assert "only their own" in nobody.refused("usage", "--user", "root")
    assert "secrets" in cluster.refused("script", mine["id"])


def test_a_job_sees_its_forgotten_children_and_no_other(cluster):
    run_jobs(cluster, "true")
    children = "for i in 1 2; do lattice submit -q --wait -- true >/dev/null; done"
    output = cluster.output_of(f"{children}; lattice history -o json")
    assert [job["id"] for job in json.loads(output)] == [3, 4]


@pytest.mark.parametrize("damage", [b"", b"not a database" * 500, None])
def test_the_index_is_made_again_from_the_ledger(cluster, damage):
    jobs = run_jobs(cluster, "true", "false", "true")
    cluster.down()
    index = cluster.dir / "server-1/index.db"
    if damage is None:
        index.unlink()
    else:
        index.write_bytes(damage)
    assert cluster.up().json("history") == jobs


def test_an_index_that_is_damaged_deep_within_is_made_again(cluster):
    jobs = run_jobs(cluster, "true", "false", "true")
    cluster.down()
    index = cluster.dir / "server-1/index.db"
    sound = index.read_bytes()
    index.write_bytes(sound[:8192].ljust(len(sound), b"\xff"))
    cluster.up()
    wait_until(lambda: cluster.attempt("history").returncode == 0)
    assert cluster.json("history") == jobs


def test_every_members_copy_is_verified_offline_by_one_head(new_cluster):
    cluster = new_cluster.up("--nodes", 1, "--servers", 3)
    record_fingerprints(cluster)
    run_jobs(cluster, "true", "true")
    head = cluster.json("ledger", "head")
    saved = [save_head(cluster), cluster.write("head.json", json.dumps(head))]
    cluster.kill("server-1", "server-2", "server-3")
    for member in range(1, 4):
        for file in saved:
            report = cluster.json(
                "ledger", "verify", cluster.dir / f"server-{member}/ledger", "--head", file
            )
            assert (report["size"], report["root"]) == (head["size"], head["root"])


def test_a_changed_or_cut_off_ledger_is_found(cluster):
    ledger = cluster.dir / "server-1/ledger"
    record_fingerprints(cluster)
    cluster.finish(cluster.submit_sh("true", "--name", "honest"))
    cluster.down()
    shutil.copytree(ledger, cluster.work / "older")
    run_jobs(cluster.up(), "true")
    head = save_head(cluster)
    cluster.down()

    cluster.run("ledger", "verify", "older")
    assert "entry 7 " in cluster.refused("ledger", "verify", "older", "--head", head)
    (segment,) = ledger.glob("entries-*")
    segment.write_bytes(segment.read_bytes().replace(b"honest", b"forged"))
    assert "entry 6 " in cluster.refused("ledger", "verify", ledger)
    assert "no ledger" in cluster.refused("ledger", "verify", cluster.work)
    cluster.refused("ledger", "verify", "older", "--head", cluster.write("junk", "junk"))


def problems(cluster):
    return {
        each["id"]: each["problem"] for each in cluster.json("admin", "raft", "status")["members"]
    }


def test_a_member_finds_its_ledger_damaged_and_gets_a_new_copy(new_cluster):
    settings = FORGETFUL | {"ledger.verify_interval": "100ms", "quorum.snapshot_entries": 4}
    cluster = new_cluster.up("--nodes", 1, "--servers", 3, settings=settings)
    script = cluster.write("job.sh", "#!/bin/sh\necho kept\n")
    jobs = [cluster.finish(cluster.submit("--name", "honest", script)) for _ in range(4)]
    save_head(cluster)
    ledger = cluster.dir / "server-1/ledger"
    (segment,) = ledger.glob("entries-*")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(b"honest"))
        file.write(b"forged")

    wait_until(lambda: "entry " in problems(cluster)[1])
    wait_until(lambda: cluster.json("admin", "raft", "status")["leader_id"] > 1)
    cluster.kill("server-1")
    ledger.rename(cluster.work / "evidence")
    for each in ledger.parent.glob("blobs.db*"):
        each.unlink()
    cluster.up()
    wait_until(lambda: problems(cluster) == {1: "", 2: "", 3: ""})
    cluster.hand_lead_to(1)
    assert cluster.json("history") == jobs
    assert cluster.run("script", 1) == cluster.read(script)
    cluster.run("ledger", "verify", ledger, "--head", save_head(cluster))


def test_a_lone_server_without_its_ledger_says_so_and_goes_on_scheduling(new_cluster):
    cluster = new_cluster.up("--nodes", 1, settings=FORGETFUL | {"quorum.snapshot_entries": 2})
    # No later job has this environment, so the Raft log cannot bring it back.
    jobs = [cluster.finish(cluster.submit_sh("true", env={"ONLY": "first"}))]
    jobs += run_jobs(cluster, "true")
    save_head(cluster)
    jobs += run_jobs(cluster, "true", "true")
    cluster.down()
    ledger = cluster.dir / "server-1/ledger"
    ledger.rename(cluster.work / "away")

    jobs += run_jobs(cluster.up(), "true")
    assert "missing from the ledger" in cluster.refused("history")
    cluster.down()
    shutil.rmtree(ledger)
    (cluster.work / "away").rename(ledger)
    (ledger.parent / "blobs.db").unlink()
    assert cluster.up().json("history") == jobs
    assert "has lost" in cluster.refused("script", 1, "--env")
