"""The command line itself: help, formats, configuration and errors."""

import os
import pty
import re

import pytest
import yaml
from harness import SOURCE, Shell, is_alive, wait_until


def on_terminal(shell, *words):
    ours, theirs = pty.openpty()
    shell.attempt(*words, stdout=theirs)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        return terminal.read(65536).decode()


def test_every_command_has_help_with_examples(shell):
    overview = shell.run("--help").partition("Options of every command")[0]
    commands = re.findall(r"^  (\S+(?: \S+)*)  ", overview, re.MULTILINE)
    assert {"submit", "node drain", "admin tenant create", "cluster up"} <= set(commands)
    for command in commands:
        text = shell.run(*command.split(), "--help")
        assert f"lattice {command}" in text.partition("Examples:")[2], command
        assert shell.run("help", *command.split()) == text
        assert f"lattice {command}" in (SOURCE / "doc/cli.md").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["stauts"], 'no command "stauts"'),
        (["node"], "node drain"),
        (["status", "--bogus"], "no option --bogus"),
        (["status", "-o", "xml"], '"xml" is not a format'),
        (["status", "abc"], 'a job id must be a whole number, not "abc"'),
        (["cancel", "12_x"], 'index must be a whole number, not "x"'),
        (["update", "1", "--priority=high"], "a number from 0 to 10"),
        (["dag", "status", "1_2"], "a DAG's id must be a whole number"),
        (["history", "--trace", "-o", "yaml"], "always JSON lines"),
        (["logs"], "needs ID"),
        (["logs", "1", "--tail"], "--tail needs a value"),
        (["submit", "nosuch.sh"], "cannot open the script nosuch.sh"),
        (["submit", "--ndoes=2", "--", "true"], "--nodes"),
        (["--endpoint", "unix:nothing", "nodes"], "cannot reach the server"),
        (["cluster", "down"], "there is no cluster"),
        (["cluster", "up", "--gpus", "many"], "not a whole number"),
        (["cluster", "up", "--set", "kill_garce=1s"], 'Did you mean "kill_grace"'),
    ],
)
def test_mistakes_get_the_cause_and_a_hint(shell, words, cause):
    assert cause in shell.refused(*words)


def test_the_four_formats_show_the_same_job(cluster):
    job_id = cluster.submit_sh("true", "--wait", "--name=no", "--comment=1e3: [x]", "--nodes=2")
    assert yaml.safe_load(cluster.run("status", job_id, "-o", "yaml")) == cluster.job(job_id)
    assert [node["id"] for node in yaml.safe_load(cluster.run("nodes", "-o", "yaml"))] == [
        "n1",
        "n2",
    ]
    for words, has_tenant in [([], False), (["-o", "wide"], True)]:
        titles, row = (line.split() for line in cluster.run("status", *words).splitlines())
        cells = dict(zip(titles, row, strict=False))
        assert (
            cells.items()
            >= {"ID": "1", "NAME": "no", "STATE": "Completed", "NODELIST": "n[1-2]"}.items()
        )
        assert ("TENANT" in cells) == has_tenant


def test_users_text_cannot_steer_a_terminal(cluster):
    title = "\033]0;title\a\u009b2J"
    job_id = cluster.submit(
        "--wait", f"--name={title}\nrow", "--", "printf", f"\033[31mred\033[0m {title}"
    )
    cluster.run("node", "drain", "n1", "--reason", title)
    for words in (
        ["status"],
        ["status", job_id],
        ["status", "-o", "json"],
        ["status", "-o", "yaml"],
        ["nodes"],
        ["logs", job_id],
        ["status", title],
    ):
        shown = on_terminal(cluster, *words) if words[-1] != title else cluster.refused(*words)
        assert not re.search("\033]|\a|\u009b", shown), words
    assert "\033[31mred" in on_terminal(cluster, "logs", job_id)
    assert "\033[" in on_terminal(cluster, "nodes")
    assert "\033" not in on_terminal(cluster, "nodes", "--no-color")


def test_the_client_reads_its_configuration_file(cluster):
    cluster.run("admin", "tenant", "create", "physics")
    (cluster.work / ".config/lattice").mkdir(parents=True)
    cluster.write("token", cluster.env["LATTICE_TOKEN"] + "\r\n")
    settings = f"api_url: {cluster.env['LATTICE_ENDPOINT']}\r\n"
    settings += "token_file: token\r\ndefault_tenant: physics\r\n"
    cluster.write(".config/lattice/config.yaml", f"\ufeff{settings}output_format: yaml\r\n")
    configured = Shell(cluster.bare_env, cluster.work)
    job_id = configured.submit_sh("true")
    assert yaml.safe_load(configured.run("status", job_id))["tenant"] == "physics"

    cluster.write("other.yaml", f"{settings}output_fromat: yaml\n")
    error = configured.refused("--config", "other.yaml", "status")
    assert "other.yaml:4" in error and '"output_format"' in error


