"""Trivial jobs on four nodes, under Lattice and under Slurm, in turns on the same machine.

Usage, as root: jobs.py DIRECTORY_OF_THE_PROGRAMS
"""

import os
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

NODES = 4
JOBS = 300
SUBMISSIONS = 500
ROUNDS = 3
STARTS = 21
IDLE_AGENT_MB = 20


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
    sys.exit("found no free ports for Slurm")


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("gave up waiting for the jobs")
        time.sleep(0.002)


class Scheduler:
    """What differs between the two is the commands, which each subclass gives."""

    def __init__(self, work):
        self.work = work
        self.env = dict(os.environ)

    def run(self, *words):
        return subprocess.run(
            words, env=self.env, cwd=self.work, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def submit_in_a_loop(self, count, *options):
        command = shlex.join([*self.submit, *options, "job.sh"])
        self.run("sh", "-ec", f"for i in $(seq {count}); do {command}; done")

    def time_jobs(self, start):
        """From `start` to the last job's byte."""
        marks = self.work / "marks"
        marks.write_bytes(b"")
        began = time.monotonic()
        start()
        wait_until(lambda: marks.stat().st_size >= JOBS)
        rate = JOBS / (time.monotonic() - began)
        wait_until(self.is_idle)
        if marks.stat().st_size != JOBS:
            sys.exit(f"{self.name} ran {marks.stat().st_size} jobs, not {JOBS}")
        return rate

    def queued_rate(self):
        self.close_nodes()
        self.submit_in_a_loop(JOBS)
        return self.time_jobs(self.open_nodes)

    def one_by_one_rate(self):
        return self.time_jobs(lambda: self.submit_in_a_loop(JOBS))

    def submit_rate(self):
        began = time.monotonic()
        self.submit_in_a_loop(SUBMISSIONS, "--hold")
        rate = SUBMISSIONS / (time.monotonic() - began)
        self.run(*self.cancel_all)
        wait_until(self.is_idle)
        return rate

    def start_ms(self):
        """From the clock before the command to the clock in the job."""
        clock = self.work / "clock"
        samples = []
        for turn in range(STARTS):
            time.sleep(0.05 + turn * 0.013)  # Varied, so as not to keep step with any timer.
            began = time.time()
            self.run(*self.run_now, "sh", "-c", f"date +%s.%N >{clock}")
            samples.append((float(clock.read_text()) - began) * 1000)
            clock.unlink()
            wait_until(self.is_idle)
        return statistics.median(samples)


class Lattice(Scheduler):
    name = "Lattice"
    submit = ("lattice", "submit", "--output-file", "/dev/null")
    run_now = (*submit, "--wait", "--")
    cancel_all = ("lattice", "cancel", "--all-mine")

    def __init__(self, work, programs, stack):
        super().__init__(work)
        self.env["PATH"] = f"{programs}:{self.env['PATH']}"
        stack.callback(self.run, "lattice", "cluster", "down", "--dir", "lattice")
        self.run("lattice", "cluster", "up", "--dir", "lattice", "--nodes", str(NODES))
        self.env |= read_env(work / "lattice/env")

    def is_idle(self):
        return self.run("lattice", "status", "--state=pending,running", "-o", "json") == "[]\n"

    def close_nodes(self):
        self.run("lattice", "node", "drain", f"n[1-{NODES}]")

    def open_nodes(self):
        self.run("lattice", "node", "undrain", f"n[1-{NODES}]")

    def agent_mb(self):
        def resident_mb(node):
            pid = int((self.work / f"lattice/n{node}.pid").read_text())
            pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
            return pages * os.sysconf("SC_PAGESIZE") / 1e6

        return max(resident_mb(node + 1) for node in range(NODES))


class Slurm(Scheduler):
    name = "Slurm"
    submit = ("sbatch", "-o", "/dev/null")
    run_now = ("srun",)
    cancel_all = ("scancel", "-p", "main")

    def __init__(self, work, stack):
        super().__init__(work)
        script = str(Path(__file__).resolve().with_name("slurm.sh"))
        self.env["PORT"] = str(free_ports(NODES + 11))
        self.env["PATH"] += ":/usr/sbin"
        stack.callback(self.run, script, "down", "slurm")
        self.run(script, "up", "slurm", str(NODES))
        self.env |= read_env(work / "slurm/env")

    def is_idle(self):
        return not self.run("squeue", "-h")

    def close_nodes(self):
        self.run("scontrol", "update", "PartitionName=main", "State=DOWN")

    def open_nodes(self):
        self.run("scontrol", "update", "PartitionName=main", "State=UP")

    def array_rate(self):
        return self.time_jobs(lambda: self.submit_in_a_loop(1, f"--array=1-{JOBS}"))

    def queued_rate(self):
        """Whichever of Slurm's two ways to have jobs queued is the faster."""
        return max(super().queued_rate(), self.array_rate())


MEASURES = [
    # What, method, the ratio's bound, and whether more is better
    ("Queued jobs run, per second", "queued_rate", 5, True),
    ("Jobs submitted one by one and run, per second", "one_by_one_rate", 3, True),
    ("Submissions in a loop, per second", "submit_rate", 1, True),
    ("Submit to start, ms (Slurm: srun)", "start_ms", 0.5, False),
]


def report(lattice, slurm):
    print(f"{'':47}{'Lattice':>8}{'Slurm':>8}{'Ratio':>8}  Target")
    all_met = True
    for what, method, bound, more_is_better in MEASURES:
        rounds = [[getattr(each, method)() for each in (lattice, slurm)] for _ in range(ROUNDS)]
        ours, theirs = (statistics.median(column) for column in zip(*rounds, strict=True))
        ratio = ours / theirs
        is_met = ratio >= bound if more_is_better else ratio <= bound
        all_met &= is_met
        target = f"{'>=' if more_is_better else '<='} {bound}{'' if is_met else '  MISSED'}"
        print(f"{what:47}{ours:8.1f}{theirs:8.1f}{ratio:8.2f}  {target}", flush=True)

    agent_mb = lattice.agent_mb()
    target = f"< {IDLE_AGENT_MB}{'' if agent_mb < IDLE_AGENT_MB else '  MISSED'}"
    print(f"{'An idle agent after all that, MB resident':47}{agent_mb:8.1f}{'':16}  {target}")
    return all_met and agent_mb < IDLE_AGENT_MB


def main():
    with ExitStack() as stack:
        # /tmp may be in memory, where a durable write would cost nothing.
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        (work / "job.sh").write_text(f"#!/bin/sh\nprintf x >>{work}/marks\n")
        lattice = Lattice(work, Path(sys.argv[1]).resolve(), stack)
        slurm = Slurm(work, stack)
        versions = lattice.run("lattice", "--version"), slurm.run("sbatch", "--version")
        print(" and ".join(version.strip() for version in versions), end=": ")
        print(f"{NODES} nodes on {os.cpu_count()} cores, medians of {ROUNDS} rounds")
        return 0 if report(lattice, slurm) else 1


if __name__ == "__main__":
    sys.exit(main())
