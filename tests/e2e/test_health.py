"""From a fault to a repaired node, on the real daemons. The kernel's log is a file that the test
writes, and the remedy and the check are its own scripts."""

import json
import shutil
import signal

import nvsentinel
import pytest
from harness import as_user, needs_root, until_exists, wait_until
from quorum import leader_of

UUID = "GPU-11111111-2222-3333-4444-555555555555"
XID_95 = (
    "NVRM: Xid (PCI:0000:3b:00): 95, pid=4242, name=secret-model, Uncontained: FBHUB. "
    "RST: Yes, D-RST: No\n"
)
XID_79 = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n"


def log(cluster, node, text):
    with (cluster.work / f"{node}.kern").open("a") as file:
        file.write(text)


def watch(cluster, nodes, *words, **settings):
    """Each script notes its run, and then waits until the test lets it end."""
    for name in ("remedy", "check"):
        script = f"cd {cluster.work}; echo $LATTICE_NODE >>{name}.runs\n"
        cluster.write(
            name, f"#!/bin/sh\n{script}{until_exists(name + '.go')}\n! [ -e {name}.fail ]"
        )
        (cluster.work / name).chmod(0o755)
        cluster.write(f"{name}.runs", "")
    for node in (f"n{i + 1}" for i in range(nodes)):
        log(cluster, node, f"NVRM: GPU at PCI:0000:3b:00: {UUID}\n")
        monitors = {
            "kernel": {"from": "file", "path": f"{cluster.work}/{node}.kern"},
            "scripts": [
                {
                    "name": "fit",
                    "command": f"{cluster.work}/check",
                    "when": "verify",
                    "timeout": "1h",
                }
            ],
        } | dict.fromkeys(["gpu", "nic", "disk"], "off")
        cluster.write(f"{node}.yaml", json.dumps(monitors))
    agents = {
        "health.monitors": f"{cluster.work}/{{node}}.yaml",
        "health.remedies": json.dumps({"gpu_reset": {"command": f"{cluster.work}/remedy"}}),
        "nodes.heartbeat_interval": "50ms",
    }
    cluster.up("--nodes", nodes, *words, settings=agents | settings)
    return cluster


def allow(cluster, *names):
    for name in names:
        cluster.write(f"{name}.go", "")


def runs(cluster, name):
    return cluster.read(f"{name}.runs").split()


def health(shell, node):
    return shell.json("health", "show", node)


def wait_for_health(shell, node, **wanted):
    return wait_until(lambda: (seen := health(shell, node)).items() >= wanted.items() and seen)


def history(shell, node):
    return shell.json("health", "history", node, "--last", 10000)


def actions(shell, node):
    """Without those of conformance, which come when the agent gets to them."""
    return [each["action"] for each in history(shell, node) if each["action"].startswith("Health")]


def holds(shell, node):
    return {hold["owner"]: hold["reason"] for hold in shell.node(node)["holds"]}


def held(shell):
    return [node["id"] for node in shell.json("nodes") if node["holds"]]


def report(shell, nodes, *words, check="Fans"):
    return shell.attempt("health", "report", "--node", nodes, "--check", check, *words)


