"""Drift on the real daemons. Each simulated node reads its kernel's release from a file."""

from harness import wait_until
from quorum import leader_of

OLD, NEW = "6.8.0-45", "6.8.0-52"
DIFFERENCE = f"kernel.release is {NEW}, not {OLD}"


def install(cluster, release, *nodes):
    for node in nodes:
        path = cluster.dir / node / "machine/proc/sys/kernel/osrelease"
        path.with_suffix(".new").write_text(f"{release}\n")
        path.with_suffix(".new").replace(path)


def upgrade(cluster, release, *nodes):
    install(cluster, release, *nodes)
    cluster.run("conformance", "refresh", *nodes)


def show(cluster, node, *words):
    return cluster.json("conformance", "show", node, *words)


def wait_for(cluster, node, conformity):
    return wait_until(lambda: (seen := show(cluster, node))["conformity"] == conformity and seen)


def groups(cluster):
    return [group["nodes"] for group in cluster.json("conformance", "groups")]


def held(cluster):
    return [node["id"] for node in cluster.json("nodes") if node["holds"]]


def entries(cluster, action):
    return [entry for entry in cluster.json("health", "history") if entry["action"] == action]


def test_drift_names_its_component_and_ends_by_itself_or_with_a_hold(new_cluster):
    cluster = new_cluster.up("--nodes", 4, settings={"fingerprint.period": "50ms"})
    upgrade(cluster, OLD, "n1", "n2", "n3", "n4")
    assert cluster.json("conformance", "baseline", "set", "n1")["count"] == 4
    job = cluster.occupy("--nodelist", "n2")

    install(cluster, NEW, "n2")
    report = wait_for(cluster, "n2", "drifted")
    assert report["differences"] == [{"name": "kernel.release", "expected": OLD, "actual": NEW}]
    for words in (["conformance", "list"], ["conformance", "groups"], ["health", "history", "n2"]):
        assert DIFFERENCE in cluster.run(*words)
    assert cluster.run("node", "status", "n2").split()[-3:] == ["kernel.release", OLD, NEW]
    install(cluster, OLD, "n2")
    wait_for(cluster, "n2", "conforming")
    assert cluster.json("conformance", "list") == []

    cluster.admin("config set", "conformance.drift_remediation_timeout=100ms")
    install(cluster, NEW, "n2")
    [alert] = wait_until(lambda: entries(cluster, "NodeDriftOverdue"))
    assert alert["severity"] == "critical" and DIFFERENCE in alert["text"]
    [hold] = cluster.node("n2")["holds"]
    assert hold["owner"] == "drift" and DIFFERENCE in hold["reason"]
    upgrade(cluster, OLD, "n2")
    wait_until(lambda: entries(cluster, "NodeDriftMended"))
    assert cluster.node("n2")["state"] == "Draining" and cluster.job(job)["state"] == "Running"
    assert "NodeDriftOverdue" in cluster.run("audit", "query", "--action", "NodeDriftOverdue")
    cluster.run("node", "undrain", "n2", "--owner", "drift")
    wait_until(lambda: cluster.json("health", "breaker")["held"] == 0)

    install(cluster, NEW, "n1", "n2", "n3", "n4")
    wait_until(lambda: len(entries(cluster, "NodeDriftOverdue")) == 5)
    wait_until(lambda: cluster.json("health", "breaker")["tripped"])
    assert len(held(cluster)) == 2


