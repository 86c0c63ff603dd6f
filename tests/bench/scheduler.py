"""The scheduler at 10,000 nodes beside Slurm's, how it scales, and a replay of the Curie log.

Usage, as root: scheduler.py BUILD_DIRECTORY DATA_DIRECTORY
"""

import os
import random
import re
import resource
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path

from common import Report, free_ports, output_of, read_env, scratch_directory, wait_until

NODES = 10_000
JOBS = 1_000
ROUNDS = 9
SLURM_ROUNDS = 3
CURIE = "traces/easy-reference/CEA-Curie.easy.swf.gz"

SLURM_SCHEDULER = (
    "batch_sched_delay=0,sched_min_interval=0,bf_continue,bf_interval=5,bf_max_time=60,"
    "bf_max_job_test=1000,default_queue_depth=2000,sched_interval=5"
)
# Cloud nodes that never boot take jobs, and cause no traffic.
SLURM_NODES = f"""SlurmdTimeout=0
ResumeProgram=/bin/true
SuspendProgram=/bin/true
SuspendTime=36000
ResumeTimeout=36000
ResumeRate=0
PrivateData=cloud
NodeName=c[1-{NODES}] NodeHostname=localhost NodeAddr=127.0.0.1 Port={{port}} CPUs=8 State=CLOUD
PartitionName=big Nodes=c[1-{NODES}] OverSubscribe=EXCLUSIVE State=DOWN"""


def slurm_fill_ms():
    """What Slurm's own statistics say that its main passes took to place the jobs."""
    with ExitStack() as stack:
        work = scratch_directory(stack)
        port = free_ports(13)
        env = os.environ | {
            "PATH": os.environ["PATH"] + ":/usr/sbin",
            "PORT": str(port),
            "SCHED": SLURM_SCHEDULER,
            "EXTRA": SLURM_NODES.format(port=port + 12),
        }

        def run(*words):
            return output_of(*words, env=env, cwd=work)

        script = Path(__file__).resolve().with_name("slurm.sh")
        stack.callback(run, script, "down", "slurm")
        run(script, "up", "slurm", 1)
        env |= read_env(work / "slurm/env")
        limits = random.Random(1)
        for _ in range(JOBS):
            minutes = limits.randint(30, 240)
            run("sbatch", "-pbig", "-N10", f"-t{minutes}", "-o/dev/null", "--wrap=true")
        run("sdiag", "--reset")
        run("scontrol", "update", "PartitionName=big", "State=UP")
        wait_until(lambda: not run("squeue", "-h", "-pbig", "-tPENDING"))
        return read_main_passes_ms(run("sdiag"))


def read_main_passes_ms(diagnosis):
    """None if backfill placed some of the jobs, which takes Slurm many times as long."""

    def first(label):
        return int(re.search(rf"{label}:\s*(\d+)", diagnosis)[1])

    if first(r"Total backfilled jobs \(since last stats cycle start\)"):
        return None
    return first("Total cycles") * first("Mean cycle") / 1000


def measure_slurm():
    times = []
    for _ in range(3 * SLURM_ROUNDS):
        if (time := slurm_fill_ms()) is not None:
            times.append(time)
        if len(times) == SLURM_ROUNDS:
            return statistics.median(times)
    sys.exit("Slurm's backfill kept getting ahead of its main pass")


def replay_seconds(build, trace, policy):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with ExitStack() as stack:
        before = used()
        words = ["--trace", trace, "--policy", policy, "--output", scratch_directory(stack)]
        output_of(build / "daemons/replay/rm-replay", "--quiet", *words)
        return used() - before


def main():
    build, trace = Path(sys.argv[1]).resolve(), Path(sys.argv[2]) / CURIE
    if not trace.exists():
        sys.exit(f"{trace} does not exist; set LATTICE_TEST_DATA to the directory of test data")

    def measure(what, nodes, jobs, rounds=ROUNDS):
        words = output_of(build / "tests/bench/bench-scheduler", what, nodes, jobs, rounds).split()
        return [float(word) for word in words]

    print(f"{os.cpu_count()} cores; medians of {ROUNDS} rounds, and of {SLURM_ROUNDS} for Slurm")
    slurm_ms = measure_slurm()
    fill_ms, full_ms = (measure(what, NODES, JOBS)[0] for what in ("fill", "full"))
    beside = Report("Slurm", "Lattice")
    beside.add("Placing 1,000 jobs on 10,000 nodes, ms", slurm_ms, fill_ms, at_least=100)

    print()
    scaled = Report("Larger", "Smaller")
    for what, name in [("fill", "Placing"), ("full", "A full pass")]:
        for scale, larger in [("nodes", (10 * NODES, JOBS)), ("jobs", (NODES, 10 * JOBS))]:
            # In turns, since a machine's speed drifts.
            sizes = larger, (NODES, JOBS)
            turns = [[measure(what, *size, rounds=3)[0] for size in sizes] for _ in range(ROUNDS)]
            medians = map(statistics.median, zip(*turns, strict=True))
            scaled.add(f"{name}, ten times the {scale}, ms", *medians, at_most=15)

    print()
    alone = Report("Lattice", "")
    alone.add("A full pass over 1,000 waiting jobs, ms", full_ms, None, at_most=20)
    megabytes = measure("full", 10 * NODES, 100 * JOBS, rounds=1)[1]
    alone.add("100,000 nodes and 100,000 waiting jobs, MB", megabytes, None, at_most=500)
    for policy in ("easy", "lattice"):
        seconds = replay_seconds(build, trace, policy)
        alone.add(f"Replaying Curie with {policy}, s", seconds, None, at_most=20)
    return 0 if beside.all_met and scaled.all_met and alone.all_met else 1


if __name__ == "__main__":
    sys.exit(main())