@pytest.mark.parametrize("kills_leader", [False, True])
def test_a_kernel_line_leads_to_a_repaired_node(new_cluster, kills_leader):
    words = ["--servers", 3] if kills_leader else []
    cluster = watch(new_cluster, 2, *words, **{"quorum.election_timeout": "250ms"})
    cluster.admin("config set", "health.drain_grace=500ms")

    def step():
        if kills_leader:
            cluster.kill(f"server-{leader_of(cluster)}")
            cluster.up()

    job = cluster.submit_sh(f"echo attempt $LATTICE_ATTEMPT; {until_exists('job.go')}")
    cluster.wait_for_output(job, "attempt 1")
    [sick] = cluster.job(job)["nodes"]
    log(cluster, sick, XID_95)
    step()
    wait_until(lambda: "95" in holds(cluster, sick).get("health", ""))
    step()

    cluster.wait_for_output(job, "attempt 2")
    assert cluster.job(job)["nodes"] != [sick]
    wait_until(lambda: runs(cluster, "remedy"))
    step()
    assert health(cluster, sick).items() >= {"stage": "Remediating", "remedy": "gpu-reset"}.items()
    account = cluster.run("health", "show", sick)
    assert all(
        part in account for part in ["What happened", "Uncontained", "gpu-reset was ordered"]
    )

    allow(cluster, "remedy")
    wait_until(lambda: runs(cluster, "check"))
    step()
    assert health(cluster, sick)["stage"] == "Verifying" and "health" in holds(cluster, sick)

    allow(cluster, "check", "job")
    step()
    cluster.wait_for_node(sick, state="Ready", holds=[])
    assert cluster.placed("--nodelist", sick) == [sick]
    assert cluster.finish(job).items() >= {"state": "Completed", "attempt": 2}.items()
    [usage] = cluster.json("usage")
    assert usage["lost_attempts"] == 1 and usage["lost_node_ms"] > 0

    assert runs(cluster, "remedy") == [sick]
    told = actions(cluster, sick)
    assert [told.count(each) for each in ("HealthFault", "HealthHold", "HealthReturn")] == [1, 1, 1]
    fault = next(each for each in history(cluster, sick) if each["action"] == "HealthFault")
    [requeue] = cluster.json("audit", "query", "--action", "JobRequeued")
    assert requeue["time_ms"] >= fault["event"]["time_ms"] + 500
    assert cluster.json("health", "list") == []


def test_a_node_that_fails_its_check_waits_for_a_person_who_may_retry(new_cluster):
    cluster = watch(new_cluster, 1)
    allow(cluster, "remedy", "check")
    cluster.write("check.fail", "")
    log(cluster, "n1", XID_95)
    wait_for_health(cluster, "n1", needs_person=True, state="Failed")
    assert "lattice health retry n1" in cluster.run("health", "show", "n1")
    wait_until(lambda: "Its monitors: kernel" in cluster.run("health", "show", "n1"))
    assert "NeedsPerson" in cluster.run("health", "list")

    (cluster.work / "check.fail").unlink()
    cluster.run("health", "retry", "n1", "--reason", "reseated")
    cluster.wait_for_node("n1", state="Ready")
    [asked] = cluster.json("audit", "query", "--action", "RetryRepair")
    assert "reseated" in asked["detail"]


def test_a_node_is_booting_until_its_boot_id_changes(new_cluster):
    boot_id = new_cluster.work / "root/proc/sys/kernel/random/boot_id"
    boot_id.parent.mkdir(parents=True)
    boot_id.write_text("first\n")
    remedies = json.dumps({"reboot": {"command": f"{new_cluster.work}/remedy"}})
    settings = {"health.root": new_cluster.work / "root", "health.remedies": remedies}
    cluster = watch(new_cluster, 1, **settings)
    allow(cluster, "remedy", "check")
    log(cluster, "n1", XID_79)
    wait_until(lambda: runs(cluster, "remedy"))
    assert cluster.node("n1")["state"] == "Booting" and runs(cluster, "check") == []

    cluster.kill("n1")
    boot_id.write_text("second\n")
    cluster.up()
    cluster.wait_for_node("n1", state="Ready")
    assert runs(cluster, "remedy") == runs(cluster, "check") == ["n1"]


def test_a_flood_gives_one_hold_and_hides_no_other_fault_across_restarts(new_cluster):
    log(new_cluster, "n3", XID_79)
    cluster = watch(new_cluster, 3)
    cluster.admin("config set", "health.breaker_percent=100")
    cluster.run("node", "drain", "n1")  # So that no remedy starts.
    wait_until(lambda: "health" in holds(cluster, "n3"))
    log(cluster, "n1", XID_95 * 100_000)
    log(cluster, "n2", XID_79)
    wait_until(lambda: "79" in holds(cluster, "n2").get("health", ""))

    def count(node):
        return sum(fault["count"] for fault in health(cluster, node)["faults"])

    wait_until(lambda: count("n1") == 100_000)
    assert actions(cluster, "n1").count("HealthHold") == 1 and len(actions(cluster, "n1")) < 30

    cluster.kill("server-1")
    cluster.kill("n3", signal_number=signal.SIGTERM)
    cluster.up()
    log(cluster, "n3", XID_95)
    wait_until(lambda: len(health(cluster, "n3")["faults"]) == 2 and count("n1") == 100_000)
    assert count("n3") == 2 and actions(cluster, "n3").count("HealthHold") == 1


