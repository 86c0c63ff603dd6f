"""`lattice launch`, in a job, beside one, and with an allocation of its own."""

import contextlib
import fcntl
import hashlib
import os
import select
import signal
import subprocess

import pytest
from harness import DEADLINE_SECONDS, as_user, is_alive, needs_root, until_exists, wait_until

WHERE = "echo $LATTICE_RANK:$LATTICE_NODE"


def lines(text):
    return sorted(text.splitlines())


@contextlib.contextmanager
def launching(cluster, *words, **options):
    with cluster.start("lattice", "launch", *words, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def exit_code(process):
    return process.wait(DEADLINE_SECONDS)


def test_ranks_are_laid_out_and_know_their_place(cluster):
    def layout(*words):
        return " ".join(lines(cluster.run("launch", *words, "sh", "-c", WHERE)))

    assert layout() == "0:n1"
    assert layout("-N", 2) == "0:n1 1:n2"
    job = cluster.occupy("-N", 2)
    assert layout("--alloc", job) == "0:n1 1:n2"
    assert layout("--alloc", job, "-n", 3) == "0:n1 1:n1 2:n2"
    assert layout("--alloc", job, "-n", 3, "-m", "cyclic") == "0:n1 1:n2 2:n1"
    assert layout("--alloc", job, "--tasks-per-node", 2) == "0:n1 1:n1 2:n2 3:n2"
    assert layout("--alloc", job, "-n", 2, "-w", "n2") == "0:n2 1:n2"
    assert layout("--alloc", job, "-x", "n1") == "0:n2"

    (cluster.work / "below").mkdir()
    show = "echo $LATTICE_LOCAL_RANK/$LATTICE_LOCAL_SIZE $LATTICE_NPROCS $A $B ${PWD##*/} $(umask)"
    words = ["--alloc", job, "-n", 3, "--env", "B=b", "-D", "below", "sh", "-c", show]
    seen = cluster.run("launch", *words, env={"A": "a"}, umask=0o27)
    assert lines(seen) == [f"{place} 3 a b below 0027" for place in ("0/1", "0/2", "1/2")]
    assert (
        cluster.run("launch", "--alloc", job, "-n", 1, "printenv", "LATTICE_ALLOC_ID") == f"{job}\n"
    )
    assert (
        cluster.attempt("launch", "--alloc", job, "-n", 1, "printenv", "LATTICE_TOKEN").stdout == ""
    )


def test_a_script_launches_steps_in_its_own_job(cluster):
    script = f"""
        echo in | lattice launch -l -n 2 sh -c 'cat; {WHERE}' | sort
        lattice launch -n 1 sh -c 'touch first; {until_exists("second")}' &
        lattice launch -n 1 sh -c 'touch second; {until_exists("first")}'
        wait
        lattice launch -n 1 sh -c 'exit 7' 2>/dev/null; echo $?"""
    job = cluster.finish(cluster.submit_sh(script, "-N", 2))
    assert cluster.run("logs", job["id"]) == "0: 0:n1\n0: in\n1: 1:n2\n7\n"
    assert [step["exit_code"] for step in job["steps"]] == [0, 0, 0, 7]
    assert len(cluster.json("status")) == 1


def test_output_is_labelled_or_goes_to_files(cluster):
    both = ["sh", "-c", "echo out$LATTICE_RANK; echo err$LATTICE_RANK >&2"]
    result = cluster.attempt("launch", "-N", 2, "--label", *both)
    assert (lines(result.stdout), lines(result.stderr)) == (
        ["0: out0", "1: out1"],
        ["0: err0", "1: err1"],
    )
    files = ["-N", 2, "--output-file", "o-%t", "--error", "e-%t"]
    assert cluster.run("launch", *files, *both) == ""
    assert cluster.run("launch", *files, "--open-mode", "append", *both) == ""
    assert (cluster.read("o-1"), cluster.read("e-0")) == ("out1\nout1\n", "err0\nerr0\n")


def test_input_of_any_kind_reaches_the_ranks_that_it_is_for(cluster):
    launch = f"lattice launch --alloc {cluster.occupy('-N', 2)} --label"

    def sh(command):
        result = cluster.execute("sh", "-c", command)
        assert result.returncode == 0, result.stderr
        return lines(result.stdout)

    cluster.write("small", "abc\n")
    assert sh(f"echo abc | {launch} wc -c") == ["0: 4", "1: 0"]
    assert sh(f"{launch} --input 1 wc -c <small") == ["0: 0", "1: 4"]
    assert sh(f"{launch} --input small wc -c") == ["0: 4", "1: 4"]
    assert sh(f"echo abc | {launch} --input /dev/stdin wc -c") == ["0: 4", "1: 4"]
    assert sh(f"{launch} wc -c <&-") == ["0: 0", "1: 0"]
    assert sh(f"{launch} wc -c 0>/dev/null") == ["0: 0", "1: 0"]
    assert sh(f"({launch} --input none wc -c; cat) <small") == ["0: 0", "1: 0", "abc"]
    assert sh(f"yes | {launch} head -n 1") == ["0: y"]

    data = os.urandom(5 << 20)
    cluster.write("large", data)
    digest = hashlib.md5(data).hexdigest()
    assert sh(f"cat large | {launch} --input all md5sum") == [f"{n}: {digest}  -" for n in (0, 1)]


@pytest.mark.parametrize("in_job", [False, True])
def test_large_output_comes_whole_and_in_order(cluster, in_job):
    command = "lattice launch -l -N 2 seq 300000"
    if in_job:
        cluster.run("wait", cluster.submit_sh(f"{command} | cat >all", "-N", 2))
    else:
        assert cluster.execute("sh", "-c", f"{command} | cat >all").returncode == 0
    seen = cluster.read("all").splitlines()
    for label in ("0: ", "1: "):
        numbers = [int(line[3:]) for line in seen if line.startswith(label)]
        assert numbers == list(range(1, 300001))


def test_a_stalled_reader_blocks_no_signal_and_a_closed_one_ends_the_step(one):
    reading, writing = os.pipe()
    script = "trap 'touch signalled' USR1; (trap '' USR1; yes) & while :; do wait; done"
    with launching(one, "sh", "-c", script, stdout=writing, stdin=subprocess.DEVNULL) as launch:
        wait_until(lambda: not select.select([], [writing], [], 0)[1])
        launch.send_signal(signal.SIGUSR1)
        wait_until((one.work / "signalled").exists)
        assert not fcntl.fcntl(writing, fcntl.F_GETFL) & os.O_NONBLOCK
        os.close(writing)
        os.close(reading)
        assert exit_code(launch) == 141
    assert one.finish(1)["state"] != "Completed"

    result = one.execute("bash", "-c", "lattice launch -q yes | head -n 1; echo ${PIPESTATUS[0]}")
    assert (result.stdout, result.stderr) == ("y\n141\n", "")
    assert one.finish(2)["state"] != "Completed"
    result = one.execute("sh", "-c", "lattice launch echo >/dev/full")
    assert result.returncode == 1 and "No space left" in result.stderr


def test_a_failed_rank_ends_the_step_and_is_named(cluster):
    script = "[ $LATTICE_RANK = 1 ] && exit 3; exec sleep 1000"
    result = cluster.attempt("launch", "-N", 2, "sh", "-c", script)
    assert (result.returncode, result.stderr) == (3, "Error: rank 1 on n2 exited with code 3\n")
    assert cluster.finish(1).items() >= {"state": "Failed", "exit_code": 3}.items()

    result = cluster.attempt("launch", "sh", "-c", "kill -9 $$")
    assert result.returncode == 137 and "signal 9" in result.stderr
    result = cluster.attempt("launch", "no-such-program")
    assert result.returncode != 0 and "no-such-program" in result.stderr

    script = f"[ $LATTICE_RANK = 1 ] && exit 3; {until_exists('go')}; echo done"
    with launching(cluster, "-q", "-N", 2, "--keep-going", "sh", "-c", script) as launch:
        assert "rank 1 on n2" in launch.stderr.readline()
        cluster.write("go", "")
        assert launch.communicate(timeout=DEADLINE_SECONDS) == ("done\n", "")
        assert launch.returncode == 3


def test_signals_are_passed_on_and_repeated_interrupts_kill(cluster):
    script = 'for s in USR1 INT; do trap "echo $s" $s; done; echo up; while :; do sleep 0.02; done'
    quiet = ["-N", 2, "sh", "-c", f"exec 2>/dev/null; {script}"]
    with launching(cluster, *quiet) as launch:
        for number, word in ((0, "up"), (signal.SIGUSR1, "USR1"), (signal.SIGINT, "INT")):
            launch.send_signal(number)
            assert [launch.stdout.readline() for _ in range(2)] == [f"{word}\n"] * 2
        launch.terminate()
        assert exit_code(launch) == 143
    with launching(cluster, *quiet) as launch:
        assert launch.stdout.readline() == "up\n"
        wait_until(lambda: launch.send_signal(signal.SIGINT) or launch.poll() is not None)
        assert launch.returncode in (130, 137)
    assert cluster.finish(2)["state"] != "Completed"


def test_its_own_allocation_ends_with_it_even_while_it_waits(one):
    blocker = one.occupy()
    with launching(one, "true") as launch:
        assert launch.stderr.readline().startswith("Waiting for allocation 2: ")
        launch.terminate()
        assert exit_code(launch) == 143
    assert one.job(2)["state"] == "Cancelled"

    with launching(one, "true") as launch:
        launch.stderr.readline()
        one.run("cancel", 3)
        assert exit_code(launch) == 1 and "ended before it started" in launch.stderr.read()

    with launching(one, "echo", "ran") as launch:
        launch.stderr.readline()
        one.run("cancel", blocker)
        assert launch.communicate(timeout=DEADLINE_SECONDS) == (
            "ran\n",
            "Allocation 4 has started\n",
        )
    assert one.finish(4)["state"] == "Completed"


def test_a_step_dies_with_a_launcher_that_is_killed_in_its_job(one):
    job = one.submit_sh(
        "lattice launch sh -c 'echo $$; exec sleep 1000' & echo $! >launcher; exec sleep 1000"
    )
    rank = int(one.wait_for_output(job, "\n"))
    os.kill(int(wait_until(lambda: one.read("launcher"))), signal.SIGKILL)
    wait_until(lambda: not is_alive(rank))
    assert one.job(job)["state"] == "Running"


def test_a_launcher_in_a_job_learns_that_its_step_was_lost(one):
    job = one.submit_sh("lattice launch sh -c 'echo $PPID; exec sleep 1000'; echo exit $?")
    os.kill(int(one.wait_for_output(job, "\n")), signal.SIGKILL)
    said = one.wait_for_output(job, "\nexit ")
    assert "lost the step's first node" in said and "Error: " in said and "exit 0" not in said


def test_an_exclusive_step_waits_for_its_cpus(one):
    whole = ["--alloc", one.occupy(), "--exclusive", "-n", 1, "-c", 8]
    with launching(one, *whole, "sh", "-c", "echo up; cat; touch over") as first:
        assert first.stdout.readline() == "up\n"
        with launching(one, *whole, "ls", "over") as second:
            assert second.stderr.readline().startswith("Waiting for other steps")
            first.stdin.close()
            assert second.communicate(timeout=DEADLINE_SECONDS) == ("over\n", "")
        assert exit_code(first) == 0


def test_nothing_is_lost_or_repeated_when_the_daemons_restart(cluster):
    with launching(cluster, "-N", 2, "--input", 1, "cat") as launch:
        for round, daemon in enumerate(["server-1", "n1", None]):
            launch.stdin.write(f"before {round}\n")
            launch.stdin.flush()
            assert launch.stdout.readline() == f"before {round}\n"
            if daemon:
                cluster.kill(daemon)
                launch.stdin.write(f"during {round}\n")
                launch.stdin.flush()
                cluster.up()
                assert launch.stdout.readline() == f"during {round}\n"
        assert launch.communicate(timeout=DEADLINE_SECONDS)[0] == ""
        assert launch.returncode == 0
    assert cluster.finish(1)["state"] == "Completed"


@needs_root
def test_pipes_of_another_user_are_served_too(one):
    data = "a line\n" * 300000
    assert one.on_socket(**as_user("nobody")).run("launch", "cat", stdin=data) == data


def test_a_login_node_launches_over_tls_and_through_its_agent(site):
    for shell in (site.admin, site.login.local("nobody")):
        assert shell.run("launch", "-N", 2, "--input", 1, "-l", "cat", stdin="a\n") == "1: a\n"
    script = f"[ $LATTICE_RANK = 0 ] || lattice launch sh -c '{WHERE}'"
    nested = site.admin.attempt("launch", "-q", "-N", 2, "sh", "-c", script)
    assert (sorted(nested.stdout.split()), nested.stderr) == (["0:n1", "1:n2"], "")


def test_what_cannot_be_done_is_refused(cluster):
    job = cluster.occupy()
    assert "needs COMMAND" in cluster.refused("launch", "-n", 2)
    assert "999" in cluster.refused("launch", "--alloc", 999, "true")
    assert "n2" in cluster.refused("launch", "--alloc", job, "-w", "n2", "true")
    assert "node" in cluster.refused("launch", "--alloc", job, "-N", 2, "true")
    assert "node" in cluster.refused("launch", "-N", 3, "true")
    assert "a step runs one" in cluster.refused("launch", "true", ":", "-n", 1, "false")
    assert "pmi2" in cluster.refused("launch", "--pmi", "pmi3", "true")
    assert "many" in cluster.refused("launch", "-n", "many", "true")
    held = cluster.queue("--hold")
    assert str(held) in cluster.refused("launch", "--alloc", held, "true")


def test_the_example_drives_a_step_from_its_own_loop(one, build_dir):
    example = build_dir / "examples/example-launch"
    result = one.execute(example, 2, "sh", "-c", "echo $LATTICE_RANK")
    assert (result.returncode, lines(result.stdout)) == (0, ["rank 0 says: 0", "rank 1 says: 1"])
    result = one.execute(example, 1, "sh", "-c", "exit 4")
    assert result.returncode == 4 and "rank 0" in result.stderr
    assert [one.finish(job)["exit_code"] for job in (1, 2)] == [0, 4]
