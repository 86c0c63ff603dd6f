"""Steps through killed daemons, lost nodes, signals and limits, and on several hosts."""

import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
from harness import Cluster, as_user, is_alive, needs_root, until_exists, wait_until

# It notes each signal that it gets, and runs until the test lets it go.
RANK = f"""
for name in USR1 USR2 $TRAPPED; do trap "echo $name >>signals-$1$LATTICE_RANK" $name; done
echo $$ $PPID >.rank-$1$LATTICE_RANK && mv .rank-$1$LATTICE_RANK rank-$1$LATTICE_RANK
{until_exists("go")} 2>/dev/null
"""
TWO_RANKS = "lattice launch -N2 -n2 sh rank.sh"


def start(shell, script, *words, ranks=(0, 1), more=""):
    """The job's id, and for each rank its process and that of its lattice-step."""
    shell.write("rank.sh", RANK + more)
    job_id = shell.submit_sh(script, "--nodes=2", "--requeue=never", *words)
    return job_id, processes_of(shell, ranks)


def processes_of(shell, ranks):
    wait_until(lambda: all((shell.work / f"rank-{rank}").exists() for rank in ranks))
    return [list(map(int, shell.read(f"rank-{rank}").split())) for rank in ranks]


def status_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def parent_of(pid):
    return int(status_of(pid)[1])


def wait_for_death(*groups):
    wait_until(lambda: not any(is_alive(pid) for pids in groups for pid in pids))


def signals(shell, name):
    path = shell.work / f"signals-{name}"
    return path.read_text().split() if path.exists() else []


def first_step(shell, job_id):
    """Once it has ended."""
    wait_until(lambda: shell.job(job_id)["steps"][0]["state"] != "Running")
    return shell.job(job_id)["steps"][0]


@pytest.fixture
def pair(new_cluster):
    return new_cluster.up("--nodes", 2, settings={"kill_grace": "1s"})


@pytest.mark.parametrize("ends_during_outage", ["nothing", "the step", "the job"])
def test_a_step_ends_once_through_kill_9_of_the_server_and_the_agents(pair, ends_during_outage):
    last = "" if ends_during_outage == "the job" else until_exists("finish")
    job_id, ranks = start(
        pair,
        f"echo $PPID >supervisor; {TWO_RANKS}; echo step gave $?; {last}",
        more="echo done $LATTICE_NODE",
    )
    pair.kill("server-1", "n1", "n2")
    if ends_during_outage != "nothing":
        pair.write("go", "")
        wait_for_death(*ranks)
    if ends_during_outage == "the job":
        wait_for_death([int(pair.read("supervisor"))])
    pair.up().write("go", "")

    assert first_step(pair, job_id).items() >= {"state": "Completed", "exit_code": 0}.items()
    wait_until(lambda: not list(pair.dir.glob("n?/*/step-*")))
    pair.write("finish", "")
    assert pair.finish(job_id).items() >= {"state": "Completed", "step_count": 1}.items()
    assert sorted(pair.run("logs", job_id).splitlines()) == ["done n1", "done n2", "step gave 0"]


@pytest.mark.parametrize("node", ["n1", "n2"])
def test_an_order_that_is_repeated_to_a_new_agent_starts_one_step(pair, node):
    job_id = pair.occupy("--nodes=2")
    find = "read -r _ _ _ keeper _ </proc/$PPID/stat; echo $keeper; sleep 1000"
    with pair.start("lattice", "launch", "--alloc", job_id, "-w", node, "sh", "-c", find) as first:
        supervisor = parent_of(int(first.stdout.readline()))
        first.terminate()
    os.kill(supervisor, signal.SIGSTOP)
    try:
        second = pair.start("lattice", "launch", "--alloc", job_id, "-N2", "uname", "-n")
        wait_until((pair.dir / node / f"{job_id}.1/step-1").exists)
        wait_until(lambda: status_of(pair.pid(node))[0] == "S")  # It has handed the step over.
        pair.kill(node)
        pair.up()
    finally:
        os.kill(supervisor, signal.SIGCONT)
    assert sorted(second.communicate()[0].split()) == ["n1", "n2"]


