"""What the benchmarks share."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path


def read_env(path):
    words = (word for line in path.read_text().splitlines() for word in shlex.split(line)[1:])
    return dict(word.split("=", 1) for word in words)


def free_ports(count):
    """The first of `count` consecutive free ports, below the range that the kernel hands out."""
    for first in range(16810, 30000, 100):
        with ExitStack() as stack:
            try:
                for port in range(first, first + count):
                    stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            except OSError:
                continue
            return first
    sys.exit("found no free ports")


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            sys.exit("gave up waiting")
        time.sleep(0.002)
    return result


def scratch_directory(stack):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    # /tmp may be in memory, where a durable write would cost nothing.
    return Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))


def resident_mb(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 1e6


def output_of(*words, **options):
    words = list(map(str, words))
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def start(stack, *words, **options):
    """A process that is killed when `stack` is closed."""
    process = stack.enter_context(subprocess.Popen(list(map(str, words)), text=True, **options))
    stack.callback(process.kill)
    return process


class Report:
    """A table of two figures, their ratio, and its target."""

    def __init__(self, first, second):
        self.all_met = True
        print(f"{'':47}{first:>10}{second:>10}{'Ratio':>8}  Target")

    def add(self, what, first, second, *, at_least=None, at_most=None):
        judged = first if second is None else first / second
        is_met = (at_least is None or judged >= at_least) and (at_most is None or judged <= at_most)
        self.all_met &= is_met
        bounds = [
            f"{sign} {bound}"
            for sign, bound in [(">=", at_least), ("<=", at_most)]
            if bound is not None
        ]
        compared = f"{'':18}" if second is None else f"{second:10.2f}{judged:8.2f}"
        print(
            f"{what:47}{first:10.2f}{compared}  {''.join(bounds)}{'' if is_met else '  MISSED'}",
            flush=True,
        )


class Servers:
    """Lattice's servers with their defaults, on loopback, and simulated agents for them."""

    def __init__(self, build, work, stack, count):
        self.build, self.work, self.stack = build, work, stack
        self.ids = range(1, count + 1)
        self.first_port = free_ports(3 * count)
        self.processes = {}
        self.pki = work / "pki"
        self.env = {"LATTICE_ENDPOINT": ",".join(f"unix:{work}/{each}.sock" for each in self.ids)}
        self.run("admin", "pki", "init", self.pki)
        self.run("admin", "pki", "issue", self.pki, "--member", f"[1-{count}]")
        for each in self.ids:
            self.start(each, *["--bootstrap"] * (each == 1))
        wait_until(lambda: all((work / f"{each}.sock").exists() for each in self.ids))
        for each in self.ids[1:]:
            self.run("admin", "raft", "promote", each, self.address(each, 0))
        self.env["LATTICE_TOKEN"] = self.run("token", "--role", "admin").strip()

    def address(self, member, which):
        return f"127.0.0.1:{self.first_port + 3 * (member - 1) + which}"

    def url(self, member):
        return f"http://{self.address(member, 2)}"

    def start(self, member, *words):
        settings = {
            "data_dir": self.work / str(member),
            "quorum.listen": self.address(member, 0),
            "api.tls_listen": self.address(member, 1),
            "api.listen": self.address(member, 2),
            "api.socket": self.work / f"{member}.sock",
            "tls.ca": self.pki / "ca.crt",
            "tls.cert": self.pki / f"member-{member}.crt",
            "tls.key": self.pki / f"member-{member}.key",
        }
        sets = [f"--set={key}={value}" for key, value in settings.items()]
        program = self.build / "daemons/lattice-server"
        with (self.work / f"{member}.log").open("a") as log:
            self.processes[member] = start(
                self.stack, program, "--config=/dev/null", *sets, *words, stderr=log
            )

    def run(self, *words):
        return output_of(self.build / "daemons/lattice", "--config=/dev/null", *words, env=self.env)

    def json(self, *words):
        return json.loads(self.run("-o", "json", *words))

    def status(self):
        return self.json("admin", "raft", "status")

    def start_agents(self, count):
        """Returns once all are connected. The process prints a line whenever they are again."""
        self.run("admin", "pki", "issue", self.pki, "--node", f"s[1-{count}]")
        servers = ",".join(f"https://{self.address(each, 1)}" for each in self.ids)
        program = self.build / "tests/bench/bench-agents"
        agents = start(self.stack, program, self.pki, count, servers, stdout=subprocess.PIPE)
        int(agents.stdout.readline())
        return agents

    def write(self, *words):
        return [
            float(word)
            for word in output_of(
                self.build / "tests/bench/bench-writes", *words, env=self.env
            ).split()
        ]
