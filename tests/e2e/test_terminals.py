"""`lattice session` and `lattice attach`, typed at through a real pty."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import termios
import time

import pytest
from harness import DEADLINE_SECONDS, is_alive, wait_until


class Terminal:
    """A program that has a pty as its controlling terminal."""

    def __init__(self, shell, words, env):
        self.master, self.slave = os.openpty()
        self.resize(30, 100)
        self.modes_before = self.modes()
        self.unread = ""
        self.process = shell.start(
            *words,
            env={"TERM": "dumb"} | env,
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def modes(self):
        return termios.tcgetattr(self.master)

    def is_raw(self):
        return not self.modes()[3] & termios.ISIG

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, pattern):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not (found := re.search(pattern, self.unread)):
            left = max(deadline - time.monotonic(), 0)
            assert select.select([self.master], [], [], left)[0], f"no {pattern}: {self.unread!r}"
            self.unread += os.read(self.master, 65536).decode(errors="replace")
        self.unread = self.unread[found.end() :]
        return found

    def ask(self, words):
        """What the shell makes of `words`. The marks differ from the echo of what is typed."""
        self.type(f'echo "<""<{words}>"">"\r')
        return self.expect(r"<<(.*?)>>")[1]

    def attached(self):
        wait_until(self.is_raw)
        return self

    def exit_code(self):
        """Also checks that the terminal is as it was."""
        code = self.process.wait(DEADLINE_SECONDS)
        assert self.modes() == self.modes_before
        assert not fcntl.fcntl(self.slave, fcntl.F_GETFL) & os.O_NONBLOCK
        return code


@pytest.fixture
def terminal(cluster):
    with contextlib.ExitStack() as stack:
        yield lambda *words, **env: stack.enter_context(
            contextlib.closing(Terminal(cluster, words, env))
        )


def test_a_session_is_a_real_terminal_that_ends_with_its_shell(cluster, terminal):
    session = terminal("lattice", "session", "-N", 2, "--walltime", "1h", MINE="yes").attached()
    assert session.ask("$LATTICE_ALLOC_ID $LATTICE_NODE $TERM $MINE $(pwd)") == (
        f"1 n1 dumb yes {cluster.work}"
    )
    assert session.ask("$(stty size)") == "30 100"
    session.resize(41, 133)
    wait_until(lambda: session.ask("$(stty size)") == "41 133")
    nodes = "lattice launch -i none printenv LATTICE_NODE"
    assert session.ask(f"$({nodes} | sort | xargs)") == "n1 n2"

    session.type("sh -c 'echo sleep''ing; exec sleep 1000'\r")
    session.expect("sleeping")
    session.type("\x1a")
    session.expect("Stopped")
    session.type("kill -9 %1; wait; sh -c 'echo ag''ain; exec sleep 1000'\r")
    session.expect("again")
    session.type("\x03")
    assert session.ask("$?") == "130"

    session.type("exit 5\r")
    assert session.exit_code() == 5
    assert cluster.finish(1)["exit_code"] == 5


def test_a_job_takes_several_terminals_on_any_of_its_nodes(cluster, terminal):
    job = cluster.occupy("-N", 2, env={"OF_JOB": "yes"})
    first = terminal("lattice", "attach", job).attached()
    second = terminal("lattice", "attach", job, "--node", "n2").attached()
    assert (first.ask("$LATTICE_NODE $OF_JOB"), second.ask("$LATTICE_NODE")) == ("n1 yes", "n2")
    first.type("exit 0\r")
    assert first.exit_code() == 0
    assert second.ask("$((6 * 7))") == "42"

    third = terminal("lattice", "attach", job, "--command", "tty; exit 3")
    third.expect(r"/dev/pts/\d+\r\n")
    assert third.exit_code() == 3
    assert cluster.run("attach", job, "--command", "tr a-z A-Z", stdin="piped\n") == "PIPED\n"
    assert cluster.run("attach", job, stdin="echo $LATTICE_NODE\n") == "n1\n"
    assert "n7" in cluster.refused("attach", job, "--node", "n7")
    assert cluster.job(job)["state"] == "Running"

    cluster.run("cancel", job)
    second.expect(f"Allocation {job} was cancelled")
    assert second.exit_code() != 0


def test_the_terminal_is_restored_and_hung_up_on_each_way_out(cluster, terminal):
    job = cluster.occupy()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        attach = terminal("lattice", "attach", job).attached()
        shell = int(attach.ask("$$"))
        attach.process.send_signal(number)
        assert attach.exit_code() == 128 + number
        wait_until(lambda shell=shell: not is_alive(shell))

    refused = terminal("lattice", "attach", 999)
    refused.expect("Error: .*999.*\r\nHint: ")
    assert refused.exit_code() == 1

    session = terminal("lattice", "session").attached()
    session.type("~~/x 2>&1 | tr / :; echo a~.b\r")
    session.expect(r":x: .*\s+a~\.b\r\n")
    session.type("~.")
    assert session.exit_code() == 129
    assert cluster.finish(job + 1)["state"] != "Running"


def test_a_session_outlives_a_hang_up_while_something_in_it_does(cluster, terminal):
    session = terminal("lattice", "session").attached()
    session.type("nohup sh -c 'echo $$ >pid; exec sleep 1000' &\r")
    wait_until(lambda: (cluster.work / "pid").exists() and cluster.read("pid"))
    session.type("\r~.")
    assert session.exit_code() == 129
    wait_until(lambda: cluster.job(1)["steps"][0]["state"] != "Running")
    assert cluster.run("attach", 1, "--command", "kill $(cat pid) && echo alive") == "alive\n"


def test_a_terminal_outlives_the_server_and_can_be_left_without_one(cluster, terminal):
    attach = terminal("lattice", "attach", cluster.occupy()).attached()
    shell = attach.ask("$$")
    cluster.kill("server-1")
    attach.type("KEPT=$$\r")
    cluster.up()
    assert attach.ask("$KEPT") == shell

    cluster.kill("server-1")
    attach.expect(r"\[lattice\] cannot reach the server.*\r\n")
    attach.type("\r~.")
    assert attach.exit_code() == 129
    os.kill(int(shell), signal.SIGKILL)
    cluster.up()


def test_a_suspended_attach_gives_the_terminal_back(cluster, terminal):
    job = cluster.occupy()
    # Unlike bash, dash does not repair the terminal after a command.
    local = terminal("dash", "-i")
    local.type(f"lattice attach {job}\r")
    remote = local.attached().ask("$$")
    client = os.tcgetpgrp(local.master)
    for suspend in (lambda: local.type("\r~\x1a"), lambda: os.kill(client, signal.SIGTSTP)):
        suspend()
        local.expect("Stopped")
        assert local.modes() == local.modes_before
        local.resize(20, 70)
        local.type("fg\r")
        assert local.attached().ask("$$ $(stty size)") == f"{remote} 20 70"

    local.type("\r~\x1a")
    local.expect("Stopped")
    local.type(f"kill {client}; bg\r")
    wait_until(lambda: not is_alive(client) and not is_alive(int(remote)))
    assert local.modes() == local.modes_before


def test_a_launch_in_the_background_leaves_the_keyboard_alone(cluster, terminal):
    local = terminal("dash", "-i")
    local.type("lattice launch sh -c 'echo rea''dy; read line; echo got $line' &\r")
    local.expect("ready")
    assert local.ask("$((6 * 7))") == "42"
    local.type("fg\r")
    wait_until(lambda: os.tcgetpgrp(local.master) != local.process.pid)
    local.type("word\r")
    local.expect("got word")
    assert local.modes() == local.modes_before


def test_a_preempted_session_says_so_and_can_be_joined_again(cluster, terminal):
    session = terminal("lattice", "session", "-N", 2, "--priority", 1).attached()
    assert session.ask("$LATTICE_ATTEMPT") == "1"
    urgent = cluster.queue("-N", 2, "--priority", 9)
    session.expect(r"\[lattice\] Allocation 1 was preempted.*lattice attach 1.*\r\n")
    assert session.exit_code() != 0
    cluster.wait_for(urgent, state="Running")
    assert cluster.job(1)["state"] == "Suspended"
    cluster.run("cancel", urgent)
    cluster.wait_for(1, state="Running")
    again = terminal("lattice", "attach", 1).attached()
    assert again.ask("$LATTICE_ATTEMPT") == "2"
    again.type("exit 0\r")
    assert again.exit_code() == 0


def test_srun_and_salloc_have_terminals_too(cluster, terminal):
    commands = cluster.run("compat-bin").strip()
    srun = terminal(f"{commands}/srun", "-N2", "--pty", "sh").attached()
    assert srun.ask("$SLURM_PROCID $SLURM_NTASKS $(stty size)") == "0 2 30 100"
    srun.type("exit 0\r")
    assert srun.exit_code() == 0

    salloc = terminal(f"{commands}/salloc", "-N2", SHELL="/bin/dash")
    salloc.expect("Granted job allocation 2")
    assert salloc.ask("$(srun printenv SLURMD_NODENAME </dev/null | sort | xargs)") == "n1 n2"
    salloc.type("sh -c 'echo sleep''ing; exec sleep 1000'\r")
    salloc.expect("sleeping")
    salloc.type("\x03")
    assert salloc.ask("$?") == "130" and cluster.job(2)["state"] == "Running"
    salloc.type("exit 0\r")
    salloc.expect("Relinquishing job allocation 2")
    assert salloc.exit_code() == 0
