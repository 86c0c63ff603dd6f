"""Hosts of a site that are cut off or fail."""

import json
import shutil
import signal

import pytest
from harness import QUICK_LIVENESS, is_alive, until_exists, wait_until
from quorum import Load, assert_one_history, leader_of, raft_status, wait_for_voters


def test_a_leader_in_the_minority_neither_commits_nor_reads_and_the_rest_go_on(site):
    old = site.servers[leader_of(site.admin)]
    others = [server for server in site.servers.values() if server is not old]
    steady = site.admin.submit_sh(f"echo once; {until_exists('go')}")
    site.admin.wait_for_output(steady, "once")

    def ask_old_leader(path, *words):
        curl = ["curl", "-sS", "--unix-socket", old.socket, *words, f"http://localhost{path}"]
        return old.local().start(*curl)

    with Load(site.login.local("daemon")) as load:
        load.advance()
        site.cut_off(old)
        # The first two may find it still leading, and the others find it deposed.
        calls = [ask_old_leader("/v1/tenants", "-d", '{"name": "a"}'), ask_old_leader("/v1/nodes")]
        wait_until(lambda: not raft_status(old.local())["leader_id"])
        calls += [ask_old_leader("/v1/tenants", "-d", '{"name": "b"}'), ask_old_leader("/v1/nodes")]
        others[0].local().run("admin", "tenant", "create", "majority")
        load.advance(6)
        for call in calls:
            assert json.loads(call.communicate()[0])["error"]["status"] == "unavailable"
        site.heal()
        wait_for_voters(site.admin, [1, 2, 3])
        load.advance()

    tenants = {tenant["name"] for tenant in old.local().json("admin", "tenant", "list")}
    assert tenants & {"a", "b", "majority"} == {"majority"}
    site.admin.write("go", "")
    assert site.admin.finish(steady).items() >= {"state": "Completed", "attempt": 1}.items()
    assert_one_history(site.admin, [server.data for server in site.servers.values()])


def test_a_deposed_leader_that_does_not_know_it_gives_an_agent_no_orders(new_site):
    site = new_site.up(nodes=1)
    old, node, admin = site.servers[1], site.nodes["n1"], site.servers[2].local()
    old.daemon.send_signal(signal.SIGSTOP)
    site.cut_off(old)
    leader_of(admin, other_than=1)
    job_id = admin.submit_sh(f"echo $$ ready; {until_exists('go')}")
    script = admin.wait_for_output(job_id, "ready").split()[0]

    # A new agent cannot tell that orders are old, and this one asks the old leader first.
    site.cut_off(node.stop())
    node.start().wait_for_log("is still running")
    old.daemon.send_signal(signal.SIGCONT)
    old.wait_for_log("no longer leads")
    site.heal()
    wait_until(lambda: "ready" in admin.attempt("logs", job_id).stdout)
    assert is_alive(script)
    admin.write("go", "")
    assert admin.finish(job_id).items() >= {"state": "Completed", "attempt": 1}.items()


def test_an_agent_outlives_a_late_hello_of_its_own(new_site):
    site = new_site.up(servers=1, nodes=1)
    # To the server, this is a connection that n1 gave up on and whose packets arrive after all.
    node, echo = site.nodes["n1"], site.add_agent("echo")
    echo.config["tls"] = node.config["tls"]
    shutil.copytree(node.data, echo.data, ignore=shutil.ignore_patterns("*.sock"))
    echo.start().wait_for_log("has joined")
    echo.kill()
    wait_until(lambda: node.daemon.poll() is not None or node.log().count("has joined") > 1)
    assert node.daemon.poll() is None
    assert site.admin.output_of("echo still here") == "still here\n"


def test_a_follower_that_was_cut_off_returns_without_an_election(site):
    before = raft_status(site.admin)
    follower = site.servers[3]
    site.cut_off(follower)
    wait_until(lambda: not raft_status(site.admin)["members"][2]["reachable"])
    job_id = site.admin.submit_sh("true", "--wait")
    site.heal()
    assert follower.local().job(job_id)["state"] == "Completed"
    wait_for_voters(site.admin, [1, 2, 3])
    assert raft_status(site.admin)["term"] == before["term"]


