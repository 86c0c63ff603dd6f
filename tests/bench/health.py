"""Times a kernel line's way to a committed hold, on three servers.

Usage: health.py DIRECTORY_OF_THE_PROGRAMS

The clock starts before the line is written to a file that the agent follows. It stops when a read
through the leader shows the hold, so it includes that read.
"""

import http.client
import json
import os
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from common import Report, output_of, read_env, scratch_directory, wait_until

NODES = 4
ROUNDS = 101
FLOOD_ROUNDS = 21
FLOOD = b"NVRM: Xid (PCI:0000:3b:00): 95, pid=1, name=a, Uncontained: FBHUB\n" * 100_000


class Cluster:
    def __init__(self, programs, work, stack):
        self.lattice, self.work = programs / "lattice", work
        for node in range(1, NODES + 2):
            (work / f"n{node}.kern").touch()
            monitors = dict.fromkeys(["gpu", "nic", "disk"], "off")
            monitors["kernel"] = {"from": "file", "path": f"{work}/n{node}.kern"}
            (work / f"n{node}.yaml").write_text(json.dumps(monitors))
        self.env = {"PATH": os.environ["PATH"], "HOME": str(work)}
        where = ("--dir", work / "cluster")
        watch = f"--set=health.monitors={work}/{{node}}.yaml"
        stack.callback(self.run, "cluster", "down", *where)
        self.run("cluster", "up", *where, "--servers", 3, "--nodes", NODES + 1, watch)
        self.env |= read_env(work / "cluster/env")
        self.run("admin", "config", "set", "health.breaker_window=1ms")

        leader = json.loads(self.run("-o", "json", "admin", "raft", "status"))["leader_id"]
        url = self.env["LATTICE_ENDPOINTS"].split(",")[leader - 1]
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"))
        stack.callback(self.connection.close)

    def run(self, *words):
        return output_of(self.lattice, "--quiet", *words, env=self.env)

    def get(self, path):
        headers = {"Authorization": f"Bearer {self.env['LATTICE_TOKEN']}"}
        self.connection.request("GET", f"/v1/{path}", headers=headers)
        return json.load(self.connection.getresponse())

    def log(self, node, text):
        with (self.work / f"{node}.kern").open("ab") as file:
            file.write(text)

    def time_hold_ms(self, number):
        """Each line names another GPU, since a monitor folds the repeats of one."""
        node = f"n{number % NODES + 1}"
        line = f"NVRM: Xid (PCI:0000:{number:02x}:00): 79, GPU has fallen off the bus.\n"
        began = time.monotonic()
        self.log(node, line.encode())
        while not self.get(f"nodes/{node}")["holds"]:
            if time.monotonic() - began > 60:
                sys.exit(f"{node} was never held")
        elapsed_ms = (time.monotonic() - began) * 1000
        self.run("health", "ack", node)
        time.sleep(0.05)
        return elapsed_ms


def main():
    with ExitStack() as stack:
        cluster = Cluster(Path(sys.argv[1]).resolve(), scratch_directory(stack), stack)
        quiet = sorted(cluster.time_hold_ms(number) for number in range(ROUNDS))
        flooder, flooded = f"n{NODES + 1}", []
        for number in range(ROUNDS, ROUNDS + FLOOD_ROUNDS):
            cluster.log(flooder, FLOOD)
            flooded.append(cluster.time_hold_ms(number))
        wanted = FLOOD_ROUNDS * FLOOD.count(b"\n")
        wait_until(lambda: cluster.get(f"nodes/{flooder}/health")["faults"][0]["count"] == wanted)

    report = Report("Lattice", "")
    report.add(
        "Kernel line to committed hold, median ms", statistics.median(quiet), None, at_most=10
    )
    report.add("The same, 99th percentile", quiet[ROUNDS * 99 // 100], None)
    report.add("Median, while another node floods", statistics.median(flooded), None, at_most=10)
    return report.all_met


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
