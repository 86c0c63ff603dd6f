"""The mounts and the network of a Setup, with the test in the agent's place."""

import contextlib
import json
import os
import pwd
import socket
import subprocess
from pathlib import Path

import mpis
import pytest
from harness import DEADLINE_SECONDS, as_user, needs_root
from test_supervisor import protoc

pytestmark = needs_root
NOBODY = pwd.getpwnam("nobody")


def supervise(shell, command, setup, **user):
    """Runs a job as nobody, and gives its outcome and its output."""
    directory = shell.work / f"job-{len(list(shell.work.glob('job-*')))}"
    directory.mkdir()
    os.chown(directory, NOBODY.pw_uid, -1)
    output = directory / "output"
    order = f"""version: 1 setup {{ {setup} }} launch {{
        identity {{ uid: {NOBODY.pw_uid} gid: {NOBODY.pw_gid} }} umask: 18 working_dir: "/"
        command: ["/bin/sh", "-c", {json.dumps(command)}]
        output: "{output}" error_output: "{output}" }}"""
    (directory / "order").write_bytes(protoc("encode", "SupervisorOrder", order.encode()))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(directory / "control"))
        listener.listen()
        listener.setblocking(False)
        words = ["lattice-supervisor", "run", directory]
        subprocess.run(
            words, stdin=listener, env=shell.env, check=True, timeout=DEADLINE_SECONDS, **user
        )
    stored = (directory / "outcome").read_bytes()
    outcome = protoc("decode", "Outcome", stored[4 : 4 + int.from_bytes(stored[:4], "little")])
    return outcome.decode(), output.read_text() if output.exists() else ""


def bind(source, target, more=""):
    return f'mounts {{ source: "{source}" target: "{target}" is_users: true {more} }}'


@pytest.mark.parametrize("agent", ["root", "nobody"])
def test_missing_targets_leave_no_trace_on_the_node(shell, agent):
    user = as_user(agent)
    if subprocess.run(["unshare", "-Urm", "true"], check=False, **user).returncode:
        pytest.skip("needs user namespaces")
    shell.write("file", "text\n")
    scratch = shell.work / "scratch/1.1"
    setup = (
        bind(shell.work, "/lattice-test/in")
        + bind(shell.work, "/lattice-test/a/out", "writable: true")
        + bind(shell.work / "file", shell.work.parent / "beside")
        + f'scratch {{ directory: "{scratch}" limit_bytes: 65536 is_tmpfs: true }}'
    )
    command = (
        f"cd /lattice-test; cat in/file {shell.work.parent}/beside; echo new >a/out/new; id -un;"
        f"touch in/no no /no {scratch}/a 2>&1 | grep -c touch; head -c 1M /dev/zero >{scratch}/a"
    )
    outcome, output = supervise(shell, command, setup, **user)
    assert output.splitlines()[:4] == ["text", "text", "nobody", "3"], outcome
    assert "No space left" in output
    assert shell.read("new") == "new\n"
    assert not any(map(os.path.lexists, ["/lattice-test", shell.work.parent / "beside", scratch]))


def test_a_user_mounts_only_what_they_can_reach_and_nowhere_in_the_system(shell):
    (shell.work / "private/inner").mkdir(parents=True)
    (shell.work / "private").chmod(0o700)
    (shell.work / "link").symlink_to("/etc")
    for source, target, why in [
        (shell.work / "private/inner", "/mnt", "Permission denied"),
        ("/proc/self/cwd", "/mnt", "cannot open"),
        (shell.work, shell.work / "link/new", "own files"),
        (shell.work, "/", "own files"),
        (shell.work, "/missing/../etc", "without . or .."),
    ]:
        outcome, _ = supervise(shell, "true", bind(source, target))
        assert "LAUNCH_FAILED" in outcome and why in outcome


@contextlib.contextmanager
def network():
    words = ["unshare", "-n", "sh", "-c", "ip link set lo up; echo; read line"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield Path(f"/proc/{holder.pid}/ns/net")


def test_a_job_runs_in_its_network_namespace_behind_its_wrapper(shell, namespaces):
    with network() as path:
        setup = f'network_namespace: "{path}" wrapper: ["/usr/bin/env", "B=2"] env: "A=1"'
        _, output = supervise(shell, "echo $A$B; readlink /proc/self/ns/net", setup)
        assert output.split() == ["12", str(path.readlink())]


def test_steps_span_nodes_whose_ranks_are_in_networks_apart(new_cluster, programs, namespaces):
    """Each supervisor is started by a script that adds its node's network to the order."""
    cluster, own = new_cluster, new_cluster.work / "programs"
    own.mkdir()
    for program in set(programs.iterdir()) - {programs / "lattice-supervisor"}:
        (own / program.name).symlink_to(program)
    (own / "lattice-supervisor").write_text(
        f"""#!/bin/sh
        case $2 in */n1/*) cat {own}/n1 >>$2/order;; */n2/*) cat {own}/n2 >>$2/order;; esac
        exec {programs}/lattice-supervisor "$@"
        """
    )
    (own / "lattice-supervisor").chmod(0o755)
    with network() as first, network() as second:
        for node, path in [("n1", first), ("n2", second)]:
            addition = f'setup {{ network_namespace: "{path}" }}'.encode()
            (own / node).write_bytes(protoc("encode", "SupervisorOrder", addition))
        cluster.up("--nodes", 2, settings={"program_dir": own})
        found = cluster.run("launch", "-N2", "readlink", "/proc/self/ns/net")
        assert set(found.split()) == {str(first.readlink()), str(second.readlink())}
        for mpi in mpis.DEBIAN:
            output = cluster.run("launch", "-N1", "-n2", mpis.build(mpi, cluster.work))
            ranks = [line for line in output.splitlines() if line.startswith("rank ")]
            assert sorted(ranks) == mpis.expected_lines(mpi, [0, 0])


def test_a_prologue_that_hangs_is_the_fault_of_the_node(shell):
    prologue = shell.work / shell.write("prologue", "#!/bin/sh\nexec sleep 1000\n")
    prologue.chmod(0o755)
    outcome, output = supervise(shell, "echo", f'prologue {{ paths: "{prologue}" timeout_ms: 1 }}')
    assert "PROLOGUE_FAILED" in outcome and "did not end within" in outcome and not output