def test_waiting_and_following_go_on_when_the_leader_falls_silent(site):
    command = f"echo one; {until_exists('go')}; echo two; exit 5"
    user = site.login.local("daemon")
    job_id = user.submit_sh(command)
    shells = [user, site.admin, site.servers[3].local()]
    waiters = [shell.start("lattice", "wait", job_id) for shell in shells]
    followers = [shell.start("lattice", "logs", "--follow", job_id) for shell in shells]
    assert [follower.stdout.readline() for follower in followers] == ["one\n"] * 3
    site.cut_off(site.servers[leader_of(site.admin)])
    user.write("go", "")
    assert [follower.communicate()[0] for follower in followers] == ["two\n"] * 3
    for waiter in waiters:
        errors = waiter.communicate()[1]
        assert waiter.returncode == 5, errors


@pytest.mark.parametrize("with_leader", [False, True])
def test_a_node_that_is_cut_off_loses_its_job_and_stops_the_old_run_on_return(
    new_site, with_leader
):
    # With the leader, the other node needs time to find the next one.
    grace = {"nodes.grace_period": "5s"} if with_leader else {}
    site = new_site.up(settings=QUICK_LIVENESS | grace)
    admin = site.servers[3].local()
    job_id = admin.submit_sh(
        "setsid sleep 1000 & echo $$ $! attempt $LATTICE_ATTEMPT; " + until_exists("go")
    )
    old_run = admin.wait_for_output(job_id, "attempt 1").split()[:2]
    (name,) = admin.job(job_id)["nodes"]
    site.cut_off(site.nodes[name], *[site.servers[leader_of(admin)]] * with_leader)

    job = admin.wait_for(job_id, state="Running", attempt=2)
    assert job["nodes"] != [name]
    assert admin.node(name).items() >= {"state": "Down", "busy": True}.items()
    log = site.servers[leader_of(admin)].log()
    assert log.index(f"node {name} is Degraded") < log.index(f"node {name} is Down")
    assert all(map(is_alive, old_run))

    site.heal()
    admin.wait_for_node(name, state="Ready", busy=False)
    assert not any(map(is_alive, old_run))
    admin.write("go", "")
    assert admin.finish(job_id).items() >= {"state": "Completed", "attempt": 2}.items()


def test_a_job_that_ends_while_its_node_is_cut_off_keeps_its_result(new_site):
    site = new_site.up(nodes=1, settings=QUICK_LIVENESS | {"nodes.grace_period": "1h"})
    job_id = site.admin.submit_sh(f"echo $$ ready; {until_exists('go')}; exit 7")
    script = site.admin.wait_for_output(job_id, "ready").split()[0]
    site.cut_off(site.nodes["n1"])
    site.admin.wait_for_node("n1", state="Degraded")
    site.admin.write("go", "")
    wait_until(lambda: not is_alive(script))
    site.heal()
    assert site.admin.finish(job_id).items() >= {"exit_code": 7, "attempt": 1}.items()


@pytest.mark.parametrize(("failing", "how"), [(2, "kill"), (3, "power_off")])
def test_the_jobs_of_nodes_that_fail_together_run_again_on_the_rest(new_site, failing, how):
    site = new_site.up(nodes=5, settings=QUICK_LIVENESS)
    admin = site.admin
    ids = [admin.submit_sh(f"echo ready; {until_exists('go')}") for _ in range(10)]
    for job_id in ids[:5]:
        admin.wait_for_output(job_id, "ready")
    victims = {admin.job(job_id)["nodes"][0] for job_id in ids[:failing]}
    for name in victims:
        getattr(site.nodes[name], how)()
    for name in victims:
        admin.wait_for_node(name, state="Down")
    admin.write("go", "")
    admin.run("wait", *ids)

    jobs = admin.json("status", "--all")
    assert [job["attempt"] for job in jobs] == [2] * failing + [1] * (10 - failing)
    assert not victims & {job["nodes"][0] for job in jobs}
    for name in victims:
        site.nodes[name].start()
    assert admin.output_of("echo all back", "--nodes=5") == "all back\n"