def test_an_order_that_comes_with_its_job_waits_for_the_probes(new_cluster):
    cluster = new_cluster.up("--nodes", 2, "--gpus", 2)
    os.kill(cluster.pid("n2"), signal.SIGSTOP)
    try:
        launch = cluster.start("lattice", "launch", "-N2", "uname", "-n")
        wait_until((cluster.dir / "n1/1.1/step-0").exists)
    finally:
        os.kill(cluster.pid("n2"), signal.SIGCONT)
    assert sorted(launch.communicate()[0].split()) == ["n1", "n2"]


def test_a_root_that_dies_while_its_agent_is_away_is_reported(pair):
    job_id, ranks = start(pair, f"{TWO_RANKS}; sleep 1000")
    pair.kill("n1")
    os.kill(ranks[0][1], signal.SIGKILL)
    wait_for_death(*ranks)
    step = first_step(pair.up(), job_id)
    assert (step["state"], step["message"]) == ("Failed", "lattice-step died on n1")


@pytest.mark.parametrize("victim, cgroup", [(0, "auto"), (1, "off")])
def test_a_killed_lattice_step_takes_all_its_ranks_and_no_more(new_cluster, victim, cgroup):
    cluster = new_cluster.up("--nodes", 2, settings={"cgroup": cgroup})
    strays = "(setsid env -i sleep 1000 & echo $! >>strays); exec sh rank.sh"
    job_id, ranks = start(
        cluster,
        "(sleep 1000 & echo $! >bystander); "
        f"lattice launch -N2 -n2 sh -c '{strays}' || lattice launch -N2 -n2 echo again; sleep 1000",
    )
    os.kill(ranks[victim][1], signal.SIGKILL)
    wait_for_death(*ranks, [int(pid) for pid in cluster.read("strays").split()])
    step = first_step(cluster, job_id)
    assert step["state"] == "Failed" and f"n{victim + 1}" in step["message"]
    cluster.wait_for_output(job_id, "again\nagain\n")
    assert is_alive(int(cluster.read("bystander")))


@pytest.mark.parametrize("victim, cgroup", [(0, "off"), (1, "auto")])
def test_a_killed_supervisor_ends_the_job_and_its_steps(new_cluster, victim, cgroup):
    cluster = new_cluster.up("--nodes", 2, settings={"cgroup": cgroup, "kill_grace": "100ms"})
    job_id, ranks = start(cluster, f"{TWO_RANKS}; sleep 1000")
    keepers = [parent_of(step) for _, step in ranks]
    os.kill(parent_of(keepers[victim]), signal.SIGKILL)
    job = cluster.finish(job_id)
    assert (job["state"], job["reason"]) == ("Failed", "node_failure")
    assert job["steps"][0]["state"] in ("Failed", "Cancelled")
    wait_for_death(*ranks, keepers)


def test_a_cancel_gives_every_rank_sigterm_and_then_sigkill(new_cluster):
    cluster = new_cluster.up("--nodes", 2, settings={"kill_grace": "3s"})
    job_id, ranks = start(cluster, f"TRAPPED=TERM {TWO_RANKS}")
    cluster.run("cancel", job_id)
    job = cluster.finish(job_id)
    assert (job["state"], job["steps"][0]["state"]) == ("Cancelled", "Cancelled")
    wait_for_death(*ranks)
    assert "TERM" in signals(cluster, 0) and "TERM" in signals(cluster, 1)


def test_a_step_that_outlasts_its_script_is_cancelled(new_cluster):
    cluster = new_cluster.up("--nodes", 2, settings={"kill_grace": "100ms"})
    job_id, ranks = start(cluster, f"TRAPPED=TERM {TWO_RANKS} & {until_exists('finish')}")
    cluster.write("finish", "")
    job = cluster.finish(job_id)
    assert (job["state"], job["steps"][0]["state"]) == ("Completed", "Cancelled")
    wait_for_death(*ranks)


def test_every_node_warns_its_ranks_and_the_first_enforces_the_limit(pair):
    pair.write("rank.sh", RANK)
    spec = {
        "command": ["sh", "-c", f"trap 'echo USR1 >signals-script' USR1; {TWO_RANKS}"],
        "working_dir": str(pair.work),
        "env": {"PATH": pair.env["PATH"]},
        "resources": {"nodes": 2},
        "lifecycle": {"walltime": "1h", "signal": 10, "signal_seconds": 1800, "signal_steps": True},
    }
    assert pair.rest("POST", "/v1/allocations", {"allocation": spec})[0] == 200
    job_id, ranks = 1, processes_of(pair, (0, 1))
    pair.run("update", job_id, "--walltime=20m")
    wait_until(lambda: signals(pair, 0) == signals(pair, 1) == ["USR1"])
    pair.run("update", job_id, "--walltime=1s")
    assert pair.finish(job_id)["reason"] == "walltime_exceeded"
    wait_for_death(*ranks)
    assert signals(pair, "script") == []