def test_jobs_keep_to_one_group_through_a_rolling_upgrade_that_holds_no_node(four):
    four.admin("config set", "conformance.drift_remediation_timeout=1ms")
    upgrade(four, OLD, "n1", "n2", "n3", "n4")
    four.run("conformance", "baseline", "set", "n1")
    four.run("conformance", "baseline", "remove")

    upgrade(four, NEW, "n1")
    assert show(four, "n1").items() >= {"conformity": "outlier", "summary": DIFFERENCE}.items()
    assert four.placed("--nodes", 3) == ["n2", "n3", "n4"]
    upgrade(four, NEW, "n3")
    assert sorted(groups(four)) == ["n[1,3]", "n[2,4]"]
    assert show(four, "n3", "--against", "n2")["summary"] == DIFFERENCE
    assert four.placed("--nodes", 2) in (["n1", "n3"], ["n2", "n4"])
    assert len(four.placed("--nodes", 3)) == 3

    strict = four.submit_sh("true", "--nodes", 3, "--require-conformance")
    four.why(strict, "conformance")
    assert "the largest group has 2" in four.run("why", strict)
    upgrade(four, NEW, "n4")
    assert four.finish(strict)["nodes"] == ["n1", "n3", "n4"]

    upgrade(four, NEW, "n2")
    assert four.json("conformance", "baseline", "set", "n1")["drifted"] == 0
    assert held(four) == [] and entries(four, "NodeDrifted") == []


def test_baselines_are_an_admins_and_mistakes_are_refused(cluster):
    upgrade(cluster, OLD, "n1")
    upgrade(cluster, NEW, "n2")
    path = "/api/v1/conformance/baselines"
    newer = show(cluster, "n2")["fingerprint"]
    assert cluster.rest("PUT", path, {"from": "n1", "kind": "cpu"})[1]["drifted"] == 1
    assert cluster.rest("PUT", path, {"from": newer[:12], "nodes": "n2"})[1]["drifted"] == 0
    assert cluster.rest("GET", "/api/v1/conformance/nodes")[1]["nodes"] == []
    assert OLD in cluster.run("conformance", "baseline", "show")

    token = cluster.run("token", "--user", "nobody", "--role", "operator").strip()
    assert cluster.rest("PUT", path, {"from": "n2"}, token=token)[0] == 403
    assert cluster.rest("DELETE", f"{path}?kind=cpu", token=token)[0] == 403
    assert cluster.rest("PUT", path, {})[0] == 400
    for words in (
        ["baseline", "set", "n9"],
        ["baseline", "set", "n1", "--kind", ""],
        ["baseline", "set", "n1", "--kind", "cpu", "--nodes", "n1"],
        ["baseline", "set", "n1", "--nodes", "n[1-"],
        ["baseline", "remove"],
        ["show", "n1", "--against", newer[:3]],
        ["refresh", "n9"],
    ):
        cluster.refused("conformance", *words)
    assert "no node" in cluster.attempt("conformance", "baseline", "set", "n1", "--kind=H1").stderr

    assert cluster.rest("DELETE", f"{path}?nodes=n2")[0] == 200
    assert show(cluster, "n2")["compared_to"] == "the baseline for cpu"
    assert show(cluster, "n2")["conformity"] == "drifted"


def test_a_new_leader_keeps_drift_and_lets_an_absent_node_go_stale(new_cluster):
    cluster = new_cluster.up("--nodes", 2, "--servers", 3)
    install(cluster, OLD, "n1")
    install(cluster, NEW, "n2")
    wait_until(lambda: cluster.attempt("conformance", "refresh").returncode == 0)
    cluster.run("conformance", "baseline", "set", "n1")
    since = show(cluster, "n2")["drifted_time_ms"]

    cluster.kill("n1")
    cluster.admin("raft transfer", leader_of(cluster) % 3 + 1)
    wait_until(lambda: show(cluster, "n2")["computed_time_ms"])
    cluster.admin("config set", "conformance.stale_after=100ms")
    wait_for(cluster, "n1", "stale")
    assert show(cluster, "n2")["drifted_time_ms"] == since
    wait_until(lambda: groups(cluster) == ["n2", "n1"])
    assert "no new fingerprint of n1" in cluster.refused("conformance", "refresh", "n1")
    assert "stale" in cluster.refused("conformance", "baseline", "set", "n1")
