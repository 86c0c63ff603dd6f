"""Real MPIs under `lattice launch`, `srun` and their own mpiexec."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import mpis
import pytest
from harness import Shell, as_user, is_alive, needs_root, until_exists, wait_until
from mpis import DEBIAN, NEWEST, expected_lines

LAYOUTS = {
    "one-node": (["-N1", "-n3"], [0, 0, 0]),
    "even": (["-N4", "-n8"], [0, 0, 1, 1, 2, 2, 3, 3]),
    "uneven": (["-N4", "-n6"], [0, 0, 1, 1, 2, 3]),
    "cyclic": (["-N4", "-n5", "--distribution=cyclic"], [0, 1, 2, 3, 0]),
}
# A rank that speaks PMI-1 by hand.
ASK = 'ask() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }; ask init pmi_version=1; '
CONNECT_TO_PMIX = "exec 7<>/dev/tcp/127.0.0.1/${PMIX_SERVER_URI4##*:}; "


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mpi")
    return lambda mpi: mpis.build(mpi, directory)


@pytest.fixture
def nodes(new_cluster):
    new_cluster.env |= mpis.ON_LOOPBACK
    return new_cluster.up("--nodes", 4)


def ranks_in(output):
    return sorted(line for line in output.splitlines() if line.startswith("rank "))


def launch_bash(cluster, script, *words):
    return cluster.attempt("launch", *words, "bash", "-c", script)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mpi", [*DEBIAN, "pmi2", *NEWEST])
def test_every_rank_knows_the_whole_world_with_no_option(program, nodes, mpi, layout):
    words, rank_nodes = LAYOUTS[layout]
    output = nodes.run("launch", *words, program(mpi))
    assert ranks_in(output) == expected_lines(mpi, rank_nodes)


@pytest.mark.parametrize("mpi", [*DEBIAN, "pmi2", *NEWEST])
def test_srun_in_a_slurm_script_does_the_same(program, nodes, mpi):
    nodes.write("job.sbatch", f"#!/bin/sh\n#SBATCH -N4 -n5\nsrun {program(mpi)}\n")
    output = nodes.run("logs", nodes.submit("--wait", "job.sbatch"))
    assert ranks_in(output) == expected_lines(mpi, [0, 0, 1, 2, 3])


@pytest.mark.parametrize(("mpi", "other"), [("mpich", "pmix_v4"), ("openmpi", "pmi2")])
def test_so_does_a_script_that_names_the_protocol_of_another_mpi(program, nodes, mpi, other):
    nodes.write("job.sbatch", f"#!/bin/sh\n#SBATCH -N2\nsrun --mpi={other} {program(mpi)}\n")
    output = nodes.run("logs", nodes.submit("--wait", "job.sbatch"))
    assert ranks_in(output) == expected_lines(mpi, [0, 1])


@needs_root
@pytest.mark.parametrize("mpi", DEBIAN)
def test_an_ordinary_user_gets_the_same(program, nodes, mpi):
    user = nodes.on_socket(**as_user("nobody"))
    shutil.copy(program(mpi), nodes.work)
    output = user.run("launch", "-N2", "-n3", f"./{mpi}", env=mpis.ON_LOOPBACK)
    assert ranks_in(output) == expected_lines(mpi, [0, 0, 1])


def test_ranks_on_separate_hosts_find_each_other(program, new_site):
    user = new_site.up(servers=1, nodes=2).login.local("nobody")
    # The hosts have networks of their own, but one name and one /dev/shm.
    env = {"OMPI_MCA_btl": "self,tcp"}
    for mpi in [*DEBIAN, "pmi2"]:
        shutil.copy(program(mpi), user.work)
        output = user.run("launch", "-N2", "-n3", f"./{mpi}", env=env)
        assert ranks_in(output) == expected_lines(mpi, [0, 0, 1])


def test_fences_pass_through_a_tree_of_three_levels(program, new_cluster):
    cluster = new_cluster.up("--nodes", 19)
    output = cluster.run("launch", "-N19", program("pmi2"))
    assert ranks_in(output) == expected_lines("pmi2", range(19))


@pytest.mark.parametrize(
    "directive", ["#SBATCH -N3 -n3", "#LATTICE nodes=3\n#LATTICE ntasks=3"], ids=["slurm", "native"]
)
@pytest.mark.parametrize("mpi", DEBIAN + NEWEST)
def test_a_plain_mpiexec_reaches_every_node_without_ssh(program, nodes, mpi, directive):
    nodes.write("ssh", "#!/bin/sh\ntouch used-ssh; exit 255\n")
    (nodes.work / "ssh").chmod(0o755)
    nodes.write("job.sh", f"#!/bin/sh\n{directive}\n{mpis.mpiexec_of(mpi)} -n 3 {program(mpi)}\n")
    env = {
        "PATH": f"{nodes.work}:{nodes.env['PATH']}",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_btl_tcp_if_include": "lo",
    }
    job = nodes.finish(nodes.submit("job.sh", env=env))
    output = nodes.run("logs", job["id"])
    assert ranks_in(output) == expected_lines(mpi, [0, 1, 2]), output
    assert job["state"] == "Completed" and not (nodes.work / "used-ssh").exists()


@pytest.mark.parametrize("mpi", DEBIAN)
def test_an_mpi_job_survives_a_restart_of_its_agents(program, nodes, mpi):
    # Rank 3 starts only afterwards, so every fence happens under the new agents.
    late = f"echo started; [ $PMI_RANK != 3 ] || {until_exists('join')}; exec {program(mpi)} wait"
    job_id = nodes.submit("--nodes=4", "--", "lattice", "launch", "-n4", "sh", "-c", late)
    for word, name in [("started", "join"), ("waiting", "go")]:
        nodes.wait_for_output(job_id, f"{word}\n" * 4)
        nodes.kill("n1", "n2", "n3", "n4")
        nodes.up()
        nodes.write(name, "")
    assert nodes.finish(job_id)["state"] == "Completed"
    assert ranks_in(nodes.run("logs", job_id)) == expected_lines(mpi, [0, 1, 2, 3])


@pytest.mark.parametrize("mpi", DEBIAN)
def test_an_abort_ends_the_step_with_its_code(program, nodes, mpi):
    result = nodes.attempt("launch", "-N2", "-n2", "--keep-going", program(mpi), "abort")
    assert result.returncode == 7 and "rank 1 on n2 aborted with code 7" in result.stderr


def test_an_abort_carries_its_message_as_text(nodes):
    script = ASK + r"printf 'cmd=abort exitcode=256 message=no \033[2Jdisk\n' >&$PMI_FD"
    result = launch_bash(nodes, script)
    assert result.returncode == 1 and "aborted with code 256: no ?[2Jdisk" in result.stderr


@pytest.mark.parametrize("mpi", DEBIAN)
def test_a_failed_rank_of_mpi_ends_even_a_step_that_keeps_going(program, nodes, mpi):
    result = nodes.attempt("launch", "-N2", "-n2", "--keep-going", program(mpi), "crash")
    assert result.returncode == 3 and "rank 1 on n2" in result.stderr


@pytest.mark.parametrize("node_count", [1, 3])
@pytest.mark.parametrize("mpi", ["pmi2", "openmpi"])
def test_a_fence_names_the_rank_that_it_waits_for(program, nodes, mpi, node_count):
    words = ["--alloc", nodes.occupy(f"--nodes={node_count}"), "-n3"]
    others = f"[ $PMI_RANK = 0 ] && exec {program(mpi)}; "
    result = launch_bash(nodes, others + "sleep 1000", *words, "--fence-timeout=1s")
    late = f"PMI fence timeout: rank 1 on n{min(node_count, 2)} had not arrived after 1 s"
    assert result.returncode == 1 and late in result.stderr

    script = f"[ $PMI_RANK = 2 ] || exec {program(mpi)}"
    result = launch_bash(nodes, script, *words, "--fence-timeout=1h")
    assert result.returncode == 1
    assert f"rank 2 on n{node_count} has exited, and the others wait for it" in result.stderr


def test_only_the_first_fence_is_timed(nodes):
    # Ranks may reach the one in MPI_Finalize far apart.
    script = f"""{ASK} touch $PMI_RANK; {until_exists("0 -a -e 1")}; ask barrier_in
        [ $PMI_RANK = 0 ] || sleep 2.5; ask barrier_in; echo $reply; ask finalize"""
    result = launch_bash(nodes, script, "-N2", "--fence-timeout=2s")
    assert (result.returncode, result.stdout) == (0, "cmd=barrier_out rc=0\n" * 2)


def test_malformed_input_ends_only_its_step(program, nodes):
    job_id = nodes.occupy("--nodes=2")
    inside = ["--alloc", job_id, "-N2", "-n2"]
    with nodes.start("lattice", "launch", *inside, program("mpich"), "wait") as bystander:
        assert bystander.stdout.readline() == "waiting\n"
        for attempt, complaint in [
            ("echo rubbish >&$PMI_FD", 'malformed PMI input, a line that is not a request: "rubb'),
            ("tr '\\0' x </dev/zero >&$PMI_FD", "malformed PMI input, a line that is too long"),
            ("printf 'cmd=init pmi_version=2\\n999999' >&$PMI_FD", "a frame that is too long"),
            (ASK + "yes cmd=get_maxes >&$PMI_FD", "rank 1 does not read its PMI replies"),
            (CONNECT_TO_PMIX + "printf %064d 0 >&7", "libpmix refused a connection"),
        ]:
            script = f"[ $PMI_RANK = 0 ] || {{ {attempt}; }}; sleep 1000"
            result = launch_bash(nodes, script, *inside)
            assert result.returncode == 1 and complaint in result.stderr and "n2" in result.stderr
        nodes.write("go", "")
        assert ranks_in(bystander.stdout.read()) == expected_lines("mpich", [0, 1])
    assert bystander.returncode == 0 and nodes.job(job_id)["state"] == "Running"


# Debian's MPICH gives up before it asks, and the newest would leave its shared memory behind.
@pytest.mark.parametrize("mpi", ["by-hand", "openmpi", "newest-openmpi"])
def test_spawn_is_refused_in_plain_words(program, nodes, mpi):
    by_hand = ASK + r"printf 'mcmd=spawn\nnprocs=1\nendcmd\n' >&$PMI_FD; sleep 1000"
    result = launch_bash(nodes, by_hand if mpi == "by-hand" else f"exec {program(mpi)} spawn")
    assert result.returncode == 1
    assert "rank 0 called MPI_Comm_spawn, which is not supported" in result.stderr


def test_the_ranks_of_one_world_can_run_different_programs(program, nodes):
    mpi = program("openmpi")
    nodes.write("go", "")
    script = f"[ $PMIX_RANK = 0 ] && exec {mpi} wait; exec {mpi}"
    result = launch_bash(nodes, script, "-N2", "--pmi=pmix")
    assert result.stdout.count("waiting") == 1
    assert ranks_in(result.stdout) == expected_lines("openmpi", [0, 1])


def test_a_step_inside_a_step_sees_only_its_own_variables(program, nodes):
    outer = ["launch", "--alloc", nodes.occupy("--nodes=2"), "-n1", "lattice", "launch"]
    for choice, wanted in [("none", set()), ("pmi2", {"PMI"}), ("pmix", {"PMIX", "schizo"})]:
        env = nodes.run(*outer, "-n1", f"--pmi={choice}", "env")
        found = re.findall(r"^(?:OMPI_MCA_)?(PMIX?|MPIR|schizo)[_=]", env, re.MULTILINE)
        assert set(found) == wanted
    output = nodes.run(*outer, "-N2", "-n2", program("openmpi"))
    assert ranks_in(output) == expected_lines("openmpi", [0, 1])


def test_libpmix_is_loaded_only_when_needed_and_its_files_are_removed(program, nodes):
    count = "grep -c libpmix /proc/$PPID/maps"
    script = f"{count}; {program('openmpi')}; {count}; echo $OMPI_MCA_btl_vader_backing_directory"
    before, _, after, directory = launch_bash(nodes, script).stdout.splitlines()
    assert int(before) == 0 < int(after) and "/lattice-pmix." in directory
    wait_until(lambda: not os.path.exists(directory))


def test_the_files_of_a_killed_step_are_removed_by_a_later_one(nodes):
    script = "echo $PPID $OMPI_MCA_btl_vader_backing_directory; exec sleep 1000"
    with nodes.start("lattice", "launch", "sh", "-c", script) as launch:
        pid, directory = launch.stdout.readline().split()
        os.utime(directory, (0, 0))
        nodes.run("launch", "true")
        assert os.path.exists(directory)
        os.kill(int(pid), signal.SIGKILL)
    nodes.run("launch", "true")
    assert not os.path.exists(directory)


def test_no_process_lingers_when_ranks_die_in_a_fence_of_pmix(program, nodes):
    script = f"echo $PPID; [ $PMI_RANK = 2 ] || exec {program('openmpi')}"
    result = launch_bash(nodes, script, "--alloc", nodes.occupy("--nodes=3"), "-n3")
    pids = [word for word in result.stdout.splitlines() if word.isdigit()]
    assert pids and result.returncode == 1
    wait_until(lambda: not any(map(is_alive, pids)))


def listening_ports(pid):
    sockets = {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return {
        int(row[1].partition(":")[2], 16)
        for row in rows
        if row[3] == "0A" and f"socket:[{row[9]}]" in sockets
    }


@needs_root
def test_another_user_cannot_reach_the_pmix_of_a_step(program, nodes):
    stranger = Shell(nodes.bare_env, nodes.work, **as_user("nobody"))
    script = f"echo $PPID ${{PMIX_SERVER_URI4##*:}}; read word; exec {program('openmpi')} wait"
    with nodes.start("lattice", "launch", "sh", "-c", script) as launch:
        pid, port = launch.stdout.readline().split()
        ports = listening_ports(pid)
        knock = f"exec 7<>/dev/tcp/127.0.0.1/{port} && echo connected && cat <&7"
        assert stranger.execute("bash", "-c", knock).stdout == "connected\n"
        # The kernel does not find a socket that is bound to a device.
        hidden = ["curl", "-sS", "--interface", "if!lo", f"http://127.0.0.1:{port}"]
        assert stranger.execute(*hidden).returncode in (52, 55, 56)
        assert "libpmix" not in Path(f"/proc/{pid}/maps").read_text()

        print(file=launch.stdin, flush=True)
        assert launch.stdout.readline() == "waiting\n"
        assert stranger.execute("bash", "-c", knock).stdout == "connected\n"
        assert listening_ports(pid) == ports
        nodes.write("go", "")
        assert ranks_in(launch.stdout.read()) == expected_lines("openmpi", [0])
    assert launch.returncode == 0


def test_without_libpmix_a_rank_that_needs_it_fails_aloud(namespaces, program, new_cluster):
    cache = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    library = os.path.realpath(re.search(r"libpmix\.so\.2 .*=> (.*)", cache)[1])
    hide = f"mount --bind /dev/null {library} && lattice cluster up --dir {new_cluster.dir}"
    assert new_cluster.execute("unshare", "--mount", "sh", "-c", hide).returncode == 0
    cluster = new_cluster.up()
    result = launch_bash(cluster, CONNECT_TO_PMIX + "cat <&7; echo alone")
    assert (result.returncode, result.stdout) == (1, "")
    assert "libpmix cannot be loaded" in result.stderr and "Install libpmix" in result.stderr
    assert ranks_in(cluster.run("launch", "-n2", "-N1", program("pmi2"))) == expected_lines(
        "pmi2", [0, 0]
    )