def test_a_session_ends_at_its_time_limit(pair):
    assert pair.attempt("launch", "-N2", "--walltime=1s", "sleep", 1000).returncode != 0
    assert pair.finish(1)["reason"] == "walltime_exceeded"


def test_a_signal_reaches_its_scope_and_nothing_else(pair):
    script = (
        "export LATTICE_RANK=; setsid lattice launch -N2 -n2 sh rank.sh a & "
        f"{until_exists('rank-a0')}; setsid lattice launch -n1 -wn2 sh rank.sh b & "
        "sh rank.sh child & exec sh rank.sh script"
    )
    names = ("a0", "a1", "b0", "child", "script")
    job_id, _ = start(pair, script, ranks=names)
    seen = {name: [] for name in names}
    for name, request, reached in (
        ("USR1", {"step": 1}, ["b0"]),
        ("USR2", {}, ["a0", "a1", "b0"]),
        ("USR1", {"scope": "Script"}, ["script"]),
        ("USR2", {"scope": "All"}, names),
    ):
        body = {"signal": signal.Signals[f"SIG{name}"], **request}
        assert pair.rest("POST", f"/v1/allocations/{job_id}/signal", body)[0] == 200
        for each in reached:
            seen[each].append(name)
        wait_until(lambda: {each: signals(pair, each) for each in names} == seen)
    pair.write("go", "")


def test_many_steps_leave_neither_files_nor_descriptors(pair):
    def descriptors():
        return [len(os.listdir(f"/proc/{pair.pid(node)}/fd")) for node in ("n1", "n2")]

    job_id = pair.occupy("--nodes=2")
    wait_until(lambda: len(list(pair.dir.glob("n?/*/outcome"))) == 2)
    before = descriptors()
    launch = f"lattice launch --alloc {job_id} -N2 -n2 echo"
    assert len(pair.execute("sh", "-c", f"seq 24 | xargs -P8 -n1 {launch}").stdout.split()) == 48
    wait_until(lambda: not list(pair.dir.glob("n?/*/step-*")))
    wait_until(lambda: all(now <= then for now, then in zip(descriptors(), before, strict=True)))


def test_a_node_refuses_more_steps_than_its_agent_has_descriptors_for(one):
    resource.prlimit(one.pid("n1"), resource.RLIMIT_NOFILE, (48, 1024))
    one.write("rank.sh", RANK)
    job_id = one.submit_sh("for n in $(seq 12); do lattice launch -n1 sh rank.sh $n- & done; wait")
    processes_of(one, [f"{number}-0" for number in range(1, 13)])
    assert "limit of open files" in one.refused("launch", "--alloc", job_id, "true")
    one.write("go", "")
    assert one.finish(job_id)["state"] == "Completed"


def spool_of(cluster, node):
    """As its agent sees it."""
    return Path(f"/proc/{cluster.pid(node)}/root{cluster.dir}/{node}")


@pytest.fixture
def small_spools(namespaces, pair):
    """They are mounted only where the server runs."""
    pair.down()
    mount = "for n in n1 n2; do mount -n -t tmpfs -o size=256k disk cluster/$n; done"
    up = f"{mount}; exec lattice cluster up --dir cluster"
    assert pair.execute("unshare", "--mount", "sh", "-ec", up).returncode == 0
    yield pair.up()
    beside_server(pair, "down")


def beside_server(cluster, verb):
    enter = ["nsenter", "--mount", f"--target={cluster.pid('server-1')}"]
    assert cluster.execute(*enter, "lattice", "cluster", verb, "--dir", cluster.dir).returncode == 0


