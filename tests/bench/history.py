"""A server's memory and restart time after a million finished jobs, and after 100,000.

Usage: history.py BUILD_DIRECTORY
"""

import socket
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from common import Report, Servers, resident_mb, scratch_directory, wait_until

FEW = 100_000
MANY = 1_000_000
NODES = 256
CLIENTS = 64
WAVE = 2500
# What a restart has to replay rises and falls between snapshots, so it is timed at several points.
RESTARTS = 9


class History:
    def __init__(self, servers):
        self.servers = servers
        self.job_count = 0
        servers.start_agents(NODES)

    def run_wave(self):
        self.servers.write("runnable", "load", CLIENTS, WAVE, self.servers.url(1))
        wait_until(lambda: not self.servers.json("admin", "tenant", "list")[0]["live_allocations"])
        self.job_count += WAVE

    def is_listening(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.servers.work / "1.sock")) == 0

    def restart_ms(self):
        """Until it has answered a question that needs its index."""
        self.servers.processes[1].kill()
        self.servers.processes[1].wait()
        began = time.monotonic()
        self.servers.start(1)
        wait_until(self.is_listening)
        if self.servers.json("status", 1)["state"] != "Completed":
            sys.exit("the first job is lost")
        return (time.monotonic() - began) * 1000

    def measure_at(self, job_count):
        peak_mb = 0
        while self.job_count < job_count:
            self.run_wave()
            peak_mb = max(peak_mb, resident_mb(self.servers.processes[1].pid))
        restarts_ms = []
        for _ in range(RESTARTS):
            restarts_ms.append(self.restart_ms())
            self.run_wave()
        if sum(each["attempts"] for each in self.servers.json("usage")) != self.job_count:
            sys.exit("the history does not hold every job")
        return peak_mb, statistics.median(restarts_ms)


def main():
    with ExitStack() as stack:
        history = History(Servers(Path(sys.argv[1]).resolve(), scratch_directory(stack), stack, 1))
        few, many = history.measure_at(FEW), history.measure_at(MANY)
    report = Report(f"{MANY:,}", f"{FEW:,}")
    report.add("After so many jobs: most MB resident", many[0], few[0], at_most=2)
    report.add("From a start to an answer, ms", many[1], few[1], at_most=2)
    return 0 if report.all_met else 1


if __name__ == "__main__":
    sys.exit(main())
