"""Trivial jobs on four nodes, under Lattice and under Slurm, in turns on the same machine.

Usage, as root: jobs.py DIRECTORY_OF_THE_PROGRAMS
"""

import os
import shlex
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from common import Report, free_ports, read_env, resident_mb, scratch_directory, wait_until

NODES = 4
JOBS = 300
SUBMISSIONS = 500
ROUNDS = 3
STARTS = 21
IDLE_AGENT_MB = 20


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
        pid_files = (self.work / f"lattice/n{node + 1}.pid" for node in range(NODES))
        return max(resident_mb(int(each.read_text())) for each in pid_files)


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
    ("Queued jobs run, per second", "queued_rate", {"at_least": 5}),
    ("Jobs submitted one by one and run, per second", "one_by_one_rate", {"at_least": 3}),
    ("Submissions in a loop, per second", "submit_rate", {"at_least": 1}),
    ("Submit to start, ms (Slurm: srun)", "start_ms", {"at_most": 0.5}),
]


def compare(lattice, slurm):
    report = Report("Lattice", "Slurm")
    for what, method, target in MEASURES:
        rounds = [[getattr(each, method)() for each in (lattice, slurm)] for _ in range(ROUNDS)]
        report.add(what, *map(statistics.median, zip(*rounds, strict=True)), **target)
    report.add(
        "An idle agent after all that, MB resident", lattice.agent_mb(), None, at_most=IDLE_AGENT_MB
    )
    return report.all_met


def main():
    with ExitStack() as stack:
        work = scratch_directory(stack)
        (work / "job.sh").write_text(f"#!/bin/sh\nprintf x >>{work}/marks\n")
        lattice = Lattice(work, Path(sys.argv[1]).resolve(), stack)
        slurm = Slurm(work, stack)
        versions = lattice.run("lattice", "--version"), slurm.run("sbatch", "--version")
        print(" and ".join(version.strip() for version in versions), end=": ")
        print(f"{NODES} nodes on {os.cpu_count()} cores, medians of {ROUNDS} rounds")
        return 0 if compare(lattice, slurm) else 1


if __name__ == "__main__":
    sys.exit(main())