def test_faults_are_right_after_a_restored_backup_a_removal_and_a_wiped_spool(new_cluster):
    monitors = {
        "kernel": {"from": "file", "path": f"{new_cluster.work}/n1.kern"},
        "disk": {"paths": [str(new_cluster.work)], "fatal_below": "100%", "warn_below": "100%"},
        "scripts": [{"name": "fit", "command": ["test", "-e", f"{new_cluster.work}/mended"]}],
    } | dict.fromkeys(["gpu", "nic"], "off")
    cluster = new_cluster.up("--nodes", 1)
    backup = shutil.move(cluster.json("admin", "backup", "create")["path"], cluster.work)

    def checks_at_fault():
        return {each["event"]["check"] for each in health(cluster, "n1")["faults"]}

    def up_with(*checks):
        cluster.write("n1.yaml", json.dumps(monitors))
        cluster.up(settings={"health.monitors": cluster.work / "n1.yaml"})
        wait_until(lambda: checks_at_fault() == {*checks})
        wait_until((cluster.dir / "n1/health/committed").exists)

    log(cluster, "n1", XID_79)
    up_with("SysLogsXIDError", "DiskSpace", "fit")

    cluster.kill("server-1")
    shutil.rmtree(cluster.dir / "server-1")
    cluster.run("admin", "backup", "restore", backup, "--data-dir", cluster.dir / "server-1")
    up_with("SysLogsXIDError", "DiskSpace", "fit")

    cluster.kill("n1", signal_number=signal.SIGTERM)
    wait_until(lambda: cluster.attempt("node", "remove", "n1").returncode == 0)
    up_with("SysLogsXIDError", "DiskSpace", "fit")

    cluster.kill("n1")
    shutil.rmtree(cluster.dir / "n1")
    cluster.write("mended", "")
    kinds = ["fatal_below", "warn_below", "inodes_fatal_below", "inodes_warn_below"]
    monitors["disk"] |= dict.fromkeys(kinds, "0")
    up_with("SysLogsXIDError")


def test_health_leaves_an_operators_drain_and_says_whose_hold_remains(cluster):
    cluster.run("node", "drain", "n1", "--reason", "firmware")
    report(cluster, "n1", "--fatal")
    assert holds(cluster, "n1").keys() == {"operator", "health"}
    account = cluster.run("health", "show", "n1")
    assert "for its fault to end" in account and "--node n1 --check Fans --healthy" in account
    assert "still drained by an operator" in report(cluster, "n1", "--healthy").stderr
    assert holds(cluster, "n1") == {"operator": "firmware"}
    assert cluster.node("n1")["state"] == "Drained"

    report(cluster, "n1", "--fatal", "--agent", "ipmi", check="Power")
    assert "still held by health" in cluster.attempt("node", "undrain", "n1").stderr
    assert "--agent ipmi" in report(cluster, "n1", "--healthy", check="Power").stderr
    assert cluster.node("n1")["state"] == "Drained"
    cluster.run("node", "undrain", "n1", "--owner", "health")
    assert cluster.node("n1")["state"] == "Ready" and health(cluster, "n1")["faults"] == []

    report(cluster, "n2", "--fatal", "--action", "replace-vm", "--strategy", "store-only")
    assert cluster.node("n2").items() >= {"state": "Ready", "holds": []}.items()
    assert actions(cluster, "n2") == ["HealthEvent"] and cluster.json("health", "list") == []