def test_cancel_all_mine_starts_nothing_on_the_way(cluster):
    ids = [cluster.submit_sh("exec sleep 1000") for _ in range(6)]
    cluster.wait_for(ids[1], state="Running")
    cluster.run("cancel", "--all-mine")
    assert [cluster.finish(job_id)["attempt"] for job_id in ids] == [1, 1, 0, 0, 0, 0]


def test_the_default_cluster_is_found_with_no_setting(shell):
    try:
        shell.run("cluster", "up", "--nodes", 1)
        assert shell.output_of("echo found") == "found\n"
    finally:
        shell.run("cluster", "down")


def test_cluster_up_again_restarts_only_what_died_and_can_add_nodes(new_cluster):
    new_cluster.dir = new_cluster.work / ("a long name with blanks " * 5 + "$x")
    cluster = new_cluster.up("--nodes", 2, "--gpus", 2)
    endpoint, survivor = cluster.env["LATTICE_ENDPOINT"], cluster.pid("n2")
    assert endpoint.startswith("http://127.0.0.1:")
    cluster.kill("server-1", "n1")
    cluster.up("--nodes", 3, "--gpus", 2)
    assert (cluster.env["LATTICE_ENDPOINT"], cluster.pid("n2")) == (endpoint, survivor)
    nodes = cluster.json("nodes")
    assert [(node["id"], node["state"], node["attributes"]["gpu_count"]) for node in nodes] == [
        (f"n{n}", "Ready", 2) for n in (1, 2, 3)
    ]
    assert "simulated" in cluster.run("nodes")
    assert cluster.output_of("echo ran", "--nodes=3") == "ran\n"


def test_cluster_down_stops_everything_and_the_job_runs_again_later(cluster):
    job_id = cluster.submit_sh(
        "echo $$ $PPID; [ $LATTICE_ATTEMPT = 2 ] || exec sleep 1000", "--nodes=2"
    )
    pids = cluster.wait_for_output(job_id, "\n").split() + [
        cluster.pid(name) for name in ("server-1", "n1", "n2")
    ]
    cluster.down()
    wait_until(lambda: not any(map(is_alive, pids)))
    assert cluster.execute("pgrep", "-f", str(cluster.dir)).stdout == ""
    assert cluster.up().finish(job_id).items() >= {"state": "Completed", "attempt": 2}.items()


def test_daemons_run_from_the_shipped_configuration(shell):
    deploy = SOURCE / "daemons/deploy"
    socket = shell.work / "run/api.sock"
    server_words = [
        "lattice-server",
        "-c",
        deploy / "server.yaml",
        "--set=data_dir=data",
        f"--set=api.socket={socket}",
    ]
    agent_words = [
        "lattice-agent",
        "-c",
        deploy / "agent.yaml",
        "--set=name=b04-09",
        "--set=health.monitors=off",
        f"--set=server=unix:{socket}",
    ]
    shell.env["LATTICE_ENDPOINT"] = f"unix:{socket}"
    with (
        shell.start(*agent_words, "--set=spool_dir=spool") as agent,
        shell.start(*server_words) as server,
    ):
        try:
            wait_until(lambda: "Ready" in shell.attempt("nodes").stdout)
            assert shell.output_of("echo $SLURM_NODELIST") == "b04-09\n"
            assert "another process is using" in shell.execute(*server_words).stderr
            assert (
                "already has an agent" in shell.execute(*agent_words, "--set=spool_dir=twin").stderr
            )
        finally:
            agent.terminate()
            server.terminate()
    assert (agent.returncode, server.returncode) == (0, 0)


def test_cluster_up_overwrites_no_file_of_the_users(shell):
    shell.write("env", "precious\n")
    assert "would be overwritten" in shell.refused("cluster", "up", "--dir", ".")
    assert shell.read("env") == "precious\n"


def test_a_dry_run_shows_all_that_was_asked_for(shell):
    script = shell.write("job.sh", "#!/bin/sh\n#SBATCH --gpus=8\n")
    words = [
        "submit",
        "--dry-run",
        "-H",
        "--nice",
        "5",
        "--requeue",
        "always",
        "-x",
        "n1",
        "--array=0-9%2",
        "--depends-on=1,2:any?mutex",
        script,
        "--wait",
    ]
    shown = shell.json(*words)
    wanted = {"gpus": 8, "hold": True, "nice": 5, "requeue": "always", "exclude": "n1"}
    wanted |= {"task_group": "0-9%2", "depends_on": ["1:success", "2:any?", "mutex?"]}
    assert shown["job"].items() >= wanted.items()
    assert "--wait follows the script" in shown["warnings"][0]
    assert re.search(r"^nice +5$", shell.run(*words), re.MULTILINE)
