"""What monitors report reaches the trust engine once, and only for their own GPUs."""

import pytest
from harness import as_user, needs_root, until_exists, wait_until

NAN = {"gpu": "n1:0", "kind": "non_finite"}


def start(new_cluster, *words):
    cluster = new_cluster.up("--gpus", 2, *words)
    wait_until(lambda: len(cluster.json("gpus")) == 2 * len(cluster.json("nodes")))
    return cluster


def monitor(cluster, attempt=1, job=None, words=()):
    """A job on n1, and a function that sends a batch with its token."""
    keep = 'cp "$LATTICE_TOKEN_FILE" t && mv t token-$LATTICE_ALLOC_ID-$LATTICE_ATTEMPT'
    job = job or cluster.submit_sh(f"{keep}; {until_exists('done')}", "--nodelist=n1", *words)
    wait_until((path := cluster.work / f"token-{job}-{attempt}").exists)
    token = path.read_text().strip()

    def send(*anomalies, **batch):
        return cluster.rest("POST", "/v1/anomalies", {"anomalies": anomalies, **batch}, token=token)

    return job, send


def shown(cluster, gpu="n1:0"):
    return cluster.json("trust", "show", gpu)


def audited(cluster):
    return cluster.json("audit", "query", "--action", "GpuAnomaly")


def test_a_batch_is_shown_with_its_job_and_counted_once(new_cluster):
    cluster = start(new_cluster, "--nodes", 2)
    job, send = monitor(cluster)
    first = NAN | {"severity": "critical", "detail": "3 NaN\033[2J\n\x9b", "rank": 0, "step": 70}
    second = {"gpu": "n1:1", "kind": "shift", "request": "r-9", "job": 77, "time_ms": 2**60}
    assert send(first, second, reporter="a") == (200, {"counted": 2, "repeated": 0})
    assert send(first, second, NAN, reporter="a") == (200, {"counted": 1, "repeated": 2})

    seen = shown(cluster)
    assert seen["anomaly_count"] == 2 and seen["beta"] == pytest.approx(1.3, abs=0.01)
    wanted = {"job": job, "attempt": 1, "rank": 0, "step": 70, "severity": "critical"}
    assert seen["anomalies"][0].items() >= wanted.items()
    (other,) = cluster.rest("GET", "/v1/gpus/n1:1")[1]["anomalies"]
    assert other["job"] == job and other["time_ms"] < 2**60 and other.get("rank") is None
    text = cluster.run("trust", "show", "n1:0")
    assert "step 70  3 NaN?[2J?" in text and "\033" not in text and "\x9b" not in text
    assert "request r-9" in cluster.run("trust", "show", "n1:1")
    records = audited(cluster)
    assert [record["allocation"] for record in records] == [job] * 3
    assert any("attempt 1, rank 0, step 70: 3 NaN?" in record["detail"] for record in records)

    for code, bad in [
        (403, {"gpu": "n2:0"}),
        (404, {"gpu": "n1:9"}),
        (404, {"gpu": ""}),
        (400, {"kind": "Not a kind"}),
        (400, {"kind": ""}),
        (422, {"detail": "x" * 241}),
        (422, {"request": "x" * 65}),
    ]:
        assert send(NAN, NAN | bad)[0] == code, bad
    assert send(*[NAN] * 257)[0] == 422
    assert shown(cluster)["anomaly_count"] == 2

    cluster.run("requeue", job)
    _, send_again = monitor(cluster, 2, job)
    assert send(NAN)[0] == 401
    assert send_again(NAN, reporter="a")[1]["counted"] == 1
    cluster.run("trust", "report", "n2:0", "--reason", "fan")
    assert shown(cluster, "n2:0")["anomalies"][0]["detail"] == "fan"
    latest = cluster.json("trust", "show")["anomalies"]
    assert [each["gpu"] for each in latest] == ["n2:0", "n1:0", "n1:1"]
    assert "fan" in cluster.run("trust", "show")


def test_a_flood_is_rationed_never_quarantines_and_hides_no_other_report(new_cluster):
    cluster = start(new_cluster, "--nodes", 1)
    job, send = monitor(cluster)
    send(NAN | {"kind": "spike"})
    for batch in range(8):
        assert send(*[NAN | {"step": 250 * batch + i} for i in range(250)])[0] == 200
    seen = shown(cluster)
    assert seen["anomaly_count"] == 2001 and seen["state"] in ("Healthy", "Suspect")
    assert [each.get("step") for each in seen["anomalies"]] == [None, 0, *range(1993, 2000)]
    assert len(audited(cluster)) == 12

    cluster.run("cancel", job)
    later, send = monitor(cluster)
    send(NAN, NAN)
    (record,) = [each for each in audited(cluster) if each["allocation"] == later]
    assert "after 1989 only counted" in record["detail"]


def test_a_job_on_part_of_a_node_reports_on_its_own_gpu_alone_by_any_name(new_cluster):
    cluster = start(new_cluster, "--nodes", 1)
    cluster.run("admin", "vcluster", "update", "default", "--shared")
    _, send = monitor(cluster, words=["--gpus-per-node=1"])
    own, other = (shown(cluster, gpu)["uuid"] for gpu in ("n1:0", "n1:1"))
    for name in "n1:0", own, own[:8]:
        assert send(NAN | {"gpu": name})[1]["counted"] == 1
    assert [send(NAN | {"gpu": name})[0] for name in ("n1:1", other)] == [403, 403]
    assert shown(cluster, "n1:1")["anomaly_count"] == 0


def test_a_retry_at_the_next_leader_is_not_counted_again(new_cluster):
    cluster = start(new_cluster, "--nodes", 1, "--servers", 3)
    batch = {"anomalies": [NAN, NAN], "reporter": "a", "first_number": 5}
    leader = cluster.json("admin", "raft", "status")["leader_id"]
    assert cluster.rest("POST", "/v1/anomalies", batch)[1]["counted"] == 2
    cluster.hand_lead_to(leader % 3 + 1)
    assert cluster.rest("POST", "/v1/anomalies", batch)[1] == {"counted": 0, "repeated": 2}
    assert len(shown(cluster)["anomalies"]) == 2


@needs_root
def test_another_user_learns_nothing_of_the_job(new_cluster):
    cluster = start(new_cluster, "--nodes", 1)
    _, send = monitor(cluster)
    send(NAN | {"detail": "secret", "request": "secret", "rank": 1})
    user = cluster.on_socket(**as_user("nobody"))
    assert "may report" in user.attempt("trust", "report", "n1:0").stderr
    (seen,) = shown(user)["anomalies"]
    assert (seen["kind"], seen["job"], seen["user"]) == ("non_finite", 0, "")
    assert "secret" not in user.run("trust", "show", "n1:0", "-o", "json")
    assert "secret" not in user.run("trust", "show", "-o", "json")
    assert "secret" not in user.run("audit", "query", "-o", "json")
