"""lattice-supervisor by itself, with the test in its agent's place."""

import os
import socket
import subprocess

import pytest
from harness import DEADLINE_SECONDS, SOURCE


def protoc(action, message, data):
    command = ["protoc", f"-I{SOURCE}/proto", f"--{action}=lattice.v1.{message}"]
    return subprocess.check_output([*command, "lattice/v1/supervisor.proto"], input=data)


class Session:
    """Its lattice-step is a script that counts its starts."""

    def __init__(self, shell, launch):
        self.shell, work = shell, shell.work
        (work / shell.write("step", f"#!/bin/sh\necho >>{work}/starts\n")).chmod(0o755)
        identity = f"identity {{ uid: {os.getuid()} gid: {os.getgid()} }}"
        order = f'version: 1 step_program: "{work}/step" launch {{ {identity} {launch} }}'
        shell.write("order", protoc("encode", "SupervisorOrder", order.encode()))
        self.control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(work / "control"))
            listener.listen()
            listener.setblocking(False)
            self.control.connect(str(work / "control"))
            self.listener = listener.dup()

    def run(self):
        with self.listener:
            self.process = self.shell.start(
                "lattice-supervisor", "run", self.shell.work, stdin=self.listener
            )
        return self

    def send(self, text, files=()):
        packet = protoc("encode", "SupervisorRequest", f"version: 1 {text}".encode())
        socket.send_fds(self.control, [packet], files)

    def order_step(self, number):
        """A file that gives what was written for the step's end, once all is over."""
        reading, writing = os.pipe()
        order = os.memfd_create("order")
        self.send(f"new_step: {number}", [writing, order, writing])
        os.close(order)
        os.close(writing)
        return open(reading, "rb")

    def outcome(self):
        self.process.communicate(timeout=DEADLINE_SECONDS)
        stored = (self.shell.work / "outcome").read_bytes()
        size = int.from_bytes(stored[:4], "little")
        return protoc("decode", "Outcome", stored[4 : 4 + size]).decode()


@pytest.fixture
def session(shell):
    made = []
    yield lambda launch: made.append(Session(shell, launch)) or made[-1]
    for each in made:
        each.control.close()
        each.process.kill()
        each.process.wait()


def test_a_step_is_never_started_twice(session, shell):
    supervisor = session("").run()
    for number, is_new in ((100_000, True), (3, True), (100_000, False), (3, False), (4, True)):
        with supervisor.order_step(number) as end:
            assert (b"the step is over" not in end.read()) == is_new
    supervisor.send("stop: OUTCOME_KIND_STOPPED")
    assert "OUTCOME_KIND_STOPPED" in supervisor.outcome()
    assert shell.read("starts") == "\n" * 3


def test_a_session_that_is_made_for_a_step_ends_if_none_comes(session):
    outcome = session("is_first: true step_wait_seconds: 1").run().outcome()
    assert "OUTCOME_KIND_LAUNCH_FAILED" in outcome and "never came" in outcome


def test_a_session_that_had_its_step_lasts_until_its_limit(session):
    supervisor = session("is_first: true step_wait_seconds: 1 walltime_seconds: 2")
    with supervisor.order_step(0):
        assert "OUTCOME_KIND_TIMED_OUT" in supervisor.run().outcome()


def test_a_caller_is_heard_in_whichever_place_is_free(session, shell):
    supervisor = session("").run()
    callers = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(4)]
    for caller in callers:
        caller.settimeout(DEADLINE_SECONDS)
        caller.connect(str(shell.work / "control"))
    # With the agent's, they fill its four places, and the last has to wait.
    assert all(caller.recv(1) for caller in callers[:3])
    callers[0].close()
    assert callers[3].recv(1)
    for caller in callers:
        caller.close()
    supervisor.send("stop: OUTCOME_KIND_STOPPED")
    assert "OUTCOME_KIND_STOPPED" in supervisor.outcome()
