"""Starts 32 ranks under Lattice, under Slurm's srun and under MPICH's mpiexec, in turns.

Usage, as root: launch.py DIRECTORY_OF_THE_PROGRAMS
"""

import ctypes
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from common import Report, scratch_directory, wait_until
from jobs import NODES, Lattice, Slurm

RANKS = 32
ROUNDS = 21
CLONE_NEWNET = 0x40000000
EXCHANGE = Path(__file__).resolve().parents[1] / "e2e/mpi/keys.c"


def leave_the_network():
    """srun and mpiexec listen on every address. Slurm resolves no name without a second one."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        sys.exit("cannot make a network namespace")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "addr", "add", "127.0.0.2/8", "dev", "lo"], check=True)


def time_ms(scheduler, *words):
    """From an idle cluster to the end of the command."""
    wait_until(scheduler.is_idle)
    time.sleep(0.1)  # For the last run's processes to be gone, whichever system they were of.
    began = time.monotonic()
    scheduler.run(*words)
    return (time.monotonic() - began) * 1000


def medians(*runs):
    rounds = [[time_ms(*run) for run in runs] for _ in range(ROUNDS)]
    return map(statistics.median, zip(*rounds, strict=True))


def compare(lattice, slurm, exchange):
    layout = ("-N", str(NODES), "-n", str(RANKS))
    launch, srun = (lattice, "lattice", "launch", *layout), (slurm, "srun", *layout)
    names = lattice.run(*launch[1:], "printenv", "PMIX_NAMESPACE").split()
    if len(names) != RANKS:
        sys.exit("the ranks are not offered PMIx")

    ours, theirs, hydra = medians(
        (*launch, "/bin/true"),
        (*srun, "/bin/true"),
        (lattice, "mpiexec.mpich", "-n", str(RANKS), "/bin/true"),
    )
    report = Report("Lattice", "Peer")
    report.add("/bin/true, ms (srun)", ours, theirs, at_most=0.25)
    report.add("/bin/true, ms (mpiexec.mpich on one node)", ours, hydra, at_most=2)
    ours, theirs = medians((*launch, exchange), (*srun, "--mpi=pmi2", exchange))
    report.add("PMI-2 put, fence and get, ms (srun)", ours, theirs, at_most=0.333)
    return report.all_met


def main():
    leave_the_network()
    with ExitStack() as stack:
        work = scratch_directory(stack)
        exchange = str(work / "exchange")
        subprocess.run(["cc", "-O2", EXCHANGE, "-o", exchange, "-lpmi2"], check=True)
        lattice = Lattice(work, Path(sys.argv[1]).resolve(), stack)
        slurm = Slurm(work, stack)
        print(f"{RANKS} ranks on {NODES} nodes on {os.cpu_count()} cores, medians of {ROUNDS}")
        return 0 if compare(lattice, slurm, exchange) else 1


if __name__ == "__main__":
    sys.exit(main())