def test_a_stock_clients_events_wait_out_an_outage_and_an_agents_crash(cluster):
    cluster.kill("server-1")
    nvsentinel.report(cluster.dir / "n1/health.sock", nvsentinel.xid(79))
    cluster.kill("n1")
    cluster.up()
    wait_until(lambda: held(cluster) == ["n1"])
    assert [fault["count"] for fault in health(cluster, "n1")["faults"]] == [1]
    nvsentinel.report(cluster.dir / "n1/health.sock", nvsentinel.cleared())
    cluster.wait_for_node("n1", state="Ready")


def test_a_script_starts_only_on_nodes_that_have_all_passed_their_checks(new_cluster):
    check = {"name": "scratch", "command": ["sh", "-c", "[ $LATTICE_NODE != n2 ]"]}
    monitors = dict.fromkeys(["kernel", "gpu", "nic", "disk"], "off")
    monitors["scripts"] = [check | {"when": "preflight"}]
    new_cluster.write("m.yaml", json.dumps(monitors))
    settings = {"health.monitors": new_cluster.work / "m.yaml"}
    cluster = new_cluster.up("--nodes", 3, settings=settings)
    job = cluster.submit_sh("echo $LATTICE_NODELIST >>ran", "-N", 2, "--no-requeue")
    assert cluster.finish(job).items() >= {"state": "Completed", "attempt": 2}.items()
    assert cluster.read("ran") == "n1,n3\n" and held(cluster) == ["n2"]


def test_the_breaker_bounds_health_and_trust_and_its_reset_replays_nothing(four):
    report(four, "n[1-4]", "--fatal")
    assert held(four) == ["n1", "n2"]
    four.kill("server-1")
    four.up()
    breaker = four.json("health", "breaker")
    assert breaker["tripped"] and breaker["withheld_nodes"] == "n[3-4]"
    assert "circuit breaker has tripped" in four.attempt("health", "list").stderr

    four.admin("config set", "probes.simulated_period=100ms")
    four.run("cluster", "fault", "--dir", four.dir, "--gpu", "n3:0", "--probe", "fma", "--sm", 3)
    wait_until(lambda: "withheld, since the circuit breaker" in four.run("trust", "show", "n3:0"))
    assert four.json("trust", "show", "n3:0")["state"] == "Suspect"
    four.run("trust", "quarantine", "n4:0")
    assert four.json("trust", "show", "n4:0")["state"] == "Quarantined"

    report(four, "n1", "--healthy")
    four.run("health", "breaker", "reset")
    assert held(four) == ["n2"] and four.placed("--nodelist", "n4") == ["n4"]
    four.refused("health", "breaker", "reset")
    report(four, "n3", "--fatal")
    four.run("health", "enforce", "n4")
    assert held(four) == ["n2", "n3", "n4"]


def test_policies_decide_and_a_dry_run_only_tells(cluster):
    text = (
        "policies:\n"
        "  - name: lenient\n"
        "    match: event.checkName == 'Fans' && 'spare' in node.metadata.labels\n"
        "    response: warn\n"
    )
    cluster.run("node", "set", "n2", "--features", "spare")
    event = ["--check", "Fans", "--fatal", "--node", "n2"]
    file = cluster.write("policies.yaml", "\ufeff" + text.replace("\n", "\r\n"))
    assert cluster.json("health", "policy", "test", *event, "-f", file)["policy"] == "lenient"
    assert cluster.json("health", "policy", "test", *event)["response"] == "drain"

    cluster.run("health", "policy", "load", file)
    for bad, cause in [
        (text.replace("response", "respons"), "bad.yaml:4"),
        (text.replace("==", "= ="), "bad.yaml:3"),
        (text.encode("utf-16"), "UTF-8"),
        ("\n", "empty"),
    ]:
        assert cause in cluster.refused("health", "policy", "load", cluster.write("bad.yaml", bad))
    cluster.kill("server-1")
    cluster.up()
    assert [each["name"] for each in cluster.json("health", "policy", "show")["policies"]] == [
        "lenient"
    ]
    report(cluster, "n2", "--fatal")
    assert held(cluster) == [] and "fault: Fans" in cluster.run("nodes")

    cluster.admin("config set", "health.dry_run=true")
    job = cluster.occupy("--nodelist", "n1")
    assert "dry_run" in report(cluster, "n1", "--fatal", "--force-drain").stderr
    assert held(cluster) == [] and "HealthDryRun" in actions(cluster, "n1")
    assert [fault["effect"] for fault in health(cluster, "n1")["faults"]] == ["dry_run"]
    assert cluster.job(job).items() >= {"state": "Running", "attempt": 1}.items()