def test_a_full_spool_loses_no_end_and_is_named(small_spools):
    cluster = small_spools
    job_id, ranks = start(cluster, "lattice launch -N1 -n1 sh rank.sh; sleep 1000", ranks=[0])
    outcome = spool_of(cluster, "n2") / f"{job_id}.1/outcome"
    wait_until(lambda: outcome.exists() and outcome.stat().st_size)
    for node in ("n1", "n2"):
        with pytest.raises(OSError, match="No space left"):
            (spool_of(cluster, node) / "filler").write_bytes(bytes(1 << 20))
    assert cluster.run("launch", "--alloc", job_id, "-N1", "-wn1", "echo", "on") == "on\n"
    assert "no space left" in cluster.refused("launch", "--alloc", job_id, "-N2", "true")

    cluster.kill("n1")
    cluster.write("go", "")
    wait_for_death(*ranks)
    beside_server(cluster, "up")
    assert first_step(cluster, job_id)["state"] == "Completed"


@needs_root
def test_a_step_runs_as_its_user_in_the_jobs_cgroup_from_a_closed_directory(shell, programs):
    closed = shell.work / "closed"
    shutil.copytree(programs, closed, symlinks=True)
    closed.chmod(0o700)
    cluster = Cluster(shell.env | {"PATH": f"{closed}:{shell.env['PATH']}"}, shell.work)
    try:
        user = cluster.up("--nodes", 2).on_socket(**as_user("nobody", groups=[4242]))
        user.env["PATH"] = shell.env["PATH"]
        job_id = user.occupy("--nodes=2")
        second = cluster.dir / f"n2/{job_id}.1"
        wait_until((second / "outcome").exists)
        assert not (second / "token").exists()
        facts = "id -un; id -G; uname -n; lattice -o json status $LATTICE_ALLOC_ID >/dev/null"
        cgroup = "sed -n s/^0:://p /proc/self/cgroup"
        said = user.run(
            "launch", "--alloc", job_id, "-n1", "-wn2", "sh", "-ec", f"{facts}; {cgroup}"
        )
        name, groups, node, path = said.splitlines()
        assert (name, groups.split()[1:], node) == ("nobody", ["4242"], "n2")
        assert path.endswith(f"-{job_id}.1") or "no cgroup" in (cluster.dir / "n2.log").read_text()
        stranger = cluster.on_socket(**as_user("daemon"))
        stranger.env["PATH"] = shell.env["PATH"]
        assert "another user" in stranger.refused("launch", "--alloc", job_id, "true")

        (closed / "lattice-step").unlink()
        failure = user.attempt("launch", "--alloc", job_id, "-N2", "true")
        assert failure.returncode and "lattice-step: No such file" in failure.stderr
    finally:
        cluster.down()


def test_steps_listen_on_the_address_that_is_set(new_cluster):
    for address in ("0.0.0.0", "::", "n1"):
        up = ["cluster", "up", "--dir", new_cluster.dir, f"--set=address={address}"]
        assert "must be an IP address" in new_cluster.refused(*up)
    cluster = new_cluster.up("--nodes", 1, settings={"address": "127.0.0.9"})
    assert cluster.run("launch", "printenv", "SLURM_LAUNCH_NODE_IPADDR") == "127.0.0.9\n"


def test_steps_span_hosts_outlive_their_agents_and_end_with_a_lost_node(new_site):
    liveness = {"nodes.heartbeat_timeout": "3s", "nodes.grace_period": "1s"}
    site = new_site.up(servers=1, nodes=2, settings=liveness)
    first, second = site.nodes.values()
    user = site.login.local("nobody")
    inside = user.output_of("lattice launch -N2 -n2 printenv SLURM_LAUNCH_NODE_IPADDR", "--nodes=2")
    assert inside.split() in ([first.address] * 2, [second.address] * 2)

    for host in (first, second):
        host.config["kill_grace"] = "100ms"
    user.write("rank.sh", RANK + "echo $LATTICE_NODE")
    with user.start("lattice", "launch", "-N2", "-n2", "sh", "rank.sh", "a") as outside:
        processes_of(user, ("a0", "a1"))
        for host in (first, second, site.servers[1]):
            host.kill().start()
        user.write("go", "")
        assert sorted(outside.stdout.read().split()) == ["n1", "n2"]
        assert outside.wait() == 0

    (user.work / "go").unlink()
    job_id, ranks = start(user, TWO_RANKS)
    lost = site.nodes[user.job(job_id)["nodes"][1]]
    site.cut_off(lost)
    job = user.finish(job_id)
    assert (job["reason"], job["message"]) == ("node_failure", f"lost node {lost.name}")
    assert job["steps"][0]["state"] != "Running"
    wait_for_death(ranks[0])
    site.heal()
    wait_for_death(ranks[1])