def test_a_failing_job_is_held_and_so_is_a_node_that_fails_every_job(new_cluster):
    cluster = new_cluster.up("--nodes", 4)
    for _ in range(2):
        cluster.run("wait", *(cluster.submit_sh("true", "-N", 4) for _ in range(4)))
    job = cluster.submit_sh("exit 1", "--requeue=always", "--max-requeues=20")
    cluster.why(job, "held")
    assert cluster.job(job)["attempt"] == 3 and held(cluster) == []

    for number in range(16):
        cluster.run("wait", cluster.submit_sh("true", "--exclude", "n4"))
        if held(cluster):
            break
        cluster.finish(cluster.submit_sh(f"exit {number + 1}", "--nodelist", "n4"))
    assert held(cluster) == ["n4"] and "job" in holds(cluster, "n4")["health"]


@needs_root
def test_text_stays_text_and_users_see_no_process_names(one):
    message = "pid=4242, name=secret\x1b[2J\nWhat to do"
    report(one, "n1", "--fatal", "--message", message, "--metadata", "process=secret")
    shown = one.run("health", "show", "n1") + one.run("health", "history") + one.run("nodes")
    assert "secret" in shown and "\x1b" not in shown and shown.count("\nWhat to do") == 1

    user = one.on_socket(**as_user("nobody"))
    for words in (
        ["health", "show", "n1"],
        ["health", "list"],
        ["nodes"],
        ["node", "status", "n1"],
    ):
        shown = user.run(*words) + user.run("-o", "json", *words)
        assert "Fans" in shown and "secret" not in shown and "health ack" not in shown
    assert user.json("audit", "query") == []
    for words in (["history"], ["ack", "n1"], ["breaker", "reset"], ["policy", "clear"]):
        user.refused("health", *words)
    assert report(user, "n1", "--healthy").returncode == 1


def test_slips_are_refused_and_rest_has_the_same_calls(one):
    for words, cause in [
        (["report", "--node", "n1", "--fatal"], "--check"),
        (["report", "--node", "n1", "--check", "x"], "--fatal"),
        (["report", "--node", "n9", "--check", "x", "--fatal"], "n9"),
        (["report", "--node", "n1", "--check", "x", "--fatal", "--action", "rebot"], "rebot"),
        (["report", "--node", "n1", "--check", "x", "--fatal", "--entity", "gpu0"], "NIC=mlx5_0"),
        (["show", "n9"], "n9"),
        (["history", "n9"], "n9"),
        (["ack", "n1"], "n1"),
        (["retry", "n1"], "n1"),
    ]:
        assert cause in one.refused("health", *words)
    assert one.run("complete", "health", "show", "") == "n1\tReady\n"
    assert "store-only" in one.run("complete", "health", "report", "--strategy", "")
    assert one.run("health", "list") == "No node has a known fault\n"

    code, reply = one.rest("POST", "/v1/health/events", {"node": "n1", "check": "x", "fatal": True})
    assert (code, reply["nodes"][0]["state"]) == (200, "Drained")
    assert one.rest("GET", "/v1/nodes/n1/health")[1]["stage"] == "Waiting"
    assert one.rest("POST", "/v1/health/events", {})[0] == 400
    assert one.rest("POST", "/v1/nodes/n1/health/ack", {})[1]["nodes"][0]["state"] == "Ready"

    entries, token = [], ""
    while not entries or token:
        page = one.rest("GET", f"/v1/nodes/n1/health/history?page_size=2&page_token={token}")[1]
        entries, token = entries + page["records"], page["next_page_token"]
    assert len(entries) > 4 and entries[::-1] == history(one, "n1")[: len(entries)]
